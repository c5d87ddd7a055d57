package train

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/internal/dist/ranks"
	"github.com/volute-ml/volute/internal/files/atomicfile"
)

// Checkpoints has [Trainer.Fit] and [Trainer.Step] save as they go. The last good step
// is also saved when Fit ends for any reason, when Step fails, and when a trainer is
// closed after Step. [New] resumes from the last that was saved.
type Checkpoints struct {
	// Dir is a folder for this run alone. If it is empty, nothing is saved.
	Dir string
	// Every is the number of steps between checkpoints, and Interval the time. With
	// neither, there is one every ten minutes.
	Every    int
	Interval time.Duration
	// Keep is how many of the last are kept, besides the best. The default is 3.
	Keep int
}

func (c Checkpoints) due(step int, last time.Time) bool {
	if c.Every == 0 {
		c.Interval = cmp.Or(c.Interval, defaultInterval)
	}
	byCount := c.Every > 0 && step%c.Every == 0
	return c.Dir != "" && (byCount || c.Interval > 0 && time.Since(last) >= c.Interval)
}

const (
	defaultInterval = 10 * time.Minute
	defaultKeep     = 3
)

const (
	stepFile    = "step-%09d.safetensors"
	bestFile    = "best.safetensors"
	bestLossKey = checkpoint.Reserved + "best_loss"
	bestByKey   = checkpoint.Reserved + "best_by"
)

// archive is a folder of checkpoints.
type archive struct {
	Checkpoints
	lock *flock.Flock
	best float64
	// bestBy names the score that best is, if a validation chose it.
	bestBy string
}

func openArchive(c Checkpoints) (*archive, error) {
	if err := os.MkdirAll(c.Dir, 0o777); err != nil {
		return nil, err
	}
	a := &archive{Checkpoints: c, lock: flock.New(filepath.Join(c.Dir, ".lock")), best: math.Inf(1)}
	// An error is left for saving to meet: some clusters' file systems have no locks.
	if locked, err := a.lock.TryLock(); !locked && err == nil {
		return nil, fmt.Errorf("another trainer is using %s", c.Dir)
	}
	return a, nil
}

func (a *archive) close() error {
	if a == nil {
		return nil
	}
	return a.lock.Close()
}

func (a *archive) path(step int) string { return filepath.Join(a.Dir, fmt.Sprintf(stepFile, step)) }

// steps lists those that have a checkpoint, in order, and removes what a process
// that was killed had half written.
func (a *archive) steps() ([]int, error) {
	entries, err := os.ReadDir(a.Dir)
	var steps []int
	for _, entry := range entries {
		var step int
		name := entry.Name()
		_, unlike := fmt.Sscanf(name, "step-%d.", &step)
		if unlike == nil && name == fmt.Sprintf(stepFile, step) {
			steps = append(steps, step)
		} else if strings.HasSuffix(name, atomicfile.Partial) && (unlike == nil || strings.HasPrefix(name, bestFile)) {
			err = errors.Join(err, os.Remove(filepath.Join(a.Dir, name)))
		}
	}
	slices.Sort(steps)
	return steps, err
}

// add writes a step's checkpoint, and only then removes old ones.
func (a *archive) add(f *checkpoint.File, step int) error {
	steps, err := a.steps()
	if err != nil {
		return err
	}
	if len(steps) > 0 && steps[len(steps)-1] > step { // the next run would resume from it
		return fmt.Errorf("%s is ahead of this run, which is at step %d; move it away", a.path(steps[len(steps)-1]), step)
	}
	if err := f.Write(a.path(step)); err != nil {
		return err
	}
	steps = slices.Compact(append(steps, step))
	for _, old := range steps[:max(len(steps)-cmp.Or(a.Keep, defaultKeep), 0)] {
		err = errors.Join(err, os.Remove(a.path(old)))
	}
	return err
}

// readBest takes the loss to beat from the best checkpoint itself, which may be
// newer than the last.
func (a *archive) readBest() error {
	f, err := checkpoint.Read(filepath.Join(a.Dir, bestFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		a.best, err = strconv.ParseFloat(cmp.Or(f.Metadata[bestLossKey], "+Inf"), 64)
		a.bestBy = f.Metadata[bestByKey]
	}
	if err != nil {
		return fmt.Errorf("%w\nmove that file away to go on without it", err)
	}
	return nil
}

// resume opens the folder of checkpoints, if there is one, and loads the last.
func (t *Trainer) resume() (n notes, err error) {
	if t.config.Checkpoints.Dir == "" {
		return n, nil
	}
	if t.archive, err = openArchive(t.config.Checkpoints); err != nil {
		return n, err
	}
	steps, err := t.archive.steps()
	err = cmp.Or(err, t.archive.readBest())
	if err != nil || len(steps) == 0 {
		return n, err
	}
	last := t.archive.path(steps[len(steps)-1])
	n, err = t.load(last)
	switch {
	case err == nil:
		t.progress.say("resuming from %s", last)
		return n, nil
	case len(steps) > 1 && !errors.As(err, new(*checkpoint.MismatchError)):
		return n, fmt.Errorf("cannot resume: %w\nmove that file away to resume from %s", err, t.archive.path(steps[len(steps)-2]))
	default:
		return n, fmt.Errorf("cannot resume: %w", err)
	}
}

// checkpoint adds the last good step to the folder of checkpoints, unless it is there.
// The caller has waited for the device.
func (t *Trainer) checkpoint() error {
	t.unsaved = false
	if err := t.team.Agree(ranks.Saving, t.team.diverged); err != nil {
		return err
	}
	others, err := t.gatherMemories()
	if err != nil {
		return err
	}
	position := t.savedCursor().Position
	n, err := t.progressNotes()
	changed := position != t.savedAt || position > 0 && n.String() != t.savedNotes
	if err == nil && t.team.Rank() == 0 && changed {
		err = t.write(others, func(f *checkpoint.File) error { return t.archive.add(f, t.step) })
	}
	if err := t.team.Agree(ranks.Saving, err); err != nil {
		return err
	}
	t.savedAt = position
	t.savedNotes = n.String()
	t.saved = time.Now()
	return nil
}

// rescue saves the steps before a failure, and returns the failure.
func (t *Trainer) rescue(cause error) error {
	if t.config.Checkpoints.Dir == "" {
		return cause
	}
	if err := t.checkpoint(); err != nil || t.savedAt == 0 {
		return joinNew(cause, err)
	}
	return fmt.Errorf("stopped after step %d, which is saved in %s: %w", t.step, t.config.Checkpoints.Dir, cause)
}

// judgeBy names the score that the best is chosen by from now on. One that was chosen by
// another cannot be compared with it, and is set aside.
func (a *archive) judgeBy(score string) error {
	if a == nil {
		return nil
	}
	if a.bestBy != "" && a.bestBy != score {
		err := os.Rename(filepath.Join(a.Dir, bestFile), filepath.Join(a.Dir, "best-by-"+url.QueryEscape(a.bestBy)+".safetensors"))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		a.best = math.Inf(1)
	}
	a.bestBy = score
	return nil
}

// SaveIfBest saves "best.safetensors" in the folder of checkpoints if loss is the
// lowest that it has been given, in this process or those that it resumed, and
// reports whether it did. Negate a score that should be high.
func (t *Trainer) SaveIfBest(loss float64) (bool, error) {
	if t.config.Checkpoints.Dir == "" {
		return false, errors.New("saving the best checkpoint needs Config.Checkpoints.Dir")
	}
	best, err := t.team.Meet(ranks.Saving, ranks.Votes{vote(t.archive != nil && loss < t.archive.best)}, nil)
	if err != nil || best[0] == 0 {
		return false, err
	}
	err = t.save(func(f *checkpoint.File) error {
		f.Metadata[bestLossKey] = strconv.FormatFloat(loss, 'g', -1, 64)
		if t.archive.bestBy != "" {
			f.Metadata[bestByKey] = t.archive.bestBy
		}
		err := f.Write(filepath.Join(t.archive.Dir, bestFile))
		if err == nil {
			t.archive.best = loss
		}
		return err
	})
	return err == nil, err
}
