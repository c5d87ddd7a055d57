package operator

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// Env is what operators need of the graph that is being built.
type Env interface {
	// Need returns the elements of a node's input, which decide what is built.
	// If they depend on the run's data it does not return.
	Need(v *ir.Value) ir.Array
	// Peek returns v's elements if they are constant and cheap to compute.
	Peek(v *ir.Value) (ir.Array, bool)
	// AnySize reports whether the graph is being exported, and so wants nodes that
	// do not depend on the sizes more than it wants the fastest for each.
	AnySize() bool
	// MultipliesBytes reports whether the device is known to have kernels for integer products.
	MultipliesBytes() bool
	// Loop returns the innermost loop around the node, or nil.
	Loop() Stepper
	// Prepare returns what build makes of the node's weights for a target type, and of nothing else
	// that may change. An earlier trace may have made it, so the slice must stay as it is.
	Prepare(target ir.Type, weights []*ir.Value, build func() []*ir.Value) []*ir.Value
}

// Call is one application of an operator.
type Call struct {
	Env
	in      []*ir.Value // nil for an absent input
	given   []*ir.Value // the same, before 16-bit floats were widened
	outputs int
}

// Apply builds IR for a node with so many outputs. It panics with an error if
// the inputs do not suit the operator.
func (b Bound) Apply(env Env, in []*ir.Value, outputs int) []*ir.Value {
	c := &Call{Env: env, in: in, given: in, outputs: outputs}
	if b.exact || b.Picks && unrounded(in[0]) == nil {
		return b.lower(c)
	}
	var stored ir.DType // the type of the first float input
	c.in = make([]*ir.Value, len(in))
	for i, v := range slices.Backward(in) {
		if v == nil {
			continue
		}
		check(!IsSequence(v), "input %d is a sequence, want a tensor", i)
		if c.in[i] = Widen(v); v.DType.IsFloat() {
			stored = v.DType
		}
	}
	out := b.lower(c)
	for i, v := range out {
		if v != nil && v.DType == ir.Float32 && stored.IsHalf() {
			out[i] = v.Cast(stored)
		}
	}
	return out
}

// Widen returns 16-bit floats as float32, unrounded if it can, so that a 16-bit
// model rounds only at its outputs.
func Widen(v *ir.Value) *ir.Value {
	if v == nil || !v.DType.IsHalf() {
		return v
	}
	if wide := unrounded(v); wide != nil {
		return wide
	}
	return v.Cast(ir.Float32)
}

// unrounded returns the float32 that an operator or a Cast narrowed to v, or nil.
func unrounded(v *ir.Value) *ir.Value {
	if isCast(v) {
		v = v.Node.In[0]
	}
	if op, _ := v.Node.Op.(ir.Map); op.Fn == ir.Cast && op.To.IsHalf() && v.Node.In[0].DType == ir.Float32 {
		return v.Node.In[0]
	}
	return nil
}

// single defines an operator with one output.
func single(lower func(c *Call) *ir.Value) Bound {
	return Bound{lower: func(c *Call) []*ir.Value { return []*ir.Value{lower(c)} }}
}

// several defines an operator with more outputs.
func several(lower func(c *Call) []*ir.Value) Bound { return Bound{lower: lower} }

// unary defines an operator of its first input alone.
func unary(lower func(x *ir.Value) *ir.Value) Bound {
	return single(func(c *Call) *ir.Value { return lower(c.in[0]) })
}

// plain defines an operator without attributes.
func plain(lower func(c *Call) *ir.Value) func(*Node) Bound {
	return func(*Node) Bound { return single(lower) }
}

// plainUnary defines an operator of one input and no attributes.
func plainUnary(lower func(x *ir.Value) *ir.Value) func(*Node) Bound {
	return func(*Node) Bound { return unary(lower) }
}

func check(ok bool, format string, args ...any) {
	if !ok {
		ir.Failf(format, args...)
	}
}

// optional returns an input, or nil.
func (c *Call) optional(i int) *ir.Value {
	if i < len(c.in) {
		return c.in[i]
	}
	return nil
}

// ints returns the elements of an input, and nil only if it is absent.
func (c *Call) ints(i int) []int {
	if c.optional(i) == nil {
		return nil
	}
	a := c.Need(c.given[i])
	out := make([]int, a.Shape.Size())
	for j := range out {
		out[j] = int(a.Int(j))
	}
	return out
}

func (c *Call) floats(i int) []float64 {
	if c.optional(i) == nil {
		return nil
	}
	return c.Need(c.given[i]).Floats()
}

// int returns the only element of an input.
func (c *Call) int(i, otherwise int) int {
	if c.optional(i) == nil {
		return otherwise
	}
	c.scalar(i)
	return c.ints(i)[0]
}

func (c *Call) float(i int, otherwise float64) float64 {
	if c.optional(i) == nil {
		return otherwise
	}
	c.scalar(i)
	return c.floats(i)[0]
}

// scalar returns an input of one element with rank 0, or nil.
func (c *Call) scalar(i int) *ir.Value {
	v := c.optional(i)
	if v == nil {
		return nil
	}
	check(v.Shape.Size() == 1, "input %d is %v, want one element", i, v.Type)
	return v.Reshape()
}

// vector returns values as a constant of rank 1.
func vector[T int | float64](d ir.DType, values []T) *ir.Value {
	return ir.Constant(ir.ArrayOf(ir.TypeOf(d, len(values)), convert[float64](values)...))
}

// axesOf resolves a list of distinct axes, keeping its order.
func axesOf(axes []int, rank int) []int {
	out := make([]int, len(axes))
	for i, axis := range axes {
		out[i] = compose.Axis(axis, rank)
		check(!slices.Contains(out[:i], out[i]), "axis %d is given twice", axis)
	}
	return out
}

func ones(n int) []int { return slices.Repeat([]int{1}, n) }

func checkRank(what string, v *ir.Value, rank int) {
	check(v.Rank() == rank, "%s is %v, want rank %d", what, v.Type, rank)
}

func checkMinRank(what string, v *ir.Value, rank int) {
	if v.Rank() < rank { // check would allocate for its message
		ir.Failf("%s is %v, want rank %d or more", what, v.Type, rank)
	}
}

func checkShape(what string, v *ir.Value, shape ...int) {
	if v != nil {
		check(v.Shape.Equal(shape), "%s is %v, want shape %v", what, v.Type, ir.Shape(shape))
	}
}

// Row returns one slice of v along an axis, without that axis.
func Row(v *ir.Value, axis, i int) *ir.Value { return compose.Squeeze(v.Slice(axis, i, 1), axis) }
