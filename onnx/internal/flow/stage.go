package flow

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
	"sync/atomic"

	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/fold"
	"github.com/volute-ml/volute/onnx/internal/operator"
)

// datum is a value during a run: a tensor, or a sequence of them.
type datum struct {
	array ir.Array
	// sequence, unless nil, is an [operator.Sequence] of literals. Stages only
	// pass it on, so that a loop which adds to one is still compiled once.
	sequence *ir.Value
	// pinned makes a tensor's elements constants of the next stage.
	pinned bool
}

func tensorOf(a ir.Array) datum { return datum{array: a} }

func (d datum) tensor() ir.Array {
	if d.sequence != nil {
		ir.Failf("a value is a sequence, want a tensor")
	}
	return d.array
}

func (d *datum) typ() ir.Type {
	if d.sequence != nil {
		return d.sequence.Type
	}
	return d.array.Type
}

type binding struct {
	slot slot
	datum
}

// frame is the values that are live at some point of a graph.
type frame []binding

func (f frame) find(s slot) datum {
	return f[slices.IndexFunc(f, func(b binding) bool { return b.slot == s })].datum
}

// appendKey appends all that a stage may depend on.
func (f frame) appendKey(key []byte) []byte {
	for i := range f {
		b := &f[i]
		key = b.typ().AppendKey(binary.AppendUvarint(key, uint64(b.slot)))
		if b.pinned {
			key = append(append(key, 'p'), b.array.Data...)
		} else {
			key = append(key, 't')
		}
	}
	return key
}

// seenBy returns the part of f that can bear on the program for g's nodes from
// start to stop.
func (m *Model) seenBy(g *graph, start, stop int, f frame) frame {
	unread := map[slot]bool{}
	for _, b := range f {
		if !b.pinned {
			unread[b.slot] = true
		}
	}
	for _, n := range g.nodes[start:min(stop+1, len(g.nodes))] {
		if len(unread) == 0 {
			break
		}
		for _, s := range m.reads(n) {
			delete(unread, s)
		}
	}
	return slices.DeleteFunc(slices.Clone(f), func(b binding) bool { return unread[b.slot] })
}

// origin says where a value of the next frame comes from.
type origin struct {
	constant ir.Array // if present, this is it
	items    []origin // or else, if not nil, a sequence of these
	computed int      // or else, if not negative, this result of the program
	passed   int      // or else this binding of the frame
}

func (o *origin) datum(f frame, computed []ir.Array) datum {
	switch {
	case o.constant.Present():
		return tensorOf(o.constant)
	case o.items != nil:
		items := make([]*ir.Value, len(o.items))
		for i, item := range o.items {
			items[i] = fold.Literal(item.datum(f, computed).array)
		}
		return datum{sequence: operator.Sequence(items...)}
	case o.computed >= 0:
		return tensorOf(computed[o.computed])
	default:
		return f[o.passed].datum
	}
}

// result is a [binding] of the next frame.
type result struct {
	origin
	slot   slot
	pinned bool
}

// stage is a run of a graph's nodes as one program.
type stage struct {
	graph *graph
	start int
	entry frame // the types that it starts from, and the pinned values

	stop   int  // the first node that is not part of it
	onHost bool // whether that node is to run on the host

	arguments []int // bindings of the frame
	computed  int   // the number of the program's results
	// name tells the program from others, but for its arguments' extents.
	name []byte
	// fresh is the body until the first run. A model meets too many shapes to keep them all.
	fresh atomic.Pointer[ir.Body]
	// tiny is the body if that is a few numbers, such as a condition, for which a
	// trip to a device would cost more than the arithmetic.
	tiny *ir.Body
	// recent is the last evaluation of a tiny body, whose inputs seldom change.
	recent atomic.Pointer[evaluation]
	// results holds the next frame or, after the last node, the graph's outputs.
	results []result
}

// stager plans one stage.
type stager struct {
	*tracer
	*stage
	body   *ir.Body
	places map[*ir.Value]int // of the values that stand for the frame's bindings
}

// plan traces g from a node on.
func plan(ctx context.Context, t *tracer, g *graph, start int, f frame) *stage {
	s := &stager{
		tracer: t,
		stage:  &stage{graph: g, start: start, entry: f.outline()},
		body:   new(ir.Body),
		places: map[*ir.Value]int{},
	}
	t.idle = true
	for i, b := range f {
		t.values[b.slot] = s.standIn(i, b.datum)
	}
	var stop *blocked
	for s.stop = start; s.stop < len(g.nodes); s.stop++ {
		if ctx.Err() != nil {
			panic(context.Cause(ctx))
		}
		if (g != t.model.main || start > 0) && s.readsOneRow(g.nodes[s.stop]) {
			stop = &blocked{}
		} else {
			stop = t.attempt(g.nodes[s.stop])
		}
		if stop != nil {
			s.keepLive(g, f, start, stop.needed)
			break
		}
	}
	if stop == nil {
		for _, out := range g.outputs {
			s.keep(out, false)
		}
	}
	s.numberInputs()
	s.computed = len(s.body.Out)
	s.fresh.Store(s.body)
	if stop != nil && isTiny(s.body) {
		s.tiny = s.body
	}
	return s.stage
}

// outline returns what tracing sees of a frame, in memory of its own.
func (f frame) outline() frame {
	outline := make(frame, len(f))
	for i, b := range f {
		t := b.typ()
		outline[i] = binding{b.slot, tensorOf(ir.Array{Type: ir.TypeOf(t.DType, slices.Clone(t.Shape)...)})}
		if b.pinned {
			outline[i].datum = datum{array: tensors.Clone(b.array), pinned: true}
		}
	}
	return outline
}

// withoutArguments returns the stage's first frame with no type for the program's arguments.
func (s *stage) withoutArguments() frame {
	f := slices.Clone(s.entry)
	for _, at := range s.arguments {
		f[at].datum = datum{}
	}
	return f
}

// trace returns a stage's program for arguments of some types. It fails through [ir.Failf].
func (r *Runner) trace(s *stage, execute Executor, types []ir.Type) ir.Graph {
	f := slices.Clone(s.entry)
	for i, at := range s.arguments {
		f[at].array.Type = types[i]
	}
	// The stage is kept, for the run that may come with these types.
	ctx := context.Background()
	other := (&run{Runner: r, ctx: ctx, execute: execute}).stage(s.graph, s.start, f)
	body := other.fresh.Swap(nil)
	if body == nil {
		body = plan(ctx, newTracer(ctx, r.model, execute), s.graph, s.start, f).fresh.Load()
	}
	if other.stop != s.stop || !slices.Equal(other.arguments, s.arguments) {
		ir.Failf("the model has other stages for %v", types)
	}
	return ir.Graph{Outputs: body.Out}
}

// manyBytes take longer to copy to a device than one more stage takes.
const manyBytes = 512 << 10

// readsOneRow reports whether n takes one row of a large tensor on the host, as a
// loop over time does, or a detector for each class. The host then picks it, or each
// iteration or stage would copy all.
func (s *stager) readsOneRow(n *node) bool {
	if n.op != "Gather" {
		return false
	}
	x, index := s.values[n.in[0]], s.values[n.in[1]]
	if c := s.model.values[n.in[1]].constant; c != nil {
		index = c.value
	}
	_, onHost := s.places[x]
	return onHost && x.Bytes() >= manyBytes && index != nil && index.Shape.Size() == 1
}

func (s *stager) standIn(binding int, d datum) *ir.Value {
	if d.pinned {
		return ir.Constant(tensors.Clone(d.array))
	}
	t := d.typ()
	v := ir.Apply(ir.Input{Type: ir.TypeOf(t.DType, slices.Clone(t.Shape)...)})[0]
	s.places[v] = binding
	return v
}

// keepLive hands on what the rest of the graph needs, after a node that could
// not do without the elements of needed.
func (s *stager) keepLive(g *graph, f frame, start int, needed *ir.Value) {
	n := g.nodes[s.stop]
	_, branches := n.Control.(operator.If)
	// Pinning a position, a loop's count or a subgraph's value would compile too much.
	s.onHost = needed == nil || n.Picks || n.Control != nil && (!branches || needed != s.values[n.in[0]])
	live, wasPinned := []slot{}, map[slot]bool{}
	for _, b := range f {
		live, wasPinned[b.slot] = append(live, b.slot), b.pinned
	}
	for _, done := range g.nodes[start:s.stop] {
		live = append(live, done.out...)
	}
	for _, v := range live {
		if g.liveAt(v, s.stop) {
			_, small := s.peek(s.values[v], smallElements)
			s.keep(v, small || wasPinned[v] || !s.onHost && s.values[v] == needed)
		}
	}
	for _, v := range n.in {
		if s.onHost && v != absent && s.model.values[v].fixed() {
			s.keep(v, false)
		}
	}
}

func (s *stager) keep(value slot, pinned bool) {
	o := origin{computed: -1}
	if c := s.model.values[value].constant; c != nil {
		o.constant = c.array
	} else {
		o = s.originOf(s.value(value))
	}
	s.results = append(s.results, result{o, value, pinned})
}

func (s *stager) originOf(v *ir.Value) origin {
	o := origin{computed: -1}
	if at, passed := s.places[v]; passed {
		o.passed = at
	} else if operator.IsSequence(v) {
		o.items = []origin{}
		for _, item := range operator.Items(v) {
			o.items = append(o.items, s.originOf(item))
		}
	} else if a, ok := s.peek(v, smallElements); ok {
		o.constant = a
	} else {
		o.computed, s.body.Out = len(s.body.Out), append(s.body.Out, v)
	}
	return o
}

// numberInputs numbers the arrays that the outputs need as the program's inputs.
func (s *stager) numberInputs() {
	body := s.body
	for _, n := range ir.Inputs.Sorted(s.body.Out...) {
		if at, ok := s.places[n.Out[0]]; ok {
			n.Op = ir.Input{Index: len(body.In), Type: n.Out[0].Type}
			s.arguments, body.In = append(s.arguments, at), append(body.In, n.Out[0])
		}
	}
}

// advance returns the frame after the stage, given what its body computed. The
// other arrays are the stage's constants, or those of f. It takes over the memory of spare.
func (s *stage) advance(f, spare frame, computed []ir.Array) frame {
	next := slices.Grow(spare[:0], len(s.results))[:len(s.results)]
	for i := range s.results {
		r := &s.results[i]
		next[i].slot = r.slot
		next[i].datum = r.datum(f, computed)
		next[i].pinned = r.pinned
	}
	return next
}

func isTiny(body *ir.Body) bool {
	return !slices.ContainsFunc(ir.Sorted(body.Out...), func(n *ir.Node) bool {
		if size := n.Out[0].Shape.Size(); size == 0 || size > smallElements {
			return true
		}
		switch n.Op.(type) {
		case ir.Input, ir.Variable:
			return false
		case ir.Gather, ir.Scatter: // their range checks are the compiler's
			return true
		default:
			return !fold.Knows(n.Op)
		}
	})
}

type evaluation struct{ in, out []ir.Array }

// evaluate computes a tiny stage on the host. Nothing may change its results.
func (s *stage) evaluate(in []ir.Array) []ir.Array {
	sameBytes := func(a, b ir.Array) bool { return bytes.Equal(a.Data, b.Data) }
	if e := s.recent.Load(); e != nil && slices.EqualFunc(e.in, in, sameBytes) {
		return e.out
	}
	e := new(evaluation)
	var env literals
	for i, v := range s.tiny.In {
		e.in = append(e.in, tensors.Clone(in[i]))
		env.Bind(v, e.in[i])
	}
	for _, v := range s.tiny.Out {
		e.out = append(e.out, env.Need(v))
	}
	s.recent.Store(e)
	return e.out
}
