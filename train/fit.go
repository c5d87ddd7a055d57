package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"time"

	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/internal/dist/ranks"
)

// Fit trains on batches until they end, [Config.Steps] is reached or ctx is done,
// and yields each step's number once that step has been started. An error is the
// last thing that it yields. It waits for the device only to report and to save.
//
// After resuming from a checkpoint it passes over as many batches as had been taken
// before, in one call or in several, so the same program continues where it was.
func (t *Trainer) Fit(ctx context.Context, batches data.Batches) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		t.progress.start(t.step)
		t.reported = time.Now()
		f := &fitting{Trainer: t, yield: yield}
		err := f.end(ctx, f.run(ctx, batches))
		t.progress.finish()
		switch {
		case err == nil:
		case f.left:
			t.untold = errors.Join(t.untold, err)
			t.progress.say("%v", err)
		default:
			yield(t.step, err)
		}
	}
}

// FitFrom is [Trainer.Fit] for batches that can start anywhere, as those of
// [data.Loader.From] can. It asks for them from [Trainer.Position] on, so resuming
// takes no time however far training has come.
func (t *Trainer) FitFrom(ctx context.Context, from func(position int) data.Batches) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		t.skip = 0
		t.Fit(ctx, from(t.position))(yield)
	}
}

// fitting is one call of Fit.
type fitting struct {
	*Trainer
	yield  func(int, error) bool
	left   bool // whether the caller has left its loop
	failed bool // whether a step or a save has failed, after which nothing is saved
}

func (f *fitting) finished() bool {
	return f.left || f.config.Steps > 0 && f.step >= f.config.Steps
}

func (f *fitting) run(ctx context.Context, batches data.Batches) error {
	if f.finished() {
		return nil
	}
	for batch, err := range batches {
		if _, err := f.turn(ctx, batch, true, err); err != nil || f.finished() {
			return err
		}
	}
	for { // other ranks may have batches left
		if taken, err := f.turn(ctx, nil, false, nil); err != nil || !taken || f.finished() {
			return err
		}
	}
}

func vote(yes bool) int64 {
	if yes {
		return 1
	}
	return 0
}

// turn takes one batch, if any rank has one. Whatever depends on a clock is put to
// a vote, so that the ranks act together.
func (f *fitting) turn(ctx context.Context, batch data.Batch, present bool, failure error) (taken bool, err error) {
	const anyBatch, report, save = 0, 1, 2
	votes, err := f.team.Meet(ranks.Fetching, ranks.Votes{
		anyBatch: vote(present), report: vote(f.reportDue(f.step + 1)), save: vote(f.config.Checkpoints.due(f.step+1, f.saved)),
	}, cmp.Or(context.Cause(ctx), failure))
	if err != nil || votes[anyBatch] == 0 {
		return false, err
	}
	if f.skip > 0 {
		f.skip--
		return true, nil
	}
	if err := f.Step(ctx, batch...); err != nil {
		return false, err
	}
	if votes[report] != 0 {
		err = f.report()
	}
	// Saving comes after the caller's turn, and so includes what that changes.
	if f.left = err == nil && !f.yield(f.step, nil); err == nil && votes[save] != 0 {
		err = f.checkpoint()
		f.failed = err != nil
	}
	return true, err
}

// end reports and saves the last steps, and returns what Fit's caller is to hear.
func (f *fitting) end(ctx context.Context, cause error) error {
	if f.failed {
		return cause
	}
	if err := f.report(); err != nil && (cause == nil || err.Error() != cause.Error()) {
		cause = errors.Join(cause, err)
	}
	saves := !f.failed && f.config.Checkpoints.Dir != "" && f.position > 0
	if saves && f.savedAt != f.position {
		if err := f.checkpoint(); err != nil {
			return errors.Join(cause, err)
		}
	}
	switch {
	case cause != nil && saves:
		return fmt.Errorf("stopped after step %d, which is saved in %s: %w", f.step, f.config.Checkpoints.Dir, cause)
	case cause != nil && ctx.Err() != nil:
		return fmt.Errorf("stopped after step %d: %w", f.step, cause)
	case f.left && saves:
		f.progress.say("step %d is saved in %s", f.step, f.config.Checkpoints.Dir)
	}
	return cause
}

func (t *Trainer) reportDue(step int) bool {
	if every := t.config.ReportEvery; every > 0 {
		return step%every == 0
	}
	return step%max(t.config.Steps/100, 10) == 0 || time.Since(t.reported) > time.Second
}

// report waits for the device, and tells of the steps since the last report.
func (f *fitting) report() error {
	m, err := f.wait()
	f.reported = time.Now()
	if err = f.team.Agree(ranks.Reporting, err); err != nil {
		f.failed = true
		return err
	}
	if m.Loss = f.unreported.take(); !math.IsNaN(m.Loss) {
		f.progress.show(m)
		err = f.record(map[string]float64{"loss": m.Loss, "learning_rate": m.Rate, "gradient_norm": m.GradientNorm})
	}
	return f.team.Agree(ranks.Reporting, err)
}
