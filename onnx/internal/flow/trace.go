package flow

import (
	"context"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/onnx/internal/fold"
	"github.com/volute-ml/volute/onnx/internal/format"
	"github.com/volute-ml/volute/onnx/internal/operator"
)

const (
	// smallElements bounds what counts as a shape or a list of axes, not as data.
	smallElements = 64
	// cheapElements bounds what is computed on the host while tracing.
	cheapElements = 1 << 18
	// unrollBudget is how many nodes of subgraphs a stage may trace. A loop that
	// would pass it by being unrolled runs from the host.
	unrollBudget = 1 << 13
)

// blocked is what a tracer panics with when it cannot go on without the run's
// data. It is not an error, so it passes through [node.blame].
type blocked struct {
	// needed is the value whose elements are missing, or nil if the node must
	// run on the host.
	needed *ir.Value
}

// tracer builds IR. It is the [operator.Env], and the [machine] that inlines
// subgraphs.
type tracer struct {
	model  *Model
	values map[slot]*ir.Value
	facts  ir.Table[facts] // of every node so far that depends on data, by its first result
	met    int             // how many those are
	loops  []*rolledLoop   // around the node that is being traced
	// idle says that the stage has no work for a device yet, so that ending it is free.
	idle   bool
	folder fold.Evaluator
	// compute evaluates a constant that is too much for the folder.
	compute func(v *ir.Value) ir.Array
	budget  int
	node    *node // that is being traced
	anySize bool
	// originals holds the file's values of the weights that are being trained.
	originals map[*ir.Node]*constant
}

func newTracer(ctx context.Context, m *Model, execute Executor) *tracer {
	compute := func(v *ir.Value) ir.Array { return must(execute.Compute(ctx, v))[0] }
	return &tracer{model: m, values: map[slot]*ir.Value{}, node: new(node), compute: compute, budget: unrollBudget}
}

// facts is what a tracer knows of a node.
type facts struct {
	depth  int // of the innermost loop in which it changes, or 0
	serial int // its place, from 1, among those that have been met
}

// meet records a node that depends on data.
func (t *tracer) meet(n *ir.Node, depth int) facts {
	t.met++
	f := facts{depth: depth, serial: t.met}
	t.facts.Set(n.Out[0], f)
	return f
}

// isData reports whether v depends on the run's data, or on an iteration.
func (t *tracer) isData(v *ir.Value) bool { return t.factsOf(v).serial > 0 }

// factsOf gives the nodes that it has not met before the site of the operator that
// is being traced. Those of a constant are zero.
func (t *tracer) factsOf(v *ir.Value) facts {
	if !ir.Data.Under(v) {
		ir.Stamp(t.node.label, v)
		return facts{}
	}
	if f := t.facts.Get(v.Node.Out[0]); f.serial > 0 {
		return f
	}
	depth := 0
	for _, operand := range v.Node.In {
		depth = max(depth, t.factsOf(operand).depth)
	}
	v.Node.Site = t.node.label
	return t.meet(v.Node, depth)
}

// Loop implements [operator.Env].
func (t *tracer) Loop() operator.Stepper {
	if len(t.loops) == 0 {
		return nil
	}
	return t.loops[len(t.loops)-1]
}

func (t *tracer) peek(v *ir.Value, limit int) (ir.Array, bool) {
	if t.isData(v) || v.Shape.Size() > limit {
		return ir.Array{}, false
	}
	return t.folder.Eval(v, limit)
}

// Peek implements [operator.Env].
func (t *tracer) Peek(v *ir.Value) (ir.Array, bool) { return t.peek(v, cheapElements) }

// AnySize implements [operator.Env].
func (t *tracer) AnySize() bool { return t.anySize }

// Need implements [operator.Env].
func (t *tracer) Need(v *ir.Value) ir.Array {
	if operator.IsSequence(v) {
		ir.Failf("an input is a sequence, want a tensor")
	}
	if t.isData(v) {
		known := t.original(v)
		if known == nil {
			panic(blocked{v})
		}
		v = known
	}
	a, ok := t.folder.Eval(v, cheapElements)
	if !ok {
		a = t.compute(v)
		t.folder.Bind(v, a)
	}
	return a
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (t *tracer) value(s slot) *ir.Value {
	if s == absent {
		return nil
	}
	d := &t.model.values[s]
	switch v := t.values[s]; {
	case v != nil:
		return v
	case d.derived != nil:
		t.values[s] = t.derive(d.derived)[slices.Index(d.derived.out, s)]
		return t.values[s]
	default:
		return d.constant.value
	}
}

// derive returns the outputs of a node that reads no data. All traces share them, and so cost
// nothing for what a model computes from its weights, unless those are being trained.
func (t *tracer) derive(n *node) []*ir.Value {
	shares := len(t.originals) == 0 && !t.anySize
	if out := n.derived.Load(); out != nil && shares {
		return *out
	}
	t.trace(n)
	out := t.all(n.out)
	if shares {
		ir.Stamp(n.label, out...)
		n.derived.Store(&out)
	}
	return out
}

// preparation is what an operator has made of its weights.
type preparation struct {
	target           ir.Type
	weights, results []*ir.Value
}

// Prepare implements [operator.Env].
func (t *tracer) Prepare(target ir.Type, weights []*ir.Value, build func() []*ir.Value) []*ir.Value {
	n := t.node
	if p := n.prepared.Load(); p != nil && p.target.Equal(target) && slices.Equal(p.weights, weights) {
		return p.results
	}
	results := build()
	if !slices.ContainsFunc(weights, t.isData) {
		ir.Stamp(n.label, results...)
		n.prepared.Store(&preparation{target, slices.Clone(weights), results})
	}
	return results
}

func (t *tracer) all(slots []slot) []*ir.Value {
	values := make([]*ir.Value, len(slots))
	for i, s := range slots {
		values[i] = t.value(s)
	}
	return values
}

func (t *tracer) trace(n *node) {
	in := t.all(n.in)
	defer n.blame()
	t.node = n
	var out []*ir.Value
	switch {
	case n.Draws && len(t.loops) > 0:
		panic(blocked{}) // a body that is traced once would draw once
	case n.Control != nil:
		out = t.control(n, in)
	case n.Host != nil:
		out = t.hostResults(n, in)
	case slices.ContainsFunc(in, isOpaqueSequence):
		out = t.onOpaqueSequence(n, in)
	default:
		out = n.Apply(t, in, len(n.out))
	}
	for i, s := range n.out {
		if s != absent {
			t.values[s] = t.folded(out[i])
			t.idle = t.idle && !t.isWork(out[i])
		}
	}
}

// isWork reports whether a result is more than a few numbers or an input.
func (t *tracer) isWork(v *ir.Value) bool {
	return t.isData(v) && len(v.Node.In) > 0 && (v.Shape.Size() > smallElements || !fold.Knows(v.Node.Op))
}

// folded replaces arithmetic on shapes by its result. Small tensors of floats
// may be weights, which must stay the same value in every signature.
func (t *tracer) folded(v *ir.Value) *ir.Value {
	if v.Rank() > format.MaxRank {
		ir.Failf("%d axes are past the limit of %d", v.Rank(), format.MaxRank)
	}
	if !t.isData(v) && len(v.Node.In) > 0 && (v.Shape.Size() == 1 || !v.DType.IsFloat()) {
		if a, ok := t.peek(v, smallElements); ok {
			return ir.Constant(a)
		}
	}
	return v
}

func (t *tracer) hostResults(n *node, in []*ir.Value) []*ir.Value {
	if slices.ContainsFunc(in, t.isData) {
		panic(blocked{})
	}
	arrays := make([]ir.Array, len(in))
	for i, v := range in {
		if v != nil {
			arrays[i] = t.Need(v)
		}
	}
	var out []*ir.Value
	for _, a := range n.Host(arrays) {
		out = append(out, ir.Constant(a))
	}
	return out
}

// attempt traces a node, or returns what stopped it.
func (t *tracer) attempt(n *node) *blocked { return stopped(func() { t.trace(n) }) }

func stopped(trace func()) (stop *blocked) {
	defer func() {
		cause := recover()
		if b, ok := cause.(blocked); ok {
			stop = new(b)
		} else if cause != nil {
			panic(cause)
		}
	}()
	trace()
	return nil
}

// traceAll traces nodes of a subgraph.
func (t *tracer) traceAll(nodes []*node) {
	t.budget -= len(nodes) + 1
	if t.budget < 0 {
		panic(blocked{})
	}
	for _, n := range nodes {
		t.trace(n)
	}
}

func (t *tracer) Call(body *graph, in []*ir.Value) []*ir.Value {
	for i, s := range body.inputs {
		t.values[s] = in[i]
	}
	t.traceAll(body.nodes)
	return t.all(body.outputs)
}

func (t *tracer) Constant(a ir.Array) *ir.Value               { return ir.Constant(a) }
func (t *tracer) Elements(v *ir.Value) ir.Array               { return t.Need(v) }
func (t *tracer) TypeOf(v *ir.Value) ir.Type                  { return v.Type }
func (t *tracer) Row(v *ir.Value, axis, i int) *ir.Value      { return operator.Row(v, axis, i) }
func (t *tracer) Stack(axis int, parts []*ir.Value) *ir.Value { return compose.Stack(axis, parts...) }
