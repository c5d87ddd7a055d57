package cuda

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/kernelbench"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// stackOf returns a stack in training, with states and biases.
func stackOf(cell ir.Cell, dtype ir.DType, layers, hidden, steps, batch, input int) conformance.RNN {
	return conformance.RNN{
		Recurrence: ir.Recurrence{Cell: cell, Layers: layers, Hidden: hidden},
		DType:      dtype, Steps: steps, Batch: batch, Input: input, State: true, Biases: 2, Train: true,
	}
}

// named returns the first candidate without TF32 whose name starts with prefix.
func named(t *testing.T, d *Device, c conformance.Case, prefix string) driver.Candidate {
	t.Helper()
	candidates, err := d.Candidates(c.Task)
	require.NoError(t, err)
	i := slices.IndexFunc(candidates, func(c driver.Candidate) bool {
		return strings.HasPrefix(c.Name, prefix) && c.Notes&driver.TF32 == 0
	})
	if i < 0 {
		skipIfSmaller(t, d, prefix)
	}
	require.GreaterOrEqual(t, i, 0, "no candidate starts with %q", prefix)
	return candidates[i]
}

// checkNamed checks the first candidate of each prefix, and that it ran.
func checkNamed(t *testing.T, d *Device, c conformance.Case, prefixes ...string) {
	t.Helper()
	var names []string
	for _, prefix := range prefixes {
		names = append(names, named(t, d, c, prefix).Name)
	}
	s := conformance.New(d)
	s.Only = func(name string) bool { return slices.Contains(names, name) }
	s.Check(t, c)
	assert.Len(t, s.Ran(), len(names))
}

func TestCUDNNSaysWhyItDeclines(t *testing.T) {
	d := planner(h100)
	for reason, change := range map[string]func(*conformance.RNN){
		"lengths that it was captured with": func(r *conformance.RNN) { r.Lengths = true },
		"65,535 steps":                      func(r *conformance.RNN) { r.Steps = 65536 },
		"no such cell":                      func(r *conformance.RNN) { r.Cell = ir.GRUResetBefore },
		"only reads backwards":              func(r *conformance.RNN) { r.Direction = ir.Reverse },
		"zoneout":                           func(r *conformance.RNN) { r.Zoneout = true },
		"does not clip":                     func(r *conformance.RNN) { r.CellClip = 1 },
		"fewer units":                       func(r *conformance.RNN) { r.Projection = r.Hidden },
	} {
		stack := stackOf(ir.LSTM, ir.Float16, 1, 16, 5, 2, 4)
		change(&stack)
		_, err := named(t, d, stack.Case(), "cudnn/").Build()
		require.ErrorIs(t, err, driver.ErrDeclined)
		assert.ErrorContains(t, err, reason)
	}
}

func TestFloat64RNNsAreLeftToTheComposedForm(t *testing.T) {
	d := planner(h100)
	for dtype, want := range map[ir.DType]bool{ir.Float32: true, ir.Float64: false} {
		for _, call := range stackOf(ir.GRU, dtype, 1, 4, 2, 2, 2).Case().Task {
			assert.Equal(t, want, d.Supports(call), "%s of %v", call.Op.Name(), dtype)
		}
	}
}

func TestRNNPastCUDNNsLongestSequence(t *testing.T) {
	stack := stackOf(ir.LSTM, ir.Float32, 1, 8, 65540, 2, 4)
	stack.Direction = ir.Bidirectional
	checkNamed(t, openGPU(t), stack.Case(), "general/loop", "persistent/")
}

func TestRNNLoopRunsEveryCell(t *testing.T) {
	d := openGPU(t)
	for _, r := range []ir.Recurrence{{Cell: ir.LSTM, Projection: 5}, {Cell: ir.GRU}, {Cell: ir.GRUResetBefore}, {Cell: ir.Elman}} {
		stack := stackOf(r.Cell, ir.Float32, 2, 11, maxUnrolled/4+1, 3, 4)
		stack.Projection, stack.Direction, stack.Lengths, stack.Mask, stack.Zoneout = r.Projection, ir.Bidirectional, true, true, true
		checkNamed(t, d, stack.Case(), "general/loop")
	}
}

func TestRNNSubBatchesRunEveryCell(t *testing.T) {
	d := openGPU(t)
	for i, r := range []ir.Recurrence{{Cell: ir.LSTM, Projection: 5}, {Cell: ir.GRU}, {Cell: ir.GRUResetBefore}, {Cell: ir.Elman}} {
		stack := stackOf(r.Cell, []ir.DType{ir.Float32, ir.Float16}[i%2], 2, 11, 5, 131, 4)
		stack.Projection, stack.Direction, stack.Lengths, stack.Mask, stack.Zoneout = r.Projection, ir.Direction(i%3), true, true, true
		task, err := newRNNTask(stack.Case().Task)
		require.NoError(t, err)
		halved := d.halvedRNNs(task)
		require.NotEmpty(t, halved)
		s := conformance.New(offering{d, append(halved, d.generalRNN(task))})
		s.Check(t, stack.Case())
		assert.Len(t, s.Ran(), len(halved)+1)
	}
}

func TestRNNWithWeightsBeyondRegisters(t *testing.T) {
	d := openGPU(t)
	for _, stack := range []conformance.RNN{
		stackOf(ir.LSTM, ir.Float16, 1, 650, 5, 20, 50), stackOf(ir.LSTM, ir.BFloat16, 1, 512, 5, 33, 16),
		stackOf(ir.LSTM, ir.Float16, 1, 1024, 4, 70, 8), stackOf(ir.GRU, ir.Float32, 1, 1000, 4, 3, 8),
	} {
		stack.Lengths = true
		checkNamed(t, d, stack.Case(), "persistent/")
	}
}

func TestSequenceLengthsShareOneDescriptor(t *testing.T) {
	d := openGPU(t)
	build := func(hidden, steps, batch int) {
		plan, err := named(t, d, stackOf(ir.LSTM, ir.Float16, 2, hidden, steps, batch, 8).Case(), "cudnn/standard").Build()
		require.NoError(t, err)
		plan.Close()
	}
	for steps := range 200 {
		build(32, steps+1, steps%7+1)
	}
	assert.EqualValues(t, 1, d.Stats().Counters["RNN descriptors built"])
	for hidden := range 200 {
		build(hidden+1, 3, 2)
	}
	assert.EqualValues(t, maxIdleRNNs, d.Stats().Counters["RNN descriptors alive"])
}

// runner is a linked candidate with two sets of operands.
type runner struct {
	rig     *kernelbench.Rig
	program *kernelbench.Program
	data    [2][]ir.Array
}

func newRunner(t *testing.T, d *Device, c conformance.Case, prefix string) runner {
	t.Helper()
	plan, err := named(t, d, c, prefix).Build()
	require.NoError(t, err)
	t.Cleanup(plan.Close)
	var r runner
	r.rig, err = kernelbench.NewRig(d, c.Task, nil)
	require.NoError(t, err)
	t.Cleanup(r.rig.Close)
	r.program, err = r.rig.Link(plan)
	require.NoError(t, err)
	t.Cleanup(r.program.Close)
	rng := rand.New(rand.NewPCG(1, 2))
	for i := range r.data {
		r.data[i] = kernelbench.Data(rng, c.Task)
		c.Edit(rng, r.data[i])
	}
	return r
}

// run queues runs on the two sets in turn without waiting, and returns the
// results of the last.
func (r runner) run(runs int) ([]ir.Array, error) {
	for i := range runs {
		if err := errors.Join(r.rig.Load(r.data[i%2]), r.program.Run()); err != nil {
			return nil, err
		}
	}
	return r.rig.Results()
}

// Two devices have a queue each, so their kernels meet on the GPU, and each
// asks for most of it.
func TestPersistentProgramsRunSideBySide(t *testing.T) {
	var runners []runner
	for _, hidden := range []int{256, 1024, 256, 1024} {
		stack := stackOf(ir.LSTM, ir.Float16, 1, hidden, 16, 96, 8)
		stack.Lengths = true
		runners = append(runners, newRunner(t, openGPU(t), stack.Case(), "persistent/"))
	}
	var alone [4][]ir.Array
	for i, r := range runners {
		var err error
		alone[i], err = r.run(2)
		require.NoError(t, err)
	}
	var running sync.WaitGroup
	for i, r := range runners {
		running.Go(func() {
			if got, err := r.run(200); assert.NoError(t, err) {
				assert.True(t, assert.ObjectsAreEqual(alone[i], got), "program %d gave other results in company", i)
			}
		})
	}
	running.Wait()
}

// cuDNN's fastest algorithm stops at widths that it does not publish, and says
// so only once it is asked for a workspace or run.
func TestCUDNNRunsOrDeclinesAtItsLimits(t *testing.T) {
	s := conformance.New(openGPU(t))
	s.Only = func(name string) bool { return name == "cudnn/persist-small-h" }
	for _, hidden := range []int{128, 129, 192, 193} {
		for _, train := range []bool{false, true} {
			stack := stackOf(ir.LSTM, ir.Float16, 1, hidden, 4, 2, 16)
			stack.Train, stack.Biases = train, hidden%2*2
			s.Check(t, stack.Case())
		}
	}
	assert.Greater(t, s.Ran()["cudnn/persist-small-h"], 1)
	assert.Less(t, s.Ran()["cudnn/persist-small-h"], 8)
}

func TestCUDNNCompilesOnceForEachBatch(t *testing.T) {
	d := openGPU(t)
	for _, shape := range [][2]int{{3, 2}, {5, 2}, {5, 3}} {
		checkNamed(t, d, stackOf(ir.GRU, ir.Float16, 2, 32, shape[0], shape[1], 16).Case(), "cudnn/persist-dynamic")
	}
	assert.EqualValues(t, 2, d.Stats().Counters["RNN descriptors built"])
}
