package cell

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// survey is what the rules of this package know of a step.
type survey struct {
	paces map[*ir.Value]ir.Pace
	users map[*ir.Value][]*ir.Node // nil stands for a result of the body
	feeds map[*ir.Value]bool       // whether a next state depends on a value
	shown map[*ir.Node]bool
	state ir.Shape // the largest
}

func surveyOf(op ir.Scan) survey {
	s := survey{paces: op.Paces(op.Body.Out...), users: usersOf(op.Body.Out), feeds: feeding(op)}
	s.shown = shownOf(op, s.paces, s.feeds)
	s.state = largestState(op, s.feeds)
	return s
}

func usersOf(roots []*ir.Value) map[*ir.Value][]*ir.Node {
	users := map[*ir.Value][]*ir.Node{}
	for _, n := range ir.Sorted(roots...) {
		for _, v := range n.In {
			users[v] = append(users[v], n)
		}
	}
	for _, v := range roots {
		users[v] = append(users[v], nil)
	}
	return users
}

// feeding marks the values that the next states depend on, but for sums that no step reads.
func feeding(op ir.Scan) map[*ir.Value]bool {
	uses := ir.Uses(ir.Sorted(op.Body.Out...), op.Body.Out)
	var next []*ir.Value
	for i, v := range op.Body.Out[:op.Carried] {
		if termOf(op, i, uses) == nil {
			next = append(next, v)
		}
	}
	feeds := map[*ir.Value]bool{}
	for _, n := range ir.Sorted(next...) {
		for _, v := range n.Out {
			feeds[v] = true
		}
	}
	return feeds
}

// shownOf marks the nodes whose result at every step is needed, and not only its sum: for an
// output, or as a factor of a weight's gradient.
func shownOf(op ir.Scan, paces map[*ir.Value]ir.Pace, feeds map[*ir.Value]bool) map[*ir.Node]bool {
	roots := slices.Clone(op.Body.Out[op.Carried:])
	for _, n := range ir.Sorted(op.Body.Out...) {
		if multipliesChanges(n, paces) && !feeds[n.Out[0]] {
			roots = append(roots, n.In[:2]...)
		}
	}
	shown := map[*ir.Node]bool{}
	for _, n := range ir.Sorted(roots...) {
		shown[n] = true
	}
	return shown
}

// multipliesChanges reports whether n is a product of which both factors change from step to step.
func multipliesChanges(n *ir.Node, paces map[*ir.Value]ir.Pace) bool {
	_, isProduct := n.Op.(ir.Product)
	return isProduct && min(paces[n.In[0]], paces[n.In[1]]) != ir.Invariant
}

// largestState returns the shape of the largest state that the steps read.
func largestState(op ir.Scan, feeds map[*ir.Value]bool) (largest ir.Shape) {
	for _, v := range op.Body.In[:op.Carried] {
		if feeds[v] && v.Shape.Size() > largest.Size() {
			largest = v.Shape
		}
	}
	return largest
}

// termOf returns what each step adds to a state that does nothing but add it up, or nil.
func termOf(op ir.Scan, state int, uses *ir.Table[int]) *ir.Value {
	sum, next := op.Body.In[state], op.Body.Out[state]
	if !isSum(next) || uses.Get(sum) != 1 || uses.Get(next) != 1 || !sum.DType.IsFloat() || sum.DType.IsHalf() {
		return nil
	}
	at := slices.Index(next.Node.In, sum)
	if at < 0 || !next.Node.In[1-at].Equal(sum.Type) {
		return nil
	}
	return next.Node.In[1-at]
}

func isSum(v *ir.Value) bool { return v.Node.Op == ir.Op(ir.Map{Fn: ir.Add}) }
