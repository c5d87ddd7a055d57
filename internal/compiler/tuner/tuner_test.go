package tuner

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/cells"
	"github.com/volute-ml/volute/internal/testing/conformance"
	"github.com/volute-ml/volute/internal/testing/fakedevice"
	"github.com/volute-ml/volute/internal/testing/reference"
)

// The fake kernels sleep, and the tests run on synctest's clock: times are
// exact, and nothing really waits.

type spec = fakedevice.Spec

const ms = time.Millisecond

var (
	plain      = spec{Name: "plain", Trusted: true, Time: 9 * ms}
	errTooWide = fmt.Errorf("too wide: %w", driver.ErrDeclined)
)

func gpu(specs ...spec) *fakedevice.Device {
	d := fakedevice.New(specs...)
	d.Queued = true
	return d
}

func product(rows int) Request {
	return Request{Task: conformance.MatMul{DType: ir.Float32, M: rows, N: 40, K: 24}.Case().Task, Site: "model.go:7"}
}

// bubble runs f on a fake clock, with a cache folder of its own.
func bubble(t *testing.T, f func(t *testing.T)) {
	t.Setenv("VOLUTE_CACHE", t.TempDir())
	synctest.Test(t, f)
}

// pickAll picks with a new tuner, as a new process would, and checks that
// nothing but the plans is left on the device.
func pickAll(t *testing.T, d *fakedevice.Device, config autotune.Config, requests ...Request) []autotune.Choice {
	t.Helper()
	plans, choices, err := New(d, config).Pick(requests)
	require.NoError(t, err)
	require.Equal(t, len(requests), d.Count(fakedevice.Plans))
	for i, p := range plans {
		require.Len(t, p.Kernels, len(requests[i].Task))
		p.Close()
	}
	require.NoError(t, d.Close())
	return choices
}

func pick(t *testing.T, d *fakedevice.Device, config autotune.Config) autotune.Choice {
	t.Helper()
	return pickAll(t, d, config, product(20))[0]
}

func failure(t *testing.T, d *fakedevice.Device, config autotune.Config) error {
	t.Helper()
	_, _, err := New(d, config).Pick([]Request{product(20), product(200)})
	require.NoError(t, d.Close())
	return err
}

func trialOf(c autotune.Choice, name string) autotune.Trial {
	return c.Trials[slices.IndexFunc(c.Trials, func(t autotune.Trial) bool { return t.Name == name })]
}

func TestTheFastestWins(t *testing.T) {
	bubble(t, func(t *testing.T) {
		d := gpu(spec{Name: "likely", Time: 3 * ms}, spec{Name: "slow", Time: 80 * ms}, plain,
			spec{Name: "close", Time: 2200 * time.Microsecond}, spec{Name: "best", Time: 2 * ms, Workspace: 3 << 20},
			spec{Name: "rounding", Notes: driver.TF32, Time: ms})
		c := pick(t, d, autotune.Config{})
		assert.Equal(t, `model.go:7 MatMul(float32[20,24], float32[24,40]): measured
  * best      2ms    3.0 MiB
    close     2.2ms  -
    likely    3ms    -
    plain     9ms    -
    slow      80ms   -
    rounding  -      -        not allowed: tf32

1 kernels: 1 measured in `+c.Spent.Round(ms).String()+`, 0 cached, 0 with one candidate, 0 in the device's order
`, autotune.Report{c}.String())
		assert.Equal(t, 2, d.Count("runs/slow"), "a clear loser is checked and timed once")
		assert.Less(t, d.Count("runs/likely"), d.Count("runs/best"))
	})
}

func TestOneFarBehindGetsOnlySingleRuns(t *testing.T) {
	bubble(t, func(t *testing.T) {
		d := gpu(spec{Name: "best", Trusted: true, Time: ms}, spec{Name: "behind", Time: 2 * ms}, spec{Name: "far", Time: 4 * ms})
		c := pick(t, d, autotune.Config{})
		assert.Equal(t, 4*ms, trialOf(c, "far").Time)
		assert.Equal(t, 1+screenings, d.Count("runs/far"))
		assert.Greater(t, d.Count("runs/behind"), d.Count("runs/far"))
	})
}

func TestASequelCompilesWhileItsRequestIsMeasured(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var built []int // the rows of each
		note := func(stage fakedevice.Stage, call driver.Call) error {
			if stage == fakedevice.Build {
				built = append(built, call.In[0].Shape[0])
			}
			return nil
		}
		r := product(20)
		r.Sequel = func() (Request, bool) { return product(200), true }
		compiled := spec{Name: "compiled", Compiles: true, Time: ms, Fail: note}
		pickAll(t, gpu(plain, compiled), autotune.Config{}, r)
		assert.Equal(t, []int{20, 200, 20}, built)

		built = nil
		pickAll(t, gpu(plain, compiled), autotune.Config{}, r)
		assert.Equal(t, []int{20}, built, "a cached choice has no use for it")
	})
}

func TestADisturbedScreeningIsMadeUpFor(t *testing.T) {
	bubble(t, func(t *testing.T) {
		runs := 0
		disturb := func(_, _ []ir.Array) {
			if runs++; runs <= 4 {
				time.Sleep(2 * ms)
			}
		}
		d := fakedevice.New(spec{Name: "steady", Trusted: true, Time: 3 * ms / 2}, spec{Name: "best", Time: ms, Tamper: disturb})
		assert.Equal(t, "best", pickAll(t, d, autotune.Config{}, product(300))[0].Winner)
	})
}

func TestATieGoesToTheDevicesOrder(t *testing.T) {
	for winner, behind := range map[string]time.Duration{"first": 3 * time.Microsecond, "second": 10 * time.Microsecond} {
		bubble(t, func(t *testing.T) {
			d := gpu(spec{Name: "first", Time: ms + behind}, spec{Name: "second", Time: ms}, plain)
			assert.Equal(t, winner, pick(t, d, autotune.Config{}).Winner)
		})
	}
}

func TestPolicy(t *testing.T) {
	specs := []spec{
		{Name: "lib/narrow", Notes: driver.DownConverts, Time: ms},
		{Name: "lib/tf32", Notes: driver.TF32, Time: 2 * ms},
		{Name: "lib/atomic", Notes: driver.Nondeterministic, Time: 3 * ms},
		{Name: "own/small", Time: 5 * ms},
		{Name: "own/greedy", Time: 4 * ms, Workspace: 1000},
		plain,
	}
	bubble(t, func(t *testing.T) { // one cache for all: each policy is in the key
		for _, c := range []struct {
			config autotune.Config
			tf32   bool
			want   string
		}{
			{autotune.Config{}, true, "lib/tf32"},
			{autotune.Config{}, false, "lib/atomic"},
			{autotune.Config{Deterministic: true}, false, "own/small"},
			{autotune.Config{Deny: []string{"lib/*"}}, true, "own/greedy"},
			{autotune.Config{Deny: []string{"lib/*"}, WorkspaceLimit: 999}, true, "own/small"},
			{autotune.Config{Deny: []string{"Conv:lib/*", "lib"}}, false, "lib/atomic"},
			{autotune.Config{Force: []string{"plain"}}, true, "plain"},
			{autotune.Config{Force: []string{"MatMul:own/*"}}, true, "own/greedy"},
			{autotune.Config{Force: []string{"cudnn/standard"}}, false, "lib/atomic"},
			{autotune.Config{Mode: autotune.Off}, false, "lib/atomic"},
		} {
			r := product(20)
			r.TF32 = c.tf32
			assert.Equal(t, c.want, pickAll(t, gpu(specs...), c.config, r)[0].Winner, "%+v", c)
		}
		err := failure(t, gpu(specs...), autotune.Config{Force: []string{"lib/narrow"}})
		require.ErrorContains(t, err, "model.go:7: MatMul(float32[20,24], float32[24,40]): fake has no kernel for it")
		assert.ErrorContains(t, err, "lib/narrow: not allowed: down-converts")
	})
}

func TestADeniedCandidateNeverRuns(t *testing.T) {
	bubble(t, func(t *testing.T) {
		d := gpu(plain, spec{Name: "a", Time: 2 * ms}, spec{Name: "b", Time: ms})
		assert.Equal(t, "b", pick(t, d, autotune.Config{Deny: []string{"plain"}}).Winner)
		assert.Zero(t, d.Count("builds/plain"))
	})
}

func TestBadConfig(t *testing.T) {
	require.ErrorContains(t, failure(t, gpu(), autotune.Config{Budget: -1}), "must not be negative")
	require.ErrorContains(t, failure(t, gpu(), autotune.Config{Mode: 7}), "want one of on, off, cache-only")
	var m autotune.Mode
	require.NoError(t, m.UnmarshalText([]byte("cache-only")))
	assert.Equal(t, autotune.CacheOnly, m)
}

func TestAFaultyCandidateLoses(t *testing.T) {
	for want, tamper := range map[string]func(in, out []ir.Array){
		"off by more than":    func(_, out []ir.Array) { out[0].SetFloat(799, out[0].Float(799)+0.01) },
		"is NaN":              func(_, out []ir.Array) { out[0].SetFloat(3, math.NaN()) },
		"outside its results": func(_, out []ir.Array) { out[0].Data[:3300][3299] = 0 },
		"beside an operand":   func(in, _ []ir.Array) { in[0].Data[:2000][1999] = 0 },
		"changed operand 1":   func(in, _ []ir.Array) { clear(in[1].Data) },
	} {
		for _, config := range []autotune.Config{{}, {Deterministic: true}} {
			bubble(t, func(t *testing.T) {
				c := pick(t, gpu(spec{Name: "faulty", Time: ms, Tamper: tamper}, spec{Name: "sound", Time: 2 * ms}, plain), config)
				assert.Equal(t, "sound", c.Winner)
				assert.Contains(t, trialOf(c, "faulty").Refusal, want)
			})
		}
	}
}

// logistic is a cell that is chaotic from any start between 0 and 1.
var logistic = cells.Cell{Name: "logistic", Build: func(m *cells.Model) (cells.Step, []*ir.Value) {
	return func(s []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
		rate := ir.Add.Of(x.Like(3.8), ir.Mul.Of(x.Like(0.1), ir.Tanh.Of(ir.Mul.Of(x, s[0]))))
		h := ir.Mul.Of(ir.Mul.Of(rate, s[0]), ir.Sub.Of(s[0].Like(1), s[0]))
		return []*ir.Value{h}, h
	}, []*ir.Value{m.State(m.Hidden)}
}}

func TestAChaoticScanIsJudgedWhereItIsSteady(t *testing.T) {
	task := conformance.Scans(logistic, cells.Size{Steps: 60, Batch: 8, Input: 64, Hidden: 64}, ir.Float32)[0].Task
	offBy := func(relative float64) func(in, out []ir.Array) {
		return func(in, out []ir.Array) {
			first := ir.Array{Type: in[0].Type, Data: slices.Clone(in[0].Data)}
			for i := range first.Shape.Size() {
				first.SetFloat(i, first.Float(i)*(1+relative))
			}
			results, err := reference.Eval(task[0].Op, append([]ir.Array{first}, in[1:]...)...)
			require.NoError(t, err)
			for i, r := range results {
				copy(out[i].Data, r.Data)
			}
		}
	}
	bubble(t, func(t *testing.T) {
		d := gpu(spec{Name: "faulty", Time: ms, Tamper: offBy(0.01)}, spec{Name: "rounding", Time: 2 * ms, Tamper: offBy(2e-7)}, plain)
		c := pickAll(t, d, autotune.Config{}, Request{Task: task})[0]
		assert.Equal(t, "rounding", c.Winner)
		assert.Contains(t, trialOf(c, "faulty").Refusal, "off by more than")
	})
}

func TestTheEndOfALargeResultIsChecked(t *testing.T) {
	bubble(t, func(t *testing.T) {
		last := func(_, out []ir.Array) { out[0].SetFloat(out[0].Shape.Size()-1, 50) }
		d := fakedevice.New(spec{Name: "faulty", Time: ms, Tamper: last}, spec{Name: "plain", Trusted: true, Time: time.Second})
		assert.Equal(t, "plain", pickAll(t, d, autotune.Config{}, product(4000))[0].Winner)
		assert.Equal(t, 1, d.Count("runs/plain"), "a long run on a CPU is not repeated")
	})
}

func TestPackingWeightsIsNotTimed(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var once sync.Once
		pack := func(_, _ []ir.Array) { once.Do(func() { time.Sleep(time.Second) }) }
		task := conformance.MatMul{DType: ir.Float32, M: 300, N: 40, K: 24}.Case().Stable(1).Task
		d := fakedevice.New(plain, spec{Name: "packed", Time: ms, Tamper: pack})
		assert.Equal(t, "packed", pickAll(t, d, autotune.Config{}, Request{Task: task})[0].Winner)
	})
}

func TestLateDeclines(t *testing.T) {
	for _, stage := range []fakedevice.Stage{fakedevice.Build, fakedevice.Link, fakedevice.Run} {
		for _, config := range []autotune.Config{{}, {Mode: autotune.Off}, {Mode: autotune.CacheOnly}, {Deterministic: true}} {
			bubble(t, func(t *testing.T) {
				fail := fakedevice.FailAt(stage, errTooWide)
				d := gpu(spec{Name: "a", Fail: fail}, spec{Name: "b", Fail: fail}, spec{Name: "c", Time: ms}, plain)
				for _, c := range pickAll(t, d, config, product(20), product(1)) {
					assert.Equal(t, "c", c.Winner)
				}
				assert.Equal(t, "too wide: declined", trialOf(pick(t, d, config), "b").Refusal)
			})
		}
	}
}

func TestOnlyTheTrustedCandidateMustBuild(t *testing.T) {
	unbuilt := fmt.Errorf("%w: no st.async\nand much more", driver.ErrBuildFailed)
	for _, stage := range []fakedevice.Stage{fakedevice.Build, fakedevice.Link} {
		fail := fakedevice.FailAt(stage, unbuilt)
		for _, mode := range []autotune.Mode{autotune.On, autotune.Off} {
			bubble(t, func(t *testing.T) {
				choice := pick(t, gpu(spec{Name: "a", Fail: fail}, spec{Name: "b", Time: ms}, plain), autotune.Config{Mode: mode})
				assert.Equal(t, "b", choice.Winner)
				assert.Equal(t, "build failed: no st.async", trialOf(choice, "a").Refusal)
			})
		}
		bubble(t, func(t *testing.T) {
			d := gpu(spec{Name: "a"}, spec{Name: "plain", Trusted: true, Fail: fail})
			require.ErrorIs(t, failure(t, d, autotune.Config{}), unbuilt)
		})
	}
}

func TestOtherFailuresAreErrors(t *testing.T) {
	broken := errors.New("illegal address")
	for _, stage := range []fakedevice.Stage{fakedevice.Build, fakedevice.Link, fakedevice.Run} {
		for _, mode := range []autotune.Mode{autotune.On, autotune.Off} {
			bubble(t, func(t *testing.T) {
				d := gpu(spec{Name: "a", Fail: fakedevice.FailAt(stage, broken)}, spec{Name: "b"}, plain)
				assert.ErrorIs(t, failure(t, d, autotune.Config{Mode: mode}), broken)
			})
		}
	}
}

func TestOutOfMemory(t *testing.T) {
	limited := func(bytes int64, specs ...spec) *fakedevice.Device {
		d := gpu(specs...)
		d.Memory = bytes
		return d
	}
	greedy := spec{Name: "greedy", Time: ms, Workspace: 1 << 20}
	bubble(t, func(t *testing.T) {
		c := pick(t, limited(1<<20, greedy, spec{Name: "lean", Time: 2 * ms}, plain), autotune.Config{})
		assert.Equal(t, "lean", c.Winner)
		assert.Contains(t, trialOf(c, "greedy").Refusal, "out of memory")
		assert.Equal(t, "greedy", pick(t, limited(1<<20, greedy, plain), autotune.Config{Deterministic: true}).Winner)
	})
	bubble(t, func(t *testing.T) { // each fits, but not both at once
		assert.Equal(
			t,
			"greedy",
			pick(t, limited(3<<19, spec{Name: "other", Time: ms * 5 / 4, Workspace: 1 << 20}, greedy, plain), autotune.Config{}).Winner,
		)
	})
	bubble(t, func(t *testing.T) {
		assert.Equal(t, autotune.NoMemory, pick(t, limited(100, plain, greedy), autotune.Config{}).Source)
		assert.Equal(t, autotune.Measured, pick(t, gpu(plain, greedy), autotune.Config{}).Source, "a shortage is not remembered")
	})
	bubble(t, func(t *testing.T) {
		other := spec{Name: "other", Trusted: true, Workspace: 1 << 20}
		assert.ErrorIs(t, failure(t, limited(1<<20, greedy, other), autotune.Config{}), driver.ErrOutOfMemory)
	})
}

func TestFinalistsShareTheirScratchMemory(t *testing.T) {
	bubble(t, func(t *testing.T) {
		const workspace = 1 << 20
		d := gpu(spec{Name: "close", Time: ms * 21 / 20, Workspace: workspace}, spec{Name: "best", Time: ms, Workspace: workspace / 2},
			spec{Name: "out", Time: 2 * ms}, plain)
		assert.Equal(t, "best", pick(t, d, autotune.Config{}).Winner)
		assert.Greater(t, d.Count("runs/close"), d.Count("runs/out"), "there was no final")
		assert.Less(t, d.Stats().PeakBytes, int64(workspace*3/2))
	})
}

func TestBudget(t *testing.T) {
	specs := []spec{plain}
	for i := range 40 {
		specs = append(specs, spec{Name: fmt.Sprint(i), BuildTime: time.Second, Time: time.Duration(45-i) * ms / 10})
	}
	bubble(t, func(t *testing.T) {
		requests := []Request{product(3), product(6), product(12), product(24), product(48)}
		choices := pickAll(t, gpu(specs...), autotune.Config{Budget: 3 * time.Second}, requests...)
		var spent time.Duration
		for _, c := range choices {
			spent += c.Spent
		}
		assert.Less(t, spent, 5*time.Second)
		assert.Equal(t, "7", choices[4].Winner, "the largest task has the first wave")
		assert.Equal(t, "out of time", trialOf(choices[4], "39").Refusal)
		assert.Equal(t, autotune.NoTime, choices[0].Source)

		d := gpu(specs...)
		pickAll(t, d, autotune.Config{Budget: 3 * time.Second}, requests...)
		assert.Zero(t, d.Count(fakedevice.Runs), "the same budget would get no further")
		assert.Equal(t, "39", pickAll(t, d, autotune.Config{Budget: time.Minute}, requests[4])[0].Winner)
	})
}

func TestOnlyAMeasurementUnseatsAnIncumbent(t *testing.T) {
	winner := func(t *testing.T, incumbent spec, memory int64, config autotune.Config, haste Haste) string {
		d := gpu(incumbent, spec{Name: "challenger", Time: ms})
		d.Memory = memory
		r := product(20)
		candidates, err := d.Candidates(r.Task)
		require.NoError(t, err)
		d.Specs = d.Specs[1:]
		r.Incumbent = &candidates[0]
		r.Haste = haste
		config.CacheDir = t.TempDir()
		return pickAll(t, d, config, r)[0].Winner
	}
	slow := spec{Name: "incumbent", Trusted: true, Time: 2 * ms, Workspace: 1 << 20}
	bubble(t, func(t *testing.T) {
		assert.Equal(t, "challenger", winner(t, slow, 0, autotune.Config{}, Thorough))
		assert.Equal(t, "incumbent", winner(t, spec{Name: "incumbent", Trusted: true, Time: ms}, 0, autotune.Config{}, Thorough))
		assert.Equal(t, "incumbent", winner(t, slow, 1<<20, autotune.Config{}, Thorough), "without room for its trial")
		assert.Equal(t, "incumbent", winner(t, slow, 0, autotune.Config{}, Aside))
		for _, config := range []autotune.Config{
			{Mode: autotune.Off, WorkspaceLimit: 1},
			{Mode: autotune.CacheOnly},
			{Deterministic: true},
			{Force: []string{"incumbent"}},
		} {
			assert.Equal(t, "incumbent", winner(t, slow, 0, config, Thorough), "%+v", config)
		}
	})
}

func TestLaterPicksShareAGraphsBudget(t *testing.T) {
	bubble(t, func(t *testing.T) {
		tuner := New(gpu(plain, spec{Name: "fast", Time: ms}), autotune.Config{Budget: time.Second})
		for spent, want := range map[time.Duration]autotune.Source{time.Second: autotune.NoTime, ms: autotune.Measured} {
			_, choices, err := tuner.PickMore([]autotune.Choice{{Spent: spent}}, []Request{product(20 + int(spent/ms))})
			require.NoError(t, err)
			assert.Equal(t, want, choices[0].Source)
		}
	})
}

func TestIdenticalTasksAreTunedOnce(t *testing.T) {
	bubble(t, func(t *testing.T) {
		d := gpu(plain, spec{Name: "fast", Time: ms})
		choices := pickAll(t, d, autotune.Config{}, slices.Repeat([]Request{product(20)}, 5)...)
		assert.Equal(t, 1, d.Count("builds/plain"))
		assert.Equal(t, "fast", choices[4].Winner)
	})
}

func TestNothingRunsForSmallOrSoleTasks(t *testing.T) {
	bubble(t, func(t *testing.T) {
		for want, d := range map[autotune.Source]*fakedevice.Device{autotune.Sole: gpu(plain), autotune.TooSmall: fakedevice.New(plain, spec{Name: "fast"})} {
			assert.Equal(t, want, pick(t, d, autotune.Config{}).Source)
			assert.Zero(t, d.Stats().Allocations)
		}
	})
}

func TestACPUMakesUpNoHeavyWeights(t *testing.T) {
	bubble(t, func(t *testing.T) {
		task := conformance.MatMul{DType: ir.Float32, M: 2, N: 4096, K: 4096}.Case().Task
		task[0].Stable = []bool{false, true, false, false}
		d := fakedevice.New(plain, spec{Name: "fast"})
		assert.Equal(t, autotune.TooHeavy, pickAll(t, d, autotune.Config{}, Request{Task: task})[0].Source)
		assert.Zero(t, d.Stats().Allocations)
	})
}

func TestDeterministicIgnoresTimesAndHistory(t *testing.T) {
	odd := func(_ fakedevice.Stage, c driver.Call) error {
		if c.In[0].Shape[0]%2 == 1 {
			return errTooWide
		}
		return nil
	}
	specs := []spec{{Name: "even", Time: 50 * ms, Fail: odd}, {Name: "any", Time: ms}, plain}
	bubble(t, func(t *testing.T) {
		config := autotune.Config{Deterministic: true, Budget: 1}
		assert.Equal(t, "any", pickAll(t, gpu(specs...), config, product(19))[0].Winner)
		for _, config.Mode = range []autotune.Mode{autotune.Off, autotune.CacheOnly, autotune.On, autotune.On, autotune.CacheOnly} {
			assert.Equal(t, "even", pick(t, gpu(specs...), config).Winner)
		}
	})
}

func TestAPairIsTimedTogetherOnRaggedRows(t *testing.T) {
	bubble(t, func(t *testing.T) {
		lengths := map[int64]bool{}
		note := func(in, _ []ir.Array) {
			for b := range 8 {
				lengths[in[ir.RNNLengths].Int(b)] = true
			}
		}
		r := conformance.RNN{Recurrence: ir.Recurrence{Hidden: 6}, DType: ir.Float32, Steps: 10, Batch: 8, Input: 4, Lengths: true, Train: true}
		c := pickAll(t, gpu(plain, spec{Name: "fast", Time: ms, Tamper: note}), autotune.Config{}, Request{Task: r.Case().Task})[0]
		assert.Equal(t, 2*ms, trialOf(c, "fast").Time)
		assert.Greater(t, len(lengths), 2)
		assert.True(t, lengths[10])
	})
}

func TestConcurrentPicksTuneOnce(t *testing.T) {
	d := gpu(spec{Name: "plain", Trusted: true, Time: 25 * ms}, spec{Name: "other"})
	tuner := New(d, autotune.Config{CacheDir: t.TempDir()})
	var wg sync.WaitGroup
	var mu sync.Mutex
	sources := map[autotune.Source]int{}
	for range 16 {
		wg.Go(func() {
			plans, choices, err := tuner.Pick([]Request{product(20)})
			if assert.NoError(t, err) {
				plans[0].Close()
				mu.Lock()
				defer mu.Unlock()
				sources[choices[0].Source]++
			}
		})
	}
	wg.Wait()
	assert.Equal(t, map[autotune.Source]int{autotune.Measured: 1, autotune.Cached: 15}, sources)
	assert.NoError(t, d.Close())
}

func BenchmarkPick(b *testing.B) {
	for name, d := range map[string]*fakedevice.Device{"sole": gpu(plain), "cached": gpu(plain, spec{Name: "other"})} {
		b.Run(name, func(b *testing.B) {
			tuner, requests := New(d, autotune.Config{CacheDir: b.TempDir()}), slices.Repeat([]Request{product(20)}, 500)
			_, _, err := tuner.Pick(requests)
			require.NoError(b, err)
			for b.Loop() {
				_, _, err = tuner.Pick(requests)
			}
			require.NoError(b, err)
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(requests)), "ns/request")
		})
	}
}
