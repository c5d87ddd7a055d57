package bench

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/internal/testing/torchtest"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
)

// peerResults is given this folder, an expression for the model and the names of its
// parameters, whose values follow the input.
const peerResults = `
import sys
sys.path.insert(0, %q)
import torch_cells, torch_further
parameters = dict(zip(%q.split(), x[1:]))
model = eval(%q, vars(torch_cells) | vars(torch_further))
y = torch.func.functional_call(model, parameters, (x[0],), strict=True).flatten()
return [y, *torch.autograd.grad(y.sin().sum(), x[1:])]`

// The peers rearrange their cells for speed, and must still compute the same.
func TestCellsComputeWhatTheirPeersDo(t *testing.T) {
	folder, err := os.Getwd()
	require.NoError(t, err)
	const input, hidden, vocabulary = 8, 8, 11
	sequence := modeltest.Floats(6, 3, input)
	translate := func(m *nn.Module, width, hidden int) forward {
		model := translator(m, vocabulary, width, hidden)
		return func(x *gorgonia.Node) *gorgonia.Node { return model(ops.Index(x, 0, 0), ops.Index(x, 0, 1)) }
	}
	for _, c := range []struct {
		peer  string
		layer layer
		input modeltest.Input
	}{
		{"BuiltInLSTM(8, 8)", builtInLSTM, sequence},
		{"ScanLSTM(8, 8)", scanLSTM, sequence},
		{"LayerNormLSTM(8, 8)", layerNormLSTM, sequence},
		{"twice(MinGRU)(8, 8)", twice(minGRU), sequence},
		{"Seq2Seq(11, 8, 8)", translate, modeltest.Ints(vocabulary, 2, 6, 3)},
		{"GatewiseGRU(8, 8)", gatewiseGRU, sequence},
		{"SLSTM(8, 8)", sLSTM, sequence},
		{"MLSTM(8, 8)", mLSTM, sequence},
		{"LEM(8, 8)", lem, sequence},
		{"SRU(8, 8)", sru, sequence},
		{"SelectiveScan(8, 8)", selectiveScan, sequence},
		{"ConvLSTM(8, 8)", convLSTM, modeltest.Floats(3, 2, input, 4, 5)},
		{"PeepholeLSTM(8, 8)", peepholeLSTM, sequence},
		{"IndRNN(8, 8)", indRNN, sequence},
		{"RWKV(8, 8)", rwkv, sequence},
		{"GatedLRU(8, 8)", gatedLRU, sequence},
		{"Highway(8, 8)", highway, sequence},
		{"ClosedForm(8, 8)", closedForm, sequence},
		{"DeltaRule(8, 8)", deltaRule, sequence},
		{"OrderedNeurons(8, 8)", orderedNeurons, sequence},
		{"FastWeights(8, 8)", fastWeights, sequence},
		{"ConvGRU(8, 8)", convGRU, modeltest.Floats(3, 2, input, 4, 5)},
	} {
		t.Run(c.peer, func(t *testing.T) {
			m := nn.NewModule(1)
			recurrent := c.layer(m, input, hidden)
			names := ""
			for _, p := range m.Parameters() {
				names += p.Name() + " "
			}
			x := modeltest.Draw(c.peer, c.input)
			body := fmt.Sprintf(peerResults, folder, names, c.peer)
			want := torchtest.Eval(t, body, slices.Concat(x, modeltest.Values(t, m.Parameters()...))...)

			model := func(in []*gorgonia.Node) []*gorgonia.Node {
				y := ops.Reshape(recurrent(in[0]), -1)
				var parameters []*gorgonia.Node
				for _, p := range m.Parameters() {
					parameters = append(parameters, p.Node(y.Graph()))
				}
				return append([]*gorgonia.Node{y}, graph.Grad(ops.Sum(ops.Sin(y)), parameters...)...)
			}
			testdevice.Each(t, func(t *testing.T, d *device.Device) {
				got := modeltest.Call(t, modeltest.Compile(t, d, model, graph.Config{}), x...)
				modeltest.Agree(t, got, want, 1e-4, "the peer")
			})
		})
	}
}
