package cuda

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// streamedCases have sizes that fill no tile, step or group of channels.
func streamedCases() (cases []conformance.Case) {
	for _, c := range []conformance.Conv{
		square(ir.BFloat16, 3, 19, 136, 200, 1, 1),
		withEpilogue(square(ir.Float16, 3, 17, 72, 136, 3, 1), true),
		withEpilogue(square(ir.BFloat16, 150, 2, 24, 16, 5, 1), false),
		convOver(ir.Float16, causalWindow(403), 2, 136, 40),
		convOver(ir.BFloat16, unevenWindow(17, 22), 2, 8, 8),
	} {
		cases = append(cases, c.Forward(), c.DataGrad())
	}
	leaky := withEpilogue(square(ir.Float16, 2, 41, 40, 72, 3, 2), false)
	leaky.Rectifier.Leak = 0.125
	uneven := convOver(ir.BFloat16, unevenWindow(47, 52), 2, 16, 24)
	uneven.Stride = [3]int{3, 2}
	return append(cases,
		leaky.Forward(), uneven.Forward(), square(ir.Float16, 3, 30, 64, 128, 1, 2).Forward(), square(ir.BFloat16, 1, 1, 8, 8, 1, 1).Forward(),
		matmulCase(ir.Float16, 701, 104, 264, ir.MatMul{TransB: true, ReLU: true}, true, true),
		matmulCase(ir.BFloat16, 701, 264, 72, ir.MatMul{}, true, true))
}

func streamedJoints() []conformance.Case {
	window := square(ir.Float16, 3, 17, 72, 136, 3, 1)
	pointwise := square(ir.BFloat16, 3, 19, 136, 200, 1, 1)
	return []conformance.Case{
		conformance.Joined(nil, withEpilogue(window, true).Forward(), conformance.SampledMoments, true),
		conformance.Joined(nil, square(ir.BFloat16, 2, 41, 40, 72, 3, 2).Forward(), conformance.SampledMoments, true),
		conformance.Joined(nil, pointwise.Forward(), conformance.SampledMoments, true),
		conformance.Joined(nil, window.DataGrad(), conformance.GradientSums, true),
		conformance.Joined(nil, pointwise.DataGrad(), conformance.GradientSums, false),
		conformance.Joined(nil, pointwise.Forward(), conformance.Exciting, false),
		conformance.Joined(nil, window.Forward(), conformance.ScalingToFloat32, false),
		conformance.Joined(nil, matmulCase(ir.BFloat16, 701, 248, 200, ir.MatMul{TransB: true}, true, false), conformance.Gating, false),
	}
}

// convolutionIn returns that of a convolution, a product or a joint.
func convolutionIn(t *testing.T, c conformance.Case) convolution {
	call := c.Task[0]
	op, joined := call.Op.(ir.Joint)
	if !joined {
		op.Core = ir.Part{Op: call.Op, In: call.In, Out: call.Out}
	}
	host, ok := hostOf(op)
	require.True(t, ok)
	return host
}

// everyStreamedShape returns small tiles for each crew, with the filter kept and not, and the tuner's first choice.
func everyStreamedShape(gpu cu.GPU, c convolution) []streamed {
	shapes := c.streamedShapes(gpu)[:1]
	for _, crew := range streamedCrews {
		for _, keep := range []bool{false, true} {
			if t, ok := (streamed{convolution: c, streamedCrew: crew}).shaped(gpu, 72, keep); ok && (!keep || crew.width == 2) {
				shapes = append(shapes, t)
			}
		}
	}
	return shapes
}

func TestStreamedConvolutionsMatchTheReference(t *testing.T) {
	d := openGPU(t)
	if !hasWGMMA(d.gpu) {
		t.Skip("it needs compute capability 9.0")
	}
	d.gpu.SMs = fewSMs
	for i, c := range append(streamedCases(), streamedJoints()...) {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			host := convolutionIn(t, c)
			require.True(t, d.suitsStreamed(host))
			candidates := d.candidatesOfStreamed(everyStreamedShape(d.gpu, host))
			candidates[0].Trusted = true // the suite wants one
			checkAll(t, d, candidates, c)
		})
	}
}

func TestWhatStreamingRefuses(t *testing.T) {
	d := planner(h100)
	image := square(ir.Float16, 8, 40, 64, 64, 3, 1)
	require.NotEmpty(t, d.streamedCandidates(convolutionIn(t, image.Forward())))
	farBack := causalWindow(4000)
	farBack.Dilation[0] = 64
	farBack.Before[0] = 128
	wideSpan := conformance.Window([]int{4000}, []int{3}, 1, 127)
	wideSpan.Dilation[0] = 128
	for name, c := range map[string]conformance.Case{
		"float32":                    square(ir.Float32, 8, 40, 64, 64, 3, 1).Forward(),
		"rows that are not aligned":  square(ir.Float16, 8, 40, 68, 64, 3, 1).Forward(),
		"a strided gradient":         square(ir.Float16, 8, 40, 64, 64, 3, 2).DataGrad(),
		"the filter's gradient":      image.FilterGrad(),
		"a loop before it":           conformance.Joined(conformance.Rectifying, image.Forward(), nil, true),
		"a stride past the engine's": square(ir.Float16, 64, 90, 64, 64, 3, 9).Forward(),
		"padding past the engine's":  convOver(ir.Float16, farBack, 2, 64, 64).Forward(),
		"a window past the engine's": convOver(ir.Float16, wideSpan, 2, 64, 64).Forward(),
	} {
		assert.Empty(t, d.streamedCandidates(convolutionIn(t, c)), name)
	}
}

func TestStreamedShapesFitTheCard(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	size := func(most int) int { return 1 + rng.IntN(1<<rng.IntN(most)) }
	for range 300 {
		c := square(ir.BFloat16, size(9), size(8), chunkElements*size(10), chunkElements*size(12), 1+2*rng.IntN(2), 1).Forward()
		if rng.IntN(2) == 0 {
			c = conformance.Joined(nil, c, conformance.SampledMoments, true)
		}
		shapes := convolutionIn(t, c).streamedShapes(h100)
		require.NotEmpty(t, shapes, c.Name)
		for _, s := range shapes {
			assert.LessOrEqual(t, s.sharedBytes(), h100.MaxShared, c.Name)
			assert.LessOrEqual(t, s.columns(), s.mostColumns(), c.Name)
			assert.LessOrEqual(t, s.parts, s.tiles(), c.Name)
			if len(s.guests.After.Sums()) > 0 {
				assert.LessOrEqual(t, s.turns()/s.shifts*s.passes(), maxTerms, c.Name)
			}
		}
	}
}
