package train_test

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
	"github.com/volute-ml/volute/ops/rnn"
	"github.com/volute-ml/volute/train"
)

//go:embed testdata/pytorch.json
var pytorchAnswers modeltest.Record

// twin is a small network, and the same in PyTorch.
type twin struct {
	build func(m *nn.Module) (loss func([]*gorgonia.Node) []*gorgonia.Node)
	batch []modeltest.Input
	torch string // sets net, a ModuleDict, and defines loss
}

func lstmTwin(dropout float64) twin {
	return twin{
		build: func(m *nn.Module) func([]*gorgonia.Node) []*gorgonia.Node {
			embed, head := m.Embedding("embed", 11, 8), m.Linear("head", 32, 11)
			lstm := m.RNN("lstm", rnn.Config{Input: 8, Hidden: 32, Layers: 2, Dropout: dropout})
			return func(in []*gorgonia.Node) []*gorgonia.Node {
				tokens, lengths := in[0], in[1]
				y := lstm.ForwardWith(embed.Forward(tokens), rnn.Options{Lengths: lengths}).Output
				labels := ops.Where(ops.LengthMask(lengths, 12), tokens, ops.Full(tokens, ops.Ignore))
				return []*gorgonia.Node{ops.CrossEntropy(head.Forward(y), labels)}
			}
		},
		batch: []modeltest.Input{modeltest.Ints(11, 12, 16), modeltest.Ints(0, 16).Within(1, 12)},
		torch: `
net = nn.ModuleDict(dict(embed=nn.Embedding(11, 8), lstm=nn.LSTM(8, 32, 2), head=nn.Linear(32, 11)))
def loss(tokens, lengths):
	live = torch.arange(12)[:, None] < lengths
	return F.cross_entropy(net.head(net.lstm(net.embed(tokens))[0])[live], tokens[live])`,
	}
}

var cnnTwin = twin{
	build: func(m *nn.Module) func([]*gorgonia.Node) []*gorgonia.Node {
		first := m.Conv("first", nn.ConvConfig{In: 1, Out: 8, Kernel: []int{3, 3}, Padding: conv.Pad(1)})
		second := m.Conv("second", nn.ConvConfig{In: 8, Out: 16, Kernel: []int{3, 3}, Stride: []int{2}, NoBias: true})
		norm, head := m.BatchNorm("norm", 16), m.Linear("head", 64, 4)
		return func(in []*gorgonia.Node) []*gorgonia.Node {
			x := conv.MaxPool(ops.ReLU(first.Forward(in[0])), conv.Tiles(2))
			x = ops.ReLU(norm.Forward(second.Forward(x)))
			return []*gorgonia.Node{ops.CrossEntropy(head.Forward(ops.Flatten(x)), in[1])}
		}
	},
	batch: []modeltest.Input{modeltest.Floats(8, 1, 12, 12), modeltest.Ints(4, 8)},
	torch: `
net = nn.ModuleDict(dict(first=nn.Conv2d(1, 8, 3, padding=1), second=nn.Conv2d(8, 16, 3, 2, bias=False),
	norm=nn.BatchNorm2d(16), head=nn.Linear(64, 4)))
def loss(images, labels):
	features = net.norm(net.second(F.max_pool2d(net.first(images).relu(), 2))).relu()
	return F.cross_entropy(net.head(features.flatten(1)), labels)`,
}

// batchAt returns one of a few batches, which a network can learn by heart.
func (w twin) batchAt(step int) []ir.Array { return modeltest.Draw(fmt.Sprint(step%4), w.batch...) }

// start returns a trainer for a new network of that element type, with the
// initial weights that a float32 one has.
func (w twin) start(t testing.TB, d *device.Device, dtype ir.DType, config train.Config) (*train.Trainer, []*graph.Parameter) {
	single := nn.NewModule(1)
	w.build(single)
	m := nn.NewModule(1).WithDtype(modeltest.Tensors(ir.NewArray(ir.TypeOf(dtype, 1)))[0].Dtype())
	loss := w.build(m)
	for i, value := range modeltest.Tensors(modeltest.Converted(dtype, modeltest.Values(t, single.Parameters()...)...)...) {
		require.NoError(t, m.Parameters()[i].Set(value))
	}
	trainer, err := train.New(d, m.Parameters(), loss, config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, trainer.Close()) })
	return trainer, m.Parameters()
}

const twinSteps = 20

// losses trains a twin and returns the loss of each step.
func (w twin) losses(t *testing.T, trainer *train.Trainer, dtype ir.DType) ir.Array {
	losses := ir.NewArray(ir.TypeOf(ir.Float64, twinSteps))
	for step := range twinSteps {
		require.NoError(t, trainer.Step(t.Context(), modeltest.Tensors(modeltest.Converted(dtype, w.batchAt(step)...)...)...))
		metrics, err := trainer.Metrics()
		require.NoError(t, err)
		losses.SetFloat(step, metrics.Loss)
	}
	return losses
}

const torchTraining = `
nn = torch.nn
%s
names, clip = "%s".split(), %v
net.load_state_dict(dict(zip(names, x)))
batches, losses, optimizer = x[len(names):], [], torch.optim.%s
for step in range(20):
	optimizer.zero_grad()
	losses.append(loss(*batches[step %% 4 * 2:][:2]))
	losses[-1].backward()
	if clip:
		nn.utils.clip_grad_norm_(net.parameters(), clip)
	optimizer.step()
return [torch.stack(losses), *(net.state_dict()[name] for name in names)]`

// follow holds twenty steps in float64 to PyTorch's losses and weights, and the
// losses in float32 on each device to those. It returns the losses.
func (w twin) follow(t *testing.T, config train.Config, optimizer string) ir.Array {
	trainer, parameters := w.start(t, testdevice.Open(t, "cpu"), ir.Float64, config)
	var names []string
	for _, p := range parameters {
		names = append(names, p.Name())
	}
	in := slices.Concat(modeltest.Values(t, parameters...), w.batchAt(0), w.batchAt(1), w.batchAt(2), w.batchAt(3))
	want := w.losses(t, trainer, ir.Float64)
	body := fmt.Sprintf(
		torchTraining,
		w.torch,
		strings.Join(names, " "),
		config.ClipNorm,
		strings.Replace(optimizer, "(", "(net.parameters(), ", 1),
	)
	pytorchAnswers.Match(t, append([]ir.Array{want}, modeltest.Values(t, parameters...)...), 2e-6, body, in...)
	require.Less(t, want.Float(twinSteps-4), want.Float(0)-0.02, "it learns")
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		trainer, _ := w.start(t, d, ir.Float32, config)
		require.InDeltaSlice(t, want.Floats(), w.losses(t, trainer, ir.Float32).Floats(), 1e-4)
	})
	return want
}

func TestTrainingFollowsPyTorch(t *testing.T) {
	for name, w := range map[string]twin{"lstm": lstmTwin(0), "cnn": cnnTwin} {
		t.Run(name, func(t *testing.T) {
			config := train.Config{Optimizer: train.Adam{Rate: 3e-3}}
			want := w.follow(t, config, "Adam(3e-3)")
			for _, config.Precision = range []device.Precision{device.TF32, device.F16, device.BF16} {
				t.Run(config.Precision.String(), func(t *testing.T) {
					testdevice.Each(t, func(t *testing.T, d *device.Device) {
						trainer, _ := w.start(t, d, ir.Float32, config)
						require.InDeltaSlice(t, want.Floats(), w.losses(t, trainer, ir.Float32).Floats(), 0.05)
					})
				})
			}
		})
	}
}

func TestOptimizersFollowPyTorch(t *testing.T) {
	for torch, config := range map[string]train.Config{
		"SGD(2.0)":                                   {Optimizer: train.SGD{Rate: 2}, ClipNorm: 0.15},
		"SGD(0.2,0.9,weight_decay=0.01)":             {Optimizer: train.SGD{Rate: 0.2, Momentum: 0.9, WeightDecay: 0.01}},
		"SGD(0.2,0.8,nesterov=True)":                 {Optimizer: train.SGD{Rate: 0.2, Momentum: 0.8, Nesterov: true}},
		"Adam(0.01,(0.8,0.99),1e-4,0.001)":           {Optimizer: train.Adam{Rate: 0.01, Beta1: 0.8, Beta2: 0.99, Epsilon: 1e-4, WeightDecay: 0.001}},
		"AdamW(0.01,weight_decay=0.5)":               {Optimizer: train.AdamW{Rate: 0.01, WeightDecay: 0.5}, ClipNorm: 0.2},
		"RMSprop(0.002)":                             {Optimizer: train.RMSProp{Rate: 0.002}},
		"RMSprop(0.002,0.9,1e-4,0.001,momentum=0.5)": {Optimizer: train.RMSProp{Rate: 0.002, Alpha: 0.9, Epsilon: 1e-4, WeightDecay: 0.001, Momentum: 0.5}},
	} {
		t.Run(torch, func(t *testing.T) { lstmTwin(0).follow(t, config, torch) })
	}
}
