package cuda

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// attentionSuite skips the test on a card that leaves attention to its composed form.
func attentionSuite(t *testing.T) *conformance.Suite {
	d := openGPU(t)
	if d.gpu.Major < 8 {
		t.Skip("attention's kernels need compute capability 8.0")
	}
	s := conformance.New(d)
	s.Without = []ir.DType{ir.Float64}
	return s
}

// selfAttention has a gradient.
func selfAttention(d ir.DType, batch, heads, steps, width int) conformance.Attention {
	return conformance.Attention{DType: d, Gradient: true, AttentionDims: ir.AttentionDims{
		Batch: batch, Queries: steps, Keys: steps, Heads: heads, KeyHeads: heads, Width: width, ValueWidth: width,
	}}
}

func TestAttentionConformance(t *testing.T) {
	s := attentionSuite(t)
	s.Without = append(s.Without, ir.BFloat16) // whose kernels are float16's, and are checked at the usual widths
	s.Run(t, "Attention")
}

// usualAttentions have the widths that models do.
func usualAttentions(d ir.DType) []conformance.Case {
	of := func(width int, change func(a *conformance.Attention)) conformance.Case {
		a := selfAttention(d, 2, 2, 203, width)
		change(&a)
		return a.Case()
	}
	joined := func(a *conformance.Attention) { // as one projection yields them
		width := a.Heads * a.Width
		for i := range 3 {
			a.Places[ir.AttentionQuery+i] = ir.Place{
				Shape:   ir.Shape{a.Batch, a.Keys, a.Heads, a.Width},
				Strides: []int{3 * width, a.Batch * 3 * width, a.Width, 1},
				Offset:  i * width,
			}
		}
	}
	// The last key is in a tile with queries that must not see it.
	lastSpoilt := func(_ *rand.Rand, in []ir.Array) {
		for _, a := range []ir.Array{in[ir.AttentionKey], in[ir.AttentionValue]} {
			a.SetFloat(a.Shape.Size()-1, math.NaN())
		}
	}
	// All weights are then equal, which one number for the softmax's peak and total would lose.
	penalized := func(_ *rand.Rand, in []ir.Array) {
		for i := range in[ir.AttentionBias].Shape.Size() {
			in[ir.AttentionBias].SetFloat(i, -0x1p127)
		}
	}
	floatBias := of(64, func(a *conformance.Attention) { a.Bias = &[3]bool{true} })
	for _, call := range floatBias.Task {
		call.In[ir.AttentionBias].DType = ir.Float32
	}
	floatBias.Task[1].Out[ir.AttentionBias].DType = ir.Float32
	floatBias.Coarsest = d
	return []conformance.Case{
		of(64, joined).Named("joined"),
		of(64, func(a *conformance.Attention) { a.Dropout, a.Lengths = 0.1, true }).Named("dropout-lengths"),
		of(64, func(a *conformance.Attention) { a.Causal, a.KeyHeads = true, 1 }).Named("causal-shared"),
		of(64, func(a *conformance.Attention) { a.Causal, a.Keys = true, 204 }).With(lastSpoilt).Named("unseen-nan"),
		floatBias.With(penalized).Named("huge-penalty"),
		of(32, func(a *conformance.Attention) { a.Queries, a.Keys = 31, 29 }).Named("short"),
		of(64, func(a *conformance.Attention) { a.Bias, a.Queries = &[3]bool{false, true}, 300 }).Named("bias-of-keys"),
		of(64, func(a *conformance.Attention) { a.Keys, a.Dropout = 1, 0.3 }).Named("one-key"),
		of(36, func(*conformance.Attention) {}).Named("half-chunks"),
		of(18, func(a *conformance.Attention) { a.Queries = 40 }).Named("quarter-chunks"),
		of(128, func(a *conformance.Attention) { a.Batch = 1 }).Named("wide"),
		of(72, func(a *conformance.Attention) { a.ValueWidth, a.Mask = 48, &[3]bool{true, false, true} }).Named("unequal"),
		of(160, func(a *conformance.Attention) { a.Batch, a.Gradient = 1, false }).Named("too-wide-to-train"),
		of(64, func(a *conformance.Attention) { a.Batch, a.Heads, a.KeyHeads, a.Queries, a.Keys = 7, 5, 5, 70, 20 }).Named("many-heads"),
		of(64, func(a *conformance.Attention) { a.Batch, a.Queries, a.Keys = 1, 3, 9001 }).Named("many-keys"),
	}
}

func TestAttentionAtUsualWidths(t *testing.T) {
	s := attentionSuite(t)
	for _, d := range []ir.DType{ir.BFloat16, ir.Float32} {
		t.Run(d.String(), func(t *testing.T) { s.Check(t, usualAttentions(d)...) })
	}
}

func TestAttentionOnAnyStrides(t *testing.T) {
	s := attentionSuite(t)
	rng := rand.New(rand.NewPCG(1, 2))
	limit := ir.AttentionDims{Batch: 2, Queries: 200, Keys: 400, Heads: 4, KeyHeads: 2, Width: 64, ValueWidth: 64}
	for i := range 4 {
		d := []ir.DType{ir.Float16, ir.Float32}[i%2]
		s.Check(t, conformance.RandomAttention(rng, d, limit).Strided(rng).Case().Named("random-%d", i))
	}
}

func TestAttentionsMemoryGrowsLinearly(t *testing.T) {
	d := offline(t)
	bytes := func(length int) int {
		a := selfAttention(ir.BFloat16, 8, 8, length, 16)
		a.Attending = ir.Attending{Causal: true, Dropout: 0.1}
		return conformance.Scratch(t, d, a.Case())
	}
	assert.LessOrEqual(t, bytes(1<<16), 16*bytes(1<<12))
}

func TestDropoutKeepsWhatTheUniformNumberWould(t *testing.T) {
	for _, rate := range []float64{0, 1e-9, 0.1, 0.25, 0.3, 0.999999} {
		least, scale := keeping(rate)
		uniform := float64(least>>8) / (1 << 24)
		assert.GreaterOrEqual(t, float32(uniform), float32(rate))
		assert.Less(t, float32(uniform-0x1p-24), float32(rate))
		assert.InEpsilon(t, 1/(1-rate), scale, 1e-6)
	}
}

// smallAttentions has each of the kernels.
func smallAttentions(d *Device, t ir.DType) []conformance.Case {
	if d.gpu.Major < 8 {
		return nil
	}
	a := selfAttention(t, 1, 1, 200, 16)
	a.Bias = &[3]bool{}
	return []conformance.Case{a.Case()}
}
