package nodes

import (
	"sort"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/stockops"
)

// A graph starts in evaluation mode, and each of its scope's modes is the ID of the
// first node after a switch to the other.

// SetTraining sets the mode of the nodes that are added to g from now on.
func SetTraining(g *gorgonia.ExprGraph, training bool) {
	s := ScopeOf(g)
	if g != nil && training != s.training() {
		s.modes = append(s.modes, stockops.NextID(g))
	}
}

// Training returns g's mode to a layer that depends on it.
func Training(g *gorgonia.ExprGraph) bool {
	s := ScopeOf(g)
	s.hasTrainingLayer = s.hasTrainingLayer || s.training()
	return s.training()
}

func (s *Scope) training() bool { return len(s.modes)%2 == 1 }

// builtInTraining reports the mode in which n was added.
func (s *Scope) builtInTraining(n *gorgonia.Node) bool {
	switches := sort.Search(len(s.modes), func(i int) bool { return s.modes[i] > n.ID() })
	return switches%2 == 1
}
