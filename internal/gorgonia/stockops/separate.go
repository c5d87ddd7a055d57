package stockops

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"gorgonia.org/gorgonia"
)

// Separator keeps Gorgonia from merging nodes as a model is built a second time.
//
// Gorgonia merges a new node with an old one that has its hash, without comparing
// their operands or all their settings. But where it believes that a hash has
// collided before, it asks the op of each node with that hash for its Hashcode. So
// each hash of the earlier graph is given a sentinel, whose op takes the other nodes
// off the list when it is asked. Nothing is found there, and the node is added.
//
// A nil Separator is that of a first graph, and does nothing.
type Separator struct {
	graph    *gorgonia.ExprGraph
	sentinel *gorgonia.Node
	watched  map[uint32]bool
	ids      map[*gorgonia.Node]int64 // of the nodes that have been settled
	settled  int                      // how many of the graph's nodes those are

	pools     bool // whether the earlier graph may have had an AveragePool1D
	averaging bool // whether that is adding a node now
	averages  map[*gorgonia.Node]bool
}

type sentinelOp struct {
	gorgonia.Iop
	separator *Separator
}

func (op sentinelOp) Hashcode() uint32 {
	s := op.separator
	s.Settle()
	announce(s.graph)
	s.averaging = s.pools && CalledBy(gorgoniaPath+".AveragePool1D")
	return 0
}

// NewSeparator watches an empty graph for the nodes of an earlier one.
func NewSeparator(g, earlier *gorgonia.ExprGraph) *Separator {
	s := &Separator{
		graph:    g,
		sentinel: new(gorgonia.Node),
		watched:  map[uint32]bool{},
		ids:      map[*gorgonia.Node]int64{},
		averages: map[*gorgonia.Node]bool{},
	}
	gorgonia.WithOp(sentinelOp{separator: s})(s.sentinel)
	for _, n := range earlier.AllNodes() {
		if len(Children(n)) == 0 {
			continue
		}
		hash := n.Hashcode()
		s.watched[hash] = true
		s.pools = s.pools || isPool1D(n)
		(*graphByHash(g))[hash] = nil
		(*graphCollisions(g))[hash] = gorgonia.Nodes{s.sentinel}
	}
	return s
}

// Settle hides the latest nodes from Gorgonia's search. Since that no longer finds
// a node's operands either, it adds them again, which Settle undoes.
func (s *Separator) Settle() {
	if s == nil {
		return
	}
	all := s.graph.AllNodes()
	kept := all[:min(s.settled, len(all))] // gorgonia.Grad may remove nodes
	for _, n := range all[len(kept):] {
		s.hide(n)
		if id, known := s.ids[n]; known {
			*nodeID(n) = id
			continue
		}
		s.ids[n] = n.ID()
		(*graphPlaces(s.graph))[n.ID()] = len(kept)
		kept = append(kept, n)
		if s.averaging && isPool1D(n) {
			s.averages[n] = true
		}
	}
	*graphNodes(s.graph) = kept
	s.settled = len(kept)
}

// usedMark ends the name of a hidden constant, and so that of any copy of it.
const usedMark = " (used)"

func (s *Separator) hide(n *gorgonia.Node) {
	hash := n.Hashcode()
	switch {
	case s.watched[hash]:
		// Gorgonia may be ranging over this very list.
		list := (*graphCollisions(s.graph))[hash]
		for i := range list {
			list[i] = s.sentinel
		}
		(*graphCollisions(s.graph))[hash] = list[:1]
	case isAmbiguous(n):
		constants := graphConstants(s.graph)
		*constants = slices.DeleteFunc(*constants, func(c *gorgonia.Node) bool { return c == n })
		delete(*graphByHash(s.graph), hash)
		*nodeName(n) += usedMark
	}
}

// isAmbiguous reports whether n is a constant whose name, by which Gorgonia merges
// constants, does not spell out its value.
func isAmbiguous(n *gorgonia.Node) bool {
	if !isConstant(n) {
		return false
	}
	if kind(n.Op()) == "constantScalar" {
		return n.Name() != fmt.Sprint(n.Value().Data())
	}
	return isElided(n.Name()) || n.Name() != fmt.Sprint(n.Value())
}

// isElided reports whether a printed tensor leaves elements out.
func isElided(text string) bool {
	return strings.Contains(text, "...") || strings.Contains(text, ".\n.\n")
}

// isPool1D reports whether n is what both MaxPool1D and AveragePool1D build.
func isPool1D(n *gorgonia.Node) bool {
	op := n.Op()
	if kind(op) != "maxPoolOp" || private[bool](op, "explicitPadding") {
		return false
	}
	return private[int](op, "h") == 1 && private[int](op, "strideH") == 1 && private[int](op, "padNorth") == 0
}

// isAverage reports whether AveragePool1D built n, as a max pool.
func (s *Separator) isAverage(n *gorgonia.Node) bool { return s != nil && s.averages[n] }

// Review looks at the finished graph g. It reports whether building that again
// under a Separator may give another. If so, and [Check] cannot tell whether g
// is sound, doubt says why.
func (s *Separator) Review(g *gorgonia.ExprGraph) (again bool, doubt error) {
	h := readHistory(g)
	differentiated := slices.ContainsFunc(g.AllNodes(), IsCost)
	for _, n := range g.AllNodes() {
		// g.Constant and g.AddNode merge constants before anything uses them.
		copied := !differentiated && strings.HasSuffix(*nodeName(n), usedMark+usedMark)
		switch {
		case copied, len(h.uses[n]) > 1 && isAmbiguous(n):
			return true, errors.New("constants that print alike or share a name may have been merged by Gorgonia; use ops.Constant")
		case len(Children(n)) == 0, s != nil && s.watched[n.Hashcode()]:
		case isPool1D(n):
			return true, errors.New("AveragePool1D cannot be told from MaxPool1D in a model that is not the same twice; use package conv")
		case h.rebuilt(n), n.Deriv() != nil && kind(n.Op()) != "": // gorgonia.Grad erases history
			again = true
		}
	}
	return again, nil
}

// CalledBy reports whether the function with a full name is among the callers.
func CalledBy(function string) bool {
	var callers [64]uintptr
	for skip := 2; ; skip += len(callers) {
		count := runtime.Callers(skip, callers[:])
		if count == 0 {
			return false
		}
		frames := runtime.CallersFrames(callers[:count])
		for more := true; more; {
			var frame runtime.Frame
			frame, more = frames.Next()
			if frame.Function == function {
				return true
			}
		}
	}
}
