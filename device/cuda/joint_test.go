package cuda

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// residentCases have sizes that fill no tile, step or group of channels.
func residentCases() (cases []conformance.Case) {
	causal, uneven := causalWindow(203), unevenWindow(17, 22)
	for _, c := range []conformance.Conv{
		square(ir.BFloat16, 3, 19, 24, 152, 1, 1),
		withEpilogue(square(ir.Float16, 2, 23, 136, 40, 1, 1), true),
		withEpilogue(square(ir.BFloat16, 2, 15, 40, 24, 3, 1), false),
		convOver(ir.Float16, causal, 3, 16, 72),
		convOver(ir.BFloat16, uneven, 2, 8, 8),
	} {
		cases = append(cases, c.Forward(), c.DataGrad())
	}
	leaky := withEpilogue(square(ir.Float16, 2, 21, 16, 32, 3, 2), false)
	leaky.Rectifier.Leak = 0.125
	return append(cases, leaky.Forward(), square(ir.BFloat16, 1, 1, 8, 8, 1, 1).Forward(), square(ir.Float16, 2, 13, 32, 64, 1, 2).Forward())
}

func TestResidentConvolutions(t *testing.T) {
	d := openGPU(t)
	if d.gpu.Major < 8 {
		t.Skip("it needs compute capability 8.0")
	}
	d.gpu.SMs = 3 // so that a warp has many turns
	checkOwn(t, everyResidentShape{d}, "resident/", residentCases()...)
}

// everyResidentShape offers all that fit, also for small tensors.
type everyResidentShape struct{ *Device }

func (d everyResidentShape) Candidates(task driver.Task) ([]driver.Candidate, error) {
	c := convolutionOf(task[0])
	return append(d.residentCandidates(c, c.fittingShapes), d.directCandidate(c)), nil
}

// jointCases meet each kind of loop with each kernel that runs loops.
func jointCases() []conformance.Case {
	var (
		none                         conformance.Guest
		moments, normalizing         = conformance.SampledMoments, conformance.Rectifying
		gradientSums, inputsGradient = conformance.GradientSums, conformance.InputGradient
		gating, scaling              = conformance.Gating, conformance.ScalingToFloat32
	)
	widen := square(ir.BFloat16, 3, 19, 24, 152, 1, 1)
	narrow := square(ir.Float16, 2, 23, 136, 40, 1, 1)
	window := square(ir.BFloat16, 2, 15, 40, 24, 3, 1)
	depthwise := squareDepthwise(ir.BFloat16, 3, 21, 152, 3, 1)
	strided := squareDepthwise(ir.Float16, 3, 33, 40, 3, 2)
	causal := conformance.Window([]int{203}, []int{4}, 1, 0)
	causal.Before[0] = 3
	return []conformance.Case{
		conformance.Joined(none, widen.Forward(), moments, true),
		conformance.Joined(normalizing, narrow.Forward(), moments, true),
		conformance.Joined(inputsGradient, narrow.DataGrad(), gradientSums, true),
		conformance.Joined(inputsGradient, widen.DataGrad(), none, true),
		conformance.Joined(gating, withEpilogue(widen, true).Forward(), gating, false),
		conformance.Joined(none, withEpilogue(window, true).Forward(), moments, true),
		conformance.Joined(none, window.DataGrad(), gradientSums, false),
		conformance.Joined(normalizing, square(ir.BFloat16, 2, 1, 8, 8, 1, 1).Forward(), moments, true),
		conformance.Joined(none, matmulCase(ir.Float16, 701, 104, 72, ir.MatMul{TransB: true}, true, false), scaling, true),
		conformance.Joined(normalizing, matmulCase(ir.BFloat16, 701, 48, 72, ir.MatMul{}, true, true), gradientSums, true),
		conformance.Joined(none, depthwise.Forward(), moments, true),
		conformance.Joined(none, depthwise.DataGrad(), gradientSums, true),
		conformance.Joined(none, withEpilogue(strided, true).Forward(), moments, true),
		conformance.Joined(none, strided.DataGrad(), gradientSums, true),
		conformance.Joined(none, squareDepthwise(ir.BFloat16, 3, 17, 72, 5, 1).Forward(), moments, true),
		conformance.Joined(none, squareDepthwise(ir.Float32, 5, 19, 22, 5, 1).DataGrad(), gradientSums, true),
		conformance.Joined(none, squareDepthwise(ir.Float16, 2, 11, 37, 3, 1).Forward(), gating, false),
		conformance.Joined(none, strided.Forward(), scaling, false),
		conformance.Joined(normalizing, depthwise.Forward(), moments, true),
		conformance.Joined(normalizing, strided.Forward(), moments, true),
		conformance.Joined(inputsGradient, depthwise.FilterGrad(), none, true),
		conformance.Joined(inputsGradient, strided.FilterGrad(), none, true),
		conformance.Joined(inputsGradient, squareDepthwise(ir.Float32, 2, 18, 6, 5, 2).FilterGrad(), none, false),
		conformance.Joined(gating, depthwiseOf(ir.Float16, 2, 37, causal).Forward(), none, true),
		conformance.Joined(conformance.Exciting, widen.DataGrad(), conformance.Exciting, false),
		conformance.Twinned(inputsGradient, widen, gradientSums, false),
		conformance.Twinned(inputsGradient, square(ir.Float16, 2, 23, 104, 24, 1, 1), gradientSums, true),
		conformance.Twinned(gating, square(ir.Float16, 3, 17, 16, 72, 1, 1), none, true),
		conformance.Twinned(none, square(ir.BFloat16, 1, 1, 8, 8, 1, 1), none, false),
		conformance.Twinned(none, square(ir.Float16, 2, 21, 40, 56, 1, 1), gating, false),
	}
}

func TestJointsMatchTheReference(t *testing.T) {
	d := openGPU(t)
	d.gpu.SMs = 3 // so that a thread has many turns
	for i, c := range jointCases() {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			candidates := everyJointKernel(d, c.Task[0].Op.(ir.Joint))
			if len(candidates) == 0 {
				require.Less(t, d.gpu.Major, 8)
				t.Skip("it needs compute capability 8.0")
			}
			checkAll(t, d, candidates, c)
		})
	}
}

// everyJointKernel offers the kernels of large tensors for small ones too.
func everyJointKernel(d *Device, op ir.Joint) []driver.Candidate {
	c, _ := hostOf(op)
	if !c.suitsDepthwise() {
		return d.residentCandidates(c, c.fittingShapes)
	}
	return d.depthwiseCandidates(c, everyDepthwiseShape(c, d))
}

func TestSplitJointsMatchTheReference(t *testing.T) {
	d := openGPU(t)
	if d.gpu.Major < 8 {
		t.Skip("it needs compute capability 8.0")
	}
	linear := matmulCase(ir.BFloat16, 75, 200, 72, ir.MatMul{TransB: true}, true, false)
	for i, c := range []conformance.Case{
		conformance.Joined(nil, linear, conformance.Gating, false),
		conformance.Joined(nil, linear, conformance.Exciting, true),
		conformance.Joined(nil, withEpilogue(square(ir.Float16, 1, 7, 136, 37, 3, 1), true).Forward(), conformance.Rectifying, true),
		conformance.Joined(nil, square(ir.Float16, 2, 13, 24, 46, 3, 2).Forward(), conformance.ScalingToFloat32, false),
	} {
		host, _ := hostOf(c.Task[0].Op.(ir.Joint))
		t.Run(fmt.Sprint(i), func(t *testing.T) { checkAll(t, d, d.splitCandidates(host), c) })
	}
}

func TestWhichTwinsAreTaken(t *testing.T) {
	d := planner(h100)
	twinned := func(batch, in, out, kernel int) ir.Joint {
		return conformance.Twinned(nil, square(ir.BFloat16, batch, 56, in, out, kernel, 1), nil, false).Task[0].Op.(ir.Joint)
	}
	assert.NotEmpty(t, d.jointCandidates(twinned(64, 24, 144, 1)))
	otherInput := twinned(64, 24, 144, 1)
	otherInput.Twin = twinned(64, 32, 144, 1).Twin
	for name, op := range map[string]ir.Joint{
		"a window":              twinned(64, 16, 16, 3),
		"tensors in the cache":  twinned(4, 24, 144, 1),
		"a large filter":        twinned(64, 128, 1024, 1),
		"another layer's input": otherInput,
	} {
		assert.Empty(t, d.jointCandidates(op), name)
	}
}

func TestLoopsThatNoKernelRunsAreRefused(t *testing.T) {
	d := planner(h100)
	core := square(ir.BFloat16, 200, 9, 16, 24, 1, 1).Forward()
	after := func(store func(l *conformance.Loop, x int)) conformance.Guest {
		return func(d ir.DType, pixels, channels int) *conformance.Loop {
			l := conformance.NewLoop(pixels, channels)
			store(l, l.Input(d))
			return l
		}
	}
	for name, guest := range map[string]conformance.Guest{
		"maxima":        after(func(l *conformance.Loop, x int) { l.Reduce(ir.Max, ir.Float32, x, 0) }),
		"sums of rows":  after(func(l *conformance.Loop, x int) { l.Reduce(ir.Add, ir.Float32, x, 1) }),
		"one sum":       after(func(l *conformance.Loop, x int) { l.Reduce(ir.Add, ir.Float32, x, 0, 1) }),
		"folds":         after(func(l *conformance.Loop, x int) { l.Store(l.Fold(ir.Add, x, 1)) }),
		"truths":        after(func(l *conformance.Loop, x int) { l.Store(l.Apply(ir.Less, x, x)) }),
		"indices":       after(func(l *conformance.Loop, _ int) { l.Store(l.Cast(ir.Float32, l.Index(ir.Int32, 0, 24, 1))) }),
		"row's operand": after(func(l *conformance.Loop, x int) { l.Store(l.Apply(ir.Add, x, l.Load(l.Operand(ir.Float32, 16200, 1)))) }),
		"last pixel":    after(func(l *conformance.Loop, _ int) { l.Store(l.Load(ir.Access{Offset: 16199 * 24, Strides: []int{0, 1}})) }),
	} {
		assert.False(t, d.Supports(conformance.Joined(nil, core, guest, true).Task[0]), name)
	}
	assert.True(t, d.Supports(conformance.Joined(nil, core, after(func(l *conformance.Loop, x int) { l.Store(x) }), true).Task[0]))
	window := square(ir.BFloat16, 200, 9, 16, 24, 3, 1).Forward()
	assert.False(t, d.Supports(conformance.Joined(conformance.Rectifying, window, nil, true).Task[0]), "a loop before a window")
	unpadded := depthwiseOf(ir.BFloat16, 200, 32, conformance.Window([]int{10, 10}, []int{3, 3}, 1, 0)).Forward()
	assert.False(t, d.Supports(conformance.Joined(conformance.Rectifying, unpadded, nil, true).Task[0]), "pixels that no tile owns")
}
