package export

import (
	"cmp"
	"math"
	"reflect"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// renamed holds the functions whose ONNX operator has another name.
var renamed = map[ir.Fn]string{ir.ReLU: "Relu", ir.LessEqual: "LessOrEqual", ir.Select: "Where", ir.Rem: "Mod", ir.Shl: "BitShift", ir.Shr: "BitShift"}

var reductions = map[ir.Fn]string{ir.Add: "ReduceSum", ir.Mul: "ReduceProd", ir.Max: "ReduceMax", ir.Min: "ReduceMin"}

// write appends the nodes for a site of a prepared graph.
func (e *emitter) write(s site) {
	var names []string
	switch op := s[0].Op.(type) {
	case native:
		if !slices.ContainsFunc(s, func(n *ir.Node) bool { return !reflect.DeepEqual(n.Op.(native).attributes, op.attributes) }) {
			names = e.nodeOf(len(op.out), op.name, op.attributes, collect(s[0].In, func(v *ir.Value) string { return e.laidOut(v, nil) })...)
		} else {
			failVaries(s[0], "its attributes")
		}
	case ir.Scan:
		names = e.scan(s, op)
	default:
		e.define(s.out(0), e.single(s))
	}
	for i, name := range names {
		e.define(s.out(i), stored{name: name})
	}
}

func (e *emitter) single(s site) stored {
	n := s[0]
	switch op := n.Op.(type) {
	case ir.Map, ir.Reduce, ir.Concat, ir.Slice:
		in, out := e.together(n)
		out.name = e.inAnyLayout(s, in, out)
		return out
	case ir.Transpose:
		from := e.values[n.In[0]]
		return stored{from.name, collect(op.Perm, from.axis)}
	case ir.Conv, ir.ConvDataGrad, ir.Pool:
		return e.windowed(s)
	default:
		return stored{name: e.inPlainLayout(s)}
	}
}

func (e *emitter) inAnyLayout(s site, in []string, layout stored) string {
	switch op := s[0].Op.(type) {
	case ir.Reduce:
		return e.node(reductions[op.Fn], nil, in[0], e.ints(collect(op.Axes, layout.axis)...))
	case ir.Concat:
		return e.node("Concat", attributes{"axis": layout.axis(op.Axis)}, in...)
	case ir.Slice:
		return e.slice(s, in[0], layout.axis(op.Axis))
	default:
		return e.elementwise(s[0], in)
	}
}

func (e *emitter) elementwise(n *ir.Node, in []string) string {
	fn := n.Op.(ir.Map).Fn
	name, as := cmp.Or(renamed[fn], fn.String()), attributes{}
	switch fn {
	case ir.Cast:
		return e.cast(in[0], n.Out[0].DType)
	case ir.Uniform:
		failRandom(n)
	case ir.Rem:
		as["fmod"] = 1
	case ir.Shl, ir.Shr:
		if as["direction"] = map[ir.Fn]string{ir.Shl: "LEFT", ir.Shr: "RIGHT"}[fn]; !n.Out[0].DType.IsUnsigned() {
			fail(n, "ONNX shifts only unsigned integers")
		}
	case ir.Not, ir.And, ir.Or, ir.Xor:
		if n.Out[0].DType != ir.Bool {
			name = "Bitwise" + name
		}
	}
	return e.node(name, as, in...)
}

func failRandom(n *ir.Node) {
	fail(n, "random numbers cannot be exported; export the model's inference form")
}

func (e *emitter) slice(s site, x string, axis int) string {
	op := s[0].Op.(ir.Slice)
	if !sizeOf(s, func(op ir.Slice) int { return op.Step }).fixed() {
		failVaries(s[0], "a step")
	}
	extent := s.first().extent(op.Axis)
	bound := func(at size) string {
		switch fromEnd := at.with(extent, sub); {
		case slices.Max(at) < 0:
			return e.ints(math.MinInt64) // -1 would be the last element
		case at.fixed() || !fromEnd.fixed():
			return e.size(s[0], at)
		case fromEnd[0] >= 0:
			return e.ints(math.MaxInt64)
		default:
			return e.ints(fromEnd[0])
		}
	}
	starts := sizeOf(s, func(op ir.Slice) int { return op.Start })
	ends := sizeOf(s, func(op ir.Slice) int { return op.Start + op.Count*op.Step })
	if op.Step > 1 && !ends.fixed() && slices.Min(ends.with(extent, sub)) >= 0 {
		ends = extent
	}
	return e.node("Slice", nil, x, bound(starts), bound(ends), e.ints(axis), e.ints(op.Step))
}

func (e *emitter) inPlainLayout(s site) string {
	n := s[0]
	switch op := n.Op.(type) {
	case ir.Scalar:
		return e.scalar(s)
	case ir.Iota:
		scalar := func(v int64) string { return e.initializer(ir.Int(ir.Int64, v)) }
		return e.cast(e.node("Range", nil, scalar(0), e.count(n, s.out(0).extent(0), ir.Int64), scalar(1)), op.DType)
	case ir.Reshape:
		return e.reshape(s)
	case ir.Broadcast:
		return e.node("Expand", nil, e.plain(s.first()), e.sizeList(n, collect(ir.Axes(len(op.Shape)), s.out(0).extent)))
	case ir.ArgSort:
		return e.nodeOf(2, "TopK", attributes{"axis": 1, "largest": flag(op.Descending)}, e.plain(s.first()), e.size(n, s.out(0).extent(1)))[1]
	case ir.Random:
		failRandom(n)
	case ir.Variable:
		failVaries(n, "a table of constants")
	}
	fail(n, "ONNX has no such operator")
	return ""
}

func (e *emitter) reshape(s site) string {
	extents := collect(ir.Axes(s[0].Out[0].Rank()), s.out(0).extent)
	dynamic := slices.DeleteFunc(ir.Axes(len(extents)), func(axis int) bool { return extents[axis].fixed() })
	if s[0].Out[0].Shape.Size() == 0 {
		return e.node("Reshape", attributes{"allowzero": 1}, e.plain(s.first()), e.sizeList(s[0], extents))
	}
	if len(dynamic) == 1 {
		extents[dynamic[0]] = size{-1}
	}
	return e.node("Reshape", nil, e.plain(s.first()), e.sizeList(s[0], extents))
}

func (e *emitter) scan(s site, op ir.Scan) []string {
	inner, stepped := e.newEmitter(e), op.Carried+op.Sliced
	operands := collect(s[0].In, func(v *ir.Value) string { return e.laidOut(v, nil) })
	in := collect(operands, func(name string) stored { return stored{name: name} })
	for i := range stepped {
		in[i].name = e.fresh("step")
	}
	inputs, outputs := inner.emit(collect(s, func(n *ir.Node) *ir.Body { return n.Op.(ir.Scan).Body }), in)
	for i := range stepped {
		inner.graph.Inputs = append(inner.graph.Inputs, describe(in[i].name, inputs[i], nil))
	}
	for _, v := range outputs {
		inner.graph.Outputs = append(inner.graph.Outputs, describe(inner.node("Identity", nil, inner.plain(v)), v, nil))
	}
	operands, sliced := operands[:stepped], op.Sliced
	if sliced == 0 { // ONNX counts the steps by what it scans
		steps := e.sizeList(s[0], []size{sizeOf(s, func(op ir.Scan) int { return op.Steps })})
		operands, sliced = append(operands, e.node("ConstantOfShape", nil, steps)), 1
		inner.graph.Inputs = append(inner.graph.Inputs, describe(e.fresh("step"), traced{ir.Float(ir.Float32, 0)}, nil))
	}
	as := attributes{"body": inner.graph, "num_scan_inputs": sliced}
	if stacked := len(outputs) - op.Carried; op.Reverse {
		if as["scan_input_directions"] = slices.Repeat([]int{1}, sliced); stacked > 0 {
			as["scan_output_directions"] = slices.Repeat([]int{1}, stacked)
		}
	}
	return e.nodeOf(len(outputs), "Scan", as, operands...)
}
