package workers

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func open(t testing.TB, threads int) *Pool {
	before := runtime.GOMAXPROCS(threads)
	p := New(threads)
	t.Cleanup(func() {
		p.Close()
		runtime.GOMAXPROCS(before)
	})
	return p
}

// checkLoop runs a loop, and checks that each item ran once and that no worker's
// number was in use twice at a time.
func checkLoop(t *testing.T, p *Pool, items, workers int) {
	runs, busy := make([]int, items), make([]atomic.Bool, workers)
	p.For(items, workers, func(worker, item int) {
		assert.False(t, busy[worker].Swap(true))
		runs[item]++
		busy[worker].Store(false)
	})
	for item, n := range runs {
		if !assert.Equal(t, 1, n, "item %d of %d", item, items) {
			return
		}
	}
}

func TestEveryItemRunsOnce(t *testing.T) {
	p := open(t, 5)
	for i := range 5000 {
		checkLoop(t, p, i%13, 1+i%7)
	}
	checkLoop(t, p, 3*maxChunks+1, 5)
}

func TestCallersShareThePool(t *testing.T) {
	p := open(t, 4)
	var callers sync.WaitGroup
	for range 3 {
		callers.Go(func() {
			for i := range 500 {
				p.For(3, 3, func(int, int) { checkLoop(t, p, i%9, 4) })
			}
		})
	}
	callers.Wait()
}

// meet runs a loop that ends only if n workers are in it at once.
func meet(p *Pool, n int, then func(worker int)) {
	var all sync.WaitGroup
	all.Add(n)
	p.For(n, n, func(worker, _ int) {
		all.Done()
		all.Wait()
		then(worker)
	})
}

func TestIdleWorkersSleepAndWakeAgain(t *testing.T) {
	p := open(t, 3)
	for range 3 {
		meet(p, 3, func(int) {})
		require.Eventually(t, func() bool { return p.shares[1].asleep.Load() && p.shares[2].asleep.Load() }, time.Minute, time.Millisecond)
	}
}

func TestCallerSleepsThroughASlowItem(t *testing.T) {
	p := open(t, 2)
	finished := false
	meet(p, 2, func(worker int) {
		if worker == 1 {
			finished = assert.Eventually(t, p.shares[0].asleep.Load, time.Minute, time.Millisecond)
		}
	})
	assert.True(t, finished)
}

func TestWorkersPanicReachesTheCaller(t *testing.T) {
	p := open(t, 2)
	assert.PanicsWithValue(t, "broken", func() {
		meet(p, 2, func(worker int) {
			if worker == 1 {
				panic("broken")
			}
		})
	})
	checkLoop(t, p, 8, 2)
}

func TestLoweredGOMAXPROCSIsRespected(t *testing.T) {
	p := open(t, 4)
	runtime.GOMAXPROCS(1)
	requireAlone(t, p, &Caller{})
}

func TestBriefProgramWakesNoWorker(t *testing.T) {
	p := open(t, 2)
	time.Sleep(2 * spinWhileIdle)
	require.Eventually(t, p.shares[1].asleep.Load, time.Minute, time.Millisecond)
	requireAlone(t, p, &Caller{ended: 1, work: minWaking / 2})

	long := &Caller{ended: 1, work: minWaking}
	p.Enter(long)
	defer p.Leave(long)
	meet(p, 2, func(int) {})
}

func requireAlone(t *testing.T, p *Pool, c *Caller) {
	p.Enter(c)
	defer p.Leave(c)
	p.For(20, 4, func(worker, _ int) {
		runtime.Gosched()
		assert.Zero(t, worker)
	})
}

func BenchmarkEmptyLoop(b *testing.B) {
	p := open(b, runtime.GOMAXPROCS(0))
	var work [64]struct {
		n int
		_ cacheLine
	}
	body := func(_, item int) { work[item%len(work)].n++ }
	for b.Loop() {
		p.For(p.Threads(), p.Threads(), body)
	}
}

func TestLockstepKeepsItsPartsTogether(t *testing.T) {
	const steps = 40
	p := open(t, 4)
	for i := range 120 {
		teams, team, workers := 1+i/40, 1+i%6, 1+i%5
		// Each step reads what the whole team wrote in the last, so the race detector checks the order too.
		seen, busy := make([][2]int, teams*team), make([]atomic.Bool, workers)
		l := p.NewLockstep(teams, team, func(worker, part, step int) {
			assert.False(t, busy[worker].Swap(true))
			for other := range team {
				assert.Equal(t, step, seen[part-part%team+other][step%2])
			}
			seen[part][(step+1)%2] += min(step+1, 2)
			if (step+part+i)%97 == 0 {
				time.Sleep(time.Millisecond)
			}
			busy[worker].Store(false)
		})
		for range 2 {
			clear(seen)
			l.Run(steps, workers)
			for part := range seen {
				require.Equal(t, steps, seen[part][steps%2])
			}
		}
	}
}

func TestLockstepEndsOnAPanic(t *testing.T) {
	failing := true
	l := open(t, 3).NewLockstep(1, 3, func(_, part, step int) {
		if failing && part == 1 && step == 500 {
			panic("broken")
		}
	})
	require.PanicsWithValue(t, "broken", func() { l.Run(1000, 3) })
	failing = false
	require.NotPanics(t, func() { l.Run(1000, 3) })
}
