// Package train fits a model's parameters. A training step, from the forward
// pass to the optimizer, is one compiled program that the host does not wait for.
//
// Under mpirun or srun, the processes' trainers train one model together. All must
// then make the same calls of New, Step, Fit, Save, Load, SaveIfBest and Close.
package train

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/dist/ranks"
	"github.com/volute-ml/volute/internal/runtime/variables"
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

	// Steps, unless 0, is the step after which Fit stops. A step is one batch.
	Steps int
	// Progress, unless nil, is where Fit shows the loss, the rate and the time
	// left: as a bar on a terminal, and as plain lines anywhere else.
	Progress io.Writer
	// Monitors are given Fit's reports, and whatever [Trainer.Record] is.
	Monitors []Monitor
	// ReportEvery is the number of steps between Fit's reports, for which it waits
	// for the device. By default it reports at each hundredth of Steps, at least ten
	// steps apart, and whenever a second has passed.
	ReportEvery int
	Checkpoints Checkpoints
}

func (c Config) check() error {
	if rate := c.Optimizer.BaseRate(); !(rate > 0 && rate < math.Inf(1)) {
		return fmt.Errorf("the learning rate is %v, want a positive number", rate)
	}
	for name, x := range map[string]float64{
		"ClipNorm": c.ClipNorm, "Accumulate": float64(c.Accumulate), "Steps": float64(c.Steps), "ReportEvery": float64(c.ReportEvery),
		"Checkpoints.Every": float64(c.Checkpoints.Every), "Checkpoints.Keep": float64(c.Checkpoints.Keep),
		"Checkpoints.Interval": c.Checkpoints.Interval.Seconds(),
	} {
		if !(x >= 0) {
			return fmt.Errorf("%s is %v, want at least 0", name, x)
		}
	}
	if c.Checkpoints.Dir == "" && c.Checkpoints != (Checkpoints{}) {
		return errors.New("there are settings for Checkpoints, but no Dir")
	}
	return nil
}

// Trainer trains a model. One goroutine uses it at a time, while any number may
// run other functions over the same parameters.
type Trainer struct {
	config     Config
	function   *graph.Function
	parameters []*graph.Parameter
	learners   []*learner         // in the parameters' order
	statistics []*graph.Parameter // the running averages, which ranks keep alike
	counters
	team    team
	archive *archive // nil without Config.Checkpoints, and on all ranks but 0

	step     int // how many have been started, less those known to have failed
	position int // how many batches have been taken
	skip     int // how many that Fit is given were taken before a checkpoint

	unread, unreported meanLoss // by Metrics, and by Fit
	progress           progress
	reported, saved    time.Time
	savedAt            int   // the position of the last checkpoint
	untold             error // from a Fit that its caller had left
	closed             bool
}

// learner is a parameter that is trained, with what is kept for it.
type learner struct {
	*graph.Parameter
	slots       []*graph.Parameter
	accumulated *graph.Parameter // under Config.Accumulate
}

// New returns a trainer that minimizes loss, a model whose first output is a
// scalar. The parameters are all of the model's, as nn.Module lists them; those
// that are frozen now stay as they are. The model runs in training mode.
//
// If [Config.Checkpoints] names a folder that holds a checkpoint, the trainer and
// the parameters continue from it.
func New[M graph.Model](dev *device.Device, parameters []*graph.Parameter, loss M, config Config) (*Trainer, error) {
	world, err := ranks.Join()
	if err != nil {
		return nil, err
	}
	if config.Optimizer == nil {
		config.Optimizer = Adam{}
	}
	if world.Rank() != 0 {
		config.Progress, config.Monitors = nil, nil
	}
	t := &Trainer{config: config, team: team{World: world}, progress: progress{w: config.Progress, total: config.Steps}}
	if err = errors.Join(config.check(), t.add(parameters)); loss == nil {
		err = errors.New("the loss is nil")
	}
	if err == nil {
		t.function, err = graph.Compile(dev, func(g *gorgonia.ExprGraph, batch []*gorgonia.Node) []*gorgonia.Node {
			graph.SetTraining(g, true)
			t.build(g, len(batch) == 0 && t.team.Size() > 1, func() []*gorgonia.Node { return graph.Apply(loss, g, batch...) })
			return nil
		}, config.Config)
	}
	if err = t.team.Agree(ranks.Starting, err); err == nil {
		err = t.start(dev)
	}
	if err != nil {
		return nil, errors.Join(err, t.free())
	}
	return t, nil
}

func (t *Trainer) add(parameters []*graph.Parameter) error {
	listed, named := map[*graph.Parameter]bool{}, map[string]bool{}
	for _, p := range parameters {
		switch {
		case p == nil:
			return errors.New("a parameter is nil")
		case listed[p]:
			continue
		case (*variables.Parameter)(p).Err() != nil:
			return (*variables.Parameter)(p).Err()
		case named[p.Name()] && t.config.Checkpoints.Dir != "":
			return fmt.Errorf("two parameters are named %q, so a checkpoint could not tell them apart", p.Name())
		case strings.HasPrefix(p.Name(), checkpoint.Reserved):
			return fmt.Errorf("parameter %q has a name that checkpoints reserve", p.Name())
		case !p.Frozen() && p.Dtype() != tensor.Float32 && p.Dtype() != tensor.Float64:
			return fmt.Errorf("parameter %q has 16 bits, too few to train; keep it in float32 and set Precision", p.Name())
		case !p.Frozen():
			t.learners = append(t.learners, t.newLearner(p))
		case (*variables.Parameter)(p).Traits().Statistic && p.Dtype().Size() >= 4:
			t.statistics = append(t.statistics, p)
		}
		t.parameters, listed[p], named[p.Name()] = append(t.parameters, p), true, true
	}
	if len(t.learners) == 0 {
		return errors.New("there is no parameter that can be trained")
	}
	t.counters = newCounters(len(t.learners))
	return nil
}

func (t *Trainer) newLearner(p *graph.Parameter) *learner {
	l, prefix := &learner{Parameter: p}, checkpoint.Reserved+"optimizer."+p.Name()+"."
	for _, slot := range t.config.Optimizer.Slots() {
		l.slots = append(l.slots, p.Zeros(prefix+slot))
	}
	if t.accumulates() {
		l.accumulated = p.Zeros(prefix + "accumulated")
	}
	return l
}

func (t *Trainer) accumulates() bool { return t.config.Accumulate > 1 }

// start joins the other ranks and resumes from a checkpoint, if there is one.
func (t *Trainer) start(dev *device.Device) error {
	var summed []*graph.Parameter
	for _, l := range t.learners {
		summed = append(summed, l.Parameter)
	}
	if err := t.team.form(dev, t.describe(dev), newBuckets(append(summed, t.statistics...), tallyHead+len(t.learners))); err != nil {
		return err
	}
	var err error
	if t.team.Rank() == 0 && t.config.Checkpoints.Dir != "" {
		err = t.resume()
	}
	if err := t.adopt(err); err != nil {
		return err
	}
	return t.team.Agree(ranks.Starting, t.record(nil))
}

// Step trains on one batch: the model's inputs. It does not wait for a GPU, and
// once the batch's shapes are compiled it allocates nothing. What goes wrong on
// the device is reported by the next [Trainer.Metrics].
//
// Among several ranks each gives its own share of the batch, which may be no
// inputs at all, and a step makes a few small allocations on the host.
func (t *Trainer) Step(ctx context.Context, batch ...tensor.Tensor) (err error) {
	if t.team.Size() > 1 {
		err = t.team.step(ctx, t.function, batch)
	} else {
		err = t.function.Start(ctx, batch...)
	}
	if err == nil {
		t.step, t.position, t.skip = t.step+1, t.position+1, 0
	}
	return err
}

// Position returns how many batches the trainer has been given, before and after
// any checkpoint that it resumed from.
func (t *Trainer) Position() int { return t.position }

// Prepare returns the step with a batch on the device, to time or to look into.
func (t *Trainer) Prepare(ctx context.Context, batch ...tensor.Tensor) (*graph.Prepared, error) {
	if t.team.Size() > 1 {
		return nil, errors.New("a step that ranks share cannot be timed or profiled by one; start the program alone")
	}
	return t.function.Prepare(ctx, batch...)
}

// Close frees the trainer's device memory. The parameters keep their values. It
// returns any failure that has not been told: that of a step since the last
// [Trainer.Metrics], or of ending a loop over Fit that was left early.
func (t *Trainer) Close() error {
	if t.closed {
		return nil
	}
	t.closed = true
	_, err := t.wait()                   // before the meeting, so that no rank hangs up on another's last step
	_ = t.team.Agree(ranks.Closing, nil) // it is the ranks that wanted to go on that have an error
	return errors.Join(t.untold, err, t.free())
}

func (t *Trainer) free() (err error) {
	if t.function != nil {
		err = t.function.Close()
	}
	return errors.Join(err, t.team.close(), t.archive.close())
}
