package export

import (
	"cmp"
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/operator"
)

// renamed holds the functions whose ONNX operator has another name.
var renamed = map[ir.Fn]string{
	ir.ReLU:      "Relu",
	ir.LessEqual: "LessOrEqual",
	ir.Select:    "Where",
	ir.Rem:       "Mod",
	ir.Shl:       "BitShift",
	ir.Shr:       "BitShift",
}

var reductions = map[ir.Fn]string{ir.Add: "ReduceSum", ir.Mul: "ReduceProd", ir.Max: "ReduceMax", ir.Min: "ReduceMin"}

// write appends the nodes for a site of a prepared graph.
func (e *emitter) write(s site) {
	var names []string
	switch op := s[0].Op.(type) {
	case native:
		in := collect(s[0].In, func(v *ir.Value) string { return e.laidOut(v, nil) })
		names = e.nodeOf(len(op.out), op.name, op.attributes, in...)
	case ir.Nested:
		names = e.nested(s, op)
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
	case ir.Map, ir.Reduce, ir.Concat, ir.Slice, ir.Quantize, ir.Dequantize:
		in, out := e.together(n)
		out.name = e.inAnyLayout(s, in, out)
		return out
	case ir.Transpose:
		from := e.values[n.In[0]]
		return stored{from.name, collect(op.Perm, from.axis)}
	case ir.Conv, ir.IntConv, ir.ConvDataGrad, ir.Pool:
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
	case ir.Quantize, ir.Dequantize:
		return e.node(op.Name()+"Linear", nil, in...)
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
	extent := s.first().extent(op.Axis)
	bound := func(at size) string {
		fromEnd := at.minus(extent)
		switch {
		case slices.Max(at) < 0:
			return e.ints(math.MinInt64) // -1 would be the last element
		case slices.Min(at) < 0:
			return e.size(s[0], fromEnd)
		case at.fixed():
			return e.ints(at[0])
		case slices.Min(fromEnd) >= 0:
			return e.ints(math.MaxInt64)
		case fromEnd.fixed():
			return e.ints(fromEnd[0])
		default:
			return e.size(s[0], at)
		}
	}
	starts := sizeOf(s, func(op ir.Slice) int { return op.Start })
	ends := sizeOf(s, func(op ir.Slice) int { return op.Start + op.Count*op.Step })
	return e.node("Slice", nil, x, bound(starts), bound(ends), e.ints(axis), e.ints(op.Step))
}

func (e *emitter) inPlainLayout(s site) string {
	n := s[0]
	switch op := n.Op.(type) {
	case ir.Scalar, ir.Variable:
		return e.constant(s)
	case ir.Gather:
		return e.gather(s)
	case operator.Resizing:
		return e.resize(s, op)
	case ir.Iota:
		scalar := func(v int64) string { return e.initializer(ir.Int(ir.Int64, v)) }
		return e.cast(e.node("Range", nil, scalar(0), e.count(e.userOf(n), s.out(0).extent(0)), scalar(1)), op.DType)
	case ir.Reshape:
		return e.reshape(s)
	case ir.Broadcast:
		return e.node("Expand", nil, e.plain(s.first()), e.shapeOf(s))
	case ir.ArgSort:
		return e.nodeOf(2, "TopK", attributes{"axis": 1, "largest": flag(op.Descending)}, e.plain(s.first()), e.size(n, s.out(0).extent(1)))[1]
	case ir.Random:
		failRandom(e.userOf(n))
	}
	fail(n, "ONNX has no such operator")
	return ""
}

// shapeOf returns the name of the shape that a site's result must have.
func (e *emitter) shapeOf(s site) string { return e.sizeList(s[0], s.out(0).extents()) }

func (e *emitter) reshape(s site) string {
	x, extents := e.plain(s.first()), s.out(0).extents()
	if slices.ContainsFunc(s.out(0), func(v *ir.Value) bool { return v.Shape.Size() == 0 }) {
		return e.node("Reshape", attributes{"allowzero": 1}, x, e.shapeOf(s))
	}
	// The runtime works out one extent, best one that would need a formula.
	dynamic := slices.DeleteFunc(ir.Axes(len(extents)), func(axis int) bool { return extents[axis].fixed() })
	if len(dynamic) > 1 {
		dynamic = slices.DeleteFunc(dynamic, func(axis int) bool { return e.sizes.knows(extents[axis]) })
	}
	if len(dynamic) > 0 {
		extents[dynamic[0]] = size{-1}
	}
	return e.node("Reshape", nil, x, e.sizeList(s[0], extents))
}

func (e *emitter) gather(s site) string {
	x, indices := e.plain(s.first()), s[0].In[1]
	as := attributes{"axis": 1}
	perElement := slices.ContainsFunc(s, func(n *ir.Node) bool { return n.In[1].Shape[0] != 1 || n.In[1].Shape[2] != 1 })
	switch {
	case perElement:
		return e.node("GatherElements", as, x, e.node("Expand", nil, e.laidOut(indices, nil), e.shapeOf(s)))
	case e.isWritten(indices):
		return e.node("Gather", as, x, e.node("Squeeze", nil, e.laidOut(indices, nil), e.ints(0, 2)))
	default:
		return e.node("Gather", as, x, e.initializer(indices.Reshape(indices.Shape[1])))
	}
}

func (e *emitter) resize(s site, op operator.Resizing) string {
	floats := func(values []float64) string {
		if len(values) == 0 {
			return ""
		}
		return e.initializer(ir.Constant(ir.ArrayOf(ir.TypeOf(ir.Float32, len(values)), values...)))
	}
	in := []string{e.plain(s.first()), floats(op.Region), floats(op.Scales)}
	if len(op.Scales) == 0 {
		in = append(in, e.shapeOf(s))
	}
	return e.node("Resize", op.Attributes, in...)
}
