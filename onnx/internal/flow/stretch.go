package flow

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/onnx/internal/fold"
	"github.com/volute-ml/volute/onnx/internal/operator"
)

// This file runs a Loop that ends on its data and collects outputs, whose size no program can
// know. A program runs a stretch of iterations, and the host joins what the stretches collected.

// A stretch has room for so many iterations, or for as many as collect so many bytes. Unless
// there are a few, the host may as well call each.
const (
	maxStretch   = 256
	minStretch   = 4
	stretchBytes = 128 << 10
)

// stretch is the control of a node that runs some iterations of a Loop. It takes the number of
// the first, the Loop's trip count and the carried values. It yields the number of the next,
// whether that is to run, and the Loop's results: in place of a carried sequence, what each
// iteration appended. The rows of iterations that did not run are zero.
type stretch struct{ operator.Loop }

// stretchOperands counts a stretch's inputs, and its outputs, before the Loop's own.
const stretchOperands = 2

// stretchOf returns a graph that holds only the stretch of a Loop.
func (r *resolver) stretchOf(n *node, op operator.Loop) *graph {
	g := r.newGraph()
	body := n.bodies[0]
	for range stretchOperands + op.Carried {
		g.inputs = append(g.inputs, r.newSlot(definition{owner: g}))
	}
	for range stretchOperands + len(body.outputs) - firstCarriedOutput {
		g.outputs = append(g.outputs, r.newSlot(definition{owner: g}))
	}
	only := &node{op: n.op, label: n.label, in: g.inputs, out: g.outputs, bodies: n.bodies}
	only.Control = stretch{op}
	g.nodes = []*node{only}
	r.model.finish(g)
	return g
}

// rolledStretch returns the results of a stretch.
func (t *tracer) rolledStretch(n *node, in []*ir.Value) []*ir.Value {
	l := t.open(math.MaxInt, false)
	defer l.close()
	l.first[0] = in[0]
	body := n.bodies[0]
	arguments := l.arguments(loopNode{body: body})
	for _, first := range in[stretchOperands:] {
		if operator.IsSequence(first) {
			arguments = append(arguments, l.placeholder(first.Type))
		} else {
			arguments = append(arguments, l.state(first))
		}
	}
	taken := arguments[firstCarriedInput:]
	out := t.Call(body, arguments)

	var next, rows []*ir.Value
	var isState []bool
	for i, v := range out[firstCarriedOutput:] {
		isState = append(isState, i < len(taken) && !operator.IsSequence(taken[i]))
		switch {
		case isState[i]:
			next = append(next, v)
		case i < len(taken):
			rows = append(rows, compose.Stack(0, appendedTo(taken[i], v)...))
		default:
			rows = append(rows, v)
		}
	}
	following := compose.Shift(l.counter, 1)
	again := ir.And.Of(out[0].Reshape().Cast(ir.Bool), ir.Less.Of(following, in[1]))
	all := l.finishStretch(slices.Concat([]*ir.Value{again, following}, next), rows)

	results := []*ir.Value{all[1], all[0]}
	last, stacks := all[stretchOperands:], all[stretchOperands+len(next):]
	for _, isState := range isState {
		from := &stacks
		if isState {
			from = &last
		}
		results = append(results, (*from)[0])
		*from = (*from)[1:]
	}
	return results
}

// finishStretch returns the last states, of which the first says whether to go on, and the rows.
func (l *rolledLoop) finishStretch(next, rows []*ir.Value) []*ir.Value {
	bytes := 1
	for _, v := range rows {
		bytes += v.Bytes()
	}
	own := slices.Insert(slices.Clone(l.states), 0, l.placeholder(next[0].Type))
	op := ir.Scan{Carried: len(own), Steps: min(maxStretch, stretchBytes/bytes)}
	if op.Steps < minStretch {
		panic(blocked{})
	}
	return widened(slices.Concat(next, rows), func(results []*ir.Value) []*ir.Value {
		bodies, shared := enclose(own, l.isInside, results)
		return ir.Apply(op.Guard(bodies[0]), slices.Concat([]*ir.Value{ir.Int(ir.Bool, 1)}, l.first, shared)...)
	})
}

// inStretches runs a Loop, or returns nil if the host must call each iteration.
func (m interpreter) inStretches(n *node, op operator.Loop, in []datum) []datum {
	limit, goesOn := loopBounds[datum](m, n, in)
	count := func(n int64) datum {
		a := ir.NewArray(ir.TypeOf(ir.Int64))
		a.SetInt(0, n)
		return tensorOf(a)
	}
	results := make([]datum, len(n.stretch.outputs)-stretchOperands)
	copy(results, in[len(in)-op.Carried:])
	arguments := func(first int64) []datum {
		return slices.Concat([]datum{count(first), count(limit)}, results[:op.Carried])
	}
	if !goesOn || limit < minStretch || !m.isOneProgram(n.stretch, arguments(0)) {
		return nil
	}

	rows := make([]ir.Array, len(results))
	for first := int64(0); goesOn; {
		out := m.Call(n.stretch, arguments(first))
		next := out[0].array.Int(0)
		goesOn = out[1].array.Int(0) != 0
		for i, d := range out[stretchOperands:] {
			if i < op.Carried && results[i].sequence == nil {
				results[i] = d
			} else {
				rows[i] = withRows(rows[i], d.array, int(next-first))
			}
		}
		first = next
	}
	for i, collected := range rows {
		if i >= op.Carried {
			results[i] = tensorOf(collected)
		} else if results[i].sequence != nil {
			results[i].sequence = withItems(results[i].sequence, collected)
		}
	}
	return results
}

// isOneProgram reports whether a graph runs without the host, and without large arguments to
// copy at each call.
func (m interpreter) isOneProgram(g *graph, in []datum) bool {
	f := m.frame(g, in)
	s := m.run.stage(g, 0, f)
	isLarge := func(at int) bool { return f[at].array.Bytes() >= manyBytes }
	return s.stop == len(g.nodes) && !slices.ContainsFunc(s.arguments, isLarge)
}

// withRows appends the first rows of one array to another, which may be absent.
func withRows(collected, more ir.Array, count int) ir.Array {
	total := count
	if collected.Present() {
		total += collected.Shape[0]
	}
	rowBytes := more.Bytes() / more.Shape[0]
	return ir.Array{
		Type: ir.TypeOf(more.DType, more.Shape.With(0, total)...),
		Data: append(collected.Data, more.Data[:count*rowBytes]...),
	}
}

// withItems appends [iterations, items, …] to a sequence.
func withItems(sequence *ir.Value, collected ir.Array) *ir.Value {
	items := slices.Clone(operator.Items(sequence))
	item := ir.TypeOf(collected.DType, collected.Shape[2:]...)
	for i := range collected.Shape[:2].Size() {
		items = append(items, fold.Literal(ir.Array{Type: item, Data: collected.Data[i*item.Bytes():][:item.Bytes()]}))
	}
	return operator.Sequence(items...)
}
