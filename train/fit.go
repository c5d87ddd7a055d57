package train

import (
	"context"
	"errors"
	"iter"
	"math"
	"time"

	"github.com/volute-ml/volute/data"
)

// Fit trains on batches until they end, or until [Config.Steps] have been trained
// on, and yields each step's number once that step has been started. An error is
// the last thing that it yields.
//
// It waits for the device only to report: see [Config.ReportEvery].
func (t *Trainer) Fit(ctx context.Context, batches data.Batches) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		t.progress.start(t.step)
		t.reported = time.Now()
		stopped := false
		err := t.fit(ctx, batches, func() bool {
			stopped = !yield(t.step, nil)
			return !stopped
		})
		err = errors.Join(err, t.report())
		if t.progress.finish(); err != nil && !stopped {
			yield(t.step, err)
		}
	}
}

// FitFrom is [Trainer.Fit] for batches that can start anywhere, as those of
// [data.Loader.From] can.
func (t *Trainer) FitFrom(ctx context.Context, from func(position int) data.Batches) iter.Seq2[int, error] {
	return t.Fit(ctx, from(t.step))
}

func (t *Trainer) fit(ctx context.Context, batches data.Batches, proceed func() bool) error {
	for batch, err := range batches {
		if err != nil {
			return err
		}
		if t.config.Steps > 0 && t.step >= t.config.Steps {
			return nil
		}
		if err := t.Step(ctx, batch...); err != nil {
			return err
		}
		if t.reportDue() {
			if err := t.report(); err != nil {
				return err
			}
		}
		if !proceed() {
			return nil
		}
	}
	return nil
}

func (t *Trainer) reportDue() bool {
	if every := t.config.ReportEvery; every > 0 {
		return t.step%every == 0
	}
	return t.step%max(t.config.Steps/100, 10) == 0 || time.Since(t.reported) > time.Second
}

func (t *Trainer) report() error {
	t.reported = time.Now()
	m, err := t.Metrics()
	if err != nil || math.IsNaN(m.Loss) {
		return err
	}
	t.progress.show(m)
	return nil
}
