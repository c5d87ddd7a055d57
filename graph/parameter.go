package graph

import (
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// Parameter is a named tensor that outlives a run: a weight, a statistic, an
// optimizer's state, or a recurrent state carried from call to call. Any number
// of functions, on any devices, may share one. Its value stays on the device that
// last wrote it until it is wanted elsewhere. It is safe for concurrent use.
type Parameter variables.Parameter

// NewParameter returns a parameter that holds a copy of value. If value is not
// usable, every use of the parameter says so.
func NewParameter(name string, value tensor.Tensor) *Parameter {
	a, err := tensors.Array(value)
	if err == nil {
		err = ir.Try(func() { a = tensors.Clone(a) })
	}
	if err != nil {
		return (*Parameter)(variables.BadParameter(name, err))
	}
	return (*Parameter)(variables.NewParameter(name, variables.New(a), nil))
}

func (p *Parameter) inner() *variables.Parameter { return (*variables.Parameter)(p) }

// used returns p for the front end, which reports a nil one.
func (p *Parameter) used() nodes.Parameter {
	if p == nil {
		return nil
	}
	return p.inner()
}

// Zeros returns a frozen parameter of zeros that is laid out like p, as an
// optimizer's state should be.
func (p *Parameter) Zeros(name string) *Parameter {
	zeros := (*Parameter)(p.inner().Zeros(name))
	zeros.SetFrozen(true)
	return zeros
}

// Name returns the name that checkpoints know the parameter by.
func (p *Parameter) Name() string { return p.inner().Name() }

// Shape returns the parameter's shape.
func (p *Parameter) Shape() tensor.Shape { return tensor.Shape(slices.Clone(p.inner().Type().Shape)) }

// Dtype returns the type of the parameter's elements.
func (p *Parameter) Dtype() tensor.Dtype { return tensors.Dtype(p.inner().Type().DType) }

// Frozen reports whether training leaves the parameter alone, as it does any
// that holds no floats.
func (p *Parameter) Frozen() bool {
	return p.inner().Frozen().Load() || !p.inner().Type().DType.IsFloat()
}

// SetFrozen freezes or thaws the parameter, for trainers made afterwards.
func (p *Parameter) SetFrozen(frozen bool) { p.inner().Frozen().Store(frozen) }

// Value waits for the runs that write the parameter, and returns a copy of it.
func (p *Parameter) Value() (*tensor.Dense, error) {
	a, err := p.inner().Load()
	if err != nil {
		return nil, err
	}
	return tensors.Tensor(a), nil
}

// Set gives the parameter a copy of value, which must have its type and shape.
func (p *Parameter) Set(value tensor.Tensor) error {
	a, err := tensors.Array(value)
	if err != nil {
		return fmt.Errorf("parameter %q: %w", p.Name(), err)
	}
	return p.inner().Store(a)
}

// Node returns the parameter's value, before any assignment, in a graph.
func (p *Parameter) Node(g *gorgonia.ExprGraph) *gorgonia.Node { return nodes.Use(g, p.used()) }

// Assign makes value the parameter's value after each run of value's graph. All
// of a run's assignments take effect together, and the last to a parameter wins.
func (p *Parameter) Assign(value *gorgonia.Node) { nodes.Assign(p.used(), value) }

// Latest returns what the parameter has last been assigned in a graph, without a
// gradient, or else its [Parameter.Node]. In a scan's step, that includes what the
// earlier time steps have assigned.
func (p *Parameter) Latest(g *gorgonia.ExprGraph) *gorgonia.Node { return nodes.Latest(g, p.used()) }
