package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/internal/dist/ranks"
)

// Validation says how [Trainer.FitEpochs] judges a model, and what follows from that.
// It needs Batches or Measure.
type Validation struct {
	// Batches are held-back examples for the trainer's loss function, in evaluation
	// mode. They give the score "loss", and one for each further output of the function.
	Batches data.Batches
	// Measure returns scores of the caller's own, such as an error rate.
	Measure func(ctx context.Context) (map[string]float64, error)
	// Every, unless 0, validates after so many steps, in place of each epoch.
	Every int

	// By names the score that decides, "loss" by default. Lower is better, unless
	// Maximize is set.
	By       string
	Maximize bool
	// MinChange is by how much a score must beat the last improvement to be one.
	MinChange float64

	// Patience, unless 0, ends training after so many validations in a row without improvement.
	Patience int
	Plateau  Plateau
	// RestoreBest leaves the parameters as they were at the best validation.
	RestoreBest bool

	// After, unless nil, is told of each validation. What it changes is in the next
	// checkpoint, and a run that resumes from that one does not tell it again.
	After func(Epoch) error
}

// Plateau lowers the learning rate when validation stops improving. It works on the
// factor of [Trainer.ScaleRate].
type Plateau struct {
	// Patience, unless 0, is how many validations in a row without improvement lower it.
	Patience int
	Factor   float64 // by which; 0.1 by default
	Floor    float64 // the least that all such factors come to together
}

const defaultPlateauFactor = 0.1

// Epoch is one validation.
type Epoch struct {
	Number int // from 1
	Step   int
	Scores map[string]float64
	Best   bool // whether none before it was as good
}

func (v Validation) check(loader data.Loader, steps int) error {
	switch {
	case v.Batches == nil && v.Measure == nil:
		return errors.New("the Validation has neither Batches nor Measure")
	case min(v.Every, v.Patience, v.Plateau.Patience) < 0 || !(v.MinChange >= 0):
		return errors.New("the Validation's Every, MinChange or a Patience is negative")
	case !(v.Plateau.Factor >= 0 && v.Plateau.Factor < 1 && v.Plateau.Floor >= 0 && v.Plateau.Floor <= 1):
		return fmt.Errorf("the Plateau has the Factor %v and the Floor %v, want both from 0 to 1", v.Plateau.Factor, v.Plateau.Floor)
	case v.Plateau.Patience == 0 && v.Plateau != Plateau{}:
		return errors.New("there are settings for a Plateau, but no Patience")
	case loader.Epochs == data.Forever && steps == 0 && v.Patience == 0:
		return errors.New("training would never end: set the loader's Epochs, Config.Steps or Validation.Patience")
	}
	return nil
}

// beats reports whether an epoch is better than an earlier one, if any, by more than a margin.
func (v Validation) beats(epoch Epoch, earlier record, margin float64) bool {
	score := epoch.Scores[v.by()]
	best := earlier.score(v.by())
	switch {
	case math.IsNaN(score) || math.IsNaN(best):
		return !math.IsNaN(score)
	case v.Maximize:
		return score > best+margin
	default:
		return score < best-margin
	}
}

// FitEpochs trains on a loader's epochs, and validates after each and at the end. It stops
// when they run out, [Config.Steps] is reached or [Validation.Patience] is spent. The scores
// go to the progress and the monitors, each with "val_" before its name, and the best
// weights to [Trainer.SaveIfBest] if there are checkpoints.
//
// It returns the validation of the weights that it leaves in the parameters: the last, or
// under RestoreBest the best. Under [Config.Average] those are the averages.
//
// A resumed program goes on exactly where it was, with the patience that it had left.
func (t *Trainer) FitEpochs(ctx context.Context, loader data.Loader, v Validation) (Epoch, error) {
	if err := v.check(loader, t.config.Steps); err != nil {
		return Epoch{}, err
	}
	if t.behind && t.replayed < t.cursor.Passes { // a later call had begun
		done := t.standings[t.replayed]
		t.replayed++
		t.skipped = true
		return done.result(v), nil
	}
	j := &validator{Trainer: t, Validation: v}
	j.goesOn = t.behind || t.abandoned && t.cursor.Current.counted()
	if !j.goesOn && t.config.Steps > 0 && t.step >= t.config.Steps {
		return Epoch{}, fmt.Errorf("there is nothing to train: Config.Steps, %d, has been reached", t.config.Steps)
	}
	f := t.newFitting(func(int, error) bool { return true })
	f.validator = j
	err := f.end(ctx, j.run(ctx, f, loader))
	t.progress.finish()
	if err := errors.Join(err, j.close()); err != nil {
		return Epoch{}, err
	}
	t.behind = false
	t.abandoned = false
	return j.finish()
}

// validator is one call of FitEpochs.
type validator struct {
	*Trainer
	Validation
	// goesOn says that the call continues the cursor's pass, and does not open one.
	goesOn    bool
	evaluator *Evaluator // made when first needed
	names     []string   // of its outputs
}

// standing returns what the call has found so far, in this process or earlier ones.
func (j *validator) standing() standing {
	if !j.goesOn && j.skipped {
		return standing{}
	}
	return j.standings[j.cursor.Passes]
}

func (j *validator) run(ctx context.Context, f *fitting, loader data.Loader) error {
	batches := func(f *fitting, emit emit) error { return f.read(ctx, loader.All(), emit) }
	if j.goesOn {
		batches = func(f *fitting, emit emit) error { return f.readFrom(ctx, loader.From, emit) }
		if err := j.validateIfDue(ctx); err != nil { // one may have been cut short
			return err
		}
	}
	if err := f.run(ctx, batches); err != nil {
		return err
	}
	if err := f.report(); err != nil {
		return err
	}
	return j.validate(ctx)
}

func (j *validator) due() bool {
	if j.Every > 0 {
		return j.step%j.Every == 0
	}
	return j.cursor.betweenEpochs()
}

func (j *validator) validateIfDue(ctx context.Context) error {
	if !j.due() {
		return nil
	}
	return j.validate(ctx)
}

// spent reports whether the patience has run out.
func (j *validator) spent() bool { return j.Patience > 0 && j.standing().Stale >= j.Patience }

// validate judges the present step, unless that has been done. If it fails, nothing that a
// checkpoint holds has changed, so a resumed run does it again.
func (j *validator) validate(ctx context.Context) error {
	s := j.standing()
	if s.Last.Number > 0 && s.Last.Step == j.step {
		return nil
	}
	epoch := Epoch{Number: s.Last.Number + 1, Step: j.step}
	best := newShadows(bestPrefix, j.best.originals)
	err := j.withValidatedWeights(func() (err error) {
		epoch.Scores, err = j.score(ctx)
		if err != nil {
			return err
		}
		epoch.Best = j.beats(epoch, s.Best, 0)
		if !epoch.Best {
			return nil
		}
		return j.keep(best, epoch.Scores[j.by()])
	})
	if err == nil {
		err = j.team.Agree(ranks.Reporting, j.tell(epoch))
	}
	if err != nil {
		return fmt.Errorf("validating step %d: %w", epoch.Step, err)
	}
	if epoch.Best {
		j.best = best
		j.keepsBest = j.RestoreBest
	}
	return j.advance(s, epoch)
}

func (v Validation) by() string { return cmp.Or(v.By, lossName) }

// keep stores the parameters, which have the best score so far.
func (j *validator) keep(best shadows, score float64) error {
	if j.RestoreBest {
		if err := j.team.Agree(ranks.Saving, best.capture()); err != nil {
			return err
		}
	}
	if j.config.Checkpoints.Dir == "" {
		return nil
	}
	name := j.by()
	if j.Maximize {
		name = "highest-" + name
		score = -score
	}
	if err := j.team.Agree(ranks.Saving, j.archive.judgeBy(name)); err != nil {
		return err
	}
	_, err := j.SaveIfBest(score)
	return err
}

// advance makes a validation the last of its pass, and acts on a plateau.
func (j *validator) advance(s standing, epoch Epoch) error {
	s.Last = recordOf(epoch)
	s.Stale++
	s.Flat++
	if epoch.Best {
		s.Best = s.Last
	}
	if j.beats(epoch, s.Improved, j.MinChange) {
		s = standing{Last: s.Last, Best: s.Best, Improved: s.Last}
	}
	lowers := j.Plateau.Patience > 0 && s.Flat >= j.Plateau.Patience
	if lowers {
		s.Flat = 0
	}
	j.standings[j.cursor.Passes] = s
	if !lowers {
		return nil
	}
	var r reader
	factor := r.number(j.rateFactor)
	lower := max(factor*cmp.Or(j.Plateau.Factor, defaultPlateauFactor), j.Plateau.Floor)
	if r.err != nil || float32(lower) >= float32(factor) {
		return r.err
	}
	j.progress.say("step %d  the learning rate falls to %.3g of its schedule", j.step, lower)
	return j.ScaleRate(lower)
}

// finish leaves the parameters with the weights that were validated. The last checkpoint
// has been written, with those that training would go on from.
func (j *validator) finish() (Epoch, error) {
	var r reader
	if r.number(j.updates) == 0 {
		idle := fmt.Errorf("%d steps have made no update: they are fewer than Accumulate, or overflowed in F16", j.step)
		return Epoch{}, cmp.Or(r.err, idle)
	}
	s := j.standing()
	if j.spent() {
		j.progress.say("stopped early: the %s has not improved since step %d", j.by(), s.Improved.Step)
	}
	switch {
	case j.RestoreBest && s.Best.Number == 0:
		return Epoch{}, fmt.Errorf("there is no best to restore: the validation's %s was always NaN", j.by())
	case j.RestoreBest && !j.keepsBest && s.Best.Step != j.step:
		return Epoch{}, fmt.Errorf("the weights of step %d were not kept, since RestoreBest was not set then; load %s", s.Best.Step, bestFile)
	case j.RestoreBest && j.keepsBest:
		return s.result(j.Validation), j.best.restore()
	case j.config.Average > 0:
		return s.result(j.Validation), j.UseAverage()
	}
	return s.result(j.Validation), nil
}

func (j *validator) close() error {
	if j.evaluator == nil {
		return nil
	}
	return j.evaluator.Close()
}
