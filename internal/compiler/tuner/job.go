package tuner

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/kernelbench"
	"github.com/volute-ml/volute/internal/ir"
)

// job is a request on its way to a plan. It has one once it has a Winner.
type job struct {
	autotune.Choice
	tuner      *Tuner
	task       driver.Task
	candidates []driver.Candidate // in step with Trials
	defended   bool               // whether the first of those is an incumbent
	sequel     func() (Request, bool)
	// The keys of the very task and of its bucket of shapes; zero if the task is
	// not one to look up.
	exact, bucket key
	plan          driver.Plan
	// unproven says that the plan has not run on this shape, and may yet decline.
	unproven bool
	recalled []autotune.Trial // those of the cached choice, if the winner is that
	starved  bool             // whether a candidate was lost for want of memory
	doubtful bool             // whether a busy machine may have picked the winner
}

// start builds the plan, unless the task needs measuring. It runs nothing, so
// jobs may start at the same time.
func (j *job) start(t *Tuner, r Request) (err error) {
	j.tuner, j.task, j.sequel = t, r.Task, r.Sequel
	j.Choice = autotune.Choice{Op: ir.Describe(r.Task[0].Op, r.Task[0].In), Site: r.Site}
	if j.candidates, err = t.device.Candidates(r.Task); err != nil {
		return err
	}
	j.candidates = append(j.candidates, r.Rivals...)
	if j.defended = r.Incumbent != nil; j.defended {
		j.candidates = slices.Insert(j.candidates, 0, *r.Incumbent)
	}
	j.Trials = screen(t.config, r, j.candidates)
	switch {
	case len(j.eligible()) <= 1:
		return j.follow(autotune.Sole)
	case t.config.Mode == autotune.Off, j.defended && t.config.Deterministic:
		return j.follow(autotune.Heuristic)
	case j.bytes() < t.effort.smallest:
		return j.follow(autotune.TooSmall)
	case j.isHeavy():
		return j.follow(autotune.TooHeavy)
	}
	j.exact, j.bucket = t.keys(r)
	if err := j.recall(); err != nil || j.Winner != "" {
		return err
	}
	if r.Haste != Thorough && !t.config.Deterministic {
		if err := j.borrow(); err != nil || j.Winner != "" {
			return err
		}
	}
	if t.config.Mode != autotune.On || j.defended && r.Haste != Thorough {
		return j.follow(autotune.Heuristic)
	}
	if r.Haste == Aside {
		return ErrUnmeasured
	}
	return nil
}

func (j *job) bytes() int {
	total := 0
	for _, t := range slices.Concat(kernelbench.Operands(j.task), kernelbench.Results(j.task)) {
		total += t.Bytes()
	}
	return total
}

func (j *job) isHeavy() bool {
	limit := j.tuner.effort.heaviest
	for i, operand := range j.task[0].In {
		if limit > 0 && j.task[0].IsStable(i) && operand.Bytes() > limit {
			return true
		}
	}
	return false
}

// eligible returns the candidates that have not been refused.
func (j *job) eligible() []int {
	var places []int
	for i, t := range j.Trials {
		if t.Refusal == "" {
			places = append(places, i)
		}
	}
	return places
}

// isIncumbent reports whether a candidate's kernels have been chosen before, and so need no trial to be used.
func (j *job) isIncumbent(i int) bool { return j.defended && i == 0 }

func (j *job) place(name string) int {
	return slices.IndexFunc(j.Trials, func(t autotune.Trial) bool { return t.Name == name })
}

// refuse records why a candidate is out, or returns err if it is a failure of
// the device.
func (j *job) refuse(i int, err error) error {
	if errors.Is(err, driver.ErrBuildFailed) && !j.candidates[i].Trusted {
		reason, _, _ := strings.Cut(err.Error(), "\n") // a compiler may go on for pages
		j.Trials[i].Refusal = cmp.Or(j.Trials[i].Refusal, reason)
		return nil
	}
	if !refusal(err) && !errors.Is(err, kernelbench.ErrWrong) {
		return fmt.Errorf("%s: %w", j.Trials[i].Name, err)
	}
	if errors.Is(err, driver.ErrOutOfMemory) {
		if j.tuner.config.Deterministic { // the choice must not turn on what is free
			return fmt.Errorf("%s: %w", j.Trials[i].Name, err)
		}
		if j.isIncumbent(i) { // it is the trial that lacks memory
			return errNoRoom
		}
		j.starved = true
	}
	if j.Trials[i].Refusal == "" {
		j.Trials[i].Refusal = err.Error()
	}
	return nil
}

// build returns a candidate's plan, if it is within the workspace limit.
func (j *job) build(i int) (driver.Plan, error) {
	plan, err := j.candidates[i].Build()
	if err != nil {
		return driver.Plan{}, err
	}
	workspace := 0
	for _, k := range plan.Kernels {
		workspace = max(workspace, k.Workspace())
	}
	j.Trials[i].Workspace = workspace
	if limit := j.tuner.config.WorkspaceLimit; limit > 0 && workspace > limit && !j.isIncumbent(i) {
		plan.Close()
		return driver.Plan{}, fmt.Errorf("%w: its workspace of %d bytes is past the limit of %d", driver.ErrDeclined, workspace, limit)
	}
	return plan, nil
}

// compileAhead starts the compilations that a race would wait for one after another. The
// race meets any error again.
func compileAhead(candidates []driver.Candidate, trials []autotune.Trial) {
	for i, c := range candidates {
		if c.Compiles && trials[i].Refusal == "" {
			if plan, err := c.Build(); err == nil {
				plan.Close()
			}
		}
	}
}

// compileSequel does so for the request that will follow this one.
func (j *job) compileSequel() {
	if j.sequel == nil {
		return
	}
	if r, ok := j.sequel(); ok {
		candidates, _ := j.tuner.device.Candidates(r.Task)
		compileAhead(candidates, screen(j.tuner.config, r, candidates))
	}
}

// adopt makes a candidate the winner, if it builds.
func (j *job) adopt(i int, source autotune.Source) error {
	plan, err := j.build(i)
	if err != nil {
		return j.refuse(i, err)
	}
	j.plan, j.Winner, j.Source = plan, j.Trials[i].Name, source
	j.unproven = j.tuner.info.Queued && len(j.eligible()) > 1 && !j.isIncumbent(i)
	return nil
}

// follow adopts the first candidate in the device's order that builds.
func (j *job) follow(source autotune.Source) error {
	for _, i := range j.eligible() {
		if err := j.adopt(i, source); err != nil || j.Winner != "" {
			return err
		}
	}
	return j.noKernel()
}

func (j *job) noKernel() error {
	var reasons strings.Builder
	for _, t := range j.Trials {
		fmt.Fprintf(&reasons, "\n\t%s: %s", t.Name, t.Refusal)
	}
	if j.starved {
		return fmt.Errorf("%w for any of its kernels%s", driver.ErrOutOfMemory, &reasons)
	}
	return fmt.Errorf("%s has no kernel for it%s", j.tuner.info.Name, &reasons)
}

func (j *job) blame(err error) error {
	if j.Site == "" {
		return fmt.Errorf("%s: %w", j.Op, err)
	}
	return fmt.Errorf("%s: %s: %w", j.Site, j.Op, err)
}

// recall adopts the cached winner, if there is one and it builds.
func (j *job) recall() error {
	for _, k := range []key{j.exact, j.bucket} {
		e, ok := j.tuner.cache.get(k)
		if config := j.tuner.config; !ok || config.Mode == autotune.On && e.Cut > 0 && config.Budget > e.Cut {
			continue
		}
		i := j.place(e.Winner)
		if i < 0 || j.Trials[i].Refusal != "" {
			continue
		}
		if err := j.adopt(i, autotune.Cached); err != nil || j.Winner == "" {
			return err
		}
		j.unproven = j.unproven && k != j.exact
		j.recalled = e.Trials
		return nil
	}
	return nil
}

// choice returns the outcome, with a cached choice's own trials.
func (j *job) choice() autotune.Choice {
	c := j.Choice
	if j.recalled != nil {
		c.Trials = slices.Clone(j.recalled)
	}
	return c
}

// prove runs the plan once, and moves on to other candidates while they
// decline. It leaves a job without a winner if measuring should find another.
func (j *job) prove() error {
	for j.unproven {
		j.unproven = false
		err := j.runOnce()
		if err == nil || errors.Is(err, driver.ErrOutOfMemory) { // its real memory may be cheaper
			return nil
		}
		i, source := j.place(j.Winner), j.Source
		j.plan.Close()
		j.plan, j.Winner, j.recalled = driver.Plan{}, "", nil
		if err := j.refuse(i, err); err != nil {
			return err
		}
		if source == autotune.Cached || source == autotune.Similar {
			if source = autotune.Heuristic; j.tuner.config.Mode == autotune.On {
				return nil
			}
		}
		if err := j.follow(source); err != nil {
			return err
		}
	}
	return nil
}

// runOnce runs the plan on whatever fresh memory holds, which is safe: kernels
// stay within their memory on any data.
func (j *job) runOnce() error {
	rig, err := kernelbench.NewRig(j.tuner.device, j.task, nil)
	if err != nil {
		return err
	}
	defer rig.Close()
	program, err := rig.Link(j.plan)
	if err != nil {
		return err
	}
	defer program.Close()
	_, err = program.Time(1)
	return err
}

// tune gives the job a winner, within its share of a graph's budget, and
// remembers it.
func (j *job) tune(budget, share time.Duration) error {
	// An earlier job, goroutine or process may have tuned the task by now.
	if err := errors.Join(j.recall(), j.prove()); err != nil || j.Winner != "" {
		return err
	}
	start, complete := time.Now(), false
	disturbed := races.watch()
	defer races.leave()
	var err error
	if share > 0 || j.tuner.config.Deterministic {
		if complete, err = j.race(start.Add(share)); errors.Is(err, errNoRoom) {
			return errors.Join(j.follow(autotune.NoMemory), j.prove())
		}
	} else {
		err = errors.Join(j.follow(autotune.NoTime), j.prove())
	}
	if err != nil {
		return err
	}
	j.Spent = time.Since(start)
	e := entry{Device: j.tuner.info.Model, Op: j.Op, Winner: j.Winner, Trials: slices.Clone(j.Trials)}
	if !complete || j.starved {
		e.Cut = budget
	}
	e.doubtful = j.doubtful || disturbed()
	j.tuner.cache.put(j.exact, e)
	// A bucket keeps its winner when one shape cannot use it.
	if known, _ := j.tuner.cache.get(j.bucket); j.Source == autotune.Measured && (j.place(known.Winner) < 0 || known.Cut > 0) {
		j.tuner.cache.put(j.bucket, e)
	}
	return nil
}
