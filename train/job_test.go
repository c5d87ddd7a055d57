package train_test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
	"github.com/volute-ml/volute/ops/rnn"
	"github.com/volute-ml/volute/train"
)

// job describes the training of a small tagger with all that makes resuming and
// sharing hard: masks, short batches, a schedule, clipping and optimizer state.
type job struct {
	Steps, Accumulate int
	Precision         device.Precision
	Checkpoints       train.Checkpoints
	Seed              uint64
	Hidden            int
	Dropout           float64
	Norm              bool // whether it has batch normalization
	Large             bool // whether its gradients fill more than one bucket
	Memory            bool // whether it has an nn.Memory, which counts the steps
}

func (j job) model() (*nn.Module, func(tokens, lengths, labels *gorgonia.Node) *gorgonia.Node) {
	m, hidden := nn.NewModule(j.Seed), cmp.Or(j.Hidden, 32)
	mix := m.Conv("mix", nn.ConvConfig{In: 8, Out: 8, Kernel: []int{3}, Padding: conv.Pad(1)})
	lstm, head := m.RNN("lstm", rnn.Config{Input: 8, Hidden: hidden}), m.Linear("head", hidden, 3)
	embed := m.Embedding("embed", map[bool]int{false: 12, true: 40_000}[j.Large], 8)
	var norm *nn.BatchNorm
	if j.Norm {
		norm = m.BatchNorm("norm", 8)
	}
	var memory *nn.Memory
	if j.Memory {
		memory = m.Memory("memory", rnn.Config{Cell: rnn.GRU, Input: 1, Hidden: 1}, 1)
	}
	return m, func(tokens, lengths, labels *gorgonia.Node) *gorgonia.Node {
		if memory != nil && graph.Training(tokens.Graph()) {
			memory.Hidden.Assign(ops.Shift(memory.Hidden.Node(tokens.Graph()), 1))
		}
		x := mix.Forward(ops.Transpose(embed.Forward(tokens), 1, 2, 0))
		if norm != nil {
			x = norm.Forward(x)
		}
		y := lstm.ForwardWith(ops.Transpose(x, 2, 0, 1), rnn.Options{Lengths: lengths}).Output
		return ops.CrossEntropy(head.Forward(ops.Dropout(y, j.Dropout)), labels)
	}
}

func (j job) config() train.Config {
	return train.Config{
		Config: graph.Config{Precision: j.Precision, Seed: j.Seed, Tuning: autotune.Config{Deterministic: true, Mode: autotune.Off}},
		// So large an epsilon keeps Adam from hiding the gradients' scale.
		Optimizer: train.AdamW{Rate: 0.1, Epsilon: 0.05, WeightDecay: 0.01},
		Schedule:  train.WarmUp(4, train.Cosine(400, 0.1)),
		ClipNorm:  0.25, Accumulate: j.Accumulate, Steps: j.Steps, Checkpoints: j.Checkpoints,
	}
}

// tagged returns 23 sentences in batches of 7, 7, 7 and 2. Every third has no label.
func tagged(epochs int) data.Loader {
	return data.Loader{
		Examples:  23,
		BatchSize: 7,
		Epochs:    epochs,
		Shuffle:   true,
		Seed:      5,
		Prefetch:  2,
		Collate: func(indices []int) (data.Batch, error) {
			var tokens, labels [][]int32
			for _, i := range indices {
				random := rand.New(rand.NewPCG(uint64(i), 0))
				words, tags := make([]int32, 1+i%8), make([]int32, 1+i%8)
				for k := range words {
					if words[k], tags[k] = random.Int32N(12), ops.Ignore; i%3 != 0 {
						tags[k] = words[k] % 3
					}
				}
				tokens, labels = append(tokens, words), append(labels, tags)
			}
			x, lengths, err := data.Pad(tokens, data.Padding[int32]{Width: 8})
			if err != nil {
				return nil, err
			}
			y, _, err := data.Pad(labels, data.Padding[int32]{Width: 8, Fill: ops.Ignore})
			return data.Batch{x, lengths, y}, err
		},
	}
}

// start returns the job's trainer, with any changes to its configuration.
func (j job) start(t testing.TB, d *device.Device, changes ...func(*train.Config)) (*train.Trainer, []*graph.Parameter) {
	m, loss := j.model()
	config := j.config()
	for _, change := range changes {
		change(&config)
	}
	trainer, err := train.New(d, m.Parameters(), loss, config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, trainer.Close()) })
	return trainer, m.Parameters()
}

// run trains to the job's last step, and returns the parameters.
func (j job) run(t testing.TB, d *device.Device) []*graph.Parameter {
	trainer, parameters := j.start(t, d)
	require.NoError(t, fit(t.Context(), trainer))
	require.NoError(t, trainer.Close())
	return parameters
}

// refusal returns why the job's trainer cannot be made.
func (j job) refusal(d *device.Device) error {
	m, loss := j.model()
	trainer, err := train.New(d, m.Parameters(), loss, j.config())
	if err == nil {
		return trainer.Close()
	}
	return err
}

func fit(ctx context.Context, trainer *train.Trainer) error {
	return drain(trainer.FitFrom(ctx, tagged(data.Forever).From))
}

func drain(steps func(func(int, error) bool)) error {
	for _, err := range steps {
		if err != nil {
			return err
		}
	}
	return nil
}

func stepFile(step int) string { return fmt.Sprintf("step-%09d.safetensors", step) }
