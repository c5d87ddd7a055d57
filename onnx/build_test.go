package onnx_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/onnx/internal/format"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// This file holds shorthands for writing small models.

// node parses "out1,out2 = Op in1,in2".
func node(text string, attributes ...*pb.Attribute) *pb.Node {
	fields := strings.Fields(text)
	n := &pb.Node{Outputs: strings.Split(fields[0], ","), Op: fields[2], Attributes: attributes}
	if at := strings.LastIndex(n.Op, "."); at >= 0 {
		n.Domain, n.Op = n.Op[:at], n.Op[at+1:]
	}
	if len(fields) > 3 {
		n.Inputs = strings.Split(fields[3], ",")
	}
	return n
}

func intAttr(name string, v int64) *pb.Attribute {
	return &pb.Attribute{Name: name, Kind: pb.Attribute_INT, Int: &v}
}

func textAttr(name, v string) *pb.Attribute {
	return &pb.Attribute{Name: name, Kind: pb.Attribute_STRING, Text: v}
}

func graphAttr(name string, g *pb.Graph) *pb.Attribute {
	return &pb.Attribute{Name: name, Kind: pb.Attribute_GRAPH, Graph: g}
}

func constant(name string, t tensor.Tensor) *pb.Node {
	a, _ := tensors.Array(t)
	return node(name+" = Constant", &pb.Attribute{Name: "value", Kind: pb.Attribute_TENSOR, Tensor: format.Tensor("", a)})
}

// typed declares a float32 value; a negative extent is the dynamic axis "n".
func typed(name string, shape ...int64) *pb.ValueInfo {
	t := &pb.TensorType{Element: pb.ElementType_FLOAT, Shape: &pb.Shape{}}
	for _, extent := range shape {
		dim := &pb.Dim{Extent: &extent}
		if extent < 0 {
			dim = &pb.Dim{Name: "n"}
		}
		t.Shape.Dims = append(t.Shape.Dims, dim)
	}
	return &pb.ValueInfo{Name: name, Type: &pb.Type{Tensor: t}}
}

// graphOf takes the names of untyped inputs and outputs, separated by spaces.
func graphOf(inputs, outputs string, nodes ...*pb.Node) *pb.Graph {
	infos := func(names string) (out []*pb.ValueInfo) {
		for name := range strings.FieldsSeq(names) {
			out = append(out, &pb.ValueInfo{Name: name})
		}
		return out
	}
	return &pb.Graph{Inputs: infos(inputs), Outputs: infos(outputs), Nodes: nodes}
}

func fileOf(g *pb.Graph, opset int64, functions ...*pb.Function) []byte {
	data, _ := proto.Marshal(&pb.Model{IrVersion: 9, Graph: g, Opsets: []*pb.Opset{{Version: opset}}, Functions: functions})
	return data
}

func parse(t testing.TB, g *pb.Graph, cuts ...onnx.Cut) *onnx.Model {
	t.Helper()
	model, err := onnx.Parse(fileOf(g, 21), cuts...)
	require.NoError(t, err)
	return model
}

func openOnCPU(t testing.TB, g *pb.Graph, cuts ...onnx.Cut) *onnx.Session {
	t.Helper()
	return open(t, testdevice.Open(t, "cpu"), parse(t, g, cuts...))
}

func tensorOf(d ir.DType, shape []int, values ...float64) tensor.Tensor {
	return tensors.Tensor(ir.ArrayOf(ir.TypeOf(d, shape...), values...))
}

func floats(values ...float64) tensor.Tensor {
	return tensorOf(ir.Float32, []int{len(values)}, values...)
}
func ints(values ...float64) tensor.Tensor { return tensorOf(ir.Int64, []int{len(values)}, values...) }

func scalar(d ir.DType, value float64) tensor.Tensor { return tensorOf(d, nil, value) }

func random(r *rand.Rand, shape ...int) tensor.Tensor {
	values := make([]float64, ir.Shape(shape).Size())
	for i := range values {
		values[i] = r.NormFloat64()
	}
	return tensorOf(ir.Float32, shape, values...)
}

// expect runs a session and checks the outputs that want names.
func expect(t *testing.T, session *onnx.Session, inputs, want onnx.Tensors) {
	t.Helper()
	got, err := session.Run(t.Context(), inputs)
	require.NoError(t, err)
	for name := range want {
		assert.NoError(t, mismatch(array(t, want[name]), array(t, got[name])), "output %q", name)
	}
}
