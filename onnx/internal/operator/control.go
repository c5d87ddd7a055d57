package operator

import (
	"slices"

	"github.com/volute-ml/volute/onnx/internal/pb"
)

var controlOperators = []Operator{
	op("If", 1, 1, 1, defineIf).yields(many),
	op("Loop", 1, 0, many, defineLoop).yields(many),
	op("Scan", 8, 0, many, defineScan).yields(many).limited("opset 8 without `sequence_lens`"),
}

// Control is an operator that runs subgraphs: [If], [Loop] or [Scan]. Running
// them is the business of whoever runs graphs.
type Control interface{ Graphs() []*pb.Graph }

// If runs one of two graphs.
type If struct{ Then, Else *pb.Graph }

// Loop runs its body until a count is reached or a condition fails.
type Loop struct {
	Body    *pb.Graph
	Carried int // the values that pass from each iteration to the next
}

// Scan runs its body on each row of some inputs.
type Scan struct {
	Body            *pb.Graph
	Carried         int
	Inputs, Outputs []ScanAxis
	// Batched is opset 8's form: an unused first input, and a leading axis on
	// everything, whose rows are scanned separately.
	Batched bool
}

// ScanAxis says how a tensor is taken apart or put together.
type ScanAxis struct {
	Axis     int
	Reversed bool
}

// Graphs implements [Control].
func (c If) Graphs() []*pb.Graph { return []*pb.Graph{c.Then, c.Else} }

// Graphs implements [Control].
func (c Loop) Graphs() []*pb.Graph { return []*pb.Graph{c.Body} }

// Graphs implements [Control].
func (c Scan) Graphs() []*pb.Graph { return []*pb.Graph{c.Body} }

// graph reads a subgraph that must have so many inputs and outputs.
func (n *Node) graph(name string, inputs, outputs int) *pb.Graph {
	g := n.take(name, pb.Attribute_GRAPH).GetGraph()
	if g == nil {
		n.failf("attribute %q is missing", name)
		return nil
	}
	if fed := len(FedInputs(g)); fed != inputs || len(g.Outputs) != outputs {
		n.failf("%s has %d inputs and %d outputs, want %d and %d", name, fed, len(g.Outputs), inputs, outputs)
	}
	return g
}

func defineIf(n *Node) Bound {
	outputs := len(n.proto.Outputs)
	return Bound{Control: If{n.graph("then_branch", 0, outputs), n.graph("else_branch", 0, outputs)}}
}

func defineLoop(n *Node) Bound {
	carried := max(len(n.proto.Inputs)-2, 0)
	for i := range carried {
		n.require(2 + i)
	}
	if len(n.proto.Outputs) < carried {
		n.failf("has %d outputs for %d carried values", len(n.proto.Outputs), carried)
	}
	return Bound{Control: Loop{n.graph("body", 2+carried, 1+len(n.proto.Outputs)), carried}}
}

func defineScan(n *Node) Bound {
	s, first := Scan{Batched: n.opset < 9}, 0
	if s.Batched {
		if first = 1; n.hasInput(0) {
			n.failf("sequence_lens is not supported")
		}
	}
	inputs, outputs, scanned := len(n.proto.Inputs)-first, len(n.proto.Outputs), n.positive("num_scan_inputs")
	if s.Carried = inputs - scanned; n.err != nil || s.Carried < 0 || s.Carried > outputs {
		n.failf("%d scanned inputs do not fit %d inputs and %d outputs", scanned, inputs, outputs)
		return Bound{Control: s}
	}
	for i := range inputs {
		n.require(first + i)
	}
	s.Body = n.graph("body", inputs, outputs)
	if s.Batched {
		s.Inputs, s.Outputs = scanAxes(n, scanned, nil, n.ints("directions")), make([]ScanAxis, outputs-s.Carried)
	} else {
		s.Inputs = scanAxes(n, scanned, n.ints("scan_input_axes"), n.ints("scan_input_directions"))
		s.Outputs = scanAxes(n, outputs-s.Carried, n.ints("scan_output_axes"), n.ints("scan_output_directions"))
	}
	return Bound{Control: s}
}

func scanAxes(n *Node, count int, axes, directions []int) []ScanAxis {
	out := make([]ScanAxis, count)
	if axes != nil && len(axes) != count || directions != nil && len(directions) != count {
		n.failf("axes %v and directions %v do not describe %d tensors", axes, directions, count)
		return out
	}
	for i, axis := range axes {
		out[i].Axis = axis
	}
	for i, direction := range directions {
		out[i].Reversed = direction != 0
	}
	return out
}

// FedInputs returns a subgraph's inputs without its initializers, which were
// listed among them before IR version 4.
func FedInputs(g *pb.Graph) []*pb.ValueInfo {
	initialized := map[string]bool{}
	for _, t := range g.Initializers {
		initialized[t.Name] = true
	}
	return slices.DeleteFunc(slices.Clone(g.Inputs), func(in *pb.ValueInfo) bool { return initialized[in.Name] })
}
