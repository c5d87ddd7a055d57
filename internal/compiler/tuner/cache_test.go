package tuner

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
	"github.com/volute-ml/volute/internal/testing/fakedevice"
)

func twoSpeeds() *fakedevice.Device { return gpu(plain, spec{Name: "fast", Time: ms}) }

func entryFiles(t *testing.T) []string {
	files, err := filepath.Glob(filepath.Join(defaultDir(), "*"))
	require.NoError(t, err)
	return files
}

func TestASecondProcessOnlyBuildsTheWinner(t *testing.T) {
	bubble(t, func(t *testing.T) {
		first := pick(t, twoSpeeds(), autotune.Config{})
		for _, mode := range []autotune.Mode{autotune.On, autotune.CacheOnly} {
			d := twoSpeeds()
			c := pick(t, d, autotune.Config{Mode: mode})
			assert.Equal(t, autotune.Choice{Op: first.Op, Site: first.Site, Winner: "fast", Source: autotune.Cached, Trials: first.Trials}, c)
			assert.Equal(t, 1, d.Count(fakedevice.Builds))
			assert.Zero(t, d.Stats().Allocations)
		}
		assert.Equal(t, "plain", pick(t, twoSpeeds(), autotune.Config{Mode: autotune.Off}).Winner)
	})
}

func TestOnlyTuningWrites(t *testing.T) {
	bubble(t, func(t *testing.T) {
		for _, mode := range []autotune.Mode{autotune.Off, autotune.CacheOnly} {
			assert.Equal(t, autotune.Heuristic, pick(t, twoSpeeds(), autotune.Config{Mode: mode}).Source)
		}
		assert.Empty(t, entryFiles(t))
	})
}

func TestBuckets(t *testing.T) {
	tuner := New(gpu(), autotune.Config{})
	count := func(n int, of func(extent int) conformance.Case) int {
		buckets, exacts := map[key]bool{}, map[key]bool{}
		for extent := 1; extent <= n; extent++ {
			exact, bucket := tuner.keys(Request{Task: of(extent).Task})
			buckets[bucket], exacts[exact] = true, true
		}
		require.Len(t, exacts, n)
		return len(buckets)
	}
	rnn := func(steps, batch, hidden int) conformance.Case {
		return conformance.RNN{
			Recurrence: ir.Recurrence{Hidden: hidden}, DType: ir.Float32, Steps: steps, Batch: batch, Input: 3,
			Lengths: true, State: true, Zoneout: true, Train: true,
		}.Case()
	}
	conv := func(width, channels int) conformance.Conv {
		w := conformance.Window([]int{width}, []int{3}, 1, 1)
		return conformance.Conv{Convolution: ir.Convolution{Window: w}, DType: ir.Float32, Batch: 1, In: channels, Out: 4, Residual: true}
	}
	assert.Equal(t, 9, count(200, func(n int) conformance.Case { return rnn(n, 2, 4) }))
	assert.Equal(t, 7, count(64, func(n int) conformance.Case { return rnn(2, n, 4) }))
	assert.Equal(t, 20, count(20, func(n int) conformance.Case { return rnn(2, 2, n) }))
	for _, of := range []func(conformance.Conv) conformance.Case{conformance.Conv.Forward, conformance.Conv.DataGrad, conformance.Conv.FilterGrad} {
		assert.Equal(t, 12, count(2000, func(n int) conformance.Case { return of(conv(n, 4)) }))
		assert.Equal(t, 20, count(20, func(n int) conformance.Case { return of(conv(9, n)) }))
	}
	assert.Equal(
		t,
		16+7*4,
		count(2000, func(n int) conformance.Case { return conformance.MatMul{DType: ir.Float32, M: n, N: n, K: 8}.Case() }),
	)
}

func TestAWinnerThatDeclinesASimilarShape(t *testing.T) {
	for _, stage := range []fakedevice.Stage{fakedevice.Build, fakedevice.Run} {
		picky := spec{Name: "picky", Time: ms, Fail: func(s fakedevice.Stage, c driver.Call) error {
			if s == stage && c.In[0].Shape[0] == 19 {
				return errTooWide
			}
			return nil
		}}
		bubble(t, func(t *testing.T) {
			outcome := func(mode autotune.Mode, rows int) string {
				c := pickAll(t, gpu(plain, picky, spec{Name: "second", Time: 2 * ms}), autotune.Config{Mode: mode}, product(rows))[0]
				return fmt.Sprint(c.Winner, ", ", c.Source)
			}
			assert.Equal(t, "picky, measured", outcome(autotune.On, 20))
			assert.Equal(t, "plain, not tuned", outcome(autotune.CacheOnly, 19))
			assert.Equal(t, "second, measured", outcome(autotune.On, 19))
			assert.Equal(t, "second, cached", outcome(autotune.On, 19))
			assert.Equal(t, "picky, cached", outcome(autotune.On, 21))
		})
	}
}

func TestStaleEntriesAreMisses(t *testing.T) {
	bubble(t, func(t *testing.T) {
		pick(t, twoSpeeds(), autotune.Config{})
		upgraded := twoSpeeds()
		upgraded.Fingerprint = "new driver"
		assert.Equal(t, autotune.Measured, pick(t, upgraded, autotune.Config{}).Source)
		renamed := gpu(plain, spec{Name: "renamed", Time: ms})
		assert.Equal(t, "renamed", pick(t, renamed, autotune.Config{}).Winner)
		assert.Equal(t, autotune.Cached, pickAll(t, renamed, autotune.Config{}, product(21))[0].Source)
	})
}

func TestCorruptEntriesAreMisses(t *testing.T) {
	for _, damage := range []func([]byte) []byte{
		func([]byte) []byte { return nil },
		func(b []byte) []byte { return b[:len(b)/2] },
		func(b []byte) []byte { return make([]byte, len(b)) },
		func(b []byte) []byte { return bytes.Replace(b, []byte(`"key":"`), []byte(`"key":"0`), 1) },
		func([]byte) []byte { return []byte(`{"winner":7}`) },
	} {
		bubble(t, func(t *testing.T) {
			pick(t, twoSpeeds(), autotune.Config{})
			for _, file := range entryFiles(t) {
				text, err := os.ReadFile(file)
				require.NoError(t, err)
				require.NoError(t, os.WriteFile(file, damage(text), 0o644))
			}
			assert.Equal(t, autotune.Measured, pick(t, twoSpeeds(), autotune.Config{}).Source)
			assert.Equal(t, autotune.Cached, pick(t, twoSpeeds(), autotune.Config{}).Source)
		})
	}
}

func TestAnUnwritableFolderIsNoFailure(t *testing.T) {
	bubble(t, func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "file")
		require.NoError(t, os.WriteFile(file, nil, 0o644))
		choices := pickAll(t, twoSpeeds(), autotune.Config{CacheDir: filepath.Join(file, "below")}, product(20), product(20))
		assert.Equal(t, []autotune.Source{autotune.Measured, autotune.Cached}, []autotune.Source{choices[0].Source, choices[1].Source})
	})
}

func TestExport(t *testing.T) {
	bubble(t, func(t *testing.T) {
		pick(t, twoSpeeds(), autotune.Config{})
		var exported bytes.Buffer
		require.NoError(t, New(twoSpeeds(), autotune.Config{}).Export(&exported))
		windows := slices.Concat([]byte("\ufeff"), bytes.ReplaceAll(exported.Bytes(), []byte("\n"), []byte("\r\n")))
		assert.Equal(t, "fast", pick(t, twoSpeeds(), autotune.Config{Mode: autotune.CacheOnly, CacheDir: t.TempDir(), Shipped: windows}).Winner)

		elsewhere := autotune.Config{Mode: autotune.CacheOnly, CacheDir: t.TempDir()}
		n, err := New(twoSpeeds(), elsewhere).Import(windows)
		require.NoError(t, err)
		assert.Equal(t, 2, n)
		assert.Equal(t, "fast", pick(t, twoSpeeds(), elsewhere).Winner)

		_, err = New(twoSpeeds(), elsewhere).Import([]byte(`{"key":"../outside","winner":"fast"}`))
		assert.ErrorContains(t, err, "no line is an exported choice")
	})
}

func numbered(i int) key { return key(fmt.Sprintf("%032x", i)) }

func TestTheCacheIsBounded(t *testing.T) {
	c := newCache(autotune.Config{CacheDir: t.TempDir()})
	other := filepath.Join(c.disk.Dir, "notes.json")
	require.NoError(t, os.WriteFile(other, nil, 0o644))
	for i := range capacity + 1 {
		c.put(numbered(i), entry{Winner: "w"})
	}
	old := time.Now().Add(-time.Hour)
	require.NoError(t, os.Chtimes(c.disk.Path(string(numbered(7))), old, old))
	require.NoError(t, os.Chtimes(other, old, old))
	c.prune()
	assert.Equal(t, capacity, c.recent.Len())
	assert.Len(t, slices.Collect(c.disk.All()), capacity*3/4)
	assert.NoFileExists(t, c.disk.Path(string(numbered(7))))
	assert.FileExists(t, c.disk.Path(string(numbered(capacity))))
	assert.FileExists(t, other)
}

// TestKilledWriters starts copies of itself that rewrite one entry without end.
func TestKilledWriters(t *testing.T) {
	const variable = "VOLUTE_TEST_WRITER"
	large := entry{Winner: "w", Trials: make([]autotune.Trial, 2000)}
	if dir := os.Getenv(variable); dir != "" {
		for c := newCache(autotune.Config{CacheDir: dir}); ; {
			c.put(numbered(0), large)
		}
	}
	config := autotune.Config{CacheDir: t.TempDir()}
	newCache(config).put(numbered(0), entry{Winner: "first"})
	t.Run("while they write", func(t *testing.T) {
		for range 3 {
			writer := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestKilledWriters$", "-test.timeout=1m")
			writer.Env = append(os.Environ(), variable+"="+config.CacheDir)
			require.NoError(t, writer.Start())
			t.Cleanup(func() { assert.Error(t, writer.Wait(), "it ends by being killed") })
		}
		for seen := 0; seen < 100; {
			e, ok := newCache(config).get(numbered(0))
			require.True(t, ok)
			if e.Winner == "w" {
				seen++
			}
		}
	})
	e, _ := newCache(config).get(numbered(0))
	assert.Len(t, e.Trials, 2000)
}

// pickWhileBusy has each run of the "rival" wait for a core as long as it works, and those of
// the device's favourite so many times as long.
func pickWhileBusy(t *testing.T, favourite time.Duration, slowdown int) autotune.Choice {
	var waited time.Duration
	delay := func(d time.Duration) func(_, _ []ir.Array) {
		return func(_, _ []ir.Array) {
			time.Sleep(d)
			waited += d
		}
	}
	d := fakedevice.New(
		spec{Name: "favourite", Time: favourite, Tamper: delay(time.Duration(slowdown) * favourite)},
		spec{Name: "rival", Trusted: true, Time: 10 * ms, Tamper: delay(10 * ms)},
	)
	tuner := New(d, autotune.Config{})
	tuner.usage = func() usage { return usage{waited: waited} }
	plans, choices, err := tuner.Pick([]Request{product(2000)})
	require.NoError(t, err)
	plans[0].Close()
	return choices[0]
}

func TestAWaitForAKernelsOwnHelperIsNotLeftOut(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var used usage
		helperOnTheSameCore := func(_, _ []ir.Array) {
			time.Sleep(30 * ms)
			used.waited += 30 * ms
			used.worked += 31 * ms
		}
		d := fakedevice.New(spec{Name: "slow", Time: ms, Tamper: helperOnTheSameCore}, spec{Name: "fast", Trusted: true, Time: 5 * ms})
		tuner := New(d, autotune.Config{})
		tuner.info.Cores = 2
		tuner.usage = func() usage { return used }
		plans, choices, err := tuner.Pick([]Request{product(2000)})
		require.NoError(t, err)
		plans[0].Close()
		assert.Equal(t, "fast", choices[0].Winner)
	})
}

func TestABusyMachineDoesNotLeaveASlowChoiceForGood(t *testing.T) {
	for _, c := range []struct {
		name      string
		favourite time.Duration
		slowdown  int
		winner    string
		later     autotune.Source
	}{
		{"waits do not count", 2 * ms, 30, "favourite", autotune.Cached},
		{"a small lead is noise", 13 * ms, 1, "favourite", autotune.Cached},
		{"a large one holds for now", 25 * ms, 1, "rival", autotune.Measured},
	} {
		t.Run(c.name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				assert.Equal(t, c.winner, pickWhileBusy(t, c.favourite, c.slowdown).Winner)
				assert.Equal(t, c.later, pickWhileBusy(t, c.favourite, c.slowdown).Source)
			})
		})
	}
}
