package tuner

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/kernelbench"
)

const (
	finalists   = 4
	finalRounds = 6
	screenings  = 3 // the samples of a candidate before the final
	// A run this long is not worth more than one look in screening.
	longRun = 20 * time.Millisecond
)

// errNoRoom says that a task cannot be tried out beside what the device holds.
var errNoRoom = errors.New("no memory to measure in")

// race compares one task's candidates: each is first screened alone, where it is
// checked and roughly timed, and the fastest few then take turns in a final.
type race struct {
	*job
	judge    *judge
	deadline time.Time
	leaders  []*runner // by time
	load     load
}

// runner is a built candidate.
type runner struct {
	*autotune.Trial
	place   int
	plan    driver.Plan
	program *kernelbench.Program // while it is linked
	runs    int                  // in one sample
}

// race measures the job's candidates and adopts the fastest. It reports whether
// all had their turn.
func (j *job) race(deadline time.Time) (complete bool, err error) {
	r := race{job: j, deadline: deadline}
	if r.judge, err = newJudge(j.tuner.device, j.task); errors.Is(err, driver.ErrOutOfMemory) {
		return false, errNoRoom
	} else if err != nil {
		return false, err
	}
	defer r.judge.Close()
	defer r.keep(0)
	if complete, err = r.screenAll(); err == nil {
		err = r.final()
	}
	if j.tuner.config.Deterministic && errors.Is(err, driver.ErrOutOfMemory) {
		return false, errNoRoom
	} else if err != nil {
		return false, err
	}
	return complete, r.crown()
}

// crown hands the winner's plan to the job.
func (r *race) crown() error {
	if len(r.leaders) == 0 {
		return r.noKernel()
	}
	margin := r.tuner.effort.margin
	if r.isDisturbed() {
		margin = busyMargin
	}
	winner := r.leaders[0]
	for _, other := range r.leaders {
		if other.place < winner.place && float64(other.Time) <= margin*float64(r.leaders[0].Time) {
			winner = other
		}
	}
	r.doubtful = r.isDisturbed() && winner.Trial != r.favourite()
	r.plan = winner.plan
	r.Winner = winner.Name
	r.Source = autotune.Measured
	if r.tuner.config.Deterministic {
		r.Source = autotune.Checked
	}
	winner.plan = driver.Plan{}
	return nil
}

// favourite returns the first in the device's order of the candidates that are left.
func (r *race) favourite() *autotune.Trial { return &r.Trials[r.eligible()[0]] }

// screenAll runs the trusted candidate, even if others are forced, and then the rest
// in the device's order.
func (r *race) screenAll() (complete bool, err error) {
	order, wave := r.eligible(), r.tuner.effort.wave
	if r.tuner.config.Deterministic {
		wave = 1
	}
	next := wave
	trusted := slices.IndexFunc(r.candidates, func(c driver.Candidate) bool { return c.Trusted })
	if trusted >= 0 && r.Trials[trusted].Refusal != denied {
		order = append([]int{trusted}, slices.DeleteFunc(order, func(i int) bool { return i == trusted })...)
		next++
	}
	for ; len(order) > 0; next = wave {
		next = min(next, len(order))
		if err := r.runWave(order[:next]); err != nil {
			return false, err
		}
		order = order[next:]
		switch {
		case len(order) == 0 || len(r.leaders) == 0:
		case r.tuner.config.Deterministic:
			if r.leaders[0].place < order[0] {
				return true, nil
			}
		case time.Now().After(r.deadline) && r.contested():
			for _, i := range order {
				r.Trials[i].Refusal = "out of time"
			}
			return false, nil
		}
	}
	return true, nil
}

// contested reports whether anything but the trusted candidate, which may be
// very slow, has been timed.
func (r *race) contested() bool {
	for i, t := range r.Trials {
		if t.Time > 0 && !r.candidates[i].Trusted {
			return true
		}
	}
	return false
}

// runWave builds candidates all at once, and then screens them, so that no
// building disturbs a measurement.
func (r *race) runWave(places []int) (err error) {
	plans, errs := make([]driver.Plan, len(places)), make([]error, len(places))
	concurrently(len(places), len(places), func(k int) { plans[k], errs[k] = r.build(places[k]) })
	for k, i := range places {
		c := &runner{Trial: &r.Trials[i], place: i, plan: plans[k]}
		if err == nil && errs[k] == nil {
			errs[k] = r.screen(c)
		}
		if err == nil && errs[k] != nil {
			c.Time = 0
			err = r.refuse(i, errs[k])
		}
		if err != nil || c.Refusal != "" {
			c.plan.Close()
			continue
		}
		r.leaders = append(r.leaders, c)
		r.rank(r.tuner.effort.reach)
	}
	return err
}

func (r *race) screen(c *runner) (err error) {
	if c.program, err = r.judge.Link(c.plan); err != nil {
		return err
	}
	defer c.unlink()
	first, err := r.timed(func() (time.Duration, error) { return r.judge.try(c.program, r.candidates[c.place]) })
	if err != nil || c.Refusal != "" || r.tuner.config.Deterministic {
		return err
	}
	// A first run may be mostly the loading of code or the packing of weights.
	if c.Time = first; first > 10*longRun && !r.tuner.info.Queued && !slices.Contains(r.task[0].Stable, true) {
		return nil
	}
	c.runs = 1
	c.Time = math.MaxInt64 // what was left out of the first may have been waits in its checks
	if err := r.sample(c); err != nil || c.Time > longRun {
		return err
	}
	// Single runs are enough to rule out one that is far behind, if they all say so.
	for looks := 1; r.isFarBehind(c); looks++ {
		if looks == screenings {
			return nil
		}
		if err := r.sample(c); err != nil {
			return err
		}
	}
	if err := r.pace(c); err != nil {
		return err
	}
	return errors.Join(r.sample(c), r.sample(c))
}

// isFarBehind reports whether a runner's single run, less its launch, takes twice what a finalist may.
func (r *race) isFarBehind(c *runner) bool {
	const launch = 50 * time.Microsecond
	return len(r.leaders) > 0 && float64(c.Time-launch) > 2*r.tuner.effort.reach*float64(r.leaders[0].Time)
}

// pace sets the length of a runner's bursts.
func (r *race) pace(c *runner) error {
	runs, err := c.program.Burst(c.Time, r.tuner.effort.span)
	c.runs = max(runs, r.tuner.effort.burst)
	return err
}

// sample times one burst. A runner's time is its least, since noise only adds.
func (r *race) sample(c *runner) error {
	each, err := r.timed(func() (time.Duration, error) { return c.program.Time(c.runs) })
	if err == nil {
		c.Time = min(c.Time, each)
	}
	return err
}

func (c *runner) unlink() {
	if c.program != nil {
		c.program.Close()
		c.program = nil
	}
}

// rank sorts the leaders and drops those that take more than factor times the
// best.
func (r *race) rank(factor float64) {
	slices.SortFunc(r.leaders, func(a, b *runner) int { return cmp.Or(cmp.Compare(a.Time, b.Time), a.place-b.place) })
	n := min(len(r.leaders), finalists)
	for n > 1 && float64(r.leaders[n-1].Time) > factor*float64(r.leaders[0].Time) {
		n--
	}
	r.keep(n)
}

// keep frees all but the first n leaders.
func (r *race) keep(n int) {
	for _, c := range r.leaders[n:] {
		c.unlink()
		c.plan.Close()
	}
	r.leaders = r.leaders[:n]
}

// final lets the leaders take turns, so that a change of clock speed or load
// falls on all alike. Without the memory for all at once, screening decides.
func (r *race) final() error {
	if len(r.leaders) < 2 || r.tuner.config.Deterministic {
		return nil
	}
	if err := r.enter(); errors.Is(err, driver.ErrOutOfMemory) {
		return nil
	} else if err != nil {
		return err
	}
	end := time.Now().Add(min(r.tuner.effort.final, time.Until(r.deadline)))
	for round := 1; round <= finalRounds && len(r.leaders) > 1 && (round == 1 || time.Now().Before(end)); round++ {
		for _, c := range r.leaders {
			if err := r.sample(c); err != nil {
				return err
			}
		}
		r.rank(1 + (r.tuner.effort.reach-1)/float64(round))
	}
	return nil
}

// enter links the leaders again and warms them up. They share their scratch
// memory, or tuning would take several times as much as the graph itself.
func (r *race) enter() (err error) {
	plans := make([]driver.Plan, len(r.leaders))
	for i, c := range r.leaders {
		plans[i] = c.plan
	}
	if err := r.judge.Share(plans...); err != nil {
		return err
	}
	for _, c := range r.leaders {
		if c.program, err = r.judge.Link(c.plan); err != nil {
			return err
		}
		if err := c.program.Run(); err != nil {
			return err
		}
		if err := r.pace(c); err != nil {
			return err
		}
	}
	return nil
}
