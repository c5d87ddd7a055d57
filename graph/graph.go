package graph

import (
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// Grad returns the gradient of a scalar by each of wrt, which is zero if the
// scalar does not depend on it. It takes time linear in the graph, and may be
// asked any number of times.
func Grad(y *gorgonia.Node, wrt ...*gorgonia.Node) []*gorgonia.Node { return nodes.Grad(y, wrt) }

// SetTraining sets the mode of the layers that are added to g from now on. In
// training, dropout drops and batch norm uses and records the batch's statistics.
func SetTraining(g *gorgonia.ExprGraph, training bool) { nodes.SetTraining(g, training) }

// Training reports what [SetTraining] has set. A graph starts in evaluation mode.
func Training(g *gorgonia.ExprGraph) bool { return nodes.Training(g) }

// Err returns the first mistake that Volute's constructors have met in g.
func Err(g *gorgonia.ExprGraph) error { return nodes.ScopeOf(g).Err() }

// Fail returns a node that carries err, as a constructor does when it is given
// something that it cannot use.
func Fail(g *gorgonia.ExprGraph, err error) *gorgonia.Node { return nodes.Fail(g, err) }

// Parameters returns those that g uses, in the order of their first use.
func Parameters(g *gorgonia.ExprGraph) []*Parameter {
	var parameters []*Parameter
	for _, p := range nodes.ScopeOf(g).Parameters() {
		parameters = append(parameters, (*Parameter)(p.(*variables.Parameter)))
	}
	return parameters
}

// Learnables returns the input nodes of g's parameters that are not frozen, for
// [gorgonia.Grad] and Gorgonia's solvers. In a graph of the caller's own they are
// bound to the parameters' memory.
func Learnables(g *gorgonia.ExprGraph) gorgonia.Nodes {
	var learnables gorgonia.Nodes
	for _, p := range Parameters(g) {
		if !p.Frozen() {
			learnables = append(learnables, nodes.ScopeOf(g).Input(p.inner()))
		}
	}
	return learnables
}
