package nn

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/rnn"
)

// Calibrate prepares a trained model's recurrent stacks for int8 inference on the
// CPU. It runs the model on sample batches, notes the range of each stack's input
// and hidden states, and sets the stack's Int8 field. Functions that are compiled
// afterwards use it in evaluation mode, and checkpoints keep it with the weights.
//
// [Quantize] does the same for all of a model's layers, without that field.
//
// The model's assignments take effect as in any run. Nothing else may use the
// stacks meanwhile. On an error they are left as they were.
func Calibrate[M graph.Model](
	ctx context.Context,
	dev *device.Device,
	model M,
	batches iter.Seq2[[]tensor.Tensor, error],
	stacks ...*RNN,
) (err error) {
	if len(stacks) == 0 || slices.Contains(stacks, nil) {
		return errors.New("there is no stack to calibrate")
	}
	observers := make([]observer, len(stacks))
	for i, r := range stacks {
		if err := r.Config.CheckInt8(); err != nil {
			return fmt.Errorf("calibrating stack %d: %w", i, err)
		}
		r.observer = &observers[i]
		defer func() { r.observer = nil }()
	}
	f, err := graph.Compile(dev, func(g *gorgonia.ExprGraph, inputs []*gorgonia.Node) (extremes []*gorgonia.Node) {
		graph.Apply(model, g, inputs...)
		for i := range observers {
			extremes = append(extremes, observers[i].collect(g, i))
		}
		return extremes
	}, graph.Config{Tuning: autotune.Config{Mode: autotune.Off}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()

	seen := false
	for batch, err := range batches {
		if err != nil {
			return err
		}
		extremes, err := f.Call(ctx, batch...)
		if err != nil {
			return err
		}
		for i, e := range extremes {
			observers[i].widen(e.(*tensor.Dense).Float32s())
		}
		seen = true
	}
	if !seen {
		return errors.New("there is no batch to calibrate on")
	}
	found := make([]rnn.Int8, len(stacks))
	for i, o := range observers {
		if found[i], err = int8Of(o.reach); err != nil {
			return fmt.Errorf("calibrating stack %d: %w", i, err)
		}
	}
	for i, r := range stacks {
		r.fit(&found[i])
	}
	return nil
}

// apply runs the stack as it is being calibrated, in int8, or in floats.
func (r *RNN) apply(x *gorgonia.Node, weights rnn.Weights[*gorgonia.Node], options rnn.Options) rnn.Result {
	quantized := r.int8()
	switch {
	case x == nil:
	case r.observer != nil:
		floats := rnn.Apply(x, weights, r.Config, options)
		if graph.Err(x.Graph()) == nil {
			r.observer.watch(x, weights, r.Config, options)
		}
		return floats
	case quantized != nil && !graph.Training(x.Graph()):
		return rnn.ApplyInt8(x, weights, r.Config, *quantized, options)
	}
	return rnn.Apply(x, weights, r.Config, options)
}

// observer finds the ranges that one stack's quantizations must cover.
type observer struct {
	inputs, states []*gorgonia.Node // of the graph being built
	// reach is how far the inputs go below and above 0, and then the states.
	reach [4]float64
}

// watch notes what a use of the stack reads. A stack shows only its top layer, so
// each layer is seen as the top of a shorter one.
func (o *observer) watch(x *gorgonia.Node, weights rnn.Weights[*gorgonia.Node], c rnn.Config, options rnn.Options) {
	read := x
	if c.BatchMajor {
		read = ops.Transpose(x, 1, 0, 2)
	}
	if options.Lengths != nil {
		read = ops.Where(ops.Unsqueeze(ops.LengthMask(options.Lengths, read.Shape()[0]), 2), read, ops.Full(read, 0))
	}
	o.inputs = append(o.inputs, read)
	if options.State.Hidden != nil {
		o.states = append(o.states, options.State.Hidden)
	}
	if c.Direction == rnn.BidirectionalSum {
		c.Direction = rnn.Bidirectional
	}
	for c.Layers = len(weights) / c.Directions(); c.Layers > 0; c.Layers-- {
		for _, state := range []**gorgonia.Node{&options.State.Hidden, &options.State.Cell} {
			if *state != nil {
				*state = ops.Slice(*state, 0, 0, c.Passes())
			}
		}
		o.states = append(o.states, rnn.Apply(x, weights[:c.Passes()], c, options).Output)
	}
}

// collect returns the reach of what has been watched in g.
func (o *observer) collect(g *gorgonia.ExprGraph, stack int) *gorgonia.Node {
	defer func() { o.inputs, o.states = nil, nil }()
	if o.inputs == nil {
		return graph.Fail(g, fmt.Errorf("the model does not use stack %d", stack))
	}
	var reach []*gorgonia.Node
	for _, watched := range [][]*gorgonia.Node{o.inputs, o.states} {
		for i, n := range watched {
			watched[i] = ops.Cast(ops.Reshape(n, -1), tensor.Float32)
		}
		all := ops.Concat(0, watched...)
		reach = append(reach, ops.Neg(ops.Min(all)), ops.Max(all))
	}
	return ops.Stack(0, reach...)
}

func (o *observer) widen(reach []float32) {
	for i, r := range reach {
		o.reach[i] = max(o.reach[i], float64(r))
	}
}
