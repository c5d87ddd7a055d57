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
	"github.com/volute-ml/volute/internal/dist/ranks"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/ops"
)

// Evaluator averages a model's outputs over batches, in evaluation mode. Among
// several ranks, all run it together and get the means over all their batches.
type Evaluator struct {
	function *graph.Function
	world    *ranks.World
}

// NewEvaluator returns an evaluator of a model's outputs. A mean, such as a loss,
// counts for its [ops.Terms], and any other output for its number of elements, so
// the results do not depend on how the examples are batched. A sum over the batch gives the
// mean of the batches' sums. True counts as 1.
func NewEvaluator[M graph.Model](dev *device.Device, model M, config graph.Config) (*Evaluator, error) {
	if model == nil {
		return nil, errors.New("the model is nil")
	}
	world, err := ranks.Join()
	if err != nil {
		return nil, err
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
	return &Evaluator{function, world}, nil
}

// tally returns the sum of an output's terms and their number, as float32 [2].
func tally(output *gorgonia.Node) *gorgonia.Node {
	sum := ops.Sum(ops.Cast(output, tensor.Float32))
	elements := output.Shape().TotalSize()
	if elements > 1 || ops.Terms(output) == nil {
		return ops.Stack(0, sum, ops.Full(sum, float64(elements)))
	}
	terms := ops.Cast(ops.Terms(output), tensor.Float32)
	return ops.Stack(0, ops.Mul(sum, terms), terms)
}

// Run returns the mean of each output over all the batches.
func (e *Evaluator) Run(ctx context.Context, batches data.Batches) ([]float64, error) {
	totals, err := e.gather(e.sum(ctx, batches))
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
		if len(batch) == 0 && e.world.Size() > 1 {
			continue // this rank has no share of it
		}
		outputs, err := e.function.Call(ctx, batch...)
		if err != nil {
			return nil, err
		}
		tallies := outputs[0].(*tensor.Dense).Float32s()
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

// gather adds up the ranks' totals.
func (e *Evaluator) gather(totals []float64, failure error) ([]float64, error) {
	most, err := e.world.Meet(ranks.Evaluating, ranks.Votes{int64(len(totals))}, failure)
	if err != nil {
		return nil, err
	}
	own := ir.NewArray(ir.TypeOf(ir.Float64, int(most[0])))
	all := ir.NewArray(own.Type)
	copy(ir.As[float64](own.Data), totals)
	err = e.world.Abandon(e.world.Sum(ir.Float64, all.Data, own.Data))
	return all.Floats(), err
}

// Close frees the evaluator's device memory.
func (e *Evaluator) Close() error { return e.function.Close() }
