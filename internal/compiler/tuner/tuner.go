// Package tuner chooses among a device's kernels by measuring them. Package autotune
// holds its configuration and its reports, and describes it to users.
//
// It names no op: what it needs to know of one comes through package ir's interfaces.
package tuner

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device/driver"
)

// Tuner picks kernels on one device. It is safe for concurrent use.
type Tuner struct {
	device driver.Device
	info   driver.Info
	config autotune.Config
	effort effort
	cache  *cache
	tuned  neighbours
	// usage is nil unless the kernels run on the calling thread.
	usage func() usage
	// measuring keeps one graph's measurements from disturbing another's. Other tuners serve
	// other models, which must not wait.
	measuring sync.Mutex
}

// New returns a tuner for a device.
func New(device driver.Device, config autotune.Config) *Tuner {
	t := &Tuner{device: device, info: device.Info(), config: config, effort: directEffort, cache: newCache(config)}
	t.tuned = newNeighbours()
	if t.info.Cores > 0 {
		t.usage = usageNow
	}
	if t.info.Queued {
		t.effort = queuedEffort
	}
	return t
}

// Request is a task to pick a kernel for.
type Request struct {
	Task driver.Task
	Site string // where the user's code asked for it
	TF32 bool   // whether float32 products may use TF32
	BF16 bool   // and whether they may use bfloat16
	// Rivals are candidates to try after the device's own.
	Rivals []driver.Candidate
	// Incumbent, unless nil, comes before them all, so that only a measurement can unseat it.
	Incumbent *driver.Candidate
	Haste     Haste
	// Sequel, unless nil, returns any request that will come once this one has its plan. If this
	// one is measured, the sequel's kernels compile meanwhile.
	Sequel func() (Request, bool)
}

// Haste says how much a request is worth measuring.
type Haste uint8

const (
	// Thorough measures what the cache lacks.
	Thorough Haste = iota
	// Passing is for shapes that are some of many, and not worth a wait: the choice for
	// similar ones will do, if there is one.
	Passing
	// Aside is Passing while calls are running, which would disturb a measurement. Where it
	// needs one, it fails with [ErrUnmeasured].
	Aside
)

// ErrUnmeasured is returned for a request that needs measuring and may not be.
var ErrUnmeasured = errors.New("no kernel has been measured on similar shapes")

// Pick returns a plan for each of a graph's requests, and how it was chosen.
// The caller closes the plans.
func (t *Tuner) Pick(requests []Request) ([]driver.Plan, []autotune.Choice, error) {
	return t.PickMore(nil, requests)
}

// PickMore is [Tuner.Pick] within what a graph's earlier choices have left of its budget.
func (t *Tuner) PickMore(earlier []autotune.Choice, requests []Request) ([]driver.Plan, []autotune.Choice, error) {
	if err := checkConfig(t.config); err != nil {
		return nil, nil, fmt.Errorf("autotune: %w", err)
	}
	jobs := make([]job, len(requests))
	err := t.settle(requests, jobs, earlier)
	plans, choices := make([]driver.Plan, len(jobs)), make([]autotune.Choice, len(jobs))
	for i := range jobs {
		if err != nil {
			jobs[i].plan.Close()
		}
		plans[i], choices[i] = jobs[i].plan, jobs[i].choice()
	}
	if err != nil {
		return nil, nil, err
	}
	for i := range jobs {
		t.tuned.note(&jobs[i])
	}
	return plans, choices, nil
}

// settle gives every job a plan.
func (t *Tuner) settle(requests []Request, jobs []job, earlier []autotune.Choice) error {
	errs := make([]error, len(jobs))
	concurrently(len(jobs), runtime.GOMAXPROCS(0), func(i int) { errs[i] = jobs[i].start(t, requests[i]) })
	var open []*job
	for i := range jobs {
		j := &jobs[i]
		if errs[i] == nil && j.unproven {
			errs[i] = j.prove()
		}
		if errs[i] != nil {
			return j.blame(errs[i])
		}
		if j.Winner == "" {
			open = append(open, j)
		}
	}
	if len(open) == 0 {
		return nil
	}
	return t.tune(open, earlier)
}

// tune measures the largest tasks first, so that it is the least that go
// without when the budget runs out.
func (t *Tuner) tune(jobs []*job, earlier []autotune.Choice) error {
	t.measuring.Lock()
	defer t.measuring.Unlock()
	defer t.cache.prune()
	slices.SortStableFunc(jobs, func(a, b *job) int { return cmp.Compare(b.bytes(), a.bytes()) })
	untuned := map[key]bool{}
	for _, j := range jobs {
		untuned[j.bucket] = true
	}
	tasks := len(untuned)
	var spent time.Duration
	for _, c := range earlier {
		if c.Spent > 0 {
			tasks++
			spent += c.Spent
		}
	}
	budget := cmp.Or(t.config.Budget, min(t.effort.base+t.effort.perTask*time.Duration(tasks), t.effort.most))
	end := time.Now().Add(budget - spent)
	if budget > spent && !t.config.Deterministic {
		for _, j := range jobs {
			compileAhead(j.candidates, j.Trials)
		}
		for _, j := range jobs {
			j.compileSequel()
		}
	}
	for _, j := range jobs {
		// More than an even share, since many tasks need less.
		share := time.Until(end) * 3 / time.Duration(max(len(untuned), 1)+2)
		if err := j.tune(budget, share); err != nil {
			return j.blame(err)
		}
		delete(untuned, j.bucket)
	}
	return nil
}

// concurrently calls f with 0 to n-1, from up to that many goroutines.
func concurrently(n, goroutines int, f func(i int)) {
	var next atomic.Int64
	work := func() {
		for i := int(next.Add(1)); i <= n; i = int(next.Add(1)) {
			f(i - 1)
		}
	}
	var wg sync.WaitGroup
	for range min(n, goroutines) - 1 {
		wg.Go(work)
	}
	work()
	wg.Wait()
}

// refusal reports whether err rules out one candidate and no more.
func refusal(err error) bool {
	return errors.Is(err, driver.ErrDeclined) || errors.Is(err, driver.ErrOutOfMemory)
}
