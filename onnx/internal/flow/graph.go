// Package flow runs ONNX graphs.
//
// A graph is traced into IR for the types of its inputs. Arithmetic on shapes is
// done on the host along the way, and the If branches that shapes select are
// inlined. Other branches and loops become the IR's own if their shapes stay the
// same, and else a loop of a known length is unrolled, so that most models become
// one program.
//
// Tracing stops at a node that needs the run's own data to be built: a shape or
// condition that is an input or is computed, or a result whose size depends on
// the data. What was traced so far is a stage. Once that has run, tracing goes on
// from the same node with the elements that it needed pinned as constants, or
// after the node has run on the host. Stages are cached by the types and pinned
// elements that they start from.
package flow

import (
	"runtime"
	"runtime/debug"
	"slices"
	"sync/atomic"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/operator"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// slot numbers a value. Numbers are unique across a model's subgraphs.
type slot int

// absent stands for an optional input or output that is left out.
const absent slot = -1

// Model is a graph with its names resolved, its functions inlined and its
// attributes read. It does not change.
type Model struct {
	// Inputs leaves out those that have an initializer, which are Defaults.
	Inputs, Defaults, Outputs []*pb.ValueInfo

	source *Source // keeps the constants' memory
	engine Engine  // set in a runner's own copy, and nil in a model for any device
	main   *graph
	values []definition // by slot
}

// definition says where a slot's value comes from.
type definition struct {
	name  string
	owner *graph
	// At most one of these is set. Such a value is the same in every run, so it
	// is built wherever it is used and never passes between stages.
	constant *constant
	derived  *node

	initializer bool
	kind        kind
	foldedFrom  []string // the parameters that it may have been computed from, or [anyParameter]
	mergedWith  string   // the initializer under whose name the file has this one
}

func (d definition) fixed() bool { return d.constant != nil || d.derived != nil }

// constant is an initializer or the value of a Constant.
type constant struct {
	array ir.Array
	value *ir.Value // which all traces share
}

type graph struct {
	id              int
	inputs, outputs []slot
	nodes           []*node // each after those that it reads; none is fixed
	// lastUse holds the last node that reads each slot, itself or in a subgraph,
	// and len(nodes) for the outputs. Fixed slots are left out.
	lastUse map[slot]int
	// declared holds the outputs' types as the file gives them, with 0 for an
	// unknown extent. They serve a loop that makes no iterations.
	declared []ir.Type
	// A Loop's body gets its counter and its condition as vectors if it declares
	// them so, as in ONNX Runtime.
	counterShape, conditionShape ir.Shape
}

type node struct {
	operator.Bound
	op, label string
	in, out   []slot
	bodies    []*graph
	stretch   *graph // of a Loop

	// These are kept from one trace for the next.
	derived  atomic.Pointer[[]*ir.Value]
	prepared atomic.Pointer[preparation]
}

func (n *node) given(input int) bool { return input < len(n.in) && n.in[input] != absent }

// ancestors returns the nodes of g that a slot depends on, in order, and which of
// g's inputs.
func (m *Model) ancestors(g *graph, s slot) (nodes []*node, inputs []slot) {
	needed := map[slot]bool{s: true}
	for _, n := range slices.Backward(g.nodes) {
		if !slices.ContainsFunc(n.out, func(out slot) bool { return out != absent && needed[out] }) {
			continue
		}
		nodes = append(nodes, n)
		for _, read := range m.reads(n) {
			needed[read] = true
		}
	}
	slices.Reverse(nodes)
	return nodes, slices.DeleteFunc(slices.Clone(g.inputs), func(in slot) bool { return !needed[in] })
}

// reads returns the slots that n or its subgraphs take from outside.
func (m *Model) reads(n *node) []slot {
	reads := slices.Clone(n.in)
	for _, body := range n.bodies {
		for s := range body.lastUse {
			if m.values[s].owner != body {
				reads = append(reads, s)
			}
		}
	}
	return reads
}

// finish drops the nodes that no output needs, and finds the last uses.
func (m *Model) finish(g *graph) {
	g.lastUse = map[slot]int{}
	use := func(slots []slot, at int) {
		for _, s := range slots {
			if s != absent && !m.values[s].fixed() {
				g.lastUse[s] = max(g.lastUse[s], at)
			}
		}
	}
	use(g.outputs, 0)
	var needed []*node
	for _, n := range slices.Backward(g.nodes) {
		if slices.ContainsFunc(n.out, g.uses) {
			use(m.reads(n), 0)
			needed = append(needed, n)
		}
	}
	slices.Reverse(needed)
	g.nodes = needed
	for at, n := range g.nodes {
		use(m.reads(n), at)
	}
	use(g.outputs, len(g.nodes))
}

func (g *graph) uses(s slot) bool { return g.liveAt(s, 0) }

// liveAt reports whether the node at a position, or anything after it, reads s.
func (g *graph) liveAt(s slot, position int) bool {
	last, used := g.lastUse[s]
	return used && last >= position
}

// blame adds the node's name to an error that it is panicking with.
func (n *node) blame() {
	switch cause := recover().(type) {
	case nil:
	case runtime.Error:
		ir.Failf("%s: %w\n%s", n.label, cause, debug.Stack())
	case error:
		ir.Failf("%s: %w", n.label, cause)
	default:
		panic(cause)
	}
}
