package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"time"

	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/internal/dist/ranks"
	"github.com/volute-ml/volute/internal/runtime/origin"
)

// Fit trains on batches until they end, [Config.Steps] is reached or ctx is done,
// and yields each step's number once that step has been started. An error is the
// last thing that it yields. It waits for the device only to report and to save.
//
// After resuming from a checkpoint it passes over what had been trained on, in one
// call or in several, so the same program continues where it was: see
// [Trainer.Skipped]. A [data.Loader] may have another batch size than before. Any
// change that would have examples missed or repeated is an error.
func (t *Trainer) Fit(ctx context.Context, batches data.Batches) iter.Seq2[int, error] {
	return t.fit(ctx, func(f *fitting, emit emit) error { return f.read(ctx, batches, emit) })
}

// FitFrom is [Trainer.Fit] for batches that can start anywhere, as those of
// [data.Loader.From] can, so resuming takes no time however far training has come.
// It goes on where the last call stopped. If that was at the end of the batches, it
// starts again from the first.
func (t *Trainer) FitFrom(ctx context.Context, from func(position int) data.Batches) iter.Seq2[int, error] {
	return t.fit(ctx, func(f *fitting, emit emit) error { return f.readFrom(ctx, from, emit) })
}

// Skipped reports whether the last Fit or FitFrom had nothing left to train on, since
// a checkpoint had its batches already or [Config.Steps] had been reached. A loop over
// epochs should then pass over its validation too.
func (t *Trainer) Skipped() bool { return t.skipped }

// fitting is one call of Fit.
type fitting struct {
	*Trainer
	yield      func(int, error) bool
	validator  *validator // nil but in FitEpochs
	opens      bool       // whether its next batch opens a pass
	callerLeft bool
	saveFailed bool
}

// source gives emit the batches that a call is to train on.
type source func(f *fitting, emit emit) error

func (t *Trainer) fit(ctx context.Context, batches source) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		f := t.newFitting(yield)
		err := f.end(ctx, f.run(ctx, batches))
		t.progress.finish()
		switch {
		case err == nil:
		case f.callerLeft:
			t.untold = errors.Join(t.untold, err)
			t.progress.say("%v", err)
		default:
			yield(t.step, err)
		}
	}
}

func (t *Trainer) newFitting(yield func(int, error) bool) *fitting {
	origin.Withdraw()
	t.progress.start(t.step)
	t.reported = time.Now()
	t.skipped = true
	return &fitting{Trainer: t, yield: yield}
}

func (f *fitting) finished() bool {
	spent := f.validator != nil && f.validator.spent()
	return f.callerLeft || spent || f.config.Steps > 0 && f.step >= f.config.Steps
}

func (f *fitting) run(ctx context.Context, batches source) error {
	if err := f.checkNotOverwritten(); err != nil || f.finished() {
		return err
	}
	resuming := f.behind
	earlier := f.replayed < f.cursor.Passes
	var err error
	failure := batches(f, func(batch data.Batch) bool {
		_, err = f.turn(ctx, batch, examples(batch), nil)
		return err == nil && !f.finished()
	})
	// The other ranks hear of a failure, and may have batches left.
	for taken := true; taken; {
		if err != nil || f.finished() {
			return err
		}
		taken, err = f.turn(ctx, nil, 0, failure)
	}
	if err != nil {
		return err
	}
	return f.ranOut(resuming, earlier)
}

// ranOut notes that no rank has a batch left, in a call that may have been resuming,
// and then perhaps in an earlier pass than the cursor's.
func (f *fitting) ranOut(resuming, earlier bool) error {
	if f.skipped && !resuming {
		return errors.New("there are no batches to train on; an iterator that has been read to its end may not start again")
	}
	caughtUp, err := f.team.Meet(ranks.Fetching, ranks.Votes{vote(!f.behind)}, nil)
	if err != nil {
		return err
	}
	switch first := f.cursor.First; {
	case caughtUp[0] != 0:
		f.behind = false
		f.overwrite.armed = false
		f.cursor.Current.Ended = true
	case !earlier && first.known() && !first.fromLoader(): // a loader merely has fewer epochs
		return cannotResume(fmt.Errorf("it ends before the %d batches that had been taken", f.cursor.Current.Batches))
	}
	if f.skipped {
		f.progress.say("these batches were trained on before step %d", f.step)
	}
	return nil
}

func vote(yes bool) int64 {
	if yes {
		return 1
	}
	return 0
}

// turn takes one batch, if any rank has one of some examples. Whatever depends on a
// clock is put to a vote, so that the ranks act together.
func (f *fitting) turn(ctx context.Context, batch data.Batch, examples int, failure error) (taken bool, err error) {
	const size, report, save = 0, 1, 2
	votes, err := f.team.Meet(ranks.Fetching, ranks.Votes{
		size:   int64(examples),
		report: vote(f.watch.lagging || f.reportDue(f.step+1)),
		save:   vote(f.config.Checkpoints.due(f.step+1, f.saved)),
	}, cmp.Or(context.Cause(ctx), failure))
	if err != nil || votes[size] == 0 {
		return false, err
	}
	if err := f.launch(ctx, batch); err != nil {
		return false, err
	}
	if f.opens {
		f.open(f.opening(batch))
	}
	f.cursor.advance(int(votes[size]))
	f.opens = false
	f.behind = false
	f.skipped = false

	validates := f.validator != nil && f.validator.due()
	if votes[report] != 0 || validates {
		if err := f.report(); err != nil {
			return true, err
		}
	}
	if validates {
		if err := f.validator.validate(ctx); err != nil {
			return true, err
		}
	}
	f.callerLeft = !f.yield(f.step, nil)
	// Saving comes after the caller's turn, and so includes what that changes.
	if votes[save] != 0 {
		return true, f.save()
	}
	return true, nil
}

func (f *fitting) save() error {
	if _, err := f.waitTogether(); err != nil {
		return err
	}
	err := f.checkpoint()
	f.saveFailed = err != nil
	return err
}

// end reports and saves the last steps, and returns what Fit's caller is to hear.
func (f *fitting) end(ctx context.Context, cause error) error {
	if f.saveFailed {
		return cause
	}
	cause = joinNew(cause, f.report())
	if cause == nil && !f.skipped && !f.callerLeft && !f.learnt {
		cause = fmt.Errorf("%d steps have trained nothing: all terms of their loss were masked or ignored, or overflowed in F16", f.step)
	}
	if setback := f.watch.setback; setback != nil && !f.skipped {
		f.cursor = setback.after // the batches behind the one that failed had no effect
	}
	if cause != nil && !f.skipped && !f.cursor.Current.Ended {
		f.abandoned = true
	}
	saves := f.config.Checkpoints.Dir != ""
	switch {
	case cause != nil && saves:
		return f.rescue(cause)
	case cause != nil && ctx.Err() != nil:
		return fmt.Errorf("stopped after step %d: %w", f.step, cause)
	case !saves:
		return cause
	}
	err := f.checkpoint()
	if err == nil && f.callerLeft {
		f.progress.say("step %d is saved in %s", f.step, f.config.Checkpoints.Dir)
	}
	return err
}

// joinNew adds err to cause, unless it says the same.
func joinNew(cause, err error) error {
	if err == nil || cause != nil && err.Error() == cause.Error() {
		return cause
	}
	return errors.Join(cause, err)
}

// By default Fit reports a hundred times, within these bounds.
const (
	defaultReports     = 100
	minStepsPerReport  = 10
	maxTimeUntilReport = time.Second
	// A report drains a GPU's queue, which then idles for some hundred microseconds.
	minQueuedTimePerReport = 25 * time.Millisecond
)

func (t *Trainer) reportDue(step int) bool {
	if every := t.config.ReportEvery; every > 0 {
		return step%every == 0
	}
	every := max(t.config.Steps/defaultReports, minStepsPerReport)
	elapsed := time.Since(t.reported)
	if t.queued && elapsed < minQueuedTimePerReport {
		return false
	}
	return step%every == 0 || elapsed > maxTimeUntilReport
}

// report waits for the device, and tells of the steps since the last report.
func (f *fitting) report() error {
	m, err := f.waitTogether()
	f.reported = time.Now()
	if err != nil {
		return err
	}
	m.Loss, m.Outputs = f.unreported.take(f.outputNames)
	if !math.IsNaN(m.Loss) {
		f.progress.show(m)
		values := map[string]float64{lossName: m.Loss, rateName: m.Rate, normName: m.GradientNorm}
		maps.Copy(values, m.Outputs)
		err = f.record(values)
	}
	return f.team.Agree(ranks.Reporting, err)
}
