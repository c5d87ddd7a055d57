package train

import (
	"context"
	"errors"
	"fmt"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/ops"
)

// Evaluator averages a model's outputs over batches, in evaluation mode.
type Evaluator struct{ function *graph.Function }

// NewEvaluator returns an evaluator of a model's outputs. A mean, such as a loss,
// counts for its [ops.Terms], and any other output for its number of elements, so
// the results do not depend on how the examples are batched. True counts as 1.
func NewEvaluator[M graph.Model](dev *device.Device, model M, config graph.Config) (*Evaluator, error) {
	if model == nil {
		return nil, errors.New("the model is nil")
	}
	function, err := graph.Compile(dev, func(g *gorgonia.ExprGraph, batch []*gorgonia.Node) []*gorgonia.Node {
		var tallies []*gorgonia.Node
		for _, output := range graph.Apply(model, g, batch...) {
			if output == nil {
				return []*gorgonia.Node{graph.Fail(g, errors.New("an output of the model is nil"))}
			}
			tallies = append(tallies, tally(output))
		}
		return []*gorgonia.Node{ops.Stack(0, tallies...)}
	}, config)
	if err != nil {
		return nil, err
	}
	return &Evaluator{function}, nil
}

// tally returns the sum of an output's terms and their number, as float32 [2].
func tally(output *gorgonia.Node) *gorgonia.Node {
	sum, elements := ops.Sum(ops.Cast(output, tensor.Float32)), output.Shape().TotalSize()
	if elements > 1 || ops.Terms(output) == nil {
		return ops.Stack(0, sum, ops.Full(sum, float64(elements)))
	}
	terms := ops.Cast(ops.Terms(output), tensor.Float32)
	return ops.Stack(0, ops.Mul(sum, terms), terms)
}

// Run returns the mean of each output over all the batches.
func (e *Evaluator) Run(ctx context.Context, batches data.Batches) ([]float64, error) {
	totals, err := e.sum(ctx, batches)
	if err != nil {
		return nil, err
	}
	if len(totals) == 0 {
		return nil, errors.New("there are no batches to evaluate")
	}
	means := make([]float64, len(totals)/2)
	for i := range means {
		if totals[2*i+1] == 0 {
			return nil, fmt.Errorf("output %d has no mean: all its terms are masked", i)
		}
		means[i] = totals[2*i] / totals[2*i+1]
	}
	return means, nil
}

// sum adds up the batches' tallies.
func (e *Evaluator) sum(ctx context.Context, batches data.Batches) (totals []float64, _ error) {
	for batch, err := range batches {
		if err != nil {
			return nil, err
		}
		outputs, err := e.function.Call(ctx, batch...)
		if err != nil {
			return nil, err
		}
		tallies := outputs[0].Data().([]float32)
		if totals == nil {
			totals = make([]float64, len(tallies))
		}
		if len(tallies) != len(totals) {
			return nil, fmt.Errorf("the model has %d outputs for one batch and %d for another", len(totals)/2, len(tallies)/2)
		}
		for i, x := range tallies {
			totals[i] += float64(x)
		}
	}
	return totals, nil
}

// Close frees the evaluator's device memory.
func (e *Evaluator) Close() error { return e.function.Close() }
