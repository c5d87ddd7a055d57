package onnx

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/engine"
	"github.com/volute-ml/volute/internal/runtime/variables"
	"github.com/volute-ml/volute/onnx/internal/flow"
)

// Module is a model as a layer: a function of nodes, whose weights are
// parameters. They start as copies of the model's, which training leaves alone.
//
// The file's layers keep their inference form: dropout drops nothing, and batch
// norm uses its recorded statistics.
type Module struct {
	model      *Model
	weights    []flow.Weight
	ties       []flow.Tie
	parameters []*graph.Parameter
}

// Module returns a new trainable copy of the model.
func (m *Model) Module() *Module {
	module := &Module{model: m, weights: m.flow.Weights()}
	module.ties = m.flow.Ties(module.weights)
	for _, w := range module.weights {
		value := w.Value
		if value.DType.IsHalf() { // too coarse for an optimizer's small steps
			value = ir.ArrayOf(ir.TypeOf(ir.Float32, value.Shape...), value.Floats()...)
		}
		p := graph.NewParameter(w.Name, tensors.Tensor(value))
		p.SetFrozen(w.Statistic)
		if w.MergedWith != "" || value.Shape.Size() == 1 {
			(*variables.Parameter)(p).Traits().Newer = &variables.Newer{Instead: w.MergedWith}
		}
		module.parameters = append(module.parameters, p)
	}
	return module
}

// Parameters returns the weights, with the file's names and layouts. Batch
// norm's statistics, constant initial states and known buffers start frozen.
func (m *Module) Parameters() []*graph.Parameter { return slices.Clone(m.parameters) }

// Freeze keeps the parameters whose names start with prefix out of training, and
// returns an error if there is none.
func (m *Module) Freeze(prefix string) error {
	err := fmt.Errorf("no parameter's name starts with %q", prefix)
	for _, p := range m.parameters {
		if strings.HasPrefix(p.Name(), prefix) {
			p.SetFrozen(true)
			err = nil
		}
	}
	for _, tie := range m.ties {
		if m.parameters[tie.Original].Frozen() {
			m.parameters[tie.Copy].SetFrozen(true)
		}
	}
	return err
}

// Forward takes the model's inputs and returns its outputs, both in the file's
// order. A model whose shapes depend on data must first be cut.
func (m *Module) Forward(inputs ...*gorgonia.Node) []*gorgonia.Node {
	wanted, g := m.model.Inputs(), nodes.GraphOf(inputs...)
	op := nodes.Op{Name: "ONNX", Results: len(m.model.flow.Outputs)}
	return nodes.Compose(op.Name, op.Results, inputs, func() []*gorgonia.Node {
		if len(inputs) != len(wanted) || g == nil {
			ir.Failf("given %d inputs, but the model takes %s", len(inputs), listed(wanted))
		}
		types := make([]ir.Type, len(inputs))
		for i, want := range wanted {
			types[i] = nodes.TypeOf(inputs[i])
			if err := want.check(types[i]); err != nil {
				panic(err)
			}
		}
		operands := slices.Clone(inputs)
		for _, p := range m.parameters {
			operands = append(operands, p.Node(g))
			types = append(types, nodes.TypeOf(operands[len(operands)-1]))
		}
		// Traced here, a mistake is not reported with the types of all the weights.
		op.Body = m.trace(types, nodes.ScopeOf(g).AnySize, len(m.ties) > 0 && graph.Training(g))
		return op.On(operands...)
	})
}

func (m *Module) trace(types []ir.Type, anySize, shares bool) *ir.Body {
	inputs := len(types) - len(m.weights)
	return ir.Trace(types, func(in []*ir.Value) []*ir.Value {
		values := in[inputs:]
		if shares {
			values = flow.Share(values, m.ties)
		}
		return m.model.flow.Inline(context.Background(), onCPU, flow.Inlining{
			Inputs: in[:inputs], Weights: m.weights, Values: values, AnySize: anySize,
		})
	})
}

// onCPU is the [flow.Executor] of code that has no device, and only computes
// constants.
func onCPU(ctx context.Context, name []byte, trace func([]ir.Type) ir.Graph, in []ir.Array) (out []ir.Array, err error) {
	dev, err := device.Open("cpu")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, dev.Close()) }()
	e, err := engine.New(dev, engine.Config{Tuning: autotune.Config{Mode: autotune.Off}})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	return executor(e, engine.Exact, nil)(ctx, name, trace, in)
}
