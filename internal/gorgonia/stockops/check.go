package stockops

import (
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/ir"
)

// Check fails through [ir.Failf] at the traces of a fault that Gorgonia made in
// building nodes. Most come from its merging nodes that hash alike, which cannot
// be undone: what the second node was meant to be is lost.
func Check(g *gorgonia.ExprGraph, nodes gorgonia.Nodes) {
	for _, n := range nodes {
		for _, child := range Children(n) {
			// A freed node is blank, or has been reused for a later one.
			if child.Graph() != n.Graph() || child.ID() >= n.ID() {
				ir.Failf("Gorgonia has freed an operand of %v, as it does to s = 1±x in Log(s) and in the gradient of Pow(s, y); call gorgonia.UseNonStable before building the graph", n.Op())
			}
		}
	}
	h := history{uses: private[map[*gorgonia.Node]gorgonia.Nodes](g, "to"), leaves: map[*gorgonia.Node]int{}}
	for _, n := range private[gorgonia.Nodes](g, "leaves") {
		h.leaves[n]++
	}
	hashes := map[uint32]*gorgonia.Node{}
	for _, n := range nodes {
		h.checkMerged(n)
		h.checkSoftmax(n)
		if twin := hashes[n.Hashcode()]; twin != nil && (h.sharesUse(twin) || h.sharesUse(n)) {
			ir.Failf("%s and %s have the same hash, so Gorgonia has merged what was computed from them; give an input another name", twin.Name(), n.Name())
		}
		hashes[n.Hashcode()] = n
	}
}

// history is a graph's lists, in which a node is entered each time that it is built.
type history struct {
	leaves map[*gorgonia.Node]int
	uses   map[*gorgonia.Node]gorgonia.Nodes
}

// rebuilt reports whether n was asked for more than once. gorgonia.Grad moves the
// repeated entries past the lists' ends and writes over some, so a few are missed.
func (h history) rebuilt(n *gorgonia.Node) bool {
	children := Children(n)
	if len(children) == 0 {
		return h.leaves[n] > 1
	}
	count := func(nodes gorgonia.Nodes, wanted *gorgonia.Node) (times int) {
		for _, other := range nodes {
			if other == wanted {
				times++
			}
		}
		return times
	}
	uses := h.uses[children[0]]
	return count(uses[:cap(uses)], n) > count(children, children[0])
}

// sharesUse reports whether something computed from n was asked for twice.
func (h history) sharesUse(n *gorgonia.Node) bool { return slices.ContainsFunc(h.uses[n], h.rebuilt) }

// checkSoftmax finds the two common ways in which p is used after Log(p) has
// turned it into its logarithm: in an entropy, and by the gradient of a power.
func (h history) checkSoftmax(n *gorgonia.Node) {
	sign := symbol(n)
	if sign == "" || IsGradient(n) || !isLogSoftmax(Children(n)[0]) {
		return
	}
	p := Children(n)[0]
	isLog := func(use *gorgonia.Node) bool { return kind(use.Op()) == "elemUnaryOp" && use.Op().String() == "ln" }
	if sign == "⊙" && Children(n)[1] == p || sign == "^" && n.Deriv() != nil && !slices.ContainsFunc(h.uses[p], isLog) {
		ir.Failf("Gorgonia has turned the softmax p in %s into its logarithm, as Log(p) and the gradient of Pow(p, y) do; call gorgonia.UseNonStable before building the graph, or use Square if a log-softmax's square is meant", n.Name())
	}
}

// slicePeriod is how far apart slices are that Gorgonia takes for the same.
const slicePeriod = 256

func (h history) checkMerged(n *gorgonia.Node) {
	var what, remedy string
	switch kind(n.Op()) {
	case "":
		if n.Op() != nil || IsNamed(n) {
			return
		}
		what, remedy = "inputs without a name", "name each with gorgonia.WithName"
	case "randomOp":
		what, remedy = "random nodes", "slice one larger node, or use ops.Uniform"
	case "dropoutOp":
		what, remedy = "dropouts of one node", "use ops.Dropout"
	case "softmaxOp", "sparsemaxOp":
		what, remedy = "softmaxes of one node", "build it once, or use ops.Softmax and ops.LogSoftmax"
	case "sliceOp":
		s := sliceOf(n)
		if IsGradient(n) || s.Start < slicePeriod && s.Start+slicePeriod+(s.Count-1)*s.Step >= Children(n)[0].Shape()[s.Axis] {
			return
		}
		what, remedy = "slices, which it cannot tell apart if their bounds differ by a multiple of 256,", "build each once, or use ops.Slice"
	default:
		return
	}
	if h.rebuilt(n) {
		ir.Failf("Gorgonia has merged two %s into one node of type %v; %s", what, must(TypeOf(n)), remedy)
	}
}
