package cuda

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

func TestConformance(t *testing.T) {
	conformance.New(openGPU(t)).Run(t, "Fused", "MatMul", "Conv", "ConvDataGrad", "ConvFilterGrad",
		"Windows", "LongSums", "Pool", "Gather", "Scatter", "Cumulate", "ArgSort", "CrossEntropy", "CTC")
}

func TestRNNConformance(t *testing.T) {
	s := conformance.New(openGPU(t))
	s.Without = []ir.DType{ir.Float64}
	s.Run(t, "RNN", "RNNGrad")
}

func TestLargeTensors(t *testing.T) {
	s := conformance.New(openGPU(t))
	for _, d := range []ir.DType{ir.Float32, ir.Float16, ir.BFloat16, ir.Float64, ir.Int8, ir.Int64} {
		t.Run(d.String(), func(t *testing.T) {
			s.Check(t, conformance.LargeLoops(d)...)
			if d.IsFloat() {
				s.Check(t, largeOthers(d)...)
			}
		})
	}
	s.Check(t, conformance.ManyParameters(), conformance.Moments(ir.BFloat16, 1, []int{175001, 24}, 0))
}

func TestRichLoops(t *testing.T) {
	s := conformance.New(openGPU(t))
	for _, d := range []ir.DType{ir.Float32, ir.BFloat16, ir.Float64, ir.Int8} {
		t.Run(d.String(), func(t *testing.T) { s.Check(t, conformance.RichLoops(d)...) })
	}
}

func TestTensorCoreConvolutions(t *testing.T) {
	s := conformance.New(openGPU(t))
	s.Only = func(name string) bool { return !strings.HasPrefix(name, "cu") && name != "direct" }
	for _, d := range []ir.DType{ir.Float16, ir.BFloat16} {
		t.Run(d.String(), func(t *testing.T) { s.Check(t, tensorCoreCases(d)...) })
	}
	if s.Device.(*Device).gpu.Major >= 8 {
		require.NotEmpty(t, s.Ran())
	}
}

// A ReLU that turned NaN into zero would hide a diverged model.
func TestEpiloguesKeepNaN(t *testing.T) {
	s := conformance.New(openGPU(t))
	for _, d := range []ir.DType{ir.Float32, ir.Float16} {
		for _, c := range []conformance.Case{
			matmulCase(d, 64, 64, 64, ir.MatMul{ReLU: true}, true, false),
			withEpilogue(square(d, 2, 8, 32, 32, 3, 1), false).Forward(),
			withEpilogue(square(d, 2, 8, 3, 32, 3, 1), true).Forward(),
		} {
			s.Check(t, c.With(func(_ *rand.Rand, in []ir.Array) { in[ir.BiasOperand].SetFloat(3, math.NaN()) }))
		}
	}
}
