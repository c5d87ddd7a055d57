package engine

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/testing/fakedevice"
)

const buildTime = time.Second

// newWithLongProgram returns a model that is slow to compile, and has a padded program for 100 steps.
func newWithLongProgram(t *testing.T) *summing {
	slow := fakedevice.Spec{Name: "reference", Trusted: true, Time: time.Millisecond, BuildTime: buildTime}
	s := newSumming(t, func(length int) float64 { return float64(length * length) }, slow)
	s.check(t, 1, 2, 3, 4, 100)
	return s
}

func TestALargerProgramStandsInWhileOneIsCompiled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newWithLongProgram(t)
		compiled := s.Stats().Compilations
		start := time.Now()
		s.check(t, 33, 35, 33)
		assert.Less(t, time.Since(start), buildTime)

		time.Sleep(time.Minute)
		assert.Equal(t, compiled+1, s.Stats().Compilations)
		traces := s.traces.Load()
		s.check(t, 33)
		assert.Equal(t, traces, s.traces.Load(), "the first length has its own program")

		start = time.Now()
		s.check(t, 200)
		assert.GreaterOrEqual(t, time.Since(start), buildTime, "nothing has room for it")
	})
}

func TestALengthThatAProgramStandsInForIsTracedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newWithLongProgram(t)
		start := time.Now()
		s.check(t, 33, 35)
		traces := s.traces.Load()
		s.check(t, 33, 35, 33)
		assert.Equal(t, traces, s.traces.Load())
		assert.Less(t, time.Since(start), buildTime)
	})
}

func TestAProgramStandsInForLengthsThatWereTracedAhead(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4)) // an idle core to compile on, and one to trace
	synctest.Test(t, func(t *testing.T) {
		s := newWithLongProgram(t)
		s.TraceAhead()
		start := time.Now()
		s.check(t, 40)
		synctest.Wait()
		traces := s.traces.Load()
		s.check(t, 33, 39, 47, 48)
		assert.Equal(t, traces, s.traces.Load())
		assert.Less(t, time.Since(start), buildTime)
	})
}

func TestAProgramStandsInOnlyUntilACoreIsIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newWithLongProgram(t)
		compiled := s.Stats().Compilations
		s.occupyCores()
		s.check(t, 33)
		traces := s.traces.Load()
		s.check(t, 33)
		time.Sleep(time.Minute)
		assert.Equal(t, traces, s.traces.Load())
		assert.Equal(t, compiled, s.Stats().Compilations)

		<-s.shapes.idleCores
		s.check(t, 33)
		time.Sleep(time.Minute)
		assert.Equal(t, compiled+1, s.Stats().Compilations)
	})
}

func TestNothingIsMeasuredBehindTheCallersBacks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const long, short = 100_000, 2000 // too far apart to share a choice
		s := newSumming(t, func(int) float64 { return 1 },
			fakedevice.Spec{Name: "fast", Trusted: true, Time: 50 * time.Millisecond, BuildTime: time.Second},
			fakedevice.Spec{Name: "loser", Time: time.Second})
		measurements := func() int { return s.fake.Count(fakedevice.Runs + "/loser") }
		s.check(t, 1, 2, 3, 4, long)
		before := measurements()
		s.check(t, short)
		time.Sleep(time.Minute)
		assert.Equal(t, before, measurements())
		traces := s.traces.Load()
		s.check(t, short)
		assert.Equal(t, before, measurements(), "a rare shape is not worth the wait")
		assert.Equal(t, traces, s.traces.Load())

		start := time.Now()
		patience := s.counters.meanCompileTime()
		for measurements() == before {
			require.Less(t, time.Since(start), patience)
			s.check(t, short)
		}
		assert.Equal(t, s.Stats().Calls-4, s.Stats().PaddedCalls)
	})
}
