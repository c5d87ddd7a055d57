package cuda

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/volute-ml/volute/device/cuda/internal/cudnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

func depthwiseOf(d ir.DType, batch, channels int, w ir.Window) conformance.Conv {
	return conformance.Conv{Convolution: ir.Convolution{Window: w, Groups: channels}, DType: d, Batch: batch, In: channels, Out: channels}
}

func squareDepthwise(d ir.DType, batch, size, channels, kernel, stride int) conformance.Conv {
	return depthwiseOf(d, batch, channels, square(d, batch, size, channels, channels, kernel, stride).Window)
}

func depthwiseCases() []conformance.Case {
	causal := conformance.Window([]int{203}, []int{4}, 1, 0)
	causal.Dilation[0] = 9
	causal.Before[0] = 27
	same := conformance.Window([]int{18, 13}, []int{3, 3}, 2, 0)
	same.After = [3]int{1, 2}
	dilated := conformance.Window([]int{5, 23}, []int{3, 3}, 1, 7)
	dilated.Dilation = [3]int{6, 2}
	uneven := conformance.Window([]int{17, 22}, []int{2, 5}, 1, 4)
	uneven.Stride = [3]int{3, 2}
	sparse := conformance.Window([]int{21, 20}, []int{3, 3}, 2, 2)
	sparse.Dilation = [3]int{2, 3}

	spaced := conformance.Window([]int{23, 31}, []int{5, 4}, 1, 3)
	spaced.Dilation = [3]int{2, 3}

	var cases []conformance.Case
	for _, c := range []conformance.Conv{
		squareDepthwise(ir.BFloat16, 1, 13, 148, 3, 1),
		squareDepthwise(ir.Float32, 5, 39, 22, 3, 2),
		withEpilogue(squareDepthwise(ir.Float16, 3, 33, 40, 5, 2), true),
		withEpilogue(squareDepthwise(ir.BFloat16, 3, 17, 72, 7, 1), false),
		squareDepthwise(ir.Float32, 9, 5, 76, 5, 1),
		depthwiseOf(ir.Float16, 3, 40, conformance.Window([]int{201}, []int{31}, 1, 15)),
		depthwiseOf(ir.BFloat16, 1, 24, spaced),
		depthwiseOf(ir.Float16, 2, 6, conformance.Window([]int{25, 3}, []int{9, 1}, 1, 1)),
		depthwiseOf(ir.BFloat16, 2, 37, causal),
		depthwiseOf(ir.Float32, 2, 12, same),
		depthwiseOf(ir.BFloat16, 2, 8, dilated),
		depthwiseOf(ir.Float32, 2, 1, uneven),
	} {
		cases = append(cases, directions(c)...)
	}
	c := depthwiseOf(ir.Float32, 2, 12, sparse)
	cases = append(cases, c.Forward(), c.FilterGrad())

	// The last pixel lies in one window, and so in one tap's sum.
	for _, kernel := range []int{3, 5} {
		c := depthwiseOf(ir.Float32, 9, 76, conformance.Window([]int{9, 9}, []int{kernel, kernel}, 1, 0)).FilterGrad()
		cases = append(cases, c.With(func(_ *rand.Rand, in []ir.Array) { in[0].SetFloat(in[0].Shape.Size()-1, math.Inf(1)) }))
	}
	return cases
}

func TestDepthwiseConvolutions(t *testing.T) {
	d := openGPU(t)
	d.gpu.SMs = 1 // so that a block has many turns
	checkOwn(t, everyShape{d}, "depthwise/", depthwiseCases()...)
}

// everyShape offers the depthwise kernels of large tensors for small ones too.
type everyShape struct{ *Device }

func (d everyShape) Candidates(task driver.Task) ([]driver.Candidate, error) {
	c := convolutionOf(task[0])
	return append(d.depthwiseCandidates(c, everyDepthwiseShape(c, d.Device)), d.directCandidate(c)), nil
}

func everyDepthwiseShape(c convolution, d *Device) []depthwiseShape {
	shapes := []depthwiseShape{c.largeShape()}
	if c.Direction != cudnn.FilterGrad {
		shapes = append(shapes, c.smallShape())
	}
	if c.guests.Before != nil {
		shapes = append(shapes, c.broadShape())
	}
	if c.suitsStaging(d.gpu) {
		shapes = append(shapes, c.stagedShape())
	}
	return shapes
}
