package variables

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/view"
)

// Parameter is a named variable, and what a graph.Parameter converts to.
type Parameter struct {
	name     string
	variable *Variable
	// order, unless nil, lists the axes as they are stored, outermost first.
	order       []int
	frozen      atomic.Bool
	loads       atomic.Uint64
	traits      Traits
	calibration calibration
	err         error // why the parameter could not be made
}

// Traits says how trainers and checkpoints treat a parameter. They are set before
// it is shared.
type Traits struct {
	// Statistic marks a running average that a model assigns to. Ranks that train
	// together keep its mean, where any other such state is each one's own.
	Statistic bool
	// Carried marks state that passes from one batch to the next, row by row. Where
	// a checkpoint has none that fits, it starts at zero.
	Carried bool
	// Annex, unless nil, is saved and loaded with the parameter.
	Annex Annex
	// Newer, unless nil, says that the first release did not make this a parameter.
	Newer *Newer
}

// Newer says what a parameter is given from a checkpoint that was written without it.
type Newer struct {
	// Instead names the tensor that stood for it. If there was none, it keeps its value.
	Instead string
}

// NewParameter returns a parameter over a variable. If order is not nil, the
// variable holds the parameter transposed by it.
func NewParameter(name string, v *Variable, order []int) *Parameter {
	p := &Parameter{name: name, variable: v, order: order}
	p.traits.Annex = &p.calibration
	return p
}

// BadParameter returns a parameter whose every use reports err.
func BadParameter(name string, err error) *Parameter {
	return &Parameter{name: name, variable: Zeros(ir.TypeOf(ir.Float32)), err: fmt.Errorf("parameter %q: %w", name, err)}
}

// Name returns the parameter's name.
func (p *Parameter) Name() string { return p.name }

// Err returns why the parameter could not be made, or nil.
func (p *Parameter) Err() error { return p.err }

// Variable returns the stored elements.
func (p *Parameter) Variable() *Variable { return p.variable }

// Order returns the axes as they are stored, outermost first, or nil if that is as
// users see them.
func (p *Parameter) Order() []int { return p.order }

// Frozen says whether training leaves the parameter alone.
func (p *Parameter) Frozen() *atomic.Bool { return &p.frozen }

// Loads counts the times that p has been given the value of a file, other than by a trainer.
func (p *Parameter) Loads() *atomic.Uint64 { return &p.loads }

// Traits returns the parameter's own traits.
func (p *Parameter) Traits() *Traits { return &p.traits }

// Storage returns the variable as the IR knows it.
func (p *Parameter) Storage() ir.Storage { return p.variable }

// Lend is [Variable.Lend].
func (p *Parameter) Lend() (ir.Array, error) { return p.variable.Lend() }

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
	return &Parameter{name: name, variable: Zeros(p.variable.Type()), order: p.order, err: p.err}
}

// Load returns a copy of the value.
func (p *Parameter) Load() (ir.Array, error) {
	a, err := ir.Allocate(p.variable.Type())
	if err != nil {
		return ir.Array{}, err
	}
	if err := errors.Join(p.err, p.variable.ReadInto(a.Data)); err != nil {
		return ir.Array{}, err
	}
	return p.shown(a)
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
func (p *Parameter) shown(stored ir.Array) (ir.Array, error) {
	if p.order == nil {
		return stored, nil
	}
	return transposed(stored, ir.Inverse(p.order))
}

// transposed fails only for want of memory.
func transposed(a ir.Array, order []int) (out ir.Array, err error) {
	err = ir.Try(func() { out = view.Transposed(a, order) })
	return out, err
}

// stored returns a copy of a that is laid out as the variable is.
func (p *Parameter) stored(a ir.Array) (ir.Array, error) {
	switch {
	case p.err != nil:
		return ir.Array{}, p.err
	case !a.Equal(p.Type()):
		return ir.Array{}, fmt.Errorf("parameter %q is %v, not %v", p.name, p.Type(), a.Type)
	case p.order != nil:
		return transposed(a, p.order)
	}
	clone, err := ir.Allocate(p.variable.Type())
	copy(clone.Data, a.Data)
	return clone, err
}
