package reference

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

func rnnGrad(r ir.Recurrence, in, out []ir.Array) {
	s, rest := runStack(r, in), in[r.Operands():]
	dy := rest[ir.RNNGradDY].Floats()
	dh, dc := orZeros(rest[ir.RNNGradDHidden], len(s.h)), orZeros(rest[ir.RNNGradDCell], len(s.c))
	for layer := range slices.Chunk(reversed(s.passes), r.Direction.Count()) {
		dx := make([]float64, s.steps*s.batch*layer[0].input)
		for _, p := range layer {
			parallel(s.batch, func(b int) {
				p.unwindRow(b, dy, dx, p.ofRow(dh, b, r.Width()), p.ofRow(dc, b, r.Hidden))
			})
			for w := range ir.WeightsPerPass {
				if result := out[w.Operand(p.index)]; result.Present() {
					store(result, p.weightGrad(w))
				}
			}
		}
		dy = dx
	}
	store(out[ir.RNNInput], dy)
	store(out[ir.RNNHidden], dh)
	store(out[ir.RNNCell], dc)
}

// unwindRow turns dh and dc from the gradients of row b's last state into those
// of its first, and adds to dx.
func (p *pass) unwindRow(b int, dy, dx, dh, dc []float64) {
	for _, s := range slices.Backward(p.rows[b]) {
		addScaled(dh, 1, p.ofOutput(dy, s.t, b))
		s.dH = splitOff(dh, p.ofStep(p.keepH, s.t, b, p.Width()))
		dOutput := s.dH
		if p.Projection > 0 {
			dOutput = transposed(p.weights[ir.ProjectionWeights], s.dH, p.Hidden)
		}
		s.dInput = make([]float64, len(s.gates))
		s.dRecurrent = s.dInput
		var dMasked []float64
		switch p.Cell {
		case ir.LSTM:
			p.lstmGrad(s, dOutput, splitOff(dc, p.ofStep(p.keepC, s.t, b, p.Hidden)), dc)
		case ir.Elman:
			for j, d := range dOutput {
				s.dInput[j] = d * s.gates[j].slope
			}
		default:
			dMasked = p.gruGrad(s, dOutput, dh)
		}
		if dMasked == nil {
			dMasked = transposed(p.weights[ir.RecurrentWeights], s.dRecurrent, p.Width())
		}
		addScaled(dh, 1, scaled(dMasked, p.ofRow(p.mask, b, p.Width())))
		addScaled(row(dx, s.t*p.batch+b, p.input), 1, transposed(p.weights[ir.InputWeights], s.dInput, p.input))
	}
}

// splitOff returns the part of a state's gradient that goes through the cell,
// and leaves in d the part that zoneout passes by it.
func splitOff(d, keep []float64) []float64 {
	through := make([]float64, len(d))
	for j := range d {
		k := at(keep, j, 0)
		through[j], d[j] = (1-k)*d[j], k*d[j]
	}
	return through
}

// transposed returns the gradient of [affine]'s v, which has n elements.
func transposed(m, d []float64, n int) []float64 {
	out := make([]float64, n)
	for i, v := range d {
		if m == nil {
			out[i%n] += v
		} else {
			addScaled(out, v, row(m, i, n))
		}
	}
	return out
}

// lstmGrad fills in the gates' gradients and adds to that of the previous c.
func (p *pass) lstmGrad(s *step, dOutput, dCell, dc []float64) {
	n, peep, da := p.Hidden, p.weights[ir.Peepholes], s.dInput
	for j, d := range dOutput {
		i, f, g, o := s.gates[j], s.gates[n+j], s.gates[2*n+j], s.gates[3*n+j]
		da[3*n+j] = d * s.cOut[j].value * o.slope
		dSum := (dCell[j] + d*o.value*s.cOut[j].slope + da[3*n+j]*at(peep, 2*n+j, 0)) * s.cell[j].slope
		di := dSum * g.value
		if p.CoupledGates {
			di -= dSum * s.c[j]
		}
		da[j], da[n+j], da[2*n+j] = di*i.slope, dSum*s.c[j]*f.slope, dSum*i.value*g.slope
		dc[j] += dSum*f.value + da[j]*at(peep, j, 0) + da[n+j]*at(peep, n+j, 0)
	}
}

// gruGrad fills in the gates' gradients, adds what z⊙h passes on to dh, and
// returns the gradient of the masked h.
func (p *pass) gruGrad(s *step, dOutput, dh []float64) []float64 {
	n, recurrent, da := p.Hidden, p.weights[ir.RecurrentWeights], s.dInput
	for j, d := range dOutput {
		z, candidate := s.gates[n+j], s.gates[2*n+j]
		da[n+j] = d * (s.h[j] - candidate.value) * z.slope
		da[2*n+j] = d * (1 - z.value) * candidate.slope
		dh[j] += d * z.value
	}
	dProduct := da[2*n:]
	if p.Cell == ir.GRUResetBefore {
		dProduct = transposed(recurrent[2*n*n:], da[2*n:], n)
	}
	dReset := make([]float64, n)
	for j, d := range dProduct {
		da[j], dReset[j] = d*s.reset[j]*s.gates[j].slope, d*s.gates[j].value
	}
	if p.Cell == ir.GRUResetBefore {
		addScaled(dReset, 1, transposed(recurrent, da[:2*n], n))
		return dReset
	}
	s.dRecurrent = slices.Concat(da[:2*n], dReset)
	return transposed(recurrent, s.dRecurrent, n)
}

// weightGrad sums a weight's gradient over every step that ran.
func (p *pass) weightGrad(w ir.Weight) []float64 {
	gradient, steps := make([]float64, len(p.weights[w])), slices.Concat(p.rows...)
	rows := p.WeightShape(w, p.index, p.input)[0]
	parallel(rows, func(i int) {
		for _, s := range steps {
			d, factors := p.weightTerm(w, s, i)
			addScaled(row(gradient, i, len(gradient)/rows), d, factors)
		}
	})
	return gradient
}

var one = []float64{1}

// weightTerm returns what row i of a weight multiplied in a step, and the
// gradient of that product.
func (p *pass) weightTerm(w ir.Weight, s *step, i int) (d float64, factors []float64) {
	n := p.Hidden
	switch {
	case w == ir.InputWeights:
		return s.dInput[i], s.x
	case w == ir.RecurrentWeights && p.Cell == ir.GRUResetBefore && i >= 2*n:
		return s.dRecurrent[i], s.resetH
	case w == ir.RecurrentWeights:
		return s.dRecurrent[i], s.masked
	case w == ir.InputBias:
		return s.dInput[i], one
	case w == ir.RecurrentBias:
		return s.dRecurrent[i], one
	case w == ir.Peepholes && i < 2*n:
		return s.dInput[i] * s.c[i%n], one
	case w == ir.Peepholes:
		return s.dInput[n+i] * s.cell[i%n].value, one
	default:
		return s.dH[i], s.output
	}
}
