package train

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/dist/ranks"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// counters are the numbers that a trainer keeps on the device.
type counters struct {
	batches, updates                   *graph.Parameter
	pending, pendingTerms, pendingUses *graph.Parameter // accumulated since the last update
	rateFactor                         *graph.Parameter
	lossScale, streak                  *graph.Parameter // under F16; the streak is of batches without overflow
	overflows                          *graph.Parameter // under F16, the batches in a row whose forward pass overflowed

	lossSum, termSum   runningSum // since the host last looked
	outputSums         runningSum // likewise for the further outputs, in pairs
	lastNorm, lastRate *graph.Parameter
	// failedAt is 0, or the first batch whose loss or gradient was not finite. No
	// later batch has any effect until the host has seen it.
	failedAt, failedLoss, failedNorm *graph.Parameter
}

func scalar[T int64 | uint64 | float32](x T) *tensor.Dense { return tensor.New(tensor.FromScalar(x)) }

func counter[T int64 | uint64 | float32](name string, x T) *graph.Parameter {
	return graph.NewParameter(checkpoint.Reserved+name, scalar(x))
}

func newCounters(learners int) counters {
	integer, float := counter[int64], counter[float32]
	floats := func(name string, count int) *graph.Parameter {
		return graph.NewParameter(checkpoint.Reserved+name, tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(count)))
	}
	return counters{
		batches:      integer("step", 0),
		updates:      integer("updates", 0),
		pending:      integer("pending", 0),
		pendingTerms: float("pending_terms", 0),
		pendingUses:  floats("pending_uses", learners),
		rateFactor:   float("rate_factor", 1),
		lossScale:    float("loss_scale", initialLossScale),
		streak:       integer("loss_scale_streak", 0),
		overflows:    integer("overflows", 0),
		lossSum:      newRunningSum(float("loss_sum", 0)),
		termSum:      newRunningSum(float("term_sum", 0)),
		outputSums:   newRunningSum(floats("output_sums", 2*maxOutputs)),
		lastNorm:     float("last_norm", 0),
		lastRate:     float("last_rate", 0),
		failedAt:     integer("failed_at", 0),
		failedLoss:   float("failed_loss", 0),
		failedNorm:   float("failed_norm", 0),
	}
}

// zero sets parameters to zero.
func zero(parameters ...*graph.Parameter) (err error) {
	for _, p := range parameters {
		inner := (*variables.Parameter)(p)
		err = errors.Join(err, inner.Store(ir.NewArray(inner.Type())))
	}
	return err
}

// reader reads scalars, and keeps the first failure.
type reader struct{ err error }

func (r *reader) number(p *graph.Parameter) float64 {
	a, err := (*variables.Parameter)(p).Load()
	if err != nil {
		r.err = cmp.Or(r.err, err)
		return 0
	}
	return a.Float(0)
}

// Metrics says how training is going.
type Metrics struct {
	// Step is how many batches have been trained on, and Updates how many times
	// the optimizer has run.
	Step, Updates int
	// Loss is the mean over the batches since the last call, or NaN if there were none.
	Loss float64
	// Outputs has the means of the model's further outputs over the same batches. One
	// that ops.Watch has not named is "output1", "output2" and so on.
	Outputs map[string]float64
	// Rate, outside any [Group], and GradientNorm, before clipping, are those of the last update.
	Rate, GradientNorm float64
}

// Metrics waits for the steps that have been started. If one of them failed, it
// says why; that one and those after it had no effect, and training may go on.
//
// Among several ranks the numbers are those of all, and any rank may ask alone;
// after a failure, training goes on only from a [Trainer.Load].
func (t *Trainer) Metrics() (Metrics, error) {
	m, err := t.wait()
	m.Loss, m.Outputs = t.unread.take(t.outputNames)
	return m, err
}

// wait brings the host up to date with the device, and returns all but the loss.
func (t *Trainer) wait() (Metrics, error) {
	fault := t.function.Wait()
	if errors.Is(fault, graph.ErrClosed) {
		return Metrics{}, fault
	}
	t.team.diverge(fault)
	var r reader
	m := Metrics{
		Step:         int(r.number(t.batches)),
		Updates:      int(r.number(t.updates)),
		Rate:         r.number(t.lastRate),
		GradientNorm: r.number(t.lastNorm),
	}
	sums := t.sums(&r)
	failedAt := int(r.number(t.failedAt))
	if r.err != nil {
		return Metrics{}, cmp.Or(fault, r.err)
	}
	started := t.step
	t.watch.waited(t.step, m.Step, t.cursor)
	t.step = m.Step
	t.learnt = t.learnt || sums[0].terms > 0
	t.unread.add(sums)
	t.unreported.add(sums)
	if failedAt != 0 {
		fault = errors.Join(fault, t.diagnose(failedAt, started-m.Step, &r), t.clearFailure())
	}
	return m, errors.Join(fault, t.clearSums())
}

// waitTogether is wait on all ranks together. One's failure is that of all.
func (t *Trainer) waitTogether() (Metrics, error) {
	m, err := t.wait()
	return m, t.team.Agree(ranks.Reporting, err)
}

// clearFailure lets the steps from now on have effect.
func (t *Trainer) clearFailure() error {
	if t.team.Size() > 1 {
		return nil // the others may not have looked, and all must go on from one step or none
	}
	return zero(t.failedAt, t.overflows)
}

// ScaleRate puts a factor on the learning rate from now on, on top of the
// schedule, in place of any earlier factor. It suits decisions that depend on
// validation.
func (t *Trainer) ScaleRate(factor float64) error {
	if !(factor >= 0 && factor < math.MaxFloat32) {
		return fmt.Errorf("the factor on the learning rate is %v", factor)
	}
	return t.rateFactor.Set(scalar(float32(factor)))
}
