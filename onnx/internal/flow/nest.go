package flow

import (
	"errors"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/onnx/internal/operator"
)

// control traces a node with subgraphs as one of the IR's nested ops where shapes
// allow, and else inlines the subgraphs.
func (t *tracer) control(n *node, in []*ir.Value) []*ir.Value {
	var out []*ir.Value
	// Inlining reports a mistake if it is one at the sizes and on the path taken.
	_ = ir.Try(func() {
		stopped(func() { out = t.nested(n, in) })
	})
	t.node = n
	if out != nil {
		return out
	}
	if _, ok := n.Control.(stretch); ok {
		panic(blocked{})
	}
	return control[*ir.Value](t, n, in)
}

// nested returns nil if the node is better inlined.
func (t *tracer) nested(n *node, in []*ir.Value) []*ir.Value {
	switch op := n.Control.(type) {
	case operator.Loop:
		return t.rolledLoop(n, op, in)
	case stretch:
		return t.rolledStretch(n, in)
	case operator.Scan:
		if op.Batched {
			return nil
		}
		return t.rolledScan(n.bodies[0], op, in)
	default:
		return t.branches(n, in[0])
	}
}

func (t *tracer) branches(n *node, condition *ir.Value) []*ir.Value {
	// A switch at the start, such as a sample rate, costs the host nothing, and then
	// only the branch that is taken is compiled.
	if !t.isData(condition) || t.idle && isTiny(&ir.Body{Out: []*ir.Value{condition}}) {
		return nil
	}
	t.idle = false
	before := t.met
	then, otherwise := t.Call(n.bodies[0], nil), t.Call(n.bodies[1], nil)
	if !slices.EqualFunc(ir.Types(then), ir.Types(otherwise), ir.Type.Equal) {
		return nil
	}
	condition = condition.Reshape().Cast(ir.Bool)
	return widened(slices.Concat(then, otherwise), func(results []*ir.Value) []*ir.Value {
		inside := func(v *ir.Value) bool {
			_, isInput := v.Node.Op.(ir.Input)
			return !isInput && (!t.isData(v) || t.factsOf(v).serial > before)
		}
		bodies, shared := enclose([]*ir.Value{condition}, inside, results[:len(then)], results[len(then):])
		return ir.Apply(ir.If{Then: bodies[0], Else: bodies[1]}, slices.Insert(shared, 0, condition)...)
	})
}

// widened applies a nested op to results whose 16-bit floats are unrounded, and
// gives what it yields their element types.
func widened(results []*ir.Value, apply func(results []*ir.Value) []*ir.Value) []*ir.Value {
	wide := make([]*ir.Value, len(results))
	for i, v := range results {
		if operator.IsSequence(v) {
			panic(blocked{})
		}
		wide[i] = operator.Widen(v)
	}
	out := slices.Clone(apply(wide))
	for i, v := range out {
		out[i] = v.Cast(results[i].DType)
	}
	return out
}

// enclose returns a body for each list of results. They take the own values and
// then the shared ones, which is whatever they read that is not inside.
func enclose(own []*ir.Value, inside func(*ir.Value) bool, results ...[]*ir.Value) (bodies []*ir.Body, shared []*ir.Value) {
	in := ir.Placeholders(ir.Types(own))
	copies := map[*ir.Value]*ir.Value{}
	for i, v := range own {
		copies[v] = in[i]
	}
	var copied func(values []*ir.Value) []*ir.Value
	add := func(v *ir.Value) {
		if _, isScalar := v.Node.Op.(ir.Scalar); !isScalar && !inside(v) {
			copies[v] = ir.Apply(ir.Input{Index: len(in), Type: v.Type})[0]
			in = append(in, copies[v])
			shared = append(shared, v)
			return
		}
		for i, result := range ir.Apply(v.Node.Op, copied(v.Node.In)...) {
			result.Node.Site = v.Node.Site
			copies[v.Node.Out[i]] = result
		}
	}
	copied = func(values []*ir.Value) []*ir.Value {
		out := make([]*ir.Value, len(values))
		for i, v := range values {
			if v != nil && copies[v] == nil {
				add(v)
			}
			out[i] = copies[v]
		}
		return out
	}
	for _, out := range results {
		bodies = append(bodies, &ir.Body{Out: copied(out)})
	}
	for _, body := range bodies {
		body.In = in
	}
	return bodies, shared
}

// appending is a sequence whose start is unknown, with one more item. A loop's body
// can do nothing with it but append further.
type appending struct{}

func (appending) Name() string { return "Append" }

func (appending) Infer(in []ir.Type) ([]ir.Type, error) {
	if in[1].DType == ir.Opaque {
		return nil, errors.New("an item is a sequence, want a tensor")
	}
	return in[:1], nil
}

// isOpaqueSequence reports whether v is a sequence whose items the tracer does not
// know: one that an earlier stage made, or that a loop carries.
func isOpaqueSequence(v *ir.Value) bool {
	if v == nil || !operator.IsSequence(v) {
		return false
	}
	switch v.Node.Op.(type) {
	case ir.Input, appending:
		return true
	default:
		return false
	}
}

// onOpaqueSequence traces what little can be done without knowing the items.
func (t *tracer) onOpaqueSequence(n *node, in []*ir.Value) []*ir.Value {
	carried := t.factsOf(in[0]).depth > 0 && isOpaqueSequence(in[0])
	switch {
	case carried && n.op == "Identity":
		return in
	case carried && n.op == "SequenceInsert" && !n.given(2):
		return ir.Apply(appending{}, in[0], in[1])
	default:
		panic(blocked{})
	}
}

// appendedTo returns the items that an iteration has appended to a sequence.
func appendedTo(before, after *ir.Value) []*ir.Value {
	var items []*ir.Value
	for v := after; v != before; v = v.Node.In[0] {
		if _, ok := v.Node.Op.(appending); !ok {
			panic(blocked{})
		}
		items = append(items, v.Node.In[1])
	}
	slices.Reverse(items)
	return items
}

// extended returns a sequence followed by the first row of each stack, then the
// second of each, and so on.
func extended(sequence *ir.Value, stacks []*ir.Value) *ir.Value {
	alike := !slices.ContainsFunc(stacks, func(v *ir.Value) bool { return !v.Equal(stacks[0].Type) })
	if !alike {
		panic(blocked{})
	}
	steps, item := stacks[0].Shape[0], stacks[0].Shape[1:]
	rows := stacks[0]
	if len(stacks) > 1 {
		rows = compose.Stack(1, stacks...).Reshape(slices.Concat([]int{steps * len(stacks)}, item)...)
	}
	if !isOpaqueSequence(sequence) {
		return operator.Extended(sequence, rows)
	}
	for i := range rows.Shape[0] {
		sequence = ir.Apply(appending{}, sequence, operator.Row(rows, 0, i))[0]
	}
	return sequence
}
