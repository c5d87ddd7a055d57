package checkpoint_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/nn"
)

// The files are those of testdata/pickles.py.

func TestStateDictsAreReadAsTorchSaveWroteThem(t *testing.T) {
	floats := func(shape ...int) ir.Type { return ir.TypeOf(ir.Float32, shape...) }
	whole := ir.ArrayOf(floats(3, 4), 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11)
	want := map[string]ir.Array{
		"whole":      whole,
		"tied":       whole,
		"transposed": ir.ArrayOf(floats(4, 3), 0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11),
		"part":       ir.ArrayOf(floats(2, 2), 4, 6, 8, 10),
		"repeated":   ir.ArrayOf(floats(2), 1, 1),
		"half":       ir.ArrayOf(ir.TypeOf(ir.Float16, 4), 0, 1, 2, 3),
		"bfloat":     ir.ArrayOf(ir.TypeOf(ir.BFloat16, 4), 4, 5, 6, 7),
		"double":     ir.ArrayOf(ir.TypeOf(ir.Float64, 4), 8, 9, 10, 11),
		"count":      ir.ArrayOf(ir.TypeOf(ir.Int64), -(1 << 40)),
		"flags":      ir.ArrayOf(ir.TypeOf(ir.Bool, 4), 0, 0, 1, 1),
		"empty":      {Type: floats(0, 4)},
	}
	for _, file := range []string{"plain.pt", "nested.pt", "legacy.pth"} {
		f, err := checkpoint.Read(filepath.Join("testdata", file))
		require.NoError(t, err)
		require.Len(t, f.Tensors, len(want), file)
		for name, a := range want {
			got := modeltest.Arrays(t, f.Tensors[name])[0]
			assert.Equal(t, a.String(), got.String(), "%s of %s", name, file)
			assert.Equal(t, a.Floats(), got.Floats(), "%s of %s", name, file)
		}
	}
	assert.NoDirExists(t, "was-run")
}

func TestPicklesThatAreNoStateDictsAreNamed(t *testing.T) {
	for file, message := range map[string]string{
		"module.pt": "save a model's state_dict()",
		"sparse.pt": `tensor "weight": it is made by "torch._utils._rebuild_sparse_tensor"`,
		"vast.pt":   "past the limit",
	} {
		_, err := checkpoint.Read(filepath.Join("testdata", file))
		assert.ErrorContains(t, err, message)
	}
}

func TestDamagedStateDictsGiveErrorsAndNoCrash(t *testing.T) {
	path := filepath.Join(t.TempDir(), "damaged.pt")
	read := func(content []byte) error {
		require.NoError(t, os.WriteFile(path, content, 0o666))
		_, err := checkpoint.Read(path)
		if err != nil {
			require.NotContains(t, err.Error(), "panic")
		}
		return err
	}
	for file, stride := range map[string]int{"plain.pt": 29, "legacy.pth": 1} {
		whole, err := os.ReadFile(filepath.Join("testdata", file))
		require.NoError(t, err)
		for at := 0; at < len(whole); at += stride {
			require.Error(t, read(whole[:at]), "%s cut at %d", file, at)
			damaged := bytes.Clone(whole)
			damaged[at] ^= 1 << (at % 8)
			_ = read(damaged) // the older format has no checksum
		}
	}
	whole, err := os.ReadFile("testdata/plain.pt")
	require.NoError(t, err)
	whole[bytes.Index(whole, ir.AsBytes([]float32{9, 10, 11}))]++
	assert.ErrorContains(t, read(whole), "checksum")
}

func TestNamesThatPyTorchsWrappersChangedStillMatch(t *testing.T) {
	number := func(x float32) *tensor.Dense {
		return tensor.New(tensor.WithShape(1), tensor.WithBacking([]float32{x}))
	}
	for name, inFile := range map[string]string{
		"a.bias":        "module.a.bias",
		"b.bias":        "_orig_mod.module.b.bias",
		"c.fc.bias":     "module.c._orig_mod.fc.bias",
		"module.d.bias": "module.module.d.bias",
		"e.weight_g":    "e.parametrizations.weight.original0",
	} {
		m := nn.NewModule(0)
		p := m.Parameter(name, nn.Constant(0), 1)
		f := &checkpoint.File{Tensors: map[string]*tensor.Dense{inFile: number(7)}}
		require.NoError(t, f.Restore(m.Parameters()))
		assert.Equal(t, []float64{7}, modeltest.Values(t, p)[0].Floats())

		f.Tensors[name] = number(8)
		assert.ErrorContains(t, f.Restore(m.Parameters()), "not in the model: "+inFile)
	}
}
