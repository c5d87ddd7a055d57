package grad

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// branch differentiates the branch that was taken, which it runs again.
func (b backward) branch(op ir.If) []*ir.Value {
	wanted := b.wanted()
	operands := slices.Concat(b.In, present(b.dy))
	gradientOf := func(body *ir.Body) *ir.Body {
		return ir.Trace(ir.Types(operands), func(in []*ir.Value) []*ir.Value {
			forward, given := in[:len(b.In)], in[len(b.In):]
			seeds := make([]*ir.Value, len(b.dy))
			for i, dy := range b.dy {
				if dy != nil {
					seeds[i], given = given[0], given[1:]
				}
			}
			return ofAll(body.Inline(forward...), seeds, ir.Permute(forward, wanted))
		})
	}
	reverse := ir.If{Then: gradientOf(op.Then), Else: gradientOf(op.Else)}
	return b.spread(wanted, ir.Apply(reverse, operands...))
}

// A While has no bound on its steps, so not all its states can be kept. It is
// differentiated a stretch of steps at a time, from the last stretch to the first,
// each from a state that is computed anew. A stretch is a scan of scans, which keeps
// twice the states of one scan for the square of its steps.
const (
	keptStateBytes = 32 << 20 // for one scan
	minScanSteps   = 8
	maxScanSteps   = 64
)

func (b backward) while(op ir.While) []*ir.Value {
	stateBytes := 0
	for _, v := range b.Out {
		stateBytes += v.Bytes()
	}
	steps := min(max(keptStateBytes/stateBytes, minScanSteps), maxScanSteps)
	stretch := repeated(repeated(op.Body, op.Carried, steps), op.Carried, steps)
	length := ir.Int(ir.Int64, int64(steps*steps))

	// The new loop carries the gradients of the states and the sums for the shared values.
	var carried []int
	var first []*ir.Value
	for i, v := range b.In {
		switch {
		case i < op.Carried && v.DType.IsFloat():
			carried = append(carried, i)
			first = append(first, OrZeros(b.dy[i], v))
		case b.want[i]:
			carried = append(carried, i)
			first = append(first, ir.Zeros(v.Type))
		}
	}
	zero := ir.Int(ir.Int64, 0)
	total, _ := advance(op, b.In, nil)
	const counters = 2 // whether to go on, and the steps that are left
	operands := slices.Concat(values(ir.Less.Of(zero, total), total), first, b.In)
	body := ir.Trace(ir.Types(operands), func(in []*ir.Value) []*ir.Value {
		left, sums, forward := in[1], in[counters:][:len(first)], in[counters+len(first):]
		start := ir.Mul.Of(ir.Div.Of(ir.Sub.Of(left, left.Like(1)), length), length)
		_, states := advance(op, forward, start)
		at := detached(slices.Concat(states, forward[op.Carried:]))

		seeds := make([]*ir.Value, op.Carried)
		for k, i := range carried {
			if i < op.Carried {
				seeds[i] = sums[k]
			}
		}
		wrt := ir.Permute(at, carried)
		next := Local(stretch.Inline(at...), seeds, wrt)
		for k, i := range carried {
			next[k] = OrZeros(next[k], wrt[k])
			if i >= op.Carried {
				next[k] = add(sums[k], next[k])
			}
		}
		return slices.Concat(values(ir.Less.Of(zero, start), start), next)
	})
	reverse := ir.While{Body: body, Carried: counters + len(first)}
	return b.spread(carried, ir.Apply(reverse, operands...)[counters:])
}

// detached gives each value a node of its own, to differentiate by.
func detached(in []*ir.Value) []*ir.Value {
	out := make([]*ir.Value, len(in))
	for i, v := range in {
		out[i] = ir.Apply(ir.Identity{}, v)[0]
	}
	return out
}

// repeated returns a body that applies a While's so many times, or not at all once
// the first state is false.
func repeated(body *ir.Body, carried, times int) *ir.Body {
	types := ir.Types(body.In)
	idle := ir.Trace(types, func(in []*ir.Value) []*ir.Value { return in[:carried] })
	step := ir.Trace(types, func(in []*ir.Value) []*ir.Value { return ir.Apply(ir.If{Then: body, Else: idle}, in...) })
	return ir.Trace(types, func(in []*ir.Value) []*ir.Value {
		return ir.Apply(ir.Scan{Body: step, Carried: carried, Steps: times}, in...)
	})
}

// advance runs a While for at most limit steps, or for nil to its end. It returns how
// many it made, and the states after them.
func advance(op ir.While, in []*ir.Value, limit *ir.Value) (steps *ir.Value, states []*ir.Value) {
	const counters = 2 // whether to go on, and the steps so far
	zero := ir.Int(ir.Int64, 0)
	if limit == nil {
		limit = ir.Int(ir.Int64, 1<<62)
	}
	operands := slices.Concat(values(ir.And.Of(in[0], ir.Less.Of(zero, limit)), zero), in, values(limit))
	body := ir.Trace(ir.Types(operands), func(in []*ir.Value) []*ir.Value {
		done, limit := ir.Add.Of(in[1], in[1].Like(1)), in[len(in)-1]
		next := op.Body.Inline(in[counters : len(in)-1]...)
		return slices.Concat(values(ir.And.Of(next[0], ir.Less.Of(done, limit)), done), next)
	})
	out := ir.Apply(ir.While{Body: body, Carried: counters + op.Carried}, operands...)
	return out[1], out[counters:]
}

// ofAll is [Of] with zeros in place of nil.
func ofAll(outputs, seeds, wrt []*ir.Value) []*ir.Value {
	gradients := Of(outputs, seeds, wrt)
	for i, dx := range gradients {
		gradients[i] = OrZeros(dx, wrt[i])
	}
	return gradients
}

// wanted lists the operands whose gradient is of use.
func (b backward) wanted() []int {
	return slices.DeleteFunc(ir.Axes(len(b.In)), func(i int) bool { return !b.want[i] })
}

// spread returns a gradient for each operand, given those of some.
func (b backward) spread(operands []int, gradients []*ir.Value) []*ir.Value {
	all := make([]*ir.Value, len(b.In))
	for k, i := range operands {
		all[i] = gradients[k]
	}
	return all
}

func present(values []*ir.Value) []*ir.Value {
	return slices.DeleteFunc(slices.Clone(values), func(v *ir.Value) bool { return v == nil })
}
