package nodes

import (
	"errors"
	"fmt"
	"sync/atomic"
	"weak"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/stockops"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/view"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// Parameter is what a graph.Parameter converts to.
type Parameter struct {
	// Statistic marks a running average that a model assigns to. Ranks that train
	// together keep its mean, where any other such state is each one's own.
	Statistic bool
	// Carried marks state that passes from one batch to the next, row by row. Where
	// a checkpoint has none that fits, it starts at zero.
	Carried bool
	// Annex, unless nil, is saved and loaded with the parameter.
	Annex Annex

	name     string
	variable *variables.Variable
	// order, unless nil, lists the axes as they are stored, outermost first.
	order  []int
	frozen atomic.Bool
	err    error // why the parameter could not be made
}

// NewParameter returns a parameter over a variable. If order is not nil, the
// variable holds the parameter transposed by it.
func NewParameter(name string, v *variables.Variable, order []int) *Parameter {
	return &Parameter{name: name, variable: v, order: order}
}

// BadParameter returns a parameter whose every use reports err.
func BadParameter(name string, err error) *Parameter {
	return &Parameter{name: name, variable: variables.Zeros(ir.TypeOf(ir.Float32)), err: fmt.Errorf("parameter %q: %w", name, err)}
}

// Name returns the parameter's name.
func (p *Parameter) Name() string { return p.name }

// Err returns why the parameter could not be made, or nil.
func (p *Parameter) Err() error { return p.err }

// Variable returns the stored elements.
func (p *Parameter) Variable() *variables.Variable { return p.variable }

// Order returns the axes as they are stored, outermost first, or nil if that is as
// users see them.
func (p *Parameter) Order() []int { return p.order }

// Frozen says whether training leaves the parameter alone.
func (p *Parameter) Frozen() *atomic.Bool { return &p.frozen }

// Type returns the type that users see.
func (p *Parameter) Type() ir.Type {
	t := p.variable.Type()
	if p.order != nil {
		t.Shape = ir.Permute(t.Shape, ir.Inverse(p.order))
	}
	return t
}

// Zeros returns a parameter of zeros with p's type, stored the same way.
func (p *Parameter) Zeros(name string) *Parameter {
	return &Parameter{name: name, variable: variables.Zeros(p.variable.Type()), order: p.order, err: p.err}
}

// Load returns a copy of the value.
func (p *Parameter) Load() (ir.Array, error) {
	a := ir.NewArray(p.variable.Type())
	if err := errors.Join(p.err, p.variable.ReadInto(a.Data)); err != nil {
		return ir.Array{}, err
	}
	return p.shown(a), nil
}

// Store sets the value to a copy of a.
func (p *Parameter) Store(a ir.Array) error {
	stored, err := p.stored(a)
	if err != nil {
		return err
	}
	return p.variable.Store(stored)
}

// shown returns the variable's value as users see it.
func (p *Parameter) shown(stored ir.Array) ir.Array {
	if p.order == nil {
		return stored
	}
	return view.Transposed(stored, ir.Inverse(p.order))
}

// stored returns a copy of a that is laid out as the variable is.
func (p *Parameter) stored(a ir.Array) (ir.Array, error) {
	switch {
	case p.err != nil:
		return ir.Array{}, p.err
	case !a.Equal(p.Type()):
		return ir.Array{}, fmt.Errorf("parameter %q is %v, not %v", p.name, p.Type(), a.Type)
	case p.order != nil:
		return view.Transposed(a, p.order), nil
	}
	return tensors.Clone(a), nil
}

// Node returns the parameter in a graph.
func (p *Parameter) Node(g *gorgonia.ExprGraph) *gorgonia.Node {
	switch {
	case p == nil:
		return Fail(g, errors.New("the parameter is nil"))
	case g == nil:
		return Fail(g, fmt.Errorf("parameter %q is used without a graph", p.name))
	case p.err != nil:
		return Fail(g, p.err)
	}
	scope := ScopeOf(g)
	if u := scope.uses[p]; u != nil {
		return u.node.Value()
	}
	var value gorgonia.Value
	if !scope.traced { // Gorgonia's machines and solvers work on host memory
		lent, err := p.variable.Lend()
		if err != nil {
			return Fail(g, err)
		}
		value = stockops.Value(lent)
	}
	input := newInput(g, p.name, p.variable.Type())
	if value != nil {
		if err := gorgonia.UnsafeLet(input, value); err != nil {
			return Fail(g, err)
		}
	}
	node := input
	if p.order != nil {
		node = One("Transpose", func(in []*ir.Value) *ir.Value { return in[0].Transpose(ir.Inverse(p.order)...) }, input)
	}
	u := &use{parameter: p, input: weak.Make(input), node: weak.Make(node)}
	scope.uses[p], scope.inputs[u.input], scope.parameters = u, p, append(scope.parameters, u)
	return node
}

// newInput adds an input node that Gorgonia has not merged with another.
func newInput(g *gorgonia.ExprGraph, name string, t ir.Type) *gorgonia.Node {
	for label := name; ; label = fmt.Sprintf("%s#%d", name, serials.Add(1)) {
		before := len(g.AllNodes())
		n := gorgonia.NewUniqueNode(append(stockops.Typed(t), gorgonia.WithName(label), gorgonia.In(g))...)
		if len(g.AllNodes()) > before {
			return n
		}
	}
}
