package cuda

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/nvrtc"
	"github.com/volute-ml/volute/device/cuda/internal/rnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/cells"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// This compiles one small kernel of each kind that a card is offered. It needs NVRTC, but
// no GPU.
func TestEveryArchitectureCompiles(t *testing.T) {
	loadNVRTC(t)
	for i, gpu := range []cu.GPU{p100, v100, t4, a100, a10, h100, b200, rtx5080} {
		t.Run(fmt.Sprint("sm_", gpu.Capability()), func(t *testing.T) {
			if !nvrtc.Knows(gpu.Capability()) {
				t.Skip("this NVRTC does not list it")
			}
			t.Parallel()
			d := offlineAs(t, gpu)
			half := []ir.DType{ir.BFloat16, ir.Float16}[i%2]
			if !d.multiplies(half) {
				half = ir.Float16
			}
			buildOwn(t, d, smallCases(half))
			buildOwn(t, d, smallAttentions(d, half))
			buildRecurrent(t, d, half)
			buildScans(t, d, half)
			requireKernels(t, awaitCompiler(t, d), offeredKernels(t, d))
		})
	}
}

// offeredKernels lists the entry points that a device has a use for.
func offeredKernels(t *testing.T, d *Device) []string {
	return slices.DeleteFunc(kernelNames(t), func(name string) bool {
		if strings.HasPrefix(name, "attention") {
			return d.gpu.Major < 8
		}
		switch name {
		case "conv_thin", "conv_thin_filter_grad", "conv_split", "conv_resident":
			return d.gpu.Major < 8
		case "conv_twofold", "twofold_pack", "conv_patch", "conv_patch_filter_grad", "conv_streamed":
			return !hasWGMMA(d.gpu)
		case "advance":
			return d.cuda < cu.ConditionalsSince
		default:
			return false
		}
	})
}

func smallCases(half ir.DType) []conformance.Case {
	const joinable = 184 // the side of an image of 8 channels that reaches minJoined
	l := conformance.NewLoop(50, 3)
	l.Reduce(ir.Max, ir.Float32, l.Cast(ir.BFloat16, l.Input(ir.Float16)), 0)
	thin := square(half, 1, 9, 3, 16, 1, 1)
	halving := ir.Pooling{Window: conformance.Window([]int{8, 8}, []int{2, 2}, 2, 0), Fn: ir.Add}
	return []conformance.Case{
		l.Case(),
		conformance.Ranging(half, []int{9001, 7}, 0),
		thin.Forward(),
		thin.FilterGrad(),
		square(half, 1, 96, 1, 8, 3, 1).Forward(),
		square(half, 1, 96, 1, 8, 3, 1).FilterGrad(),
		squareDepthwise(half, 1, 4, 8, 3, 1).Forward(),
		depthwiseOf(half, 1, 8, conformance.Window([]int{20}, []int{17}, 1, 0)).FilterGrad(),
		square(ir.Float32, 1, 4, 64, 16, 1, 1).Forward(),
		square(half, 1, 4, 256, 32, 1, 1).Forward(),
		matmulCase(half, 2048, 512, 512, ir.MatMul{}, false, false),
		conformance.Joined(conformance.Rectifying, square(half, 1, joinable, 8, 8, 1, 1).Forward(), conformance.SampledMoments, true),
		conformance.Joined(conformance.Rectifying, squareDepthwise(half, 1, joinable, 8, 3, 1).Forward(), conformance.SampledMoments, true),
		conformance.Twinned(nil, square(half, 32, joinable, 8, 8, 1, 1), nil, false),
		matmulCase(ir.Float32, 8, 8, 8, ir.MatMul{}, false, false),
		embeddingGrad(ir.Float32, 256, 9, 8),
		conformance.Of(ir.Pool{Pooling: ir.Pooling{Window: thin.Window, Fn: ir.Max}}, ir.TypeOf(half, 1, 9, 9, 8)),
		conformance.Of(ir.PoolGrad{Pooling: halving}, ir.TypeOf(half, 1, 4, 4, 8)),
		conformance.Of(ir.Gather{}, ir.TypeOf(half, 1, 96, 128), ir.TypeOf(ir.Int32, 1, 50, 1)),
		conformance.Of(ir.CrossEntropy{}, ir.TypeOf(half, 2, 9), ir.TypeOf(ir.Int64, 2)),
		conformance.Of(ir.ArgSort{}, ir.TypeOf(half, 1, 8, 1)),
		conformance.Of(ir.Cumulate{Fn: ir.Add}, ir.TypeOf(half, 1, 8, 1)),
		smallCTC(),
	}
}

// buildRecurrent asks for the general kernels and each kind of team.
func buildRecurrent(t *testing.T, d *Device, half ir.DType) {
	b := &builder{Device: d}
	if d.cuda >= cu.ConditionalsSince {
		b.function(advanceSource())
	}
	b.copier()
	const steps, batch = 131, 8
	for i, s := range []rnn.Shape{
		{Team: rnn.Solo, Units: 16, Rows: 1},
		{Team: rnn.Cluster, Units: 8, Rows: 8},
		{Team: rnn.Grid, Units: 8, Rows: 1},
		{Team: rnn.Grid, Units: 8, Rows: 8},
	} {
		task, err := newRNNTask(stackOf(ir.Elman, []ir.DType{ir.Float32, half}[min(i, 1)], 1, 16, steps, batch, 8).Case().Task)
		require.NoError(t, err)
		task.TF32 = i == 0 && d.gpu.Major >= 8
		sweeps := task.Sweeps().All
		if i == 1 {
			generalKernel(b, sweeps[0], batch, true)
			generalKernel(b, sweeps[1], batch, false)
			b.vectorGradients(task)
		}
		s.Subtiles, s.Windows = 1, 1
		designs := rnn.Designs(sweeps, steps, batch, d.chip())
		at := slices.IndexFunc(designs, func(d rnn.Design) bool { return d.Shape == s })
		require.Equal(t, d.gpu.Major >= 8 && (s.Team != rnn.Cluster || d.chip().MaxCluster > 0), at >= 0, "%v", s)
		if at >= 0 {
			persistentSweep(b, designs[at].Kernels[i%2], batch, 1)
		}
	}
}

// buildScans asks for a kernel of each kind for users' cells.
func buildScans(t *testing.T, d *Device, half ir.DType) {
	rowsOf := func(name string) *rnn.Rows {
		at := slices.IndexFunc(cells.Known, func(c cells.Cell) bool { return c.Name == name })
		c := conformance.Scans(cells.Known[at], cells.Size{Steps: 131, Batch: 2, Input: 3, Hidden: 16}, half)[0]
		rows, err := rnn.NewRows(c.Task[0].Op.(ir.FusedScan))
		require.NoError(t, err)
		return rows
	}
	unweighted := rowsOf("min-gru")
	threads, err := rnn.ThreadKernels(unweighted, d.chip())
	require.NoError(t, err)

	blocks, err := rnn.BlockKernels(rowsOf("lstm"), false, d.chip())
	if d.gpu.Major < 8 {
		require.Error(t, err, "a product needs tensor cores")
		blocks, err = rnn.BlockKernels(unweighted, false, d.chip())
	}
	require.NoError(t, err)
	largest := slices.MaxFunc(blocks, func(a, b rnn.Blocks) int { return a.Team - b.Team })

	for _, c := range []driver.Candidate{d.threadScan(threads[0]), d.blockScan(largest)} {
		_, err := c.Build()
		require.NoError(t, err)
	}
}
