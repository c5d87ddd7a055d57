package reference

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// attender is a call of attention, or of its gradient.
type attender struct {
	ir.Attending
	ir.AttentionDims
	in                []ir.Array
	query, key, value []float64 // dense
	guards            bool
}

func newAttender(op ir.Attending, in []ir.Array) *attender {
	types := make([]ir.Type, len(in))
	for i, a := range in {
		types[i] = a.Type
	}
	dense := func(operand int) []float64 { return placed(in[operand], op.Places[operand]).Floats() }
	return &attender{
		Attending: op, AttentionDims: op.Dims(types), in: in, guards: op.Guards(types),
		query: dense(ir.AttentionQuery), key: dense(ir.AttentionKey), value: dense(ir.AttentionValue),
	}
}

// glance is one query's look at one key.
type glance struct {
	key    int // its vector's row
	bias   int // the element that was added
	fixed  bool
	weight float64
	kept   float64 // dropout's factor
}

// eachQuery calls f with the row of each query's vector, and the keys that it sees.
func (a *attender) eachQuery(f func(query int, seen []glance)) {
	for b := range a.Batch {
		for h := range a.Heads {
			for i := range a.Queries {
				query := (b*a.Queries+i)*a.Heads + h
				f(query, a.look(query, b, h, i))
			}
		}
	}
}

func (a *attender) look(query, b, h, i int) []glance {
	element := func(t ir.Array, j int) int {
		s := t.Shape
		return ((b%s[0]*s[1]+h%s[1])*s[2]+i%s[2])*s[3] + j
	}
	keys := a.Keys
	if lengths := a.in[ir.AttentionLengths]; lengths.Present() {
		keys = min(keys, int(lengths.Int(b)))
	}
	seen := make([]glance, 0, max(keys, 0))
	top := math.Inf(-1)
	for j := range keys {
		g := glance{key: (b*a.Keys+j)*a.KeyHeads + h/(a.Heads/a.KeyHeads), kept: 1}
		key := row(a.key, g.key, a.Width)
		score := a.Scale * dot(row(a.query, query, a.Width), key)
		if a.guards && (!allFinite(key) || !allFinite(row(a.value, g.key, a.ValueWidth))) {
			score = math.NaN()
		}
		hidden := a.Causal && j > i
		if bias := a.in[ir.AttentionBias]; bias.Present() {
			g.bias = element(bias, j)
			score += bias.Float(g.bias)
			hidden = hidden || math.IsInf(bias.Float(g.bias), -1)
		}
		if mask := a.in[ir.AttentionMask]; mask.Present() && mask.Int(element(mask, j)) == 0 {
			hidden = true
			score = a.Fill
			g.fixed = true
		}
		if hidden && !a.Bare {
			continue
		}
		if stream := a.in[ir.AttentionStream]; stream.Present() {
			counter := uint32(a.in[ir.AttentionCounters].Int((b*a.Heads+h)*a.Queries+i)) + uint32(j)
			g.kept = 0
			if ir.UniformAt(uint64(stream.Int(0)), counter) >= float32(a.Dropout) {
				g.kept = 1 / (1 - a.Dropout)
			}
		}
		g.weight = score
		top = max(top, score)
		seen = append(seen, g)
	}
	total := 0.0
	for k := range seen {
		seen[k].weight = math.Exp(seen[k].weight - top)
		total += seen[k].weight
	}
	for k := range seen {
		seen[k].weight /= total
	}
	return seen
}

func allFinite(v []float64) bool {
	return !slices.ContainsFunc(v, func(x float64) bool { return math.IsNaN(x) || math.IsInf(x, 0) })
}

func attention(op ir.Attention, in []ir.Array, out ir.Array) {
	a := newAttender(op.Attending, in)
	y := make([]float64, out.Shape.Size())
	a.eachQuery(func(query int, seen []glance) {
		for _, g := range seen {
			addScaled(row(y, query, a.ValueWidth), g.weight*g.kept, row(a.value, g.key, a.ValueWidth))
		}
	})
	store(out, y)
}

func attentionGrad(op ir.AttentionGrad, in, out []ir.Array) {
	a := newAttender(op.Attending, in)
	dy := floats(in[ir.AttentionGradDY])
	dQuery := make([]float64, len(a.query))
	dKey := make([]float64, len(a.key))
	dValue := make([]float64, len(a.value))
	dBias := make([]float64, in[ir.AttentionBias].Shape.Size())
	a.eachQuery(func(query int, seen []glance) {
		dy := row(dy, query, a.ValueWidth)
		dWeight := func(g glance) float64 { return g.kept * dot(dy, row(a.value, g.key, a.ValueWidth)) }
		mean := 0.0
		for _, g := range seen {
			mean += g.weight * dWeight(g)
		}
		for _, g := range seen {
			addScaled(row(dValue, g.key, a.ValueWidth), g.weight*g.kept, dy)
			dScore := g.weight * (dWeight(g) - mean)
			if g.fixed {
				dScore = 0
			}
			dBias[g.bias] += dScore
			addScaled(row(dQuery, query, a.Width), a.Scale*dScore, row(a.key, g.key, a.Width))
			addScaled(row(dKey, g.key, a.Width), a.Scale*dScore, row(a.query, query, a.Width))
		}
	})
	store(out[ir.AttentionQuery], dQuery)
	store(out[ir.AttentionKey], dKey)
	store(out[ir.AttentionValue], dValue)
	store(out[ir.AttentionBias], dBias)
}
