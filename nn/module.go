// Package nn has layers that own their parameters, which have PyTorch's names,
// shapes and initial distributions.
//
// Layers are made by a [Module]. A mistake in making one is reported when a model
// that uses it is compiled, or at once by [Module.Err].
package nn

import (
	"errors"
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/view"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// Module makes layers, names their parameters and keeps the list of them. One
// goroutine makes the layers; any number may use them.
type Module struct {
	prefix string
	dtype  tensor.Dtype
	*registry
}

// registry is what a module shares with its submodules.
type registry struct {
	seed       uint64
	parameters []*graph.Parameter
	names      map[string]bool
	states     map[*graph.Parameter]bool // those that no gradient is ever to change
	norms      []*BatchNorm
	err        error
}

// NewModule returns a module of float32 parameters. Each one's initial value
// follows from the seed and its name alone.
func NewModule(seed uint64) *Module {
	r := &registry{seed: seed, names: map[string]bool{}, states: map[*graph.Parameter]bool{}}
	return &Module{dtype: tensor.Float32, registry: r}
}

// Sub returns the part of the module whose names begin with name and a dot.
func (m *Module) Sub(name string) *Module {
	sub := *m
	if name != "" {
		sub.prefix += name + "."
	}
	return &sub
}

// WithDtype returns the same module, making parameters of another type of float.
// Mixed precision does not need it: see graph.Config.
func (m *Module) WithDtype(dtype tensor.Dtype) *Module {
	other := *m
	other.dtype = dtype
	return &other
}

// Parameters returns the module's parameters in the order that they were made,
// statistics and frozen ones included.
func (m *Module) Parameters() []*graph.Parameter {
	return slices.DeleteFunc(slices.Clone(m.parameters), func(p *graph.Parameter) bool { return !strings.HasPrefix(p.Name(), m.prefix) })
}

// Freeze keeps the module's parameters out of the trainers that are made afterwards.
// Running statistics still follow the batches: see [Module.FreezeStatistics].
func (m *Module) Freeze() {
	for _, p := range m.Parameters() {
		p.SetFrozen(true)
	}
}

// Unfreeze undoes [Module.Freeze]. Statistics and other state stay untrained.
func (m *Module) Unfreeze() {
	for _, p := range m.Parameters() {
		p.SetFrozen(m.states[p])
	}
}

// FreezeStatistics sets [BatchNorm.KeepStatistics] for all the module's batch
// normalizations, as fine-tuning on small batches wants. Call it before they are used.
func (m *Module) FreezeStatistics(frozen bool) {
	for _, norm := range m.norms {
		if strings.HasPrefix(norm.RunningMean.Name(), m.prefix) {
			norm.KeepStatistics = frozen
		}
	}
}

// Err returns the first mistake that was made in making a layer.
func (m *Module) Err() error { return m.err }

// Init draws one element of a parameter's initial value.
type Init func(*rand.Rand) float64

// Constant makes every element x.
func Constant(x float64) Init { return func(*rand.Rand) float64 { return x } }

// Uniform draws from [-bound, bound).
func Uniform(bound float64) Init {
	return func(r *rand.Rand) float64 { return bound * (2*r.Float64() - 1) }
}

// Normal draws from a normal distribution about 0.
func Normal(deviation float64) Init {
	return func(r *rand.Rand) float64 { return deviation * r.NormFloat64() }
}

// byFanIn keeps a layer's output about as large as its input.
func byFanIn(inputs int) Init { return Uniform(1 / math.Sqrt(float64(inputs))) }

// Parameter makes a parameter, for a layer of the caller's own.
func (m *Module) Parameter(name string, init Init, shape ...int) *graph.Parameter {
	return m.parameter(name, init, shape, nil)
}

// State makes a frozen parameter: a value that the model assigns to itself.
func (m *Module) State(name string, init Init, shape ...int) *graph.Parameter {
	p := m.Parameter(name, init, shape...)
	p.SetFrozen(true)
	m.states[p] = true
	return p
}

// parameter makes one that is stored transposed by order, unless that is nil.
func (m *Module) parameter(name string, init Init, shape ir.Shape, order []int) *graph.Parameter {
	name = m.prefix + name
	dtype, err := tensors.DType(m.dtype)
	switch err = errors.Join(err, shape.Check()); {
	case err != nil:
	case shape.Size() == 0:
		err = fmt.Errorf("its shape, %v, is empty", shape)
	case shape.Size() > maxElements:
		err = fmt.Errorf("its shape, %v, is past the limit of 2^32 elements", shape)
	case m.names[name]:
		err = errors.New("another has that name")
	}
	if err != nil {
		return m.fail(name, err)
	}
	hash := fnv.New64a()
	hash.Write([]byte(name))
	random := rand.New(rand.NewPCG(m.seed, hash.Sum64()))
	var value ir.Array
	err = ir.Try(func() {
		value = ir.NewArray(ir.Type{DType: dtype, Shape: slices.Clone(shape)})
		for i := range shape.Size() {
			value.SetFloat(i, init(random))
		}
		if order != nil {
			value = view.Transposed(value, order)
		}
	})
	if err != nil {
		return m.fail(name, err)
	}
	p := (*graph.Parameter)(variables.NewParameter(name, variables.New(value), order))
	m.names[name], m.parameters = true, append(m.parameters, p)
	return p
}

const maxElements = 1 << 32

// fail returns a parameter that reports err wherever it is used.
func (m *Module) fail(name string, err error) *graph.Parameter {
	p := variables.BadParameter(name, fmt.Errorf("made at %s: %w", nodes.Site(), err))
	if m.err == nil {
		m.err = p.Err()
	}
	return (*graph.Parameter)(p)
}

// beside returns p in x's graph, and nil for nil.
func beside(x *gorgonia.Node, p *graph.Parameter) *gorgonia.Node {
	if p == nil || x == nil {
		return nil
	}
	return p.Node(x.Graph())
}
