package onnx

import (
	"cmp"
	"strings"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/flow"
	"github.com/volute-ml/volute/onnx/internal/format"
	"github.com/volute-ml/volute/onnx/internal/operator"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// Summary is what a file holds, whether or not Volute can run it.
type Summary struct {
	Producer string
	// Opsets gives each domain's version. ONNX's own domain is "ai.onnx".
	Opsets          map[string]int
	Inputs, Outputs []Value
	// Operators counts the nodes by operator, in subgraphs and functions too.
	Operators map[string]int
	// Parameters counts the elements of the floating-point and 8-bit constants
	// that have more than one, and ParameterBytes their size.
	Parameters, ParameterBytes int
	Metadata                   map[string]string
	// Fault is why [Load] refuses the model, or nil.
	Fault error

	graph *pb.Graph
}

// Inspect reads a file. It fails only if that is not an ONNX model at all.
func Inspect(path string) (*Summary, error) {
	src, err := openPath(path)
	if err != nil {
		return nil, err
	}
	file := src.File
	s := &Summary{
		Producer: strings.TrimSpace(file.Producer + " " + file.ProducerVersion),
		Opsets:   map[string]int{}, Operators: map[string]int{}, Metadata: metadata(file), graph: file.Graph,
		Inputs: describe(operator.FedInputs(file.Graph)), Outputs: describe(file.Graph.Outputs),
	}
	for _, o := range file.Opsets {
		s.Opsets[cmp.Or(o.Domain, "ai.onnx")] = int(o.Version)
	}
	s.count(file.Graph)
	for _, f := range file.Functions {
		s.count(&pb.Graph{Nodes: f.Nodes})
	}
	_, s.Fault = src.model(flow.Cut{}, nil)
	for _, t := range file.Graph.Initializers {
		t.Raw = nil // its memory goes with src
	}
	return s, nil
}

func (s *Summary) count(g *pb.Graph) {
	for _, t := range g.GetInitializers() {
		s.countTensor(t)
	}
	for _, n := range g.GetNodes() {
		s.Operators[flow.OperatorName(n)]++
		for _, a := range n.Attributes {
			s.countTensor(a.Tensor)
			s.count(a.Graph)
		}
	}
}

func (s *Summary) countTensor(t *pb.Tensor) {
	typ, err := format.TypeOf(t.GetElement(), t.GetDims())
	if err == nil && typ.Shape.Size() > 1 && (typ.DType.IsFloat() || typ.DType == ir.Int8 || typ.DType == ir.Uint8) {
		s.Parameters += typ.Shape.Size()
		s.ParameterBytes += typ.Bytes()
	}
}
