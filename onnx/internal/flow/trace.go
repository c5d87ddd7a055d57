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
	// unrollBudget is how many nodes of subgraphs a stage may inline. A longer
	// loop compiles its body once and runs it from the host.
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
	// varies holds every node so far, and whether it depends on the run's data.
	varies map[*ir.Node]bool
	folder fold.Evaluator
	// compute evaluates a constant that is too much for the folder.
	compute func(v *ir.Value) ir.Array
	budget  int
	site    string
	anySize bool
	// originals holds the file's values of the weights that are being trained.
	originals map[*ir.Node]*constant
}

func newTracer(ctx context.Context, m *Model, execute Executor) *tracer {
	compute := func(v *ir.Value) ir.Array { return must(execute.Compute(ctx, v))[0] }
	return &tracer{model: m, values: map[slot]*ir.Value{}, varies: map[*ir.Node]bool{}, compute: compute, budget: unrollBudget}
}

// data marks v as something that differs from run to run.
func (t *tracer) data(v *ir.Value) *ir.Value {
	t.varies[v.Node] = true
	return v
}

// isData reports whether v depends on the run's data. It gives the nodes that
// it has not met before the site of the operator that is being traced.
func (t *tracer) isData(v *ir.Value) bool {
	if v == nil {
		return false
	}
	varies, met := t.varies[v.Node]
	if !met {
		for _, operand := range v.Node.In {
			varies = t.isData(operand) || varies
		}
		t.varies[v.Node], v.Node.Site = varies, t.site
	}
	return varies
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
	if s == absent || t.values[s] != nil {
		return t.values[s]
	}
	if d := t.model.values[s]; d.constant != nil {
		t.values[s] = d.constant.value()
	} else {
		t.trace(d.derived)
	}
	return t.values[s]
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
	t.site = n.label
	var out []*ir.Value
	switch {
	case n.Control != nil:
		out = control[*ir.Value](t, n, in)
	case n.Host != nil:
		out = t.hostResults(n, in)
	case slices.ContainsFunc(in, isHostSequence):
		panic(blocked{})
	default:
		out = n.Apply(t, in, len(n.out))
	}
	for i, s := range n.out {
		if s != absent {
			t.values[s] = t.folded(out[i])
		}
	}
}

// isHostSequence reports whether v is a sequence that an earlier stage made.
func isHostSequence(v *ir.Value) bool {
	if v == nil {
		return false
	}
	_, passed := v.Node.Op.(ir.Input)
	return passed && operator.IsSequence(v)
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
func (t *tracer) attempt(n *node) (stop *blocked) {
	defer func() {
		cause := recover()
		if b, ok := cause.(blocked); ok {
			stop = &b
		} else if cause != nil {
			panic(cause)
		}
	}()
	t.trace(n)
	return nil
}

func (t *tracer) Call(body *graph, in []*ir.Value) []*ir.Value {
	if t.budget -= len(body.nodes) + 1; t.budget < 0 {
		panic(blocked{})
	}
	for i, s := range body.inputs {
		t.values[s] = in[i]
	}
	for _, n := range body.nodes {
		t.trace(n)
	}
	return t.all(body.outputs)
}

func (t *tracer) Constant(a ir.Array) *ir.Value               { return ir.Constant(a) }
func (t *tracer) Elements(v *ir.Value) ir.Array               { return t.Need(v) }
func (t *tracer) TypeOf(v *ir.Value) ir.Type                  { return v.Type }
func (t *tracer) Row(v *ir.Value, axis, i int) *ir.Value      { return operator.Row(v, axis, i) }
func (t *tracer) Stack(axis int, parts []*ir.Value) *ir.Value { return compose.Stack(axis, parts...) }
