// Package stockops translates Gorgonia's own ops to IR, and finds the faults that
// Gorgonia leaves in a graph as it builds it.
package stockops

import (
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/ir/grad"
)

// call is a node that is being lifted.
type call struct {
	node     *gorgonia.Node
	op       gorgonia.Op
	children gorgonia.Nodes
	result   ir.Type // as Gorgonia inferred it
	lift     func(*gorgonia.Node) *ir.Value
	session  *Session
}

func (c call) in(operand int) *ir.Value { return c.lift(c.children[operand]) }
func (c call) int(field string) int     { return private[int](c.op, field) }
func (c call) ints(field string) []int  { return slices.Clone(private[[]int](c.op, field)) }
func (c call) float(field string) float64 {
	return private[float64](c.op, field)
}

// rule returns an op's result, in any shape that has the right elements in order.
type rule func(call) *ir.Value

// rules holds the ops by the names of their types.
var rules = map[string]rule{
	"constantScalar": constant,
	"constantTensor": constant,
	"randomOp":       random,
	"Iop":            operand,
	"dtConvOp":       func(c call) *ir.Value { return c.in(0).Cast(c.result.DType) },
	"elemUnaryOp":    unary,
	"elemBinOp":      arithmetic,
	"maxBetween":     between(ir.Max),
	"minBetween":     between(ir.Min),
	"linAlgBinOp":    product,
	"tensordotOp":    tensordot,
	"sumOp":          func(c call) *ir.Value { return compose.Sum(c.in(0), c.ints("along")...) },
	"maxOp":          func(c call) *ir.Value { return compose.Reduce(ir.Max, c.in(0), c.ints("along")...) },

	"sizeOp":      func(c call) *ir.Value { return ir.Int(c.result.DType, int64(c.int("val"))) },
	"reshapeOp":   operand,
	"transposeOp": func(c call) *ir.Value { return c.in(0).Transpose(c.ints("pattern")...) },
	"repeatOp":    repeat,
	"concatOp":    concat,
	"atOp":        at,
	"diagFlatOp":  diagonal,
	"sliceOp":     onOperand(slice),
	"byIndicesOp": onOperand(byIndices),

	"im2colOp":            onOperand(patches),
	"maxPoolOp":           maxPool,
	"avgPoolOp":           averagePool,
	"globalAveragePoolOp": func(c call) *ir.Value { return compose.Mean(c.in(0), 2, 3) },
	"upsampleOp":          upsample,
	"yoloOp":              yolo,

	"softmaxOp":   softmax,
	"sparsemaxOp": sparsemax,
	"dropoutOp":   dropout,
	"BatchNormOp": onOperand(batchNorm),
	"GroupNormOp": onOperand(groupNorm),
	"ctcLossOp":   onOperand(ctc),

	"maxPoolDiffOp":     throughResult,
	"avgPoolDiffOp":     throughResult,
	"upsampleDiffOp":    throughResult,
	"softmaxDiffOp":     throughResult,
	"dropoutDiffOp":     throughResult,
	"sparsemaxDiffOp":   sparsemaxGradient,
	"col2imOp":          patchesGradient,
	"sliceIncrOp":       gradientOf(slice, 1),
	"byIndicesOpDiffOp": gradientOf(byIndices, 1),
	"batchnormDiffOp":   gradientOf(batchNorm, 1),
	"groupNormDiffOp":   gradientOf(groupNorm, 1),
	"ctcLossDiffOp":     gradientOf(ctc, 4),
}

// Lift returns the value of a node that has one of Gorgonia's ops. It gets those
// of other nodes from lift, and fails through [ir.Failf].
func Lift(n *gorgonia.Node, lift func(*gorgonia.Node) *ir.Value, session *Session) *ir.Value {
	build := rules[kind(n.Op())]
	if build == nil {
		ir.Failf("Volute cannot run the op %v (%T); write it with package ops", n.Op(), n.Op())
	}
	// Only this node's own failures get its name.
	inOperand := false
	c := call{node: n, op: n.Op(), children: Children(n), session: session, lift: func(child *gorgonia.Node) *ir.Value {
		inOperand = true
		v := lift(child)
		inOperand = false
		return v
	}}
	var v *ir.Value
	err := ir.Try(func() {
		c.result = must(TypeOf(n))
		// A value of its own gives the node a gradient of its own.
		v = ir.Apply(ir.Identity{}, conform(build(c), c.result))[0]
	})
	if err != nil && !inOperand {
		err = fmt.Errorf("%s: %w", n.Name(), err)
	}
	ir.Stamp(kind(c.op), must(v, err))
	return v
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// conform gives v the shape that Gorgonia has told its users.
func conform(v *ir.Value, t ir.Type) *ir.Value {
	if v.DType != t.DType || v.Shape.Size() != t.Shape.Size() {
		ir.Failf("the result is %v, but Gorgonia built the graph for %v", v.Type, t)
	}
	return v.Reshape(t.Shape...)
}

func operand(c call) *ir.Value { return c.in(0) }

func constant(c call) *ir.Value {
	return ir.Constant(tensors.Clone(must(Array(c.node.Value()))))
}

// function is an op as a function of its first operand. Its gradient op has the
// same fields, and can be given in its place.
type function func(c call, x *ir.Value) *ir.Value

func onOperand(f function) rule { return func(c call) *ir.Value { return f(c, c.in(0)) } }

// pullBack returns x's gradient, given that of y, which was computed from it.
func pullBack(x, y, dy *ir.Value) *ir.Value {
	return grad.OrZeros(grad.Local([]*ir.Value{y}, []*ir.Value{conform(dy, y.Type)}, []*ir.Value{x})[0], x)
}

// gradientOf is the rule of a gradient op that takes f's operand first, and its
// result's gradient at dy.
func gradientOf(f function, dy int) rule {
	return func(c call) *ir.Value {
		x := ir.Apply(ir.Identity{}, c.in(0))[0]
		return pullBack(x, f(c, x), c.in(dy))
	}
}

// throughResult is the rule of a gradient op that takes an op's operand, its
// result and that result's gradient.
func throughResult(c call) *ir.Value { return pullBack(c.in(0), c.in(1), c.in(2)) }
