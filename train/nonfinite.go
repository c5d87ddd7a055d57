package train

import (
	"context"
	"fmt"
	"math"
	"time"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/internal/inspect"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// NonFiniteError says that a batch's loss, a gradient or a running statistic was
// infinite or NaN. The parameters are as they were before that batch.
//
// The step has been run again to find the cause. What that could not tell is empty.
type NonFiniteError struct {
	Step int // from 1
	Loss float64

	// Op is the first that made the number or, if an input or a parameter held it, the
	// first that used it. Site is the caller's file and line.
	Op, Site string
	Backward bool
	// ScanSteps has the step, from 0, of each scan or recurrent layer that the op lies within.
	ScanSteps []int
	// Sources are the inputs and parameters that held the number, or else the nearest that
	// it was made from, as in `input 0` and `parameter "fc.weight"`.
	Sources []string
	// Parameter names one whose gradient or running value failed, if the loss did not.
	Parameter string

	statistic bool // whether the loss and the gradients were finite
	cause     string
}

func (e *NonFiniteError) Error() string {
	var what string
	switch {
	case !finite(e.Loss):
		what = fmt.Sprintf("the loss is %v at step %d", e.Loss, e.Step)
	case e.statistic:
		what = fmt.Sprintf("a running statistic is not finite at step %d", e.Step)
	default:
		what = fmt.Sprintf("a gradient is not finite at step %d, or too large to use without ClipNorm", e.Step)
	}
	what += "; the weights are as they were before it"
	if e.cause == "" {
		return what
	}
	return what + "\n" + e.cause
}

func finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

// holdBatch keeps what a replay needs of the step that has just been started. A device
// without a queue has finished it, so there only a batch that has failed is kept.
func (t *Trainer) holdBatch(batch []tensor.Tensor) {
	if !t.queued {
		if t.watch.glance() != t.step {
			return
		}
		t.recent = recent{} // which copies the first that it is given
	}
	t.recent.hold(t.step+1, batch)
}

// diagnose returns the error of a step, since which so many have been started, itself included.
func (t *Trainer) diagnose(step, started int, r *reader) error {
	if known := t.diagnosed; known != nil && known.Step == step && t.team.Size() > 1 {
		return known // ranks meet one failure again and again
	}
	e := &NonFiniteError{Step: step, Loss: r.number(t.failedLoss), statistic: finite(r.number(t.failedNorm))}
	t.diagnosed = e
	batch, held := t.recent.batch(step)
	if len(batch) == 0 && t.team.Size() > 1 {
		return e // this rank had no share
	}
	if !held {
		e.cause = "its batch has been overwritten, so it cannot be run again to find the cause"
		return e
	}
	t.progress.say("step %d is not finite; running it again to find the cause", step)
	cause, err := t.replay(batch, started)
	if err != nil {
		e.cause = fmt.Sprint("it could not be run again to find the cause: ", err)
		return e
	}
	e.Op = cause.Op
	e.Site = cause.Site
	e.Backward = cause.Backward
	e.ScanSteps = cause.Steps
	e.Sources = cause.Sources
	e.Parameter = cause.Parameter
	e.cause = cause.Text
	return e
}

// replayTime bounds the search for a cause, which the checkpoint of the good steps waits for.
const replayTime = 2 * time.Minute

var errSlowReplay = fmt.Errorf("that takes more than %v; try a part of the batch", replayTime)

// replay runs a step again that lies so many before the next.
func (t *Trainer) replay(batch []ir.Array, stepsAgo int) (inspect.Cause, error) {
	counter, err := (*variables.Parameter)(t.function.Random()).Load()
	if err != nil {
		return inspect.Cause{}, err
	}
	counter.SetInt(0, counter.Int(0)-int64(stepsAgo))
	ctx, cancel := context.WithTimeoutCause(context.Background(), replayTime, errSlowReplay)
	defer cancel()
	return inspect.Replay(ctx, t.subject(), inspect.Failure{
		Batch:   batch,
		Counter: counter,
		Float16: t.config.Precision == device.F16,
	})
}

// subject returns the model as it is being trained now.
func (t *Trainer) subject() inspect.Subject {
	s := inspect.Subject{Model: t.model}
	for _, l := range t.learners {
		if !l.dormant {
			s.Trained = append(s.Trained, (*variables.Parameter)(l.Parameter))
		}
	}
	for _, p := range t.statistics {
		s.Statistics = append(s.Statistics, (*variables.Parameter)(p))
	}
	return s
}
