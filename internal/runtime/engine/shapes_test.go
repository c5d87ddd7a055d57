package engine

import (
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/internal/compiler/pass"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/runtime/devices"
	"github.com/volute-ml/volute/internal/testing/fakedevice"
)

// summing is a model that adds up a vector of ones, times a factor that follows from its length.
type summing struct {
	*Engine
	fake   *fakedevice.Device
	factor func(length int) float64
	traces atomic.Int64
	// runsAtTrace is how many kernels had run when the model was last traced.
	runsAtTrace atomic.Int64
}

// newSumming takes the device's candidates, if they are not one whose kernels take a millisecond.
func newSumming(t *testing.T, factor func(length int) float64, specs ...fakedevice.Spec) *summing {
	if specs == nil {
		specs = []fakedevice.Spec{{Name: "reference", Trusted: true, Time: time.Millisecond}}
	}
	t.Setenv("VOLUTE_CACHE", t.TempDir())
	fake := fakedevice.New(specs...)
	fake.Queued = true
	shared := devices.Share(fake, nil)
	e, err := New((*device.Device)(shared), Config{})
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, e.Close())
		assert.NoError(t, shared.Close())
	})
	return &summing{Engine: e, fake: fake, factor: factor}
}

func (s *summing) trace(types []ir.Type) ir.Graph {
	s.traces.Add(1)
	s.runsAtTrace.Store(int64(s.fake.Count(fakedevice.Runs)))
	ones := ir.Exp.Of(ir.Placeholders(types)[0])
	return ir.Graph{Outputs: []*ir.Value{compose.Scale(compose.Total(ones), s.factor(types[0].Shape[0]))}}
}

// occupyCores leaves none to trace lengths before they are met.
func (s *summing) occupyCores() {
	for s.shapes.takeIdleCore() {
	}
}

// check makes a call at each length, and returns how many kernels the last ran before and
// after its trace.
func (s *summing) check(t *testing.T, lengths ...int) (early, late int) {
	for _, length := range lengths {
		before := s.fake.Count(fakedevice.Runs)
		call, err := s.Bind(t.Context(), nil, s.trace, Adaptive, []ir.Array{ir.NewArray(ir.TypeOf(ir.Float32, length))})
		require.NoError(t, err)
		outputs, err := call.Run(t.Context())
		call.Close()
		require.NoError(t, err)
		assert.Equal(t, []float64{float64(length) * s.factor(length)}, outputs[0].Floats())
		traced := int(s.runsAtTrace.Load())
		early, late = traced-before, s.fake.Count(fakedevice.Runs)-traced
	}
	return early, late
}

func TestANewLengthRunsWhileItIsTraced(t *testing.T) {
	s := newSumming(t, func(length int) float64 { return float64(length) })
	s.occupyCores()
	early, late := s.check(t, 1, 2, 3, 4, 33, 35)
	assert.Positive(t, early)
	assert.Zero(t, late)
}

func TestAWrongGuessIsRunAgainAndNotRepeated(t *testing.T) {
	s := newSumming(t, func(length int) float64 { return float64(length * length) })
	s.occupyCores()
	early, late := s.check(t, 1, 2, 3, 4, 33, 35)
	assert.Positive(t, early)
	assert.Equal(t, early, late)
	early, _ = s.check(t, 37)
	assert.Zero(t, early)
	assert.EqualValues(t, 7, s.Stats().Calls)
}

func TestLengthsNearANewOneAreTracedAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSumming(t, func(length int) float64 { return float64(length * length) })
		s.TraceAhead()
		s.check(t, 1, 2, 3, 4, 40)
		synctest.Wait()
		traces := s.traces.Load()
		s.check(t, 33, 39, 47, 48)
		assert.Equal(t, traces, s.traces.Load())
	})
}

func TestLengthsAreTracedAheadWhileTheirProgramIsCompiled(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	synctest.Test(t, func(t *testing.T) {
		slow := fakedevice.Spec{Name: "reference", Trusted: true, Time: time.Millisecond, BuildTime: time.Second}
		s := newSumming(t, func(length int) float64 { return float64(length * length) }, slow)
		s.check(t, 1, 2, 3, 4, 40)
		traces := s.traces.Load()
		s.check(t, 33, 39, 47, 48)
		synctest.Wait()
		assert.Equal(t, traces, s.traces.Load())
	})
}

func TestSlowTracesAheadDelayACallByLittleAndEndWithIt(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	synctest.Test(t, func(t *testing.T) {
		const traceTime = time.Hour
		s := newSumming(t, func(int) float64 { return 1 }, fakedevice.Spec{Name: "reference", Trusted: true, BuildTime: time.Second})
		s.check(t, 1, 2, 3, 4)
		var running atomic.Int64
		slowly := func(types []ir.Type) ir.Graph {
			running.Add(1)
			defer running.Add(-1)
			time.Sleep(traceTime)
			return s.trace(types)
		}
		start := time.Now()
		call, err := s.Bind(t.Context(), nil, slowly, Adaptive, []ir.Array{ir.NewArray(ir.TypeOf(ir.Float32, 300))})
		require.NoError(t, err)
		call.Close()
		assert.Less(t, time.Since(start), 4*traceTime, "its own, the padded one and one more")
		assert.Zero(t, running.Load())
	})
}

func TestChecksOfIndicesStayBoundedOverManyLengths(t *testing.T) {
	var f faults
	f.init()
	register := func(last int) int {
		return f.register(pass.Check{Bound: ir.Bound{What: "index", Max: int64(last)}, Site: "model.go:7"})
	}
	first := register(0)
	for last := range 3 * maxRanges {
		register(last)
	}
	assert.Len(t, f.checks, maxRanges+1)
	assert.Equal(t, first, register(0))

	const valueBits = 40
	faultOf := func(number int) int64 { return int64(number)<<valueBits + 1<<(valueBits-1) - 5 }
	require.EqualError(t, f.explain(faultOf(first)), "model.go:7: index -5 is out of range: want 0 to 0")
	require.EqualError(t, f.explain(faultOf(register(4*maxRanges))), "model.go:7: index -5 is out of range")
}
