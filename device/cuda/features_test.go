package cuda

import (
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cudnn"
	"github.com/volute-ml/volute/device/cuda/internal/rnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

var (
	p100    = cu.GPU{Name: "P100", Major: 6, SMs: 56, MaxShared: 48 << 10}
	v100    = cu.GPU{Name: "V100", Major: 7, SMs: 80, MaxShared: 96 << 10}
	b200    = cu.GPU{Name: "B200", Major: 10, SMs: 148, MaxShared: 227 << 10, MaxCluster: 16}
	t4      = imitable["sm_75"]
	a100    = imitable["sm_80"]
	a10     = imitable["sm_86"]
	rtx5080 = imitable["sm_120"]
)

func imitating(t *testing.T, setting string) *Device {
	t.Helper()
	d := planner(h100)
	require.NoError(t, d.imitate(setting))
	return d
}

func TestImitationLowersTheChipsLimits(t *testing.T) {
	for setting, want := range map[string]rnn.Chip{
		"":            {Major: 9, SMs: 132, MaxShared: 227 << 10, MaxCluster: 16, StartsEarly: true},
		"12.2":        {Major: 9, SMs: 132, MaxShared: 227 << 10, MaxCluster: 16},
		"12.0":        {Major: 9, SMs: 132, MaxShared: 227 << 10},
		"sm_75":       {Major: 7, SMs: 40, MaxShared: 64 << 10},
		"sm_80":       {Major: 8, SMs: 108, MaxShared: 163 << 10},
		"sm_120":      {Major: 12, SMs: 84, MaxShared: 99 << 10, MaxCluster: 8, StartsEarly: true},
		"sm_120,12.2": {Major: 12, SMs: 84, MaxShared: 99 << 10, MaxCluster: 8},
	} {
		d := imitating(t, setting)
		assert.Equal(t, want, d.chip(), setting)
		assert.Equal(t, setting == "", d.gpu.Name == h100.Name, "the name keeps its tuned choices apart")
	}
	for _, setting := range []string{"sm_70", "80", "11.8", "12.2x"} {
		require.ErrorContains(t, planner(h100).imitate(setting), "want one of sm_120, sm_75, sm_80, sm_86", setting)
	}
	require.ErrorContains(t, planner(a100).imitate("sm_75"), "only compute capability 9.0")
}

func TestAnOldCUDASaysWhatItLacks(t *testing.T) {
	assert.Empty(t, imitating(t, "12.4").shortcomings())
	assert.Equal(t, []string{"the host drives loops before CUDA 12.4"}, imitating(t, "sm_80,12.0").shortcomings())
	assert.Len(t, imitating(t, "12.0").shortcomings(), 3)
}

// families returns the kinds of our own candidates for a stack.
func families(t *testing.T, d *Device, stack conformance.RNN) []string {
	task, err := newRNNTask(stack.Case().Task)
	require.NoError(t, err)
	var names []string
	for _, c := range d.ownRNNs(task) {
		family, _, _ := strings.Cut(c.Name, "-")
		names = append(names, family)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func TestEachFamilyThatFitsIsOffered(t *testing.T) {
	const general, cluster, grid, solo = "general/steps", "persistent/cluster", "persistent/grid", "persistent/solo"
	for _, c := range []struct {
		setting string
		hidden  int
		want    []string
	}{
		{"", 64, []string{general, cluster, grid, solo}},
		{"", 512, []string{general, cluster, grid}},
		{"12.0", 64, []string{general, grid, solo}},
		{"sm_80", 64, []string{general, grid, solo}},
		{"sm_120", 256, []string{general, cluster, grid}},
		{"sm_120", 512, []string{general, grid}}, // it would take a cluster of 16
		{"sm_75", 64, []string{general}},
	} {
		stack := stackOf(ir.LSTM, ir.Float16, 1, c.hidden, 100, 32, 64)
		assert.Equal(t, c.want, families(t, imitating(t, c.setting), stack), "%d units as %q", c.hidden, c.setting)
	}
}

// The compiler widens what a device does not support in 16 bits.
func TestTuringLeavesBFloat16ProductsToFloat32(t *testing.T) {
	for dtype, want := range map[ir.DType]bool{ir.BFloat16: false, ir.Float16: true, ir.Float32: true} {
		conv := square(dtype, 1, 4, 8, 8, 3, 1)
		for _, c := range []conformance.Case{
			matmulCase(dtype, 8, 8, 8, ir.MatMul{}, false, false),
			conv.Forward(), conv.DataGrad(), conv.FilterGrad(),
			stackOf(ir.LSTM, dtype, 1, 8, 2, 2, 8).Case(),
		} {
			for _, call := range c.Task {
				assert.Equal(t, want, planner(t4).Supports(call), "%v", c)
				assert.True(t, planner(a100).Supports(call), "%v", c)
			}
		}
	}
}

func TestPersistStaticIsKeptFromCardsThatItFailsOn(t *testing.T) {
	for _, gpu := range []cu.GPU{t4, a10, rtx5080} {
		c := stackOf(ir.LSTM, ir.Float16, 1, 64, 5, 2, 4).Case()
		_, err := named(t, planner(gpu), c, "cudnn/persist-static").Build()
		require.ErrorIs(t, err, driver.ErrDeclined, gpu.Name)
	}
	assert.True(t, suitsPersistStatic(a100))
}

func TestASourceThatDoesNotCompileIsAFailedBuild(t *testing.T) {
	b := &builder{Device: offline(t)}
	f := b.function(source{entry: "broken", text: "KERNEL broken() { missing(); }"})
	_, err := f.load()
	require.ErrorIs(t, err, driver.ErrBuildFailed)
	reason, _, _ := strings.Cut(err.Error(), "\n")
	assert.Contains(t, reason, `identifier "missing" is undefined`)
	b.release()
	b.modules.SetMaxIdle(0)
}

func TestTheDriverGivesAWholeHoppersLimits(t *testing.T) {
	d := openGPU(t)
	if d.gpu.Major != 9 || d.gpu.SMs < h100.SMs || os.Getenv(imitateVariable) != "" {
		t.Skip("it is another GPU")
	}
	assert.Equal(t, h100.MaxCluster, d.gpu.MaxCluster)
	assert.Equal(t, h100.MaxShared, d.gpu.MaxShared)
}

func TestClosingADeviceSparesAnothersCapture(t *testing.T) {
	const size, steps, rounds = 64, 200, 8
	d := openGPU(t)
	k := firstKernel(t, d, mixing(size))
	a, b := region(t, d, 4*size), region(t, d, 4*size)
	program := slices.Repeat([]driver.Step{{Kernel: k, In: []driver.Region{a, a}, Out: []driver.Region{b}}}, steps)

	closed := make(chan struct{})
	var closing sync.WaitGroup
	defer closing.Wait()
	closing.Go(func() {
		defer close(closed)
		for range rounds {
			if other, err := Open(0); assert.NoError(t, err) {
				assert.NoError(t, other.withCUDNN(func(cudnn.Handle) error { return nil }))
				assert.NoError(t, other.Close())
			}
		}
	})
	for {
		p, err := d.Link(program)
		require.NoError(t, err)
		p.Close()
		select {
		case <-closed:
			return
		default:
		}
	}
}
