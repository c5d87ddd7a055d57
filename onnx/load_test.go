package onnx_test

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/onnx/internal/format"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// adding returns the model y = x + w.
func adding(w *pb.Tensor) *pb.Graph {
	g := graphOf("x", "y", node("y = Add x,w"))
	w.Name, w.Element, g.Initializers = "w", cmp.Or(w.Element, pb.ElementType_FLOAT), []*pb.Tensor{w}
	return g
}

func external(dims int64, entries ...string) *pb.Tensor {
	t := &pb.Tensor{Dims: []int64{dims}, External: true}
	for pair := range slices.Chunk(entries, 2) {
		t.ExternalData = append(t.ExternalData, &pb.Entry{Key: pair[0], Value: pair[1]})
	}
	return t
}

func nested(depth int) *pb.Graph {
	g := graphOf("", "x")
	for range depth {
		g = graphOf("", "y", node("y = If x", graphAttr("then_branch", g), graphAttr("else_branch", graphOf("", "x"))))
	}
	g.Inputs = []*pb.ValueInfo{{Name: "x"}}
	return g
}

// doubling returns functions f0, f1, … of which each calls the one before twice.
func doubling(levels int) []*pb.Function {
	functions := []*pb.Function{{Name: "f0", Nodes: []*pb.Node{node("y = Relu x")}}}
	for i := range levels {
		functions = append(functions, &pb.Function{Name: fmt.Sprint("f", i+1), Nodes: []*pb.Node{
			node(fmt.Sprintf("h = f%d x", i)), node(fmt.Sprintf("y = f%d h", i)),
		}})
	}
	for _, f := range functions {
		f.Inputs, f.Outputs = []string{"x"}, []string{"y"}
	}
	return functions
}

func badFiles() map[string][]byte {
	one := func(opset int64, nodes ...*pb.Node) []byte { return fileOf(graphOf("x", "y", nodes...), opset) }
	good := fileOf(adding(&pb.Tensor{Dims: []int64{2}, Floats: []float32{1, 2}}), 21)
	sparse := graphOf("", "w")
	sparse.SparseInitializers = []*pb.SparseTensor{{
		Dims:    []int64{1 << 32},
		Values:  &pb.Tensor{Name: "w", Element: pb.ElementType_FLOAT, Dims: []int64{0}},
		Indices: &pb.Tensor{Element: pb.ElementType_INT64, Dims: []int64{0}},
	}}
	return map[string][]byte{
		"the file is empty":    nil,
		"truncated":            good[:len(good)/2],
		"a Git LFS pointer":    []byte("version https://git-lfs.github.com/spec/v1\r\noid sha256:00\r\nsize 12\r\n"),
		"compressed with gzip": []byte("\x1f\x8b\x08\x00"),
		"a web page":           []byte("\ufeff\n<!DOCTYPE html>"),

		"opset 28 is not supported":                    one(28, node("y = Relu x")),
		"Add in opset 6 (supported from 7)":            one(6, node("y = Add x,x")),
		`cycle through the Relu node that makes "y"`:   one(21, node("y = Relu z"), node("z = Neg y")),
		`"ghost" is used but never defined`:            one(21, node("y = Add x,ghost")),
		`"y" is defined twice`:                         one(21, node("y = Relu x"), node("y = Neg x")),
		`attributes ["slope"] are not supported`:       one(21, node("y = Relu x", intAttr("slope", 1))),
		`attributes ["axes"] are not supported`:        one(13, node("y = Squeeze x", intAttr("axes", 0))),
		`attribute "axis" is STRING, want INT`:         one(21, node("y = Softmax x", textAttr("axis", "1"))),
		`attribute "mode" is "mirror", want one of`:    one(21, node("y = Pad x,x", textAttr("mode", "mirror"))),
		`attribute "axis" is missing`:                  one(21, node("y = Concat x,x")),
		"input 1 is missing":                           one(21, node("y = Add x")),
		"has 2 inputs, but takes at most 1 in opset 9": one(9, node("y = Clip x,x")),
		"element type float8e5m2 is not supported":     one(21, node("y = Cast x", intAttr("to", 19))),

		"which is 4000000000 bytes, but the data has 4": fileOf(adding(&pb.Tensor{Dims: []int64{1e9}, Raw: []byte("1234")}), 21),
		"which is 3 elements, but the data has 1":       fileOf(adding(&pb.Tensor{Dims: []int64{3}, Floats: []float32{1}}), 21),
		"negative extent":                       fileOf(adding(&pb.Tensor{Dims: []int64{-1}}), 21),
		"past the limit of 2^40 elements":       fileOf(adding(&pb.Tensor{Dims: []int64{1 << 32, 1 << 32}}), 21),
		"load the model from its folder":        fileOf(adding(external(2, "location", "w.bin")), 21),
		"the sparse tensors are past the limit": fileOf(sparse, 21),

		"nesting is past the limit":      fileOf(nested(40), 21),
		"messages and names":             bytes.Repeat([]byte{0x42, 0}, format.MaxEntries+1),
		"past the limit of 200000 nodes": fileOf(graphOf("x", "y", node("y = f40 x")), 21, doubling(40)...),
		"or a function calls itself": fileOf(
			graphOf("x", "y", node("y = f x")),
			21,
			&pb.Function{Name: "f", Inputs: []string{"x"}, Outputs: []string{"y"}, Nodes: []*pb.Node{node("y = f x")}},
		),
		"then_branch has 0 inputs and 2 outputs": one(21, node("y = If x", graphAttr("then_branch", graphOf("", "x x")))),
	}
}

func TestBadFilesAreRefusedCheaply(t *testing.T) {
	for want, data := range badFiles() {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := onnx.Parse(data)
		runtime.ReadMemStats(&after)
		require.ErrorContains(t, err, want)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(256<<20), want)
	}
}

func TestEveryTruncationIsRefused(t *testing.T) {
	data := fileOf(adding(&pb.Tensor{Dims: []int64{2}, Floats: []float32{1, 2}}), 21)
	for size := range data {
		_, err := onnx.Parse(data[:size])
		require.Error(t, err, "%d of %d bytes", size, len(data))
	}
}

func TestAHugeFileIsNotRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), "huge.onnx")
	require.NoError(t, os.WriteFile(path, nil, 0o666))
	require.NoError(t, os.Truncate(path, format.MaxBytes+1))
	_, err := onnx.Load(path)
	assert.ErrorContains(t, err, "past the limit of 2 GiB")
}

func TestAllUnsupportedOperatorsAreListed(t *testing.T) {
	g := graphOf("x", "y", node("a = Relu x"), node("b = Det a"), node("unused = com.example.Relu a"),
		node("y = If b", graphAttr("then_branch", graphOf("", "c", node("c = Unheard b"))), graphAttr("else_branch", graphOf("", "b"))))
	_, err := onnx.Parse(fileOf(g, 21))
	var unsupported *onnx.UnsupportedError
	require.ErrorAs(t, err, &unsupported)
	assert.Equal(t, []string{"Det", "Unheard", "com.example.Relu"}, unsupported.Operators)

	expect(t, openOnCPU(t, g, onnx.Until("a")), onnx.Tensors{"x": floats(-1, 2)}, onnx.Tensors{"a": floats(0, 2)})
}

func TestTensorsAreReadFromEveryField(t *testing.T) {
	for _, c := range []struct {
		stored *pb.Tensor
		want   tensor.Tensor
	}{
		{&pb.Tensor{Element: pb.ElementType_FLOAT16, Int32S: []int32{0x3c00, 0xc000}}, tensorOf(ir.Float16, []int{2}, 1, -2)},
		{&pb.Tensor{Element: pb.ElementType_INT8, Int32S: []int32{-3, 4}}, tensorOf(ir.Int8, []int{2}, -3, 4)},
		{&pb.Tensor{Element: pb.ElementType_BOOL, Raw: []byte{0, 255}}, tensorOf(ir.Bool, []int{2}, 0, 1)},
		{&pb.Tensor{Element: pb.ElementType_UINT32, Uint64S: []uint64{1 << 31, 5}}, tensorOf(ir.Uint32, []int{2}, 1<<31, 5)},
		{&pb.Tensor{Element: pb.ElementType_DOUBLE, Doubles: []float64{0.1, 2}}, tensorOf(ir.Float64, []int{2}, 0.1, 2)},
	} {
		g := graphOf("", "w")
		c.stored.Name, c.stored.Dims, g.Initializers = "w", []int64{2}, []*pb.Tensor{c.stored}
		expect(t, openOnCPU(t, g), nil, onnx.Tensors{"w": c.want})
	}
	g := graphOf("", "w")
	g.SparseInitializers = []*pb.SparseTensor{
		{
			Dims: []int64{
				2,
				2,
			},
			Values:  format.Tensor("w", array(t, floats(5, 7))),
			Indices: format.Tensor("", array(t, tensorOf(ir.Int64, []int{2, 2}, 0, 1, 1, 0))),
		},
	}
	expect(t, openOnCPU(t, g), nil, onnx.Tensors{"w": tensorOf(ir.Float32, []int{2, 2}, 0, 5, 7, 0)})
}

func TestExternalData(t *testing.T) {
	root, weights := t.TempDir(), ir.AsBytes([]float32{9, 1, 2})
	folder := filepath.Join(root, "model")
	require.NoError(t, os.MkdirAll(filepath.Join(folder, "sub"), 0o777))
	for _, name := range []string{"outside.bin", "model/sub/w.bin"} {
		require.NoError(t, os.WriteFile(filepath.Join(root, name), weights, 0o666))
	}
	loaders := map[string]func() (*onnx.Model, error){
		"Load":   func() (*onnx.Model, error) { return onnx.Load(filepath.Join(folder, "m.onnx")) },
		"LoadFS": func() (*onnx.Model, error) { return onnx.LoadFS(os.DirFS(root), "model/m.onnx") },
	}
	refusals := map[string]*pb.Tensor{
		`"../outside.bin" is outside`:           external(2, "location", "../outside.bin"),
		`"sub\\..\\..\\outside.bin" is outside`: external(2, "location", `sub\..\..\outside.bin`),
		"is outside the model's folder":         external(2, "location", filepath.Join(root, "outside.bin")),
		"must be in the model's folder":         external(2, "location", "missing.bin"),
		"is not a regular file":                 external(2, "location", "sub"),
		"is truncated":                          external(1e9, "location", "sub/w.bin"),
		"the external data has 12":              external(2, "location", "sub/w.bin", "length", "12"),
		"is not a number of bytes":              external(2, "location", "sub/w.bin", "offset", "-4"),
	}
	if os.Symlink(root, filepath.Join(folder, "link")) == nil {
		refusals["outside the model's folder"] = external(2, "location", "link/outside.bin")
	}
	for name, load := range loaders {
		write := func(w *pb.Tensor) {
			require.NoError(t, os.WriteFile(filepath.Join(folder, "m.onnx"), fileOf(adding(w), 21), 0o666))
		}
		for want, w := range refusals {
			write(w)
			_, err := load()
			require.ErrorContains(t, err, want, name)
		}
		write(external(2, "location", "./sub/w.bin", "offset", "4", "length", "8"))
		model, err := load()
		require.NoError(t, err, name)
		expect(t, open(t, testdevice.Open(t, "cpu"), model), onnx.Tensors{"x": floats(10, 20)}, onnx.Tensors{"y": floats(11, 22)})
	}
}

func TestAModelAndItsDataMayBeLinksIntoOneFolder(t *testing.T) {
	blobs, snapshot := t.TempDir(), t.TempDir()
	for name, data := range map[string][]byte{"m.onnx": fileOf(adding(external(1, "location", "w.bin")), 21), "w.bin": make([]byte, 4)} {
		require.NoError(t, os.WriteFile(filepath.Join(blobs, "blob-"+name), data, 0o666))
		if err := os.Symlink(filepath.Join(blobs, "blob-"+name), filepath.Join(snapshot, name)); err != nil {
			t.Skip(err)
		}
	}
	_, err := onnx.Load(filepath.Join(snapshot, "m.onnx"))
	assert.NoError(t, err)
}

func TestFunctionsAreInlined(t *testing.T) {
	leak := func(v float32) *pb.Attribute { return &pb.Attribute{Name: "leak", Kind: pb.Attribute_FLOAT, Float: &v} }
	f := &pb.Function{
		Domain: "my", Name: "F", Inputs: []string{"a", "top"}, Outputs: []string{"b"}, Defaults: []*pb.Attribute{leak(0.5)},
		Nodes: []*pb.Node{node("b = Clip h,,top"), node("h = LeakyRelu a", &pb.Attribute{Name: "alpha", Reference: "leak"})},
	}
	g := graphOf("x top", "h y", node("h = my.F x"), node("y = my.F x,top", leak(0.25)))
	model, err := onnx.Parse(fileOf(g, 21, f))
	require.NoError(t, err)
	expect(t, open(t, testdevice.Open(t, "cpu"), model),
		onnx.Tensors{"x": floats(-4, 8), "top": scalar(ir.Float32, 6)}, onnx.Tensors{"h": floats(-2, 8), "y": floats(-1, 6)})
}

// FuzzParse checks that no file crashes the loader. Faults in tracing come back
// as errors with a stack, so it looks for those too.
func FuzzParse(f *testing.F) {
	for _, data := range badFiles() {
		if len(data) < 500 {
			f.Add(data)
		}
	}
	f.Add(fileOf(nested(2), 21))
	f.Add(fileOf(collatz(), 21))
	f.Add(fileOf(graphOf("x", "y", node("y = f1 x")), 21, doubling(1)...))
	f.Fuzz(func(t *testing.T, data []byte) {
		model, err := onnx.Parse(data)
		if err != nil {
			require.NotContains(t, err.Error(), "runtime error")
			return
		}
		require.NotEmpty(t, model.Outputs())
		model.Module()
	})
}
