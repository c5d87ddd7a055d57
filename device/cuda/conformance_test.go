package cuda

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

func TestConformance(t *testing.T) {
	conformance.New(openGPU(t)).Run(t, "Fused", "MatMul", "Conv", "ConvDataGrad", "ConvFilterGrad",
		"Pool", "Gather", "Scatter", "Cumulate", "ArgSort", "CrossEntropy", "CTC")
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
			s.Check(t, largeLoops(d)...)
			if d.IsFloat() {
				s.Check(t, largeOthers(d)...)
			}
		})
	}
	s.Check(t, manyParameters())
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

// everyFunction applies all functions that take d.
func everyFunction(d ir.DType) conformance.Case {
	l := conformance.NewLoop(3)
	operands := []int{l.Input(d), l.Input(d)}
	for fn := ir.Neg; fn < ir.Uniform; fn++ {
		if fn.Accepts(d) {
			l.Store(l.Apply(fn, operands[:fn.Arity()]...))
		}
	}
	l.Store(l.Cast(ir.BFloat16, operands[0]))
	l.Next(50, 3).Reduce(ir.Min, d, l.Cast(d, l.Input(ir.Float16)), 0)
	return l.Case()
}

func TestEveryKernelCompiles(t *testing.T) {
	const half, huge = ir.Float16, 1 << 20
	cases := slices.Concat(largeOthers(half), []conformance.Case{
		everyFunction(ir.Float32), everyFunction(ir.Float64), everyFunction(ir.Int8), everyFunction(ir.Uint64), everyFunction(ir.Bool),
		updating(200001, 10, 65536), normalizing(half, huge, huge), moments(half, 1, []int{huge, 64}, 0),
		moments(ir.Float64, 1, []int{4, huge}, 1), transposing(half, half, 3, 70, 45, true), masking(half, 700, 650),
		square(half, 1, 4, 64, 32, 3, 1).Forward(), square(half, 1, 9, 3, 64, 7, 2).Forward(), square(half, 1, 9, 3, 64, 7, 2).FilterGrad(),
		square(ir.Float64, huge, 64, 8, 8, 3, 2).FilterGrad(),
		conformance.Of(ir.Gather{}, ir.TypeOf(half, 1, 96, 128), ir.TypeOf(ir.Int32, 1, 50, 1)),
		conformance.Of(ir.Scatter{N: 9}, ir.TypeOf(ir.Bool, 2, 5, 3), ir.TypeOf(ir.Int64, 2, 5, 3)),
		conformance.Of(ir.CTC{Gradient: true}, ir.TypeOf(ir.Float32, 9, 2, 5), ir.TypeOf(ir.Int32, 2, 3), ir.TypeOf(ir.Int32, 2), ir.TypeOf(ir.Int32, 2)),
	})
	turing := cu.GPU{Name: "T4", Major: 7, Minor: 5, SMs: 40, MaxShared: 64 << 10}
	for d, cases := range map[*Device][]conformance.Case{offline(t): cases, offlineAs(t, turing): largeOthers(ir.BFloat16)[:1]} {
		for _, c := range cases {
			candidates, err := d.Candidates(c.Task)
			require.NoError(t, err)
			for _, candidate := range candidates {
				if !strings.HasPrefix(candidate.Name, "cublas") {
					_, err := candidate.Build()
					require.NoError(t, err, "%s of %v", candidate.Name, c)
				}
			}
		}
	}
}
