package train

import (
	"errors"
	"fmt"
	"math"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
)

// counters are the scalars that a trainer keeps on the device.
type counters struct {
	batches, updates      *graph.Parameter
	pending, pendingTerms *graph.Parameter // accumulated since the last update
	rateFactor            *graph.Parameter
	lossScale, streak     *graph.Parameter // under F16; the streak is of batches without overflow

	lossSum, termSum   *graph.Parameter // since the last Metrics
	lastNorm, lastRate *graph.Parameter
	// failedAt is 0, or the first batch whose loss or gradient was not finite. No
	// later batch has any effect until the host has seen it.
	failedAt, failedLoss *graph.Parameter
}

func scalar[T int64 | float32](x T) *tensor.Dense { return tensor.New(tensor.FromScalar(x)) }

func newCounters(precision device.Precision) counters {
	integer := func(name string) *graph.Parameter { return graph.NewParameter("trainer."+name, scalar[int64](0)) }
	float := func(name string, x float32) *graph.Parameter { return graph.NewParameter("trainer."+name, scalar(x)) }
	lossScale := float32(1)
	if precision == device.F16 {
		lossScale = initialLossScale
	}
	return counters{
		batches: integer("batches"), updates: integer("updates"),
		pending: integer("pending"), pendingTerms: float("pending_terms", 0),
		rateFactor: float("rate_factor", 1), lossScale: float("loss_scale", lossScale), streak: integer("streak"),
		lossSum: float("loss_sum", 0), termSum: float("term_sum", 0), lastNorm: float("last_norm", 0), lastRate: float("last_rate", 0),
		failedAt: integer("failed_at"), failedLoss: float("failed_loss", 0),
	}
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
func (t *Trainer) Metrics() (Metrics, error) {
	err := t.function.Wait()
	if err != nil {
		return Metrics{}, err
	}
	read := func(p *graph.Parameter) float64 {
		value, failure := p.Value()
		if err = errors.Join(err, failure); failure != nil {
			return 0
		}
		if integer, ok := value.Data().(int64); ok {
			return float64(integer)
		}
		return float64(value.Data().(float32))
	}
	m := Metrics{int(read(t.batches)), int(read(t.updates)), read(t.lossSum) / read(t.termSum), read(t.lastRate), read(t.lastNorm)}
	if failedAt := read(t.failedAt); failedAt != 0 {
		failure := &NonFiniteError{int(failedAt), read(t.failedLoss)}
		err = errors.Join(err, failure, t.failedAt.Set(scalar[int64](0)))
	}
	return m, errors.Join(err, t.lossSum.Set(scalar[float32](0)), t.termSum.Set(scalar[float32](0)))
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
