package export

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

var branchNames = [...]string{"then_branch", "else_branch"}

// nested writes a loop or a branch, and returns the names of its results.
func (e *emitter) nested(s site, op ir.Nested) []string {
	operands := collect(s[0].In, func(v *ir.Value) string { return e.laidOut(v, nil) })
	graphs := collect(ir.Axes(len(op.Bodies())), func(i int) *pb.Graph {
		bodies := collect(s, func(n *ir.Node) *ir.Body { return n.Op.(ir.Nested).Bodies()[i] })
		return e.subgraph(bodies, operands, op.Shared())
	})
	switch op := op.(type) {
	case ir.Scan:
		return e.scan(s, op, graphs[0], operands[:op.Shared()])
	case ir.While:
		return e.while(graphs[0], operands[:op.Shared()])
	default:
		return e.nodeOf(len(s[0].Out), "If", attributes{branchNames[0]: graphs[0], branchNames[1]: graphs[1]}, operands[0])
	}
}

// subgraph writes a body. So many of its first operands are its inputs, and it
// takes the others from the graph around it.
func (e *emitter) subgraph(bodies []*ir.Body, operands []string, fed int) *pb.Graph {
	inner := e.newEmitter(e.newGraph(), e.samples)
	inner.sizes = e.sizes.inherited()
	in := collect(operands, func(name string) stored { return stored{name: name} })
	for i := range fed {
		in[i].name = e.fresh("step")
	}
	inputs, outputs := inner.emit(bodies, in)
	for i := range fed {
		inner.graph.Inputs = append(inner.graph.Inputs, describe(in[i].name, inputs[i], nil))
	}
	for _, v := range outputs {
		inner.yield(inner.plain(v), v)
	}
	return inner.graph
}

// yield makes a tensor the next output of a subgraph.
func (e *emitter) yield(name string, v traced) {
	e.graph.Outputs = append(e.graph.Outputs, describe(e.node("Identity", nil, name), v, nil))
}

// unused describes a scalar input that ONNX gives a body whether it wants it or not.
func (e *emitter) unused(d ir.DType) *pb.ValueInfo {
	return describe(e.fresh("step"), traced{ir.Int(d, 0)}, nil)
}

func (e *emitter) scan(s site, op ir.Scan, body *pb.Graph, operands []string) []string {
	sliced := op.Sliced
	if sliced == 0 { // ONNX counts the steps by what it scans
		steps := e.size(s[0], sizeOf(s, func(op ir.Scan) int { return op.Steps }))
		operands = append(operands, e.node("ConstantOfShape", nil, steps))
		body.Inputs = append(body.Inputs, e.unused(ir.Float32))
		sliced = 1
	}
	as := attributes{"body": body, "num_scan_inputs": sliced}
	if op.Reverse {
		as["scan_input_directions"] = slices.Repeat([]int{1}, sliced)
	}
	if stacked := len(body.Outputs) - op.Carried; op.Reverse && stacked > 0 {
		as["scan_output_directions"] = slices.Repeat([]int{1}, stacked)
	}
	return e.nodeOf(len(body.Outputs), "Scan", as, operands...)
}

// while writes a Loop without a count. That does not yield its condition, which is
// false at the end.
func (e *emitter) while(body *pb.Graph, states []string) []string {
	body.Inputs = slices.Insert(body.Inputs, 0, e.unused(ir.Int64))
	ended := e.initializer(ir.Int(ir.Bool, 0))
	if len(states) == 1 {
		return []string{ended}
	}
	last := e.nodeOf(len(states)-1, "Loop", attributes{"body": body}, slices.Concat([]string{""}, states)...)
	return slices.Concat([]string{ended}, last)
}
