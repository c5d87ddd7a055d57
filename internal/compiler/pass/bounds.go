package pass

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// Check is a range that an op's integer operand must lie in.
type Check struct {
	ir.Bound
	Site string
}

func (c Check) allows(value int64) bool {
	return c.Min <= value && value <= c.Max || c.Ignored && value == ir.IgnoredLabel
}

// Verify returns the error for the first of an array's values that is out of range.
func (c Check) Verify(a ir.Array) error {
	switch a.DType {
	case ir.Int32:
		return verify(c, ir.As[int32](a.Data))
	case ir.Int64:
		return verify(c, ir.As[int64](a.Data))
	}
	for i := range a.Shape.Size() {
		if value := a.Int(i); !c.allows(value) {
			return c.Refusal(value)
		}
	}
	return nil
}

// verify spares the usual types a switch for each element.
func verify[I int32 | int64](c Check, values []I) error {
	for _, value := range values {
		if !c.allows(int64(value)) {
			return c.Refusal(int64(value))
		}
	}
	return nil
}

// Refusal returns the error for a value that is out of range.
func (c Check) Refusal(value int64) error {
	return fmt.Errorf("%s: %s %d is out of range: want %d to %d", c.Site, c.What, value, c.Min, c.Max)
}

// InputCheck is a check of a program's argument, which the host can make before
// anything runs.
type InputCheck struct {
	Check
	Input int
}

// A fault is an Int64 that holds a check's number, from 1, above a value that
// failed it. The value is clamped to valueBits bits.
const (
	valueBits = 40
	valueBias = 1 << (valueBits - 1)
)

// Fault splits a fault that is not zero into its check's number and value.
func Fault(fault int64) (number int, value int64) {
	return int(fault >> valueBits), fault&(1<<valueBits-1) - valueBias
}

// Bounds finds what the graph's [ir.Bounded] ops need checked. Computed operands
// are checked by fault, a scalar that is zero if all is well and nil if there
// are none; register numbers their checks.
func Bounds(roots []*ir.Value, register func(Check) int) (seen []*ir.Value, inputs []InputCheck, fault *ir.Value) {
	b := bounder{register: register}
	return b.walk(roots, true), b.inputs, b.fault
}

type bounder struct {
	register func(Check) int
	inputs   []InputCheck
	fault    *ir.Value
}

func (b *bounder) walk(roots []*ir.Value, onHost bool) []*ir.Value {
	if !ir.NestedOps.Under(roots...) { // so nothing is rewritten
		for _, n := range ir.BoundedOps.Sorted(roots...) {
			b.check(n, n.In, onHost)
		}
		return roots
	}
	return ir.Rewrite(roots, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		if op, ok := n.Op.(ir.Nested); ok {
			return b.nested(op, in)
		}
		b.check(n, in, onHost)
		return nil
	})
}

func (b *bounder) check(n *ir.Node, in []*ir.Value, onHost bool) {
	op, ok := n.Op.(ir.Bounded)
	if !ok {
		return
	}
	for _, bound := range op.Bounds(ir.Types(in)) {
		check := Check{bound, n.Site}
		v := source(in[bound.Operand])
		if input, ok := v.Node.Op.(ir.Input); ok && onHost {
			b.inputs = append(b.inputs, InputCheck{check, input.Index})
		} else {
			b.report(faults(v.Cast(ir.Int64), check, b.register(check)))
		}
	}
}

// nested returns op's results if its bodies have checks, and else nil. The worst
// fault so far is one more state of a loop, or one more result of a branch.
func (b *bounder) nested(op ir.Nested, in []*ir.Value) []*ir.Value {
	none := ir.Int(ir.Int64, 0)
	at := op.States()
	grown := op.WithOperands(at+1, op.Shared()+1)
	loops := grown.States() > at

	var bodies []*ir.Body
	checked := false
	for _, body := range op.Bodies() {
		inputs := slices.Clone(body.In)
		earlier := none
		if loops {
			earlier = ir.Apply(ir.Input{Type: none.Type})[0]
			inputs = slices.Insert(inputs, at, earlier)
		}
		inner := bounder{register: b.register, fault: earlier}
		out := inner.walk(body.Out, false)
		checked = checked || inner.fault != earlier
		bodies = append(bodies, (&ir.Body{In: inputs, Out: slices.Insert(slices.Clone(out), at, inner.fault)}).Renumbered())
	}
	if !checked {
		return nil
	}
	if loops {
		in = slices.Insert(in, at, none)
	}
	out := slices.Clone(ir.Apply(grown.WithBodies(bodies), in...))
	b.report(out[at])
	return slices.Delete(out, at, at+1)
}

func (b *bounder) report(faults *ir.Value) {
	worst := ir.Max.Over(faults, ir.Axes(faults.Rank())...).Reshape()
	if b.fault == nil {
		b.fault = worst.Like(0)
	}
	b.fault = ir.Max.Of(b.fault, worst)
}

// source looks through the ops that keep every integer of their operand.
func source(v *ir.Value) *ir.Value {
	for ; ; v = v.Node.In[0] {
		switch op := v.Node.Op.(type) {
		case ir.Identity, ir.Reshape, ir.Transpose:
		case ir.Map:
			if op.Fn != ir.Cast || !v.Node.In[0].DType.IsInt() || v.DType.Size() < 4 {
				return v
			}
		default:
			return v
		}
	}
}

func faults(v *ir.Value, c Check, number int) *ir.Value {
	constant := func(x int64) *ir.Value { return ir.Int(ir.Int64, x) }
	bad := ir.Or.Of(ir.Less.Of(v, constant(c.Min)), ir.Less.Of(constant(c.Max), v))
	if c.Ignored {
		bad = ir.And.Of(bad, ir.Not.Of(ir.Equal.Of(v, constant(ir.IgnoredLabel))))
	}
	clamped := ir.Min.Of(ir.Max.Of(v, constant(-valueBias)), constant(valueBias-1))
	return compose.Masked(ir.Add.Of(clamped, constant(int64(number)<<valueBits+valueBias)), bad)
}
