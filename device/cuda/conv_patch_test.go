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

// fewSMs gives each team several turns at the cases here, and some teams fewer than others.
const fewSMs = 3

func convOver(d ir.DType, w ir.Window, batch, in, out int) conformance.Conv {
	return conformance.Conv{Convolution: ir.Convolution{Window: w}, DType: d, Batch: batch, In: in, Out: out}
}

func causalWindow(steps int) ir.Window {
	w := conformance.Window([]int{steps}, []int{3}, 1, 0)
	w.Dilation[0] = 9
	w.Before[0] = 18
	return w
}

func unevenWindow(height, width int) ir.Window {
	w := conformance.Window([]int{height, width}, []int{2, 3}, 1, 2)
	w.Dilation = [3]int{2, 1}
	w.After = [3]int{0, 3}
	return w
}

// patchCases have sizes that fill no tile, product or group of channels.
func patchCases() (cases []conformance.Case) {
	causal, uneven := causalWindow(1203), unevenWindow(27, 32)
	for _, c := range []conformance.Conv{
		square(ir.BFloat16, 3, 37, 64, 64, 3, 1),
		withEpilogue(square(ir.Float16, 2, 23, 40, 56, 3, 1), true),
		withEpilogue(square(ir.BFloat16, 1, 29, 24, 16, 5, 1), false),
		convOver(ir.Float16, causal, 2, 136, 40),
		convOver(ir.BFloat16, uneven, 2, 8, 8),
	} {
		cases = append(cases, c.Forward(), c.DataGrad())
	}
	for _, c := range []conformance.Conv{
		square(ir.BFloat16, 3, 37, 64, 64, 3, 1),
		square(ir.Float32, 2, 51, 64, 72, 3, 1),
		square(ir.Float32, 2, 23, 24, 16, 3, 1),
		convOver(ir.Float16, causal, 2, 136, 40),
	} {
		cases = append(cases, c.FilterGrad())
	}
	leaky := withEpilogue(square(ir.Float16, 2, 51, 4, 24, 4, 2), true)
	leaky.Rectifier.Leak = 0.125
	for _, c := range []conformance.Conv{
		square(ir.BFloat16, 3, 75, 3, 64, 7, 2),
		square(ir.Float16, 2, 61, 3, 32, 3, 2),
		square(ir.BFloat16, 2, 35, 1, 88, 5, 1),
		convOver(ir.Float16, conformance.Window([]int{6, 301}, []int{2, 2}, 1, 0), 1, 2, 8),
		square(ir.Float32, 2, 75, 3, 72, 7, 2),
		withEpilogue(square(ir.Float32, 2, 35, 2, 8, 3, 1), true),
		leaky,
	} {
		cases = append(cases, c.Forward(), c.FilterGrad())
	}
	return append(cases, convOver(ir.BFloat16, conformance.Window([]int{2003}, []int{5}, 2, 2), 2, 1, 40).FilterGrad())
}

// patchJoints meet each kind of loop with both kernels.
func patchJoints() []conformance.Case {
	var none conformance.Guest
	wide := square(ir.BFloat16, 3, 37, 64, 64, 3, 1)
	odd := square(ir.Float16, 3, 23, 40, 72, 3, 1)
	stem := square(ir.BFloat16, 3, 75, 3, 64, 7, 2)
	floatStem := square(ir.Float32, 2, 75, 3, 64, 7, 2)
	narrowStem := square(ir.Float16, 2, 61, 3, 24, 3, 2)
	return []conformance.Case{
		conformance.Joined(none, wide.Forward(), conformance.SampledMoments, true),
		conformance.Joined(conformance.Rectifying, withEpilogue(odd, true).Forward(), conformance.SampledMoments, true),
		conformance.Joined(conformance.InputGradient, wide.DataGrad(), conformance.GradientSums, true),
		conformance.Joined(conformance.Exciting, square(ir.Float16, 3, 23, 72, 24, 3, 1).DataGrad(), conformance.Exciting, false),
		conformance.Joined(conformance.Gating, odd.Forward(), conformance.ScalingToFloat32, false),
		conformance.Joined(none, stem.Forward(), conformance.SampledMoments, true),
		conformance.Joined(none, narrowStem.Forward(), conformance.SampledMoments, true),
		conformance.Joined(conformance.InputGradient, stem.FilterGrad(), none, false),
		conformance.Joined(conformance.InputGradient, narrowStem.FilterGrad(), none, true),
		conformance.Joined(none, floatStem.Forward(), conformance.SampledMoments, true),
		conformance.Joined(conformance.InputGradient, floatStem.FilterGrad(), none, true),
	}
}

// patchesOf returns the candidates of a convolution or a joint.
func patchesOf(d *Device, c conformance.Case) []driver.Candidate {
	if op, ok := c.Task[0].Op.(ir.Joint); ok {
		host, _ := hostOf(op)
		return d.patchCandidates(host)
	}
	return d.patchCandidates(convolutionOf(c.Task[0]))
}

func TestPatchesMatchTheReference(t *testing.T) {
	d := openGPU(t)
	if !hasWGMMA(d.gpu) {
		t.Skip("it needs compute capability 9.0")
	}
	d.gpu.SMs = fewSMs
	for i, c := range append(patchCases(), patchJoints()...) {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			candidates := patchesOf(d, c)
			require.NotEmpty(t, candidates)
			if _, joint := c.Task[0].Op.(ir.Joint); !joint { // which must have an exact one
				candidates = append(candidates, d.directCandidate(convolutionOf(c.Task[0])))
			}
			checkAll(t, d, candidates, c)
		})
	}
}

func TestWhatPatchesRefuse(t *testing.T) {
	gpu := h100
	gpu.SMs = fewSMs
	d := planner(gpu)
	for _, c := range append(patchCases(), patchJoints()...) {
		assert.NotEmpty(t, patchesOf(d, c), c.Name)
	}
	unpadded := convOver(ir.Float16, conformance.Window([]int{40, 40}, []int{3, 3}, 1, 0), 2, 16, 16)
	for name, c := range map[string]conformance.Case{
		"zeros for taps along time": convOver(ir.Float16, conformance.Window([]int{2003}, []int{5}, 2, 2), 2, 1, 40).Forward(),
		"a stride":                  square(ir.Float16, 8, 40, 16, 16, 3, 2).Forward(),
		"a large filter":            square(ir.Float16, 8, 40, 256, 64, 3, 1).Forward(),
		"pixels that no tile owns":  conformance.Joined(conformance.Rectifying, unpadded.Forward(), nil, true),
	} {
		assert.Empty(t, patchesOf(d, c), name)
	}
}
