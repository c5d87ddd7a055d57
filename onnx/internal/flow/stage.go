package flow

import (
	"encoding/binary"
	"slices"

	"github.com/volute-ml/volute/internal/host"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/state"
	"github.com/volute-ml/volute/onnx/internal/fold"
	"github.com/volute-ml/volute/onnx/internal/operator"
)

// datum is a value during a run: a tensor, or a sequence of them.
type datum struct {
	arrays   []ir.Array // just one for a tensor
	sequence bool
	// pinned makes a tensor's elements constants of the next stage.
	pinned bool
}

func tensorOf(a ir.Array) datum { return datum{arrays: []ir.Array{a}} }

func (d datum) tensor() ir.Array {
	if d.sequence {
		ir.Failf("a value is a sequence, want a tensor")
	}
	return d.arrays[0]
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
	for _, b := range f {
		key = binary.AppendUvarint(key, uint64(b.slot))
		switch {
		case b.sequence:
			key = binary.AppendUvarint(append(key, 's'), uint64(len(b.arrays)))
		case b.pinned:
			key = append(key, 'p')
		default:
			key = append(key, 't')
		}
		for _, a := range b.arrays {
			key = binary.AppendUvarint(append(key, byte(a.DType)), uint64(a.Rank()))
			for _, extent := range a.Shape {
				key = binary.AppendUvarint(key, uint64(extent))
			}
			if b.pinned {
				key = append(key, a.Data...)
			}
		}
	}
	return key
}

// place locates an array in a frame.
type place struct{ binding, item int }

// origin says where an array of the next frame comes from.
type origin struct {
	constant ir.Array // if present, this is it
	computed int      // or else, if not negative, this result of the program
	passed   place    // or else the array at this place
}

// result is a [binding] of the next frame.
type result struct {
	slot             slot
	origins          []origin
	sequence, pinned bool
}

// stage is a run of a graph's nodes as one program.
type stage struct {
	stop   int  // the first node that is not part of it
	onHost bool // whether that node is to run on the host

	arguments []place
	body      *ir.Body
	key       []byte
	// tiny says that the body is a few numbers, such as a condition, for which a
	// trip to a device would cost more than the arithmetic.
	tiny bool
	// results holds the next frame or, after the last node, the graph's outputs.
	results []result
}

// stager plans one stage.
type stager struct {
	*tracer
	*stage
	places map[*ir.Value]place // of the values that stand for the frame's arrays
}

// plan traces g from a node on.
func plan(t *tracer, g *graph, start int, f frame) *stage {
	s := &stager{tracer: t, stage: &stage{body: new(ir.Body)}, places: map[*ir.Value]place{}}
	for i, b := range f {
		t.values[b.slot] = s.standIn(i, b.datum)
	}
	var stop *blocked
	for s.stop = start; s.stop < len(g.nodes); s.stop++ {
		if stop = t.attempt(g.nodes[s.stop]); stop != nil {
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
	s.tiny = stop != nil && isTiny(s.body)
	return s.stage
}

func (s *stager) standIn(binding int, d datum) *ir.Value {
	if d.pinned {
		return state.Constant(host.Clone(d.arrays[0]))
	}
	items := make([]*ir.Value, len(d.arrays))
	for i, a := range d.arrays {
		items[i] = s.data(ir.Apply(ir.Input{Type: ir.TypeOf(a.DType, slices.Clone(a.Shape)...)})[0])
		s.places[items[i]] = place{binding, i}
	}
	if d.sequence {
		return operator.Sequence(items...)
	}
	return items[0]
}

// keepLive hands on what the rest of the graph needs, after a node that could
// not do without the elements of needed.
func (s *stager) keepLive(g *graph, f frame, start int, needed *ir.Value) {
	n := g.nodes[s.stop]
	_, branches := n.Control.(operator.If)
	// Pinning a loop's count or a subgraph's value would compile too much.
	s.onHost = needed == nil || n.Control != nil && !(branches && needed == s.values[n.in[0]])
	var live []slot
	for _, b := range f {
		live = append(live, b.slot)
	}
	for _, done := range g.nodes[start:s.stop] {
		live = append(live, done.out...)
	}
	for _, v := range live {
		if g.liveAt(v, s.stop) {
			wasPinned := slices.ContainsFunc(f, func(b binding) bool { return b.slot == v && b.pinned })
			_, small := s.peek(s.values[v], smallElements)
			s.keep(v, small || wasPinned || !s.onHost && s.values[v] == needed)
		}
	}
	for _, v := range n.in {
		if s.onHost && v != absent && s.model.values[v].fixed() {
			s.keep(v, false)
		}
	}
}

func (s *stager) keep(value slot, pinned bool) {
	v := s.value(value)
	r, items := result{slot: value, sequence: operator.IsSequence(v), pinned: pinned}, []*ir.Value{v}
	if r.sequence {
		items = operator.Items(v)
	}
	for _, item := range items {
		o := origin{computed: -1}
		if at, passed := s.places[item]; passed {
			o.passed = at
		} else if a, ok := s.peek(item, smallElements); ok {
			o.constant = a
		} else {
			o.computed, s.body.Out = len(s.body.Out), append(s.body.Out, item)
		}
		r.origins = append(r.origins, o)
	}
	s.results = append(s.results, r)
}

// numberInputs numbers the arrays that the outputs need as the program's inputs.
func (s *stager) numberInputs() {
	body := s.body
	for _, n := range ir.Sorted(s.body.Out...) {
		if at, ok := s.places[n.Out[0]]; ok {
			n.Op = ir.Input{Index: len(body.In), Type: n.Out[0].Type}
			s.arguments, body.In = append(s.arguments, at), append(body.In, n.Out[0])
		}
	}
}

// advance returns the frame after the stage, given what its body computed. The
// other arrays are the stage's constants, or those of f.
func (s *stage) advance(f frame, computed []ir.Array) frame {
	next, arrays := make(frame, len(s.results)), make([]ir.Array, 0, len(s.results))
	for i, r := range s.results {
		for _, o := range r.origins {
			switch {
			case o.constant.Present():
				arrays = append(arrays, o.constant)
			case o.computed >= 0:
				arrays = append(arrays, computed[o.computed])
			default:
				arrays = append(arrays, f[o.passed.binding].arrays[o.passed.item])
			}
		}
		next[i] = binding{r.slot, datum{arrays[len(arrays)-len(r.origins):], r.sequence, r.pinned}}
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

func evaluate(body *ir.Body, in []ir.Array) []ir.Array {
	var folder fold.Evaluator
	for i, v := range body.In {
		folder.Bind(v, in[i])
	}
	out := make([]ir.Array, len(body.Out))
	for i, v := range body.Out {
		var ok bool
		if out[i], ok = folder.Eval(v, smallElements); !ok {
			ir.Failf("cannot evaluate %v on the host", v.Node)
		}
	}
	return out
}
