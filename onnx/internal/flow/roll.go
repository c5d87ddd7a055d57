package flow

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/onnx/internal/operator"
)

// This file builds the IR's loops, and turns a Scan into one.

// shortLoop is the most iterations that are better unrolled: they fuse with what is
// around them, and what they compute of shapes stays known.
const shortLoop = 8

// rolledLoop is a loop whose body is being traced once for all iterations.
type rolledLoop struct {
	*tracer
	depth int // 1 for an outermost loop
	// counter is the number of the iteration, which stays below limit.
	counter *ir.Value
	limit   int
	exact   bool // whether there are exactly so many iterations

	states, first     []*ir.Value // as the body takes them, and as the loop starts
	slices, sequences []*ir.Value // likewise
}

// open starts a loop, which must be closed again.
func (t *tracer) open(limit int, exact bool) *rolledLoop {
	l := &rolledLoop{tracer: t, depth: len(t.loops) + 1, limit: limit, exact: exact}
	t.idle = false
	l.counter = l.state(ir.Int(ir.Int64, 0))
	t.loops = append(t.loops, l)
	return l
}

func (l *rolledLoop) close() { l.loops = l.loops[:l.depth-1] }

func (l *rolledLoop) isInside(v *ir.Value) bool { return l.factsOf(v).depth >= l.depth }

func (l *rolledLoop) placeholder(t ir.Type) *ir.Value {
	v := ir.Apply(ir.Input{Type: t})[0]
	l.meet(v.Node, l.depth)
	return v
}

// state adds a value that passes from each iteration to the next. A 16-bit one is
// kept unrounded, as between any two operators.
func (l *rolledLoop) state(first *ir.Value) *ir.Value {
	if operator.IsSequence(first) {
		panic(blocked{})
	}
	wide := operator.Widen(first)
	v := l.placeholder(wide.Type)
	l.states = append(l.states, v)
	l.first = append(l.first, wide)
	return v.Cast(first.DType)
}

// Slice implements [operator.Stepper].
func (l *rolledLoop) Slice(sequence *ir.Value) *ir.Value {
	v := l.placeholder(ir.Type{DType: sequence.DType, Shape: sequence.Shape[1:]})
	l.slices = append(l.slices, v)
	l.sequences = append(l.sequences, sequence)
	return v
}

// Scans implements [operator.Stepper].
func (l *rolledLoop) Scans(v *ir.Value) bool { return l.exact && l.factsOf(v).depth < l.depth }

// Progression implements [operator.Stepper].
func (l *rolledLoop) Progression(v *ir.Value) (operator.Progression, bool) {
	p, ok := l.linear(v, l.counter)
	p.Count = l.limit
	return p, ok && l.limit <= ir.MaxElements
}

// finish returns the last of the states after the counter, and the stacked rows.
func (l *rolledLoop) finish(next, rows []*ir.Value) (last, stacks []*ir.Value) {
	results := slices.Concat([]*ir.Value{compose.Shift(l.counter, 1)}, next, rows)
	own, given := slices.Concat(l.states, l.slices), slices.Concat(l.first, l.sequences)
	out := widened(results, func(results []*ir.Value) []*ir.Value {
		bodies, shared := enclose(own, l.isInside, results)
		op := ir.Scan{Body: bodies[0], Carried: len(l.states), Sliced: len(l.slices), Steps: l.limit}
		return ir.Apply(op, slices.Concat(given, shared)...)
	})
	return out[1:len(l.states)], out[len(l.states):]
}

// finishWhile is finish for a loop that goes on while a condition holds, given that
// before the first iteration and after each.
func (l *rolledLoop) finishWhile(start, again *ir.Value, next []*ir.Value) []*ir.Value {
	results := slices.Concat([]*ir.Value{again, compose.Shift(l.counter, 1)}, next)
	own := slices.Insert(slices.Clone(l.states), 0, l.placeholder(again.Type))
	out := widened(results, func(results []*ir.Value) []*ir.Value {
		bodies, shared := enclose(own, l.isInside, results)
		return ir.Apply(ir.While{Body: bodies[0], Carried: len(own)}, slices.Concat([]*ir.Value{start}, l.first, shared)...)
	})
	return out[len(out)-len(next):]
}

// worthRolling reports whether so many iterations are better as a loop.
func (t *tracer) worthRolling(steps int) bool { return steps > shortLoop || t.anySize && steps > 0 }

// rolledScan returns a Scan's results, or nil if it is better unrolled.
func (t *tracer) rolledScan(body *graph, op operator.Scan, in []*ir.Value) []*ir.Value {
	steps := commonExtent(t, in[op.Carried:], op.Inputs)
	if !t.worthRolling(steps) {
		return nil
	}
	l := t.open(steps, true)
	defer l.close()
	var arguments []*ir.Value
	for _, v := range in[:op.Carried] {
		arguments = append(arguments, l.state(v))
	}
	for i, v := range in[op.Carried:] {
		v = compose.MoveAxis(v, op.Inputs[i].Axis, 0)
		if op.Inputs[i].Reversed {
			v = compose.Flip(v, 0)
		}
		arguments = append(arguments, l.Slice(operator.Widen(v)).Cast(v.DType))
	}
	out := t.Call(body, arguments)
	last, stacks := l.finish(out[:op.Carried], out[op.Carried:])
	for i, v := range stacks {
		if op.Outputs[i].Reversed {
			v = compose.Flip(v, 0)
		}
		stacks[i] = compose.MoveAxis(v, 0, op.Outputs[i].Axis)
	}
	return slices.Concat(last, stacks)
}
