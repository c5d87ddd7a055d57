package train

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// counters are the numbers that a trainer keeps on the device.
type counters struct {
	batches, updates                   *graph.Parameter
	pending, pendingTerms, pendingUses *graph.Parameter // accumulated since the last update
	rateFactor                         *graph.Parameter
	lossScale, streak                  *graph.Parameter // under F16; the streak is of batches without overflow

	lossSum, termSum   *graph.Parameter // since the host last looked
	lastNorm, lastRate *graph.Parameter
	// failedAt is 0, or the first batch whose loss or gradient was not finite. No
	// later batch has any effect until the host has seen it.
	failedAt, failedLoss *graph.Parameter
}

func scalar[T int64 | uint64 | float32](x T) *tensor.Dense { return tensor.New(tensor.FromScalar(x)) }

func counter[T int64 | uint64 | float32](name string, x T) *graph.Parameter {
	return graph.NewParameter(checkpoint.Reserved+name, scalar(x))
}

func newCounters(learners int) counters {
	integer, float := counter[int64], counter[float32]
	return counters{
		batches: integer("step", 0), updates: integer("updates", 0),
		pending: integer("pending", 0), pendingTerms: float("pending_terms", 0),
		pendingUses: graph.NewParameter(checkpoint.Reserved+"pending_uses", tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(learners))),
		rateFactor:  float("rate_factor", 1), lossScale: float("loss_scale", initialLossScale), streak: integer("loss_scale_streak", 0),
		lossSum: float("loss_sum", 0), termSum: float("term_sum", 0), lastNorm: float("last_norm", 0), lastRate: float("last_rate", 0),
		failedAt: integer("failed_at", 0), failedLoss: float("failed_loss", 0),
	}
}

// reader reads scalars, and keeps the first failure.
type reader struct{ err error }

func (r *reader) number(p *graph.Parameter) float64 {
	a, err := (*variables.Parameter)(p).Load()
	if r.err = cmp.Or(r.err, err); err != nil {
		return 0
	}
	return a.Float(0)
}

// meanLoss adds up batches' losses, weighed by their terms.
type meanLoss struct{ sum, terms float64 }

// take returns the mean, or NaN, and starts anew.
func (m *meanLoss) take() float64 {
	mean := m.sum / m.terms
	*m = meanLoss{}
	return mean
}

// Metrics says how training is going.
type Metrics struct {
	// Step is how many batches have been trained on, and Updates how many times
	// the optimizer has run.
	Step, Updates int
	// Loss is the mean over the batches since the last call, or NaN if there were none.
	Loss float64
	// Rate and GradientNorm, before clipping, are those of the last update.
	Rate, GradientNorm float64
}

// NonFiniteError says that a batch's loss or gradient was infinite or NaN. The
// parameters are as they were before that batch.
type NonFiniteError struct {
	Step int // from 1
	Loss float64
}

func (e *NonFiniteError) Error() string {
	if math.IsNaN(e.Loss) || math.IsInf(e.Loss, 0) {
		return fmt.Sprintf("the loss is %v at step %d; the weights are as they were before it", e.Loss, e.Step)
	}
	return fmt.Sprintf("a gradient is not finite at step %d; the weights are as they were before it", e.Step)
}

// Metrics waits for the steps that have been started. If one of them failed, it
// says why; that one and those after it had no effect, and training may go on.
//
// Among several ranks the numbers are those of all, and any rank may ask alone;
// after a failure, training goes on only from a [Trainer.Load].
func (t *Trainer) Metrics() (Metrics, error) {
	m, err := t.wait()
	m.Loss = t.unread.take()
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
	m := Metrics{Step: int(r.number(t.batches)), Updates: int(r.number(t.updates)), Rate: r.number(t.lastRate), GradientNorm: r.number(t.lastNorm)}
	sum, terms, failedAt := r.number(t.lossSum), r.number(t.termSum), r.number(t.failedAt)
	if r.err != nil {
		return Metrics{}, cmp.Or(fault, r.err)
	}
	t.step = m.Step
	for _, loss := range []*meanLoss{&t.unread, &t.unreported} {
		loss.sum, loss.terms = loss.sum+sum, loss.terms+terms
	}
	if failedAt != 0 {
		fault = errors.Join(fault, &NonFiniteError{int(failedAt), r.number(t.failedLoss)}, t.clearFailure())
	}
	return m, errors.Join(fault, t.lossSum.Set(scalar[float32](0)), t.termSum.Set(scalar[float32](0)))
}

// clearFailure lets the steps from now on have effect.
func (t *Trainer) clearFailure() error {
	if t.team.Size() > 1 {
		return nil // the others may not have looked, and all must go on from one step or none
	}
	return t.failedAt.Set(scalar[int64](0))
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
