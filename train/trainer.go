// Package train fits a model's parameters. A training step, from the forward
// pass to the optimizer, is one compiled program that the host does not wait for.
package train

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
)

// Config describes how to train. The zero value is Adam in float32.
type Config struct {
	graph.Config
	Optimizer Optimizer
	Schedule  Schedule
	// ClipNorm, unless 0, scales the gradients down so that their joint norm is at
	// most this.
	ClipNorm float64
	// Accumulate is how many batches make one update. They are weighed by
	// ops.Terms, so the update is that of one large batch.
	Accumulate int

	// Steps, unless 0, is the step after which Fit stops.
	Steps int
	// Progress, unless nil, is where Fit shows the loss, the rate and the time
	// left: as a bar on a terminal, and as plain lines anywhere else.
	Progress io.Writer
	// ReportEvery is the number of steps between Fit's reports, for which it waits
	// for the device. By default it reports at each hundredth of Steps, at least ten
	// steps apart, and whenever a second has passed.
	ReportEvery int
}

// Trainer trains a model. One goroutine uses it at a time, while any number may
// run other functions over the same parameters.
type Trainer struct {
	config     Config
	function   *graph.Function
	parameters []*graph.Parameter
	learners   map[*graph.Parameter]*learner // nil for a frozen parameter
	counters

	step     int // how many have been started
	progress progress
	reported time.Time
}

// learner is what is kept for a parameter that is trained.
type learner struct {
	slots       []*graph.Parameter
	accumulated *graph.Parameter // under Config.Accumulate
}

// New returns a trainer that minimizes loss, a model whose first output is a
// scalar. The parameters are all of the model's, as nn.Module lists them; those
// that are frozen now stay as they are. The model runs in training mode.
func New[M graph.Model](dev *device.Device, parameters []*graph.Parameter, loss M, config Config) (*Trainer, error) {
	if config.Optimizer == nil {
		config.Optimizer = Adam{}
	}
	config.Accumulate = max(config.Accumulate, 1)
	if rate := config.Optimizer.BaseRate(); !(rate > 0 && rate < math.Inf(1) && config.ClipNorm >= 0) {
		return nil, fmt.Errorf("the learning rate (%v) must be positive, and ClipNorm (%v) not negative", rate, config.ClipNorm)
	}
	if loss == nil {
		return nil, errors.New("the loss is nil")
	}
	t := &Trainer{config: config, learners: map[*graph.Parameter]*learner{}, counters: newCounters(config.Precision)}
	t.progress = progress{w: config.Progress, total: config.Steps}
	for _, p := range parameters {
		if err := t.add(p); err != nil {
			return nil, err
		}
	}
	var err error
	t.function, err = graph.Compile(dev, func(g *gorgonia.ExprGraph, batch []*gorgonia.Node) []*gorgonia.Node {
		graph.SetTraining(g, true)
		t.build(g, graph.Apply(loss, g, batch...))
		return nil
	}, config.Config)
	if err != nil {
		return nil, err
	}
	return t, nil
}

func (t *Trainer) add(p *graph.Parameter) error {
	if p == nil {
		return errors.New("a parameter is nil")
	}
	if _, listed := t.learners[p]; listed {
		return nil
	}
	t.parameters, t.learners[p] = append(t.parameters, p), nil
	if p.Frozen() {
		return nil
	}
	if p.Dtype() != tensor.Float32 && p.Dtype() != tensor.Float64 {
		return fmt.Errorf("parameter %q has 16 bits, too few to train; keep it in float32 and set Precision", p.Name())
	}
	l := &learner{}
	for _, slot := range t.config.Optimizer.Slots() {
		l.slots = append(l.slots, p.Zeros("optimizer."+p.Name()+"."+slot))
	}
	if t.config.Accumulate > 1 {
		l.accumulated = p.Zeros("optimizer." + p.Name() + ".accumulated")
	}
	t.learners[p] = l
	return nil
}

// Step trains on one batch: the model's inputs. It does not wait for a GPU, and
// once the batch's shapes are compiled it allocates nothing. What goes wrong on
// the device is reported by the next [Trainer.Metrics].
func (t *Trainer) Step(ctx context.Context, batch ...tensor.Tensor) error {
	err := t.function.Start(ctx, batch...)
	if err == nil {
		t.step++
	}
	return err
}

// Prepare returns the step with a batch on the device, to time or to look into.
func (t *Trainer) Prepare(ctx context.Context, batch ...tensor.Tensor) (*graph.Prepared, error) {
	return t.function.Prepare(ctx, batch...)
}

// Close frees the trainer's device memory. The parameters keep their values.
func (t *Trainer) Close() error { return t.function.Close() }
