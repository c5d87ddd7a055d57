package cpu

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/kernelbench"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/cells"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

func openBest(t *testing.T, threads int) *device {
	return openWith(t, slices.Max(isa.Supported()), threads)
}

func newRegion(t *testing.T, d *device, size int) driver.Region {
	b, err := d.Alloc(size)
	require.NoError(t, err)
	t.Cleanup(b.Free)
	return driver.Region{Buffer: b, Size: size}
}

func linkSteps(t *testing.T, d *device, steps ...driver.Step) driver.Program {
	p, err := d.Link(steps)
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p
}

func kernelOf(run func(m *memory)) *kernel {
	return &kernel{bind: func(m *memory) (func(), error) { return func() { run(m) }, nil }}
}

func TestOpenNamesABadInstructionSet(t *testing.T) {
	t.Setenv(isa.Variable, "sse9")
	_, err := Open(runtime.GOMAXPROCS(0))
	assert.ErrorContains(t, err, `VOLUTE_CPU_ISA is "sse9"`)
}

func TestBuffers(t *testing.T) {
	d := openBest(t, 1)
	for _, size := range []int{0, 1, 1000, 1 << 20} {
		b, err := d.alloc(size)
		require.NoError(t, err)
		if size > 0 {
			assert.Zero(t, uintptr(unsafe.Pointer(&b.data[0]))%driver.Alignment)
		}
		assert.EqualValues(t, size, d.Stats().LiveBytes)
		require.ErrorContains(t, b.Write(size, []byte{1}), "do not fit")
		require.ErrorContains(t, b.Read(-1, nil), "do not fit")
		b.Free()
		b.Free()
		assert.Zero(t, d.Stats().LiveBytes)
		require.ErrorIs(t, b.Read(0, make([]byte, size)), errFreed)
	}
	_, err := d.Alloc(math.MaxInt - 1<<20)
	require.ErrorIs(t, err, driver.ErrOutOfMemory)
}

func TestFreeWaitsForPrograms(t *testing.T) {
	d := openBest(t, 1)
	r := newRegion(t, d, 1<<20)
	p := linkSteps(t, d, driver.Step{Kernel: kernelOf(func(m *memory) { clear(m.out[0]) }), Out: []driver.Region{r}})
	r.Buffer.Free()
	require.NoError(t, p.Run())
	p.Close()
	assert.Zero(t, d.Stats().LiveBytes)
	assert.ErrorContains(t, p.Run(), "closed")
}

func TestKernelPanicIsAnError(t *testing.T) {
	d := openBest(t, 2)
	p := linkSteps(t, d, driver.Step{Kernel: kernelOf(func(*memory) { d.pool.For(4, 2, func(int, int) { panic("broken") }) })})
	assert.ErrorContains(t, p.Run(), "broken")
}

func TestLoopOutsideItsOperandIsRefused(t *testing.T) {
	d, l := openBest(t, 1), conformance.NewLoop(8)
	a := l.Operand(ir.Float32, 8)
	a.Offset = 1
	l.Store(l.Load(a))
	call := l.Case().Task[0]
	_, err := d.Link([]driver.Step{{
		Kernel: d.fused(call.Op.(ir.Fused), call), In: []driver.Region{newRegion(t, d, 32)}, Out: []driver.Region{newRegion(t, d, 32)},
	}})
	assert.ErrorContains(t, err, "reaches outside")
}

func TestPackedCopyIsSharedAndFollowsWrites(t *testing.T) {
	d, packs := openBest(t, 1), 0
	weight := []driver.Region{newRegion(t, d, 1)}
	var seen byte
	reader := driver.Step{In: weight, Kernel: &kernel{bind: func(m *memory) (func(), error) {
		data, refresh, err := m.packed(0, "layout", 100, func(dst []byte) { packs, dst[0] = packs+1, m.in[0][0] })
		return func() { refresh(); seen = data[0] }, err
	}}}
	first, second := linkSteps(t, d, reader), linkSteps(t, d, reader)
	writer := linkSteps(t, d, driver.Step{Out: weight, Kernel: kernelOf(func(m *memory) { m.out[0][0]++ })})
	expect := func(p driver.Program, value byte, packed int) {
		t.Helper()
		require.NoError(t, p.Run())
		assert.Equal(t, value, seen)
		assert.Equal(t, packed, packs)
	}
	require.NoError(t, weight[0].Buffer.Write(0, []byte{7}))
	expect(first, 7, 1)
	expect(second, 7, 1)
	require.NoError(t, writer.Run())
	expect(second, 8, 2)
	require.NoError(t, weight[0].Buffer.Write(0, []byte{3}))
	expect(first, 3, 3)

	first.Close()
	assert.EqualValues(t, 101, d.Stats().LiveBytes)
	second.Close()
	assert.EqualValues(t, 1, d.Stats().LiveBytes)
}

// threadedCases are large enough to be shared among cores.
func threadedCases() []conformance.Case {
	sum := conformance.NewLoop(3000, 40)
	sum.Reduce(ir.Add, ir.Float32, sum.Apply(ir.Exp, sum.Input(ir.Float32)), 0)
	stack := conformance.RNN{
		Recurrence: ir.Recurrence{Cell: ir.LSTM, Layers: 2, Hidden: 100}, DType: ir.Float32,
		Steps: 16, Batch: 7, Input: 20, Lengths: true, Biases: 2, StableWeights: true,
	}
	quantized := int8Case(stack)
	stack.Train = true
	var scans []conformance.Case
	for _, c := range cells.Known {
		if c.Name == "norm-lstm" || c.Name == "mamba" {
			scans = append(scans, conformance.Scans(c, cells.Size{Steps: 12, Batch: 4, Input: 2, Hidden: 100}, ir.Float32)...)
		}
	}
	bytes := conformance.IntConv{FilterZero: true}
	bytes.Conv = conformance.Conv{DType: ir.Uint8, Batch: 2, In: 24, Out: 70}
	bytes.Window = conformance.Window([]int{20, 20}, []int{3, 3}, 1, 1)
	return append(scans,
		bytes.Case(), bytes.Case().Stable(1),
		sum.Case(), stack.Case(), quantized,
		conformance.Of(ir.CrossEntropy{}, ir.TypeOf(ir.Float32, 300, 100), ir.TypeOf(ir.Int32, 300)),
	)
}

func TestProgramsRunAtOnceWithoutAllocating(t *testing.T) {
	d := openBest(t, 4)
	for _, c := range threadedCases() {
		candidates, err := d.Candidates(c.Task)
		require.NoError(t, err)
		plan, err := candidates[0].Build()
		require.NoError(t, err)
		in := kernelbench.Data(rand.New(rand.NewPCG(1, 2)), c.Task)
		var runners sync.WaitGroup
		rigs, programs := make([]*kernelbench.Rig, 3), make([]*kernelbench.Program, 3)
		for i := range rigs {
			rigs[i], err = kernelbench.NewRig(d, c.Task, nil)
			require.NoError(t, err)
			t.Cleanup(rigs[i].Close)
			require.NoError(t, rigs[i].Load(in))
			programs[i], err = rigs[i].Link(plan)
			require.NoError(t, err)
			t.Cleanup(programs[i].Close)
			runners.Go(func() {
				_, err := programs[i].Time(10)
				assert.NoError(t, err)
			})
		}
		runners.Wait()

		const runs = 20 // more than the runtime's own allocations meanwhile, which count too
		assert.Zero(t, testing.AllocsPerRun(runs, func() { _, err = programs[0].Time(1) }), c.Name)
		require.NoError(t, err)
		alone, err := rigs[0].Results()
		require.NoError(t, err)
		for _, rig := range rigs[1:] {
			got, err := rig.Results()
			require.NoError(t, err)
			assert.Equal(t, alone, got, c.Name)
		}
	}
}

func TestLargeConstantsAreReadWhereTheyLie(t *testing.T) {
	d := openWith(t, isa.Generic, 1)
	data := make([]byte, minMappedBytes+slack)
	assert.Nil(t, d.Share(data), "a vector could reach past its end")
	shared := d.Share(data[:minMappedBytes]).(*buffer)
	assert.Same(t, &data[0], &shared.data[0])
	shared.Free()
	assert.Zero(t, d.Stats().LiveBytes)
}
