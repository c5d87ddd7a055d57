package nodes

import (
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/stockops"
)

// Terms returns how many terms a loss is the mean of, or nil if that is unknown.
// Of a scalar computed from several means, it takes the first that depends on the
// batch: a penalty on the weights says nothing of the batch's size.
func Terms(loss *gorgonia.Node) *gorgonia.Node {
	means := meansIn(loss)
	if len(means) == 0 {
		return nil
	}
	first := 0
	if len(means) > 1 {
		first = max(slices.IndexFunc(means, dependsOnData()), 0)
	}
	return termsOf(means[first])
}

// termsOf returns the count of a node that is a mean, and nil for any other.
func termsOf(n *gorgonia.Node) *gorgonia.Node {
	if op := opOf(n); op != nil && op.Mean && op.result == 0 {
		return op.nodes[1]
	}
	return stockops.MeanDivisor(n)
}

// meansIn returns the means that a scalar is computed from by way of scalars.
func meansIn(loss *gorgonia.Node) (means gorgonia.Nodes) {
	seen := map[*gorgonia.Node]bool{}
	var visit func(*gorgonia.Node)
	visit = func(n *gorgonia.Node) {
		if n == nil || seen[n] || !n.IsScalar() {
			return
		}
		seen[n] = true
		if termsOf(n) != nil {
			means = append(means, n)
			return
		}
		for _, child := range stockops.Children(n) {
			visit(child)
		}
	}
	visit(loss)
	return means
}

// dependsOnData returns a test of whether a node is computed from an input that is
// no parameter. It is to be asked until it first says yes.
func dependsOnData() func(*gorgonia.Node) bool {
	seen := map[*gorgonia.Node]bool{}
	var depends func(*gorgonia.Node) bool
	depends = func(n *gorgonia.Node) bool {
		if seen[n] {
			return false
		}
		seen[n] = true
		if n.IsVar() {
			return ScopeOf(n.Graph()).ParameterOf(n) == nil
		}
		return slices.ContainsFunc(stockops.Children(n), depends)
	}
	return depends
}
