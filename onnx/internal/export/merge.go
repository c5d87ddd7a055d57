package export

import (
	"bytes"
	"reflect"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/operator"
)

// merger gives two traces the same nodes. At some sizes a reshape, a broadcast, a
// slice or a padding has nothing to do and is left out of a trace; the merger puts
// it back, still doing nothing. So each trace keeps its meaning, however the nodes
// are paired.
type merger struct {
	values pairTable[pair[*ir.Value]]
	// These know a node by its first result.
	nodes  pairTable[pair[[]*ir.Value]]
	paired ir.Table[bool]
	// departure is the last node with a site that the merger entered.
	departure *ir.Node
}

// pair is something of each trace.
type pair[T any] struct{ a, b T }

// pairTable holds a T for some pairs of values. A value seldom has a second partner.
type pairTable[T any] struct {
	first  ir.Table[partner[T]]
	others map[pair[*ir.Value]]T
}

type partner[T any] struct {
	value *ir.Value
	entry T
}

func (t *pairTable[T]) get(key pair[*ir.Value]) (entry T, found bool) {
	if first := t.first.At(key.a); first.value == key.b {
		return first.entry, true
	}
	entry, found = t.others[key]
	return entry, found
}

func (t *pairTable[T]) set(key pair[*ir.Value], entry T) {
	if first := t.first.At(key.a); first.value == nil || first.value == key.b {
		*first = partner[T]{value: key.b, entry: entry}
		return
	}
	if t.others == nil {
		t.others = map[pair[*ir.Value]]T{}
	}
	t.others[key] = entry
}

// bodies returns a body itself if it needs no change.
func (m *merger) bodies(a, b *ir.Body) (*ir.Body, *ir.Body, bool) {
	if !slices.EqualFunc(a.In, b.In, sameKind) {
		return nil, nil, false
	}
	for i := range a.In {
		if inputs := (pair[*ir.Value]{a.In[i], b.In[i]}); inputs.a != nil {
			m.values.set(inputs, inputs)
		}
	}
	out, ok := m.all(a.Out, b.Out, nil)
	if !ok {
		return nil, nil, false
	}
	return withOutputs(a, out.a), withOutputs(b, out.b), true
}

func withOutputs(body *ir.Body, out []*ir.Value) *ir.Body {
	if slices.Equal(body.Out, out) {
		return body
	}
	return &ir.Body{In: body.In, Out: out}
}

// all merges the operands of user, or the outputs of a body.
func (m *merger) all(a, b []*ir.Value, user *ir.Node) (out pair[[]*ir.Value], ok bool) {
	if len(a) != len(b) {
		return out, false
	}
	both := make([]*ir.Value, 2*len(a))
	out.a = both[:len(a):len(a)]
	out.b = both[len(a):]
	for i := range a {
		m.enter(user)
		merged, ok := m.value(a[i], b[i])
		if !ok {
			return out, false
		}
		out.a[i] = merged.a
		out.b[i] = merged.b
	}
	return out, true
}

func (m *merger) enter(n *ir.Node) {
	if n != nil && n.Site != "" {
		m.departure = n
	}
}

func (m *merger) value(a, b *ir.Value) (out pair[*ir.Value], ok bool) {
	if a == nil || b == nil {
		return out, a == b
	}
	key := pair[*ir.Value]{a, b}
	if done, met := m.values.get(key); met {
		return done, true
	}
	m.enter(a.Node)
	m.enter(b.Node)
	switch {
	case !sameKind(a, b):
		return out, false
	case a.Node.Site == b.Node.Site && alike(a, b):
		out, ok = m.results(a, b)
	case leadsTo(a, b):
		out, ok = m.restoreInB(a, b)
	case leadsTo(b, a):
		out, ok = m.restoreInA(a, b)
	case alike(a, b):
		out, ok = m.results(a, b)
	case passedOn(a.Node) >= 0:
		out, ok = m.restoreInB(a, b)
	case passedOn(b.Node) >= 0:
		out, ok = m.restoreInA(a, b)
	}
	m.values.set(key, out)
	return out, ok
}

// results merges two values whose nodes are alike.
func (m *merger) results(a, b *ir.Value) (out pair[*ir.Value], ok bool) {
	key := pair[*ir.Value]{a.Node.Out[0], b.Node.Out[0]}
	results, met := m.nodes.get(key)
	if !met {
		in, ok := m.all(a.Node.In, b.Node.In, a.Node)
		if !ok {
			return out, false
		}
		m.enter(a.Node)
		ops, ok := m.ops(a.Node, b.Node)
		if !ok {
			return out, false
		}
		results = pair[[]*ir.Value]{m.rebuilt(a.Node, ops.a, in.a), m.rebuilt(b.Node, ops.b, in.b)}
		m.nodes.set(key, results)
	}
	return pair[*ir.Value]{results.a[a.Index], results.b[b.Index]}, true
}

// ops returns the op that each of two alike nodes must change to, or nil.
func (m *merger) ops(a, b *ir.Node) (out pair[ir.Op], ok bool) {
	if ir.StorageOf(a) != ir.StorageOf(b) && sameElements(a, b) {
		out.b = a.Op // so that the traces do not each keep a copy
	}
	nested, isNested := a.Op.(ir.Nested)
	if !isNested {
		return out, true
	}
	old := pair[[]*ir.Body]{nested.Bodies(), b.Op.(ir.Nested).Bodies()}
	merged := pair[[]*ir.Body]{slices.Clone(old.a), slices.Clone(old.b)}
	for i := range old.a {
		merged.a[i], merged.b[i], ok = m.bodies(old.a[i], old.b[i])
		if !ok {
			return out, false
		}
	}
	if !slices.Equal(merged.a, old.a) {
		out.a = nested.WithBodies(merged.a)
	}
	if !slices.Equal(merged.b, old.b) {
		out.b = b.Op.(ir.Nested).WithBodies(merged.b)
	}
	return out, true
}

// rebuilt returns the results of n on other operands and, unless it is nil, with
// another op. A node that is paired a second time is copied.
func (m *merger) rebuilt(n *ir.Node, op ir.Op, in []*ir.Value) []*ir.Value {
	again := m.paired.Get(n.Out[0])
	m.paired.Set(n.Out[0], true)
	if op == nil && !again && slices.Equal(in, n.In) {
		return n.Out
	}
	if op == nil {
		op = n.Op
	}
	out := ir.Apply(op, in...)
	out[0].Node.Site = n.Site
	return out
}

// restoreInB puts the node of a, doing nothing, after b.
func (m *merger) restoreInB(a, b *ir.Value) (pair[*ir.Value], bool) {
	below, ok := m.value(a.Node.In[passedOn(a.Node)], b)
	if !ok {
		return below, false
	}
	return m.restored(a.Node, below.a, below.b), true
}

func (m *merger) restoreInA(a, b *ir.Value) (pair[*ir.Value], bool) {
	below, ok := m.value(a, b.Node.In[passedOn(b.Node)])
	if !ok {
		return below, false
	}
	out := m.restored(b.Node, below.b, below.a)
	return pair[*ir.Value]{out.b, out.a}, true
}

// restored applies n to x, and its like to y in a way that changes nothing.
func (m *merger) restored(n *ir.Node, x, y *ir.Value) pair[*ir.Value] {
	xs, ys := []*ir.Value{x}, []*ir.Value{y}
	var idle ir.Op
	switch op := n.Op.(type) {
	case ir.Reshape:
		idle = ir.Reshape{Shape: y.Shape}
	case ir.Broadcast:
		idle = ir.Broadcast{Shape: y.Shape}
	case ir.Slice:
		idle = ir.Slice{Axis: op.Axis, Count: y.Shape[op.Axis], Step: 1}
	case ir.Concat:
		idle, xs, ys = op, slices.Clone(n.In), slices.Clone(n.In)
		for i, border := range n.In {
			if i == passedOn(n) {
				xs[i], ys[i] = x, y
				continue
			}
			fill := border.Node.In[0].Node
			xs[i] = m.rebuilt(border.Node, nil, m.rebuilt(fill, nil, nil))[0]
			ys[i] = ir.Apply(fill.Op)[0].Broadcast(y.Shape.With(op.Axis, 0)...)
		}
	}
	restored := ir.Apply(idle, ys...)[0]
	ir.Stamp(n.Site, restored)
	return pair[*ir.Value]{m.rebuilt(n, nil, xs)[0], restored}
}

// passedOn returns the operand that n yields unchanged when it has nothing to do,
// or -1 if it is no such node.
func passedOn(n *ir.Node) int {
	switch op := n.Op.(type) {
	case ir.Reshape, ir.Broadcast:
		if n.In[0].Rank() == n.Out[0].Rank() {
			return 0
		}
	case ir.Slice:
		if op.Step == 1 {
			return 0
		}
	case ir.Concat:
		at := slices.IndexFunc(n.In, isContent)
		if at >= 0 && !slices.ContainsFunc(n.In[at+1:], isContent) {
			return at
		}
	}
	return -1
}

// isContent reports whether a part of a concatenation is more than padding.
func isContent(v *ir.Value) bool {
	if _, ok := v.Node.Op.(ir.Broadcast); !ok {
		return true
	}
	_, filled := v.Node.In[0].Node.Op.(ir.Scalar)
	return !filled
}

// leadsTo reports whether only nodes that may be left out lie between v and the
// like of target from the same line.
func leadsTo(v, target *ir.Value) bool {
	for passedOn(v.Node) >= 0 {
		v = v.Node.In[passedOn(v.Node)]
		if v.Node.Site == target.Node.Site && alike(v, target) {
			return true
		}
	}
	return false
}

func sameKind(a, b *ir.Value) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.DType == b.DType && a.Rank() == b.Rank()
}

// alike reports whether the nodes of two values differ only in numbers that a file
// can compute.
func alike(a, b *ir.Value) bool {
	x, y := a.Node, b.Node
	if a.Index != b.Index || !slices.EqualFunc(x.In, y.In, sameKind) || !slices.EqualFunc(x.Out, y.Out, sameKind) {
		return false
	}
	if _, isInput := x.Op.(ir.Input); isInput {
		return false // those that belong together are paired from the start
	}
	if op, ok := x.Op.(ir.Map); ok { // the commonest, without reflection
		return y.Op == ir.Op(op)
	}
	if ir.StorageOf(x) == nil || ir.StorageOf(y) == nil {
		return reflect.DeepEqual(withoutSizes(x.Op), withoutSizes(y.Op))
	}
	literals := ir.LiteralOf(x) != nil && ir.LiteralOf(y) != nil
	return literals && a.Equal(b.Type) && a.Shape.Size() <= shortTable || sameElements(x, y)
}

// sameElements reports whether two nodes read the same storage, or equal literals.
func sameElements(a, b *ir.Node) bool {
	x, y := ir.LiteralOf(a), ir.LiteralOf(b)
	if x == nil || y == nil || x == y {
		return ir.StorageOf(a) == ir.StorageOf(b)
	}
	return x.Type().Equal(y.Type()) && bytes.Equal(x.Array().Data, y.Array().Data)
}

// withoutSizes clears the attributes that the emitter can write as formulas.
func withoutSizes(op ir.Op) any {
	unplaced := func(w ir.Window) ir.Window {
		return ir.Window{Rank: w.Rank, Kernel: w.Kernel, Stride: w.Stride, Dilation: w.Dilation}
	}
	switch op := op.(type) {
	case ir.Scalar, ir.Iota, ir.Reshape, ir.Broadcast, ir.Random, ir.If:
		return op.Name()
	case ir.Slice:
		return ir.Slice{Axis: op.Axis, Step: op.Step}
	case ir.ArgSort:
		return ir.ArgSort{Descending: op.Descending}
	case ir.Conv:
		op.Window = unplaced(op.Window)
		return op
	case ir.IntConv:
		op.Window = unplaced(op.Window)
		return op
	case ir.ConvDataGrad:
		op.Window = unplaced(op.Window)
		return op
	case ir.Pool:
		op.Window = unplaced(op.Window)
		return op
	case ir.Scan:
		return ir.Scan{Carried: op.Carried, Sliced: op.Sliced, Reverse: op.Reverse}
	case ir.While:
		return ir.While{Carried: op.Carried}
	case operator.Resizing:
		op.Shape = nil
		return op
	case native:
		op.out = nil
		return op
	case ir.Map, ir.Reduce, ir.Transpose, ir.Concat, ir.Gather, ir.Variable:
		return op
	default:
		return op.Name() // which the emitter refuses
	}
}
