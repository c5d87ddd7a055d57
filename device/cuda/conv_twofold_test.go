package cuda

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/kernelbench"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
	"github.com/volute-ml/volute/internal/testing/reference"
)

func openHopper(t *testing.T) *Device {
	d := openGPU(t)
	if d.gpu.Major != 9 {
		t.Skip("needs a Hopper GPU")
	}
	return d
}

func twofoldCases() []conformance.Case {
	dilated := square(ir.Float32, 3, 11, 20, 36, 3, 2)
	dilated.Dilation = [3]int{2, 3}
	dilated.Before = [3]int{4, 1}
	line := conformance.Conv{DType: ir.Float32, Batch: 2, In: 48, Out: 16}
	line.Window = conformance.Window([]int{301}, []int{7}, 3, 2)

	var cases []conformance.Case
	for _, c := range []conformance.Conv{
		withEpilogue(square(ir.Float32, 3, 13, 36, 140, 3, 1), true),
		withEpilogue(square(ir.Float32, 3, 5, 260, 68, 3, 1), true),
		withEpilogue(square(ir.Float32, 2, 15, 72, 40, 3, 2), false),
		square(ir.Float32, 3, 9, 64, 128, 1, 2),
		dilated,
		line,
	} {
		cases = append(cases, directions(c)...)
	}
	stem := withEpilogue(square(ir.Float32, 2, 23, 3, 40, 7, 2), true)
	line.In = 11
	return append(cases,
		stem.Forward(), stem.FilterGrad(), line.Forward(), line.FilterGrad(),
		matmulCase(ir.Float32, 701, 612, 652, ir.MatMul{TransB: true, ReLU: true}, true, true),
		matmulCase(ir.Float32, 701, 612, 652, ir.MatMul{}, true, true),
		matmulCase(ir.Float32, 652, 612, 701, ir.MatMul{TransA: true}, false, false))
}

func TestTwofoldConvolutions(t *testing.T) {
	cases := twofoldCases()
	for i := range cases {
		cases[i].Slack = 1 // none of that which transforms need
	}
	d := openHopper(t)
	checkOwn(t, d, "twofold/", cases...)
	stem := withEpilogue(square(ir.Float32, 2, 23, 3, 72, 7, 2), true)
	checkOwn(t, d, "tf32/", stem.Forward(), stem.FilterGrad(), square(ir.Float32, 3, 13, 36, 140, 3, 1).FilterGrad())
}

// scaling returns c with its first two operands multiplied by factors.
func scaling(c conformance.Case, factors ...float64) conformance.Case {
	return c.Named("times-%v", factors).With(func(_ *rand.Rand, in []ir.Array) {
		for k, factor := range factors {
			for i := range in[k].Shape.Size() {
				in[k].SetFloat(i, in[k].Float(i)*factor)
			}
		}
	})
}

func TestTwofoldKeepsTheRangeOfFloat32(t *testing.T) {
	containing := func(c conformance.Case, operand int, value float64) conformance.Case {
		return c.Named("%v-in-%d", value, operand).With(func(_ *rand.Rand, in []ir.Array) {
			in[operand].SetFloat(in[operand].Shape.Size()/2, value)
		})
	}
	var cases []conformance.Case
	for _, c := range directions(square(ir.Float32, 2, 9, 64, 64, 1, 1)) {
		c.Slack = 1
		cases = append(cases, scaling(c, 1e-37, 1e37), scaling(c, 1e37, 1e-36), scaling(c, 1e18, 1e18))
		for operand := range 2 {
			cases = append(cases,
				containing(c, operand, math.Inf(-1)),
				containing(c, operand, math.NaN()),
				containing(scaling(c, 0.25, 0.25), operand, math.MaxFloat32))
		}
	}
	checkOwn(t, openHopper(t), "twofold/", cases...)
}

// Tensor cores truncate, which shows most in a long sum of positive terms.
func TestTwofoldRoundsLikeFloat32(t *testing.T) {
	const limit = 1e-6 // of the errors' root mean square, over that of the results
	d := openHopper(t)
	for _, c := range []conformance.Case{
		square(ir.Float32, 2, 14, 64, 64, 3, 1).Forward(),
		square(ir.Float32, 1, 6, 512, 64, 3, 1).Forward(),
		square(ir.Float32, 8, 56, 16, 16, 3, 1).FilterGrad(),
	} {
		for name, span := range map[string]kernelbench.Span{"signed": {Low: -1, High: 1}, "positive": {Low: 0, High: 1}} {
			call := c.Task[0]
			rng := rand.New(rand.NewPCG(1, 1))
			in := kernelbench.Data(rng, c.Task)
			span.Fill(rng, in[0])
			span.Fill(rng, in[1])
			want, err := reference.Eval(call.Op, in...)
			require.NoError(t, err)
			first, second := holding(t, d, in[0].Data), holding(t, d, in[1].Data)
			t.Run(c.Name+"/"+name, func(t *testing.T) {
				eachCandidate(t, d, c, func(t *testing.T, candidate driver.Candidate, k driver.Kernel) {
					if !strings.HasPrefix(candidate.Name, "twofold/") {
						return
					}
					result := region(t, d, call.Out[0].Bytes())
					require.NoError(t, link(t, d, convStep(t, d, k, first, second, result)).Run())
					assert.Less(t, relativeError(contents[float32](t, result), want[0].Floats()), limit)
				})
			})
		}
	}
}

func relativeError(got []float32, want []float64) float64 {
	var errors, results float64
	for i, w := range want {
		errors = math.Hypot(errors, float64(got[i])-w)
		results = math.Hypot(results, w)
	}
	return errors / results
}
