package checkpoint_test

import (
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/nn"
)

func array(d ir.DType, shape []int, values ...float64) *tensor.Dense {
	return tensors.Tensor(ir.ArrayOf(ir.TypeOf(d, shape...), values...))
}

func read(t *testing.T, content string) (*checkpoint.File, error) {
	path := filepath.Join(t.TempDir(), "file.safetensors")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o666))
	return checkpoint.Read(path)
}

func encoded(t *testing.T, f *checkpoint.File) string {
	path := filepath.Join(t.TempDir(), "file.safetensors")
	require.NoError(t, f.Write(path))
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func framed(header, data string) string {
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + data
}

func TestEveryTypeAndShapeComesBack(t *testing.T) {
	f := &checkpoint.File{Tensors: map[string]*tensor.Dense{}, Metadata: map[string]string{"note": "é\n\"<"}}
	for _, d := range []ir.DType{ir.Bool, ir.Float16, ir.BFloat16, ir.Float32, ir.Float64, ir.Int8, ir.Int16, ir.Int32, ir.Int64, ir.Uint8, ir.Uint16, ir.Uint32, ir.Uint64} {
		f.Tensors[d.String()+" scalar"] = array(d, nil, 1)
		f.Tensors[d.String()+" empty"] = array(d, []int{2, 0})
		f.Tensors[d.String()+" column"] = array(d, []int{3, 1}, 1, 0, 7)
	}
	f.Tensors["transposed"] = array(ir.Float32, []int{2, 3}, 1, 2, 3, 4, 5, 6)
	require.NoError(t, f.Tensors["transposed"].T())

	got, err := read(t, encoded(t, f))
	require.NoError(t, err)
	assert.Equal(t, f.Metadata["note"], got.Metadata["note"])
	require.Len(t, got.Tensors, len(f.Tensors))
	for name, want := range f.Tensors {
		arrays := modeltest.Arrays(t, want, got.Tensors[name])
		assert.True(t, arrays[0].Equal(arrays[1].Type), name)
		assert.Equal(t, arrays[0].Floats(), arrays[1].Floats(), name)
	}
	assert.Equal(t, []float32{1, 4, 2, 5, 3, 6}, got.Tensors["transposed"].Data())
}

var small = &checkpoint.File{Tensors: map[string]*tensor.Dense{
	"a": array(ir.Float32, []int{2, 1}, 1, 2), "b": array(ir.Int64, nil, 3), "c": array(ir.Int32, []int{2}, 4, 5),
}}

func TestNoDamageGoesUnnoticed(t *testing.T) {
	content, path := encoded(t, small), filepath.Join(t.TempDir(), "damaged")
	want, err := read(t, content)
	require.NoError(t, err)
	try := func(damaged []byte) (*checkpoint.File, error) {
		require.NoError(t, os.WriteFile(path, damaged, 0o666))
		return checkpoint.Read(path)
	}
	for at := range len(content) {
		_, err := try([]byte(content[:at]))
		require.ErrorContains(t, err, "truncated")
		for bit := range 8 {
			damaged := []byte(content)
			damaged[at] ^= 1 << bit
			if got, err := try(damaged); err == nil { // as when the case of "dtype" changes
				require.Equal(t, want.Metadata, got.Metadata)
				require.Equal(t, encoded(t, want), encoded(t, got))
			}
		}
	}
}

func TestOtherFilesAreNamedForWhatTheyAre(t *testing.T) {
	entry := func(dtype, shape, offsets string) string {
		return `{"x":{"dtype":"` + dtype + `","shape":[` + shape + `],"data_offsets":[` + offsets + `]}}`
	}
	for content, message := range map[string]string{
		"PK\x03\x04 and then an archive":                         "the archive is truncated or corrupt",
		"\x1f\x8b\x08 and then packed bytes":                     "gzipped",
		"version https://git-lfs.github.com/spec/v1":             "Git LFS pointer",
		"<html>not found</html>":                                 "not a safetensors file",
		framed(`{"x":`, ""):                                      "the header is corrupt",
		framed(`{"x":null}`, ""):                                 `tensor "x"`,
		framed(entry("F8_E4M3", "1", "0,1"), "."):                `"F8_E4M3" are not supported`,
		framed(entry("U8", "-1", "0,1"), "."):                    "negative extent",
		framed(entry("U8", "2", "0,1"), "."):                     "is said to take bytes 0 to 1",
		framed(entry("U8", "1", "0,1"), ".."):                    "1 bytes follow",
		framed(entry("U8", "4294967296,4294967296", "0,0"), ""):  "past the limit",
		framed(entry("U8", "68719476736", "0,68719476736"), "."): "truncated",
		framed(`{"__metadata__":{"volute.format":"2"}}`, ""):     "version 2, and this Volute reads up to 1",
	} {
		_, err := read(t, content)
		require.ErrorContains(t, err, message)
		require.ErrorContains(t, err, "file.safetensors")
	}
	_, err := checkpoint.Read(t.TempDir())
	require.ErrorContains(t, err, "is a folder")
}

func TestAMismatchListsEverythingAndChangesNothing(t *testing.T) {
	m := nn.NewModule(1)
	m.Linear("a", 2, 1)
	m.WithDtype(tensors.Dtype(ir.Float16)).Linear("b", 1, 1)
	m.Linear("c", 1, 1)
	before := modeltest.Values(t, m.Parameters()...)
	f := &checkpoint.File{Tensors: map[string]*tensor.Dense{
		"a.weight": array(ir.Float32, []int{2, 1}, 1, 2), "a.bias": array(ir.Float32, []int{1}, 1),
		"b.weight": array(ir.Float32, []int{1, 1}, 1e6), "b.bias": array(ir.Int32, []int{1}, 1),
		"c.bias": array(ir.Float64, []int{1}, math.Pi), "d\x1b[2J": array(ir.Float32, []int{1}, 1),
		"volute.step": array(ir.Int64, nil, 1),
	}}
	var mismatch *checkpoint.MismatchError
	require.ErrorAs(t, f.Restore(m.Parameters()), &mismatch)
	assert.Equal(t, `the file does not fit the model, so nothing was loaded:
	not in the file: c.weight float32[1,1]
	not in the model: "d\x1b[2J" float32[1]
	a.weight: the file has float32[2,1] and the model float32[1,2]
	b.bias: the file has int32[1] and the model float16[1]
	b.weight: the file has the value 1e+06, which float16 cannot hold`, mismatch.Error())
	assert.Equal(t, before, modeltest.Values(t, m.Parameters()...))
}

func TestAFailedSaveLeavesTheOldFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file.safetensors")
	require.NoError(t, small.Write(path))
	twin := func() *graph.Parameter { return graph.NewParameter("w", array(ir.Float32, nil, 1)) }
	require.ErrorContains(t, checkpoint.Save(path, []*graph.Parameter{twin(), twin()}), `two parameters are named "w"`)
	require.ErrorContains(t, checkpoint.Save(path, []*graph.Parameter{nil}), "nil")
	require.ErrorContains(
		t,
		(&checkpoint.File{Tensors: map[string]*tensor.Dense{"__metadata__": small.Tensors["a"]}}).Write(path),
		"cannot hold that name",
	)
	require.ErrorIs(t, small.Write(filepath.Join(dir, "no", "folder")), os.ErrNotExist)

	content, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, encoded(t, small), string(content))
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, entries, 1)
}

func TestTheTableQuotesWhatATerminalWouldActOn(t *testing.T) {
	f := &checkpoint.File{
		Tensors:  map[string]*tensor.Dense{"\x1b[2J": array(ir.Float32, []int{1}, 1)},
		Metadata: map[string]string{"a\n": "\a"},
	}
	assert.Contains(t, f.String(), `"\x1b[2J"`)
	assert.False(t, strings.ContainsAny(f.String(), "\x1b\a"))
}
