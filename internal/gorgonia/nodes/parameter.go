package nodes

import (
	"errors"
	"fmt"
	"weak"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/stockops"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/quantize"
)

// Parameter is a tensor that outlives a run. The runtime implements it.
type Parameter interface {
	Name() string
	// Err returns why the parameter could not be made, or nil.
	Err() error
	// Type returns the type that users see.
	Type() ir.Type
	// Order returns the axes as they are stored, outermost first, or nil if that
	// is as users see them.
	Order() []int
	Storage() ir.Storage
	// Lend returns the stored elements in host memory, for Gorgonia to change.
	Lend() (ir.Array, error)
	// Calibration returns how the layers that multiply by it run in int8, or nil.
	Calibration() *quantize.Calibration
}

// Use returns a parameter's value, before any assignment, in a graph.
func Use(g *gorgonia.ExprGraph, p Parameter) *gorgonia.Node {
	switch {
	case p == nil:
		return Fail(g, errors.New("the parameter is nil"))
	case g == nil:
		return Fail(g, fmt.Errorf("parameter %q is used without a graph", p.Name()))
	case p.Err() != nil:
		return Fail(g, p.Err())
	}
	scope := ScopeOf(g)
	if u := scope.uses[p]; u != nil {
		return u.node.Value()
	}
	var value gorgonia.Value
	if !scope.traced { // Gorgonia's machines and solvers work on host memory
		lent, err := p.Lend()
		if err != nil {
			return Fail(g, err)
		}
		value = stockops.Value(lent)
	}
	input := newInput(g, p.Name(), p.Storage().Type())
	if value != nil {
		if err := gorgonia.UnsafeLet(input, value); err != nil {
			return Fail(g, err)
		}
	}
	node := input
	if p.Order() != nil {
		node = One("Transpose", func(in []*ir.Value) *ir.Value { return in[0].Transpose(ir.Inverse(p.Order())...) }, input)
	}
	u := &use{parameter: p, input: weak.Make(input), node: weak.Make(node)}
	scope.uses[p] = u
	scope.inputs[u.input] = p
	scope.parameters = append(scope.parameters, u)
	return node
}

// newInput adds an input node that Gorgonia has not merged with another.
func newInput(g *gorgonia.ExprGraph, name string, t ir.Type) *gorgonia.Node {
	scope := ScopeOf(g)
	for given := name; ; given = fmt.Sprintf("%s#%d", name, scope.serial) {
		scope.serial++
		options := scope.numbered(append(stockops.Typed(t), gorgonia.WithName(given)))
		if !stockops.Collides(g, options...) {
			return stockops.Add(g, options...)
		}
	}
}
