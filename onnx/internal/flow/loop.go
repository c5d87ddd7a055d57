package flow

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/onnx/internal/operator"
)

// This file turns a Loop into an [ir.Scan] if the number of its iterations is known,
// and else into an [ir.While].

// loopNode is one application of a Loop.
type loopNode struct {
	*node
	body *graph
	// count and start are scalars: the most iterations, and whether to begin.
	count, start *ir.Value
	carried      []*ir.Value
	// strides holds what each iteration adds to those carried values that count.
	strides map[int]int
}

// The places of the first carried value among a Loop's inputs, which are also its
// body's, and among its body's outputs.
const (
	firstCarriedInput  = 2
	firstCarriedOutput = 1
)

// rolledLoop returns a Loop's results, or nil if it is better unrolled.
func (t *tracer) rolledLoop(n *node, op operator.Loop, in []*ir.Value) []*ir.Value {
	ln := loopNode{
		node: n, body: n.bodies[0], carried: in[len(in)-op.Carried:],
		count: ir.Int(ir.Int64, math.MaxInt64), start: ir.Int(ir.Bool, 1),
	}
	if n.given(0) {
		ln.count = in[0].Reshape().Cast(ir.Int64)
	}
	if n.given(1) {
		ln.start = in[1].Reshape().Cast(ir.Bool)
	}
	ln.strides = t.strides(ln)
	limit, exact := t.iterations(ln)
	if exact && !t.worthRolling(limit) {
		return nil
	}
	l := t.open(limit, exact)
	defer l.close()
	arguments := l.arguments(ln)
	out := t.Call(ln.body, arguments)
	return l.results(ln, arguments[firstCarriedInput:], out)
}

// strides finds the carried integers that start known and gain a constant.
func (t *tracer) strides(ln loopNode) map[int]int {
	l := t.open(math.MaxInt, false)
	defer l.close()
	strides := map[int]int{}
	for i, first := range ln.carried {
		if _, known := t.integer(first); !known {
			continue
		}
		output := ln.body.outputs[firstCarriedOutput+i]
		needed, inputs := t.model.ancestors(ln.body, output)
		if !slices.Equal(inputs, []slot{ln.body.inputs[firstCarriedInput+i]}) {
			continue
		}
		state := l.placeholder(first.Type)
		t.values[inputs[0]] = state
		t.traceAll(needed)
		next := t.value(output)
		if p, ok := t.linear(next, state); ok && p.Stride == 1 && next.Equal(first.Type) {
			strides[i] = p.First
		}
	}
	return strides
}

// iterations returns the most iterations that a loop makes, and whether it is sure
// to make just so many. It traces only the body's condition.
func (t *tracer) iterations(ln loopNode) (limit int, exact bool) {
	limit, counted := t.integer(ln.count)
	if !counted {
		return math.MaxInt, false
	}
	limit = max(limit, 0)
	starts, known := t.Peek(ln.start)
	if !known {
		return limit, false
	}
	if starts.Int(0) == 0 || limit == 0 {
		return 0, true
	}
	l := t.open(limit, false)
	defer l.close()
	for i, v := range l.arguments(ln) {
		t.values[ln.body.inputs[i]] = v
	}
	needed, _ := t.model.ancestors(ln.body, ln.body.outputs[0])
	t.traceAll(needed)
	last, known := l.firstFalse(t.value(ln.body.outputs[0]))
	if !known {
		return limit, false
	}
	limit = min(limit-1, last) + 1
	return limit, limit <= ir.MaxElements
}

// arguments returns the inputs of a Loop's body.
func (l *rolledLoop) arguments(ln loopNode) []*ir.Value {
	arguments := []*ir.Value{
		l.counter.Reshape(ln.body.counterShape...),
		ir.Int(ir.Bool, 1).Reshape(ln.body.conditionShape...), // or the body would not run
	}
	for i, first := range ln.carried {
		stride, counts := ln.strides[i]
		switch {
		case counts:
			arguments = append(arguments, advanced(first, stride, l.counter))
		case isOpaqueSequence(first) && l.factsOf(first).depth == 0:
			panic(blocked{}) // it is on the host
		case operator.IsSequence(first):
			arguments = append(arguments, l.placeholder(first.Type))
		default:
			arguments = append(arguments, l.state(first))
		}
	}
	return arguments
}

func advanced(first *ir.Value, stride int, steps *ir.Value) *ir.Value {
	return ir.Add.Of(first, ir.Mul.Of(steps, ir.Int(ir.Int64, int64(stride))).Cast(first.DType))
}

// results finishes a Loop, given the carried values as its body took them and all
// that the body yielded. Those that nothing uses are left as they started.
func (l *rolledLoop) results(ln loopNode, taken, out []*ir.Value) []*ir.Value {
	again, yielded := out[0].Reshape().Cast(ir.Bool), out[firstCarriedOutput:]
	results := make([]*ir.Value, len(ln.out))
	var next []*ir.Value
	var carried []int // the results that are states
	rows := make([][]*ir.Value, len(ln.out))
	for i, v := range yielded {
		_, counts := ln.strides[i]
		used := ln.out[i] != absent && l.model.values[ln.out[i]].owner.uses(ln.out[i])
		results[i] = ir.Int(ir.Bool, 0)
		switch {
		case i >= len(taken) && used:
			rows[i] = []*ir.Value{v}
		case i >= len(taken):
		case operator.IsSequence(taken[i]):
			appended := appendedTo(taken[i], v)
			if used {
				rows[i] = appended
			}
			results[i] = ln.carried[i]
		case counts && l.exact:
			results[i] = advanced(ln.carried[i], ln.strides[i], ir.Int(ir.Int64, int64(l.limit)))
		default:
			carried = append(carried, i)
			next = append(next, v)
		}
	}
	// A count whose end is unknown is carried too, for its last value.
	l.carryCounts(ln, carried)

	var last, stacks []*ir.Value
	switch all := slices.Concat(rows...); {
	case l.exact:
		last, stacks = l.finish(next, all)
	case len(all) > 0:
		panic(blocked{}) // the length of an output depends on the data
	default:
		below := func(steps *ir.Value) *ir.Value { return ir.Less.Of(steps, ln.count) }
		last = l.finishWhile(
			ir.And.Of(ln.start, below(ln.count.Like(0))),
			ir.And.Of(again, below(compose.Shift(l.counter, 1))), next)
	}
	for k, i := range carried {
		results[i] = last[k]
	}
	for i, parts := range rows {
		own := stacks[:len(parts)]
		stacks = stacks[len(parts):]
		if len(own) > 0 && i < len(taken) {
			results[i] = extended(ln.carried[i], own)
		} else if len(own) > 0 {
			results[i] = own[0]
		}
	}
	return results
}

// carryCounts adds states for the counts among the carried values, in their places.
func (l *rolledLoop) carryCounts(ln loopNode, carried []int) {
	for k, i := range carried {
		if _, counts := ln.strides[i]; counts {
			l.states = slices.Insert(l.states, 1+k, l.placeholder(ln.carried[i].Type))
			l.first = slices.Insert(l.first, 1+k, ln.carried[i])
		}
	}
}
