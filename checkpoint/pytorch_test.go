package checkpoint_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
	"github.com/volute-ml/volute/ops/rnn"
	"github.com/volute-ml/volute/train"
)

// network is that of testdata/twin.py.
func network(m *nn.Module) func(tokens *gorgonia.Node) *gorgonia.Node {
	embed, norm := m.Embedding("embed", 11, 6), m.BatchNorm("norm", 4)
	mix := m.Conv("conv", nn.ConvConfig{In: 6, Out: 4, Kernel: []int{3}, Padding: conv.Pad(1), Groups: 2})
	lstm := m.RNN("lstm", rnn.Config{Input: 4, Hidden: 5, Layers: 2, Direction: rnn.Bidirectional})
	gru := m.RNN("gru", rnn.Config{Cell: rnn.GRU, Input: 10, Hidden: 7})
	layer, head := m.LayerNorm("layer", 7), m.Linear("head", 7, 3)
	return func(tokens *gorgonia.Node) *gorgonia.Node {
		x := ops.Transpose(norm.Forward(mix.Forward(ops.Transpose(embed.Forward(tokens), 1, 2, 0))), 2, 0, 1)
		return head.Forward(layer.Forward(gru.Forward(lstm.Forward(x).Output).Output))
	}
}

func TestPyTorchAndVoluteComputeTheSameFromEachOthersFiles(t *testing.T) {
	python := os.Getenv("VOLUTE_PYTHON")
	if python == "" {
		t.Skip("set VOLUTE_PYTHON to a Python with PyTorch and safetensors")
	}
	d, dir, m := testdevice.Open(t, "cpu"), t.TempDir(), nn.NewModule(1)
	path := func(name string) string { return filepath.Join(dir, name+".safetensors") }
	model, tokens := network(m), modeltest.Draw("tokens", modeltest.Ints(11, 5, 3))[0]
	require.NoError(t, (&checkpoint.File{Tensors: map[string]*tensor.Dense{"tokens": tensors.Tensor(tokens)}}).Write(path("tokens")))
	require.NoError(t, checkpoint.Save(path("weights"), m.Parameters()))
	trainer, err := train.New(d, m.Parameters(), func(x *gorgonia.Node) *gorgonia.Node { return ops.Mean(ops.Square(model(x))) },
		train.Config{Optimizer: train.Adam{Rate: 0.1}})
	require.NoError(t, err)
	defer trainer.Close()
	for range 2 {
		require.NoError(t, trainer.Step(t.Context(), tensors.Tensor(tokens)))
	}
	require.NoError(t, trainer.Save(path("trainer")))

	output, err := exec.CommandContext(t.Context(), python, "testdata/twin.py", dir).CombinedOutput()
	require.NoError(t, err, "%s", output)
	want, err := checkpoint.Read(path("outputs"))
	require.NoError(t, err)
	require.Len(t, want.Tensors, 6)
	f := modeltest.Compile(t, d, model, graph.Config{})
	for name, y := range want.Tensors {
		require.NoError(t, checkpoint.Load(path(name), m.Parameters()))
		assert.InDeltaSlice(t, y.Data(), modeltest.Call(t, f, tokens)[0].Floats(), 1e-5, name)
	}
	require.NoError(t, trainer.Load(path("rewritten")), "the checksum holds whatever wrote the file")
	require.NoError(t, checkpoint.Load(filepath.Join(dir, "pickled.pt"), m.Parameters()))
	assert.InDeltaSlice(t, want.Tensors["float64"].Data(), modeltest.Call(t, f, tokens)[0].Floats(), 1e-5)
}
