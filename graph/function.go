// Package graph compiles Gorgonia graphs and runs them on a device.
//
// A model is a Go function from input nodes to output nodes, which takes its
// weights from a [Parameter]. [Compile] turns it into a [Function]. An existing
// Gorgonia script uses [NewMachine] instead.
//
// Node constructors return no error. Given a bad operand they return a node that
// carries one, later constructors pass it on, and compiling reports it with the
// op, the shapes and the line of the caller.
package graph

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/internal/compiler/tuner"
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/devices"
	"github.com/volute-ml/volute/internal/runtime/engine"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// ErrClosed is returned by whatever is used after Close.
var ErrClosed = engine.ErrClosed

// Config steers compilation. The zero value is exact float32, tuned.
type Config struct {
	Precision device.Precision
	Tuning    autotune.Config
	// Seed decides dropout masks and all other random numbers.
	Seed uint64
	// MaxSignatures bounds how many programs stay compiled, each for one combination
	// of input shapes or for a range of them. The default is 256.
	MaxSignatures int
}

// Tuner returns a device's tuner, to export or import its choices.
func Tuner(dev *device.Device, config autotune.Config) autotune.Tuner {
	return tuner.New((*devices.Shared)(dev).Driver(), config)
}

// Model is the forms that a model function may have. The last is given the graph
// too, which a model without inputs needs.
type Model interface {
	func(x *gorgonia.Node) *gorgonia.Node |
		func(x, y *gorgonia.Node) *gorgonia.Node |
		func(x, y, z *gorgonia.Node) *gorgonia.Node |
		func(w, x, y, z *gorgonia.Node) *gorgonia.Node |
		func(inputs []*gorgonia.Node) []*gorgonia.Node |
		func(g *gorgonia.ExprGraph, inputs []*gorgonia.Node) []*gorgonia.Node
}

// Apply calls a model of any form on inputs in g.
func Apply[M Model](model M, g *gorgonia.ExprGraph, in ...*gorgonia.Node) []*gorgonia.Node {
	fixed := func(inputs int, call func() *gorgonia.Node) []*gorgonia.Node {
		if len(in) != inputs {
			return []*gorgonia.Node{nodes.Fail(g, fmt.Errorf("the number of inputs is %d, but the model takes %d", len(in), inputs))}
		}
		return []*gorgonia.Node{call()}
	}
	switch f := any(model).(type) {
	case func(x *gorgonia.Node) *gorgonia.Node:
		return fixed(1, func() *gorgonia.Node { return f(in[0]) })
	case func(x, y *gorgonia.Node) *gorgonia.Node:
		return fixed(2, func() *gorgonia.Node { return f(in[0], in[1]) })
	case func(x, y, z *gorgonia.Node) *gorgonia.Node:
		return fixed(3, func() *gorgonia.Node { return f(in[0], in[1], in[2]) })
	case func(w, x, y, z *gorgonia.Node) *gorgonia.Node:
		return fixed(4, func() *gorgonia.Node { return f(in[0], in[1], in[2], in[3]) })
	case func([]*gorgonia.Node) []*gorgonia.Node:
		return f(in)
	default:
		return f.(func(*gorgonia.ExprGraph, []*gorgonia.Node) []*gorgonia.Node)(g, in)
	}
}

// Function is a model on a device. The model is called, perhaps more than once, for each new
// combination of input types and shapes. Where the shapes keep changing it is also called with
// nearby ones, for a program that serves a range of them. It is safe for concurrent use.
type Function struct {
	engine  *engine.Engine
	model   nodes.Model
	trace   engine.Tracer
	tracing sync.Mutex // models, and parts of Gorgonia, expect one goroutine
	// open is done once Close has been called.
	open  context.Context
	close context.CancelFunc
}

// Compile returns a model as a function on a device. The model is in evaluation
// mode unless it calls [SetTraining].
func Compile[M Model](dev *device.Device, model M, config Config) (*Function, error) {
	if model == nil {
		return nil, errors.New("the model is nil")
	}
	e, err := engine.New(dev, engine.Config(config))
	if err != nil {
		return nil, err
	}
	site := nodes.Site()
	f := &Function{engine: e, model: func(g *gorgonia.ExprGraph, in []*gorgonia.Node) []*gorgonia.Node {
		nodes.ScopeOf(g).CompiledAt = site
		nodes.ScopeOf(g).Supports = e.Supports
		return Apply(model, g, in...)
	}}
	f.trace = f.traceModel
	f.open, f.close = context.WithCancel(context.Background())
	return f, nil
}

// traceModel is the function's [engine.Tracer].
func (f *Function) traceModel(types []ir.Type) ir.Graph {
	f.tracing.Lock()
	defer f.tracing.Unlock()
	g, _ := nodes.Trace(f.model, types)
	return g
}

func tensorsOf(arrays []ir.Array, err error) ([]tensor.Tensor, error) {
	var outputs []tensor.Tensor
	for _, a := range arrays {
		outputs = append(outputs, tensors.Tensor(a))
	}
	return outputs, err
}

// bind compiles for the inputs if need be, and puts them on the device.
func (f *Function) bind(ctx context.Context, mode engine.Mode, inputs []tensor.Tensor) (engine.Call, error) {
	var few [8]ir.Array
	var name [binary.MaxVarintLen64]byte
	arrays, err := tensors.Arrays(few[:0], inputs)
	if err != nil {
		return engine.Call{}, err
	}
	return f.engine.Bind(ctx, binary.AppendUvarint(name[:0], f.engine.Generation()), f.trace, mode, arrays)
}

// run binds the inputs and hands the call to use, which closes it.
func (f *Function) run(ctx context.Context, inputs []tensor.Tensor, use func(engine.Call) error) error {
	for {
		generation := f.engine.Generation()
		call, err := f.bind(ctx, engine.Adaptive, inputs)
		if err != nil {
			return err
		}
		if err := use(call); !errors.Is(err, engine.ErrOutdated) {
			return err
		}
		f.engine.Retire(generation)
	}
}

// Call runs the model and returns its outputs. It returns soon after its context ends, and
// leaves any compiling and tuning to go on for later calls. Only a run that assigns to a
// parameter is waited for once it has begun.
func (f *Function) Call(ctx context.Context, inputs ...tensor.Tensor) (outputs []tensor.Tensor, err error) {
	err = f.run(ctx, inputs, func(call engine.Call) (err error) {
		outputs, err = tensorsOf(call.Finish(ctx))
		return err
	})
	return outputs, err
}

// Start runs the model for its assignments alone. It does not wait for a GPU,
// and once the signature is compiled it allocates nothing. The inputs may be
// reused as soon as it returns.
func (f *Function) Start(ctx context.Context, inputs ...tensor.Tensor) error {
	return f.run(ctx, inputs, func(call engine.Call) error {
		defer call.Close()
		return call.Start()
	})
}

// Warm compiles and tunes the model for all shapes between those of two sets of inputs, so
// that no later call waits for that. It runs nothing. Axes with the same two extents are
// taken to grow together.
func (f *Function) Warm(ctx context.Context, smallest, largest []tensor.Tensor) error {
	from, err := tensors.Arrays(nil, smallest)
	if err != nil {
		return err
	}
	to, err := tensors.Arrays(nil, largest)
	if err != nil {
		return err
	}
	name := binary.AppendUvarint(nil, f.engine.Generation())
	return f.engine.Sweep(ctx, from, to, func(inputs []ir.Array) error {
		call, err := f.engine.Bind(ctx, name, f.trace, engine.Warming, inputs)
		if err == nil {
			call.Close()
		}
		return err
	})
}

// Wait waits for the runs that have been started. It reports an index that one
// of them computed out of range; that run and all since have assigned nothing.
func (f *Function) Wait() error { return f.engine.Sync() }

// Random returns the counter from which the function draws its random numbers.
// Saving and restoring it resumes their sequence.
func (f *Function) Random() *Parameter {
	p := (*Parameter)(variables.NewParameter("random", f.engine.Random(), nil))
	p.SetFrozen(true)
	return p
}

// Close waits for calls in progress and frees the function's device memory. The
// parameters keep their values. It reports what [Function.Wait] would have.
func (f *Function) Close() error {
	f.close()
	return f.engine.Close()
}
