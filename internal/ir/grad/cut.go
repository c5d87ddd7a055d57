package grad

import (
	"math"

	"github.com/volute-ml/volute/internal/ir"
)

// Prices say what it costs to save the values of a forward computation for its
// gradient, and which can be computed again instead.
type Prices struct {
	// Save returns a value's price, or [Unsaveable].
	Save func(v *ir.Value) int
	// Recomputes reports whether a node may run again on its operands.
	Recomputes func(n *ir.Node) bool
}

// Unsaveable is the price of a value that can only be computed again.
const Unsaveable = math.MaxInt / 4

// Cheapest returns the values to save, at the least price in all, from which those
// that are needed can be computed again. Of equally cheap choices it takes the earliest.
//
// That is a minimum cut. Each value is an edge, as wide as its price, and flow runs from
// what cannot be computed again to what is needed.
func (p Prices) Cheapest(needed []*ir.Value) []*ir.Value {
	const source, sink = 0, 1
	g := network{edgesFrom: make([][]int, 2)}
	var all []*ir.Value
	made := map[*ir.Value]int{} // the start of a value's edge, which ends at the next vertex
	for _, n := range ir.Sorted(needed...) {
		for _, v := range n.Out {
			start := len(g.edgesFrom)
			g.edgesFrom = append(g.edgesFrom, nil, nil)
			g.connect(start, start+1, p.Save(v))
			made[v] = start
			all = append(all, v)
			if !p.Recomputes(n) {
				g.connect(source, start, Unsaveable)
				continue
			}
			for _, operand := range n.In {
				if operand != nil {
					g.connect(made[operand]+1, start, Unsaveable)
				}
			}
		}
	}
	for _, v := range needed {
		g.connect(made[v]+1, sink, Unsaveable)
	}
	reached := g.saturate(source, sink)
	var saved []*ir.Value
	for _, v := range all {
		if reached[made[v]] && !reached[made[v]+1] {
			saved = append(saved, v)
		}
	}
	return saved
}

// network is a flow network. Edge e and edge e^1 are each other's reverse.
type network struct {
	edgesFrom [][]int
	to, room  []int
}

func (g *network) connect(from, to, capacity int) {
	g.edgesFrom[from] = append(g.edgesFrom[from], len(g.to))
	g.edgesFrom[to] = append(g.edgesFrom[to], len(g.to)+1)
	g.to = append(g.to, to, from)
	g.room = append(g.room, capacity, 0)
}

// saturate sends flow along shortest paths until none is left, and returns the
// vertices that the source still reaches.
func (g *network) saturate(source, sink int) []bool {
	for {
		reached := make([]bool, len(g.edgesFrom))
		arrival := make([]int, len(g.edgesFrom))
		reached[source] = true
		for queue := []int{source}; len(queue) > 0 && !reached[sink]; queue = queue[1:] {
			for _, e := range g.edgesFrom[queue[0]] {
				if next := g.to[e]; g.room[e] > 0 && !reached[next] {
					reached[next] = true
					arrival[next] = e
					queue = append(queue, next)
				}
			}
		}
		if !reached[sink] {
			return reached
		}
		flow := Unsaveable
		for at := sink; at != source; at = g.to[arrival[at]^1] {
			flow = min(flow, g.room[arrival[at]])
		}
		for at := sink; at != source; at = g.to[arrival[at]^1] {
			g.room[arrival[at]] -= flow
			g.room[arrival[at]^1] += flow
		}
	}
}

// Needed returns the values of a forward computation that the gradients read.
func Needed(forward []*ir.Node, gradients []*ir.Value) []*ir.Value {
	isForward := map[*ir.Node]bool{}
	var given []*ir.Value
	for _, n := range forward {
		isForward[n] = true
		given = append(given, n.Out[0])
	}
	var needed []*ir.Value
	note := func(values []*ir.Value) {
		for _, v := range values {
			if v != nil && isForward[v.Node] {
				needed = append(needed, v)
			}
		}
	}
	note(gradients)
	for _, n := range ir.SortedAfter(given, gradients) {
		note(n.In)
	}
	return needed
}
