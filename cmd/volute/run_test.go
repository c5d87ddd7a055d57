package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/ops"
)

// modelCase is a folder with a model of two outputs, and an input for it.
type modelCase struct {
	*testing.T
	folder string
}

func newModelCase(t *testing.T) modelCase {
	t.Setenv("VOLUTE_CACHE", t.TempDir())
	c := modelCase{t, t.TempDir()}
	require.NoError(t, onnx.Save(c.path("m.onnx"), func(in []*gorgonia.Node) []*gorgonia.Node {
		return []*gorgonia.Node{ops.Neg(in[0]), ops.Sum(in[0])}
	}, onnx.ExportConfig{
		Inputs:  []onnx.Value{{Name: "a=b,c:0", Dtype: tensor.Float32, Shape: []int{onnx.Dynamic}, Axes: []string{"n"}}},
		Outputs: []string{"z", "a\x1b"}, Metadata: map[string]string{"rate": "16000"},
	}))
	for _, name := range []string{"x.npy", "x.pb"} {
		require.NoError(t, onnx.WriteTensor(c.path(name), "", tensor.New(tensor.WithBacking([]float32{1, 2}))))
	}
	return c
}

func (c modelCase) path(name string) string  { return filepath.Join(c.folder, name) }
func (c modelCase) input(file string) string { return "--input=a=b,c:0=" + c.path(file) }

// volute runs a command on the model, and returns its standard output.
func (c modelCase) volute(args ...string) (string, error) {
	return volute(c.T, append(args, c.path("m.onnx"))...)
}

func TestRunWritesTheOutputsInOrder(t *testing.T) {
	c := newModelCase(t)
	for format, input := range map[string]string{"npy": "x.pb", "pb": "x.npy"} {
		_, err := c.volute("run", "--format", format, "--out", c.path("new/out"), c.input(input))
		require.NoError(t, err)
		for i, want := range []any{[]float32{-1, -2}, float32(3)} {
			got, err := onnx.ReadTensor(c.path(fmt.Sprintf("new/out/output_%d.%s", i, format)))
			require.NoError(t, err)
			assert.Equal(t, want, got.Data())
		}
	}
}

func TestRunNamesTheMistake(t *testing.T) {
	c := newModelCase(t)
	require.NoError(t, os.WriteFile(c.path("text.npy"), []byte("1,2"), 0o666))
	for want, args := range map[string][]string{
		`is missing; the model takes "a=b,c:0" float32[n]`: {},
		`there is no input "y"`:                            {"--input", "y=" + c.path("x.npy")},
		"want NAME=FILE":                                   {"--input", "x.npy"},
		"once for each input":                              {c.input("x.npy"), c.input("x.pb")},
		"text.npy: not an .npy file":                       {c.input("text.npy")},
		`unknown format "csv"`:                             {c.input("x.npy"), "--format", "csv"},
	} {
		_, err := c.volute(append([]string{"run", "--out", c.path("out")}, args...)...)
		require.ErrorContains(t, err, want)
		assert.NoDirExists(t, c.path("out"))
	}
}

func TestBenchAndTuneTakeAModel(t *testing.T) {
	c := newModelCase(t)
	out, err := c.volute("bench", "--json", "--profile", c.input("x.npy"))
	require.NoError(t, err)
	var r result
	require.NoError(t, json.Unmarshal([]byte(out), &r))
	assert.Equal(t, c.path("m.onnx"), r.Name)
	assert.Positive(t, r.MedianMS)

	out, err = c.volute("tune")
	require.NoError(t, err)
	assert.Contains(t, out, "kernels;")
}

func TestInspectListsAModel(t *testing.T) {
	c := newModelCase(t)
	out, err := c.volute("inspect")
	require.NoError(t, err)
	for _, row := range []string{`input +a=b,c:0 +float32\[n\]`, `output +"a\\x1b" +float32\[\]`, `operator +Neg +1`, `metadata +rate +16000`, "can load"} {
		assert.Regexp(t, row, out)
	}
	out, err = c.volute("inspect", "--dot")
	require.NoError(t, err)
	assert.Contains(t, out, "digraph")
}

func TestRunCutsAModel(t *testing.T) {
	c := newModelCase(t)
	require.NoError(t, onnx.Save(c.path("m.onnx"), func(in []*gorgonia.Node) []*gorgonia.Node {
		return []*gorgonia.Node{ops.Sum(in[0]), ops.Neg(in[0])}
	}, onnx.ExportConfig{Inputs: []onnx.Value{{Name: "x", Dtype: tensor.Float32, Shape: []int{2}}}, Outputs: []string{"sum", "negated"}}))
	for want, args := range map[[2]float32][]string{
		{-1, -2}: {"--with", "x=" + c.path("x.npy")},
		{1, 2}:   {"--from", "negated", "--input", "negated=" + c.path("x.npy")},
	} {
		_, err := c.volute(append([]string{"run", "--out", c.path("out"), "--until", "negated"}, args...)...)
		require.NoError(t, err)
		got, err := onnx.ReadTensor(c.path("out/output_0.npy"))
		require.NoError(t, err)
		assert.Equal(t, want[:], got.Data())
	}
}
