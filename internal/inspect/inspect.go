// Package inspect looks into a model by tracing it again, apart from the program that
// trains or serves it, which therefore pays nothing. It finds where a number that is not
// finite began, fetches the values and gradients that have names, and lists the layers.
//
// What it does not export fails through [ir.Failf].
package inspect

import (
	"context"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/compiler/pass"
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/grad"
	"github.com/volute-ml/volute/internal/runtime/engine"
)

// Subject is a model in training.
type Subject struct {
	// Model returns the loss first.
	Model nodes.Model
	// Trained are the parameters that get a gradient, and Statistics those whose
	// assignments must be finite.
	Trained, Statistics []nodes.Parameter
}

// traced is a subject in IR.
type traced struct {
	loss                *ir.Value
	trained, statistics []*ir.Value
	used                []nodes.Parameter
}

// model returns the loss, the trained parameters and the statistics' new values.
func (s Subject) model(g *gorgonia.ExprGraph, inputs []*gorgonia.Node) []*gorgonia.Node {
	nodes.SetTraining(g, true)
	outputs := s.Model(g, inputs)
	if len(outputs) == 0 || outputs[0] == nil || outputs[0].Shape().TotalSize() != 1 {
		ir.Failf("the model's first output is no loss of one element")
	}
	all := []*gorgonia.Node{outputs[0]}
	for _, p := range s.Trained {
		all = append(all, nodes.Use(g, p))
	}
	for _, p := range s.Statistics {
		all = append(all, nodes.Latest(g, p))
	}
	return all
}

// split names the outputs of [Subject.model].
func (s Subject) split(outputs []*ir.Value) traced {
	end := 1 + len(s.Trained)
	return traced{loss: outputs[0], trained: outputs[1:end], statistics: outputs[end:]}
}

// trace returns a model's outputs, which draw the random numbers of the step with a counter.
func trace(model nodes.Model, batch []ir.Array, counter *ir.Value) ([]*ir.Value, []nodes.Parameter) {
	g, used := nodes.Trace(model, typesOf(batch))
	// Random ops are numbered as they are met, and a step meets its checks of indices first.
	_, _, fault := pass.Bounds(g.Outputs, func(pass.Check) int { return 1 })
	seeded, _ := pass.Seed(append([]*ir.Value{fault}, g.Outputs...), counter)
	return seeded[1:], used
}

// gradients returns those of the loss, with nil by what it does not depend on.
func (t traced) gradients(wrt []*ir.Value) []*ir.Value {
	seed := t.loss.Like(1).Broadcast(t.loss.Shape...)
	return grad.Of([]*ir.Value{t.loss}, []*ir.Value{seed}, wrt)
}

func typesOf(arrays []ir.Array) []ir.Type {
	types := make([]ir.Type, len(arrays))
	for i, a := range arrays {
		types[i] = ir.TypeOf(a.DType, slices.Clone(a.Shape)...)
	}
	return types
}

// run computes the outputs that a key stands for.
func run(ctx context.Context, e *engine.Engine, key []byte, outputs func() []*ir.Value, inputs []ir.Array) []ir.Array {
	program, err := e.Program(key, func() ir.Graph { return ir.Graph{Outputs: outputs()} })
	if err != nil {
		panic(err)
	}
	defer program.Release()
	results, err := program.Run(ctx, inputs)
	if err != nil {
		panic(err)
	}
	return results
}
