package reference

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// stack is a recurrent stack that has been run, with all that its gradient needs.
type stack struct {
	ir.Recurrence
	steps, batch int
	lengths      []int
	// The leading operands, nil where absent. The states h and c start as the
	// initial ones and end as the last.
	h, c, mask, keepH, keepC []float64
	passes                   []*pass
	y                        []float64
}

// pass is one direction of one layer.
type pass struct {
	*stack
	index, input int
	act          [3]ir.Activation
	weights      [ir.WeightsPerPass][]float64
	rows         [][]*step // each row's steps, in the order they ran
}

// step records one row at one time.
type step struct {
	t          int
	x, h, c    []float64 // what it started from
	masked     []float64 // h under the recurrent mask
	gates      []sloped
	cell, cOut []sloped  // an LSTM's c' with the slope of its clip, and H(c')
	reset      []float64 // what a GRU's r multiplies
	resetH     []float64 // r⊙h, if the reset comes before the product
	output     []float64 // h' before any projection

	// The gradients of W·x + bW, of R·h + bR and of h'.
	dInput, dRecurrent, dH []float64
}

func rnn(r ir.Recurrence, in, out []ir.Array) {
	s := runStack(r, in)
	store(out[0], s.y)
	store(out[1], s.h)
	if r.Cell == ir.LSTM {
		store(out[2], s.c)
	}
}

// orZeros returns a's n elements, or zeros if it is absent.
func orZeros(a ir.Array, n int) []float64 {
	if a.Present() {
		return a.Floats()
	}
	return make([]float64, n)
}

func runStack(r ir.Recurrence, in []ir.Array) *stack {
	shape := in[ir.RNNInput].Shape
	s := &stack{
		Recurrence: r, steps: shape[0], batch: shape[1], lengths: slices.Repeat(shape[:1], shape[1]),
		h:    orZeros(in[ir.RNNHidden], r.Passes()*shape[1]*r.Width()),
		c:    orZeros(in[ir.RNNCell], r.Passes()*shape[1]*r.Hidden),
		mask: floats(in[ir.RNNRecurrentMask]), keepH: floats(in[ir.RNNKeepHidden]), keepC: floats(in[ir.RNNKeepCell]),
	}
	if in[ir.RNNLengths].Present() {
		for b := range s.lengths {
			s.lengths[b] = clamped(in[ir.RNNLengths], b, s.steps)
		}
	}
	x, input, directions := in[ir.RNNInput].Floats(), shape[2], r.Direction.Count()
	for range r.Layers {
		y := make([]float64, s.steps*s.batch*directions*r.Width())
		for d := range directions {
			p := &pass{stack: s, index: len(s.passes), input: input, act: r.Activations[d], rows: make([][]*step, s.batch)}
			for w := range ir.WeightsPerPass {
				p.weights[w] = floats(in[w.Operand(p.index)])
			}
			parallel(s.batch, func(b int) { p.runRow(b, x, y) })
			s.passes = append(s.passes, p)
		}
		x, input = y, directions*r.Width()
	}
	s.y = x
	return s
}

// ofRow returns row b's part of a [passes, batch, n] tensor.
func (p *pass) ofRow(v []float64, b, n int) []float64 { return row(v, p.index*p.batch+b, n) }

// ofStep returns a step's part of a [passes, steps, batch, n] tensor.
func (p *pass) ofStep(v []float64, t, b, n int) []float64 {
	return row(v, (p.index*p.steps+t)*p.batch+b, n)
}

// ofOutput returns a step's part of the layer's output, or of its gradient.
func (p *pass) ofOutput(y []float64, t, b int) []float64 {
	directions := p.Direction.Count()
	return row(y, (t*p.batch+b)*directions+p.index%directions, p.Width())
}

func (p *pass) runRow(b int, x, y []float64) {
	h, c := p.ofRow(p.h, b, p.Width()), p.ofRow(p.c, b, p.Hidden)
	times := ir.Axes(p.lengths[b])
	if p.Direction == ir.Reverse || p.index%p.Direction.Count() == 1 {
		slices.Reverse(times)
	}
	for _, t := range times {
		s := &step{
			t: t, x: row(x, t*p.batch+b, p.input), h: slices.Clone(h), c: slices.Clone(c),
			masked: scaled(h, p.ofRow(p.mask, b, p.Width())),
		}
		p.runCell(s)
		next := s.output
		if p.Projection > 0 {
			next = affine(p.weights[ir.ProjectionWeights], s.output, nil, p.Projection)
		}
		keepH, keepC := p.ofStep(p.keepH, t, b, p.Width()), p.ofStep(p.keepC, t, b, p.Hidden)
		for j, v := range next {
			h[j] = blend(at(keepH, j, 0), h[j], v)
		}
		for j, v := range s.cell {
			c[j] = blend(at(keepC, j, 0), c[j], v.value)
		}
		copy(p.ofOutput(y, t, b), h)
		p.rows[b] = append(p.rows[b], s)
	}
}

func blend(keep, old, next float64) float64 { return keep*old + (1-keep)*next }

// scaled returns v⊙factors, where nil factors are ones.
func scaled(v, factors []float64) []float64 {
	out := make([]float64, len(v))
	for j := range v {
		out[j] = v[j] * at(factors, j, 1)
	}
	return out
}

// affine returns m·v + bias for a matrix of n rows. A nil matrix repeats v.
func affine(m, v, bias []float64, n int) []float64 {
	out := make([]float64, n)
	for i := range out {
		if m == nil {
			out[i] = v[i%len(v)]
		} else {
			out[i] = dot(row(m, i, len(v)), v)
		}
		out[i] += at(bias, i, 0)
	}
	return out
}

func (p *pass) runCell(s *step) {
	n := p.Cell.Gates() * p.Hidden
	wx := affine(p.weights[ir.InputWeights], s.x, p.weights[ir.InputBias], n)
	rh := affine(p.weights[ir.RecurrentWeights], s.masked, p.weights[ir.RecurrentBias], n)
	s.gates, s.output = make([]sloped, n), make([]float64, p.Hidden)
	switch p.Cell {
	case ir.LSTM:
		addScaled(wx, 1, rh)
		p.lstm(s, wx)
	case ir.Elman:
		for j := range s.gates {
			s.gates[j] = activate(p.act[0], wx[j]+rh[j], p.Clip)
			s.output[j] = s.gates[j].value
		}
	default:
		p.gru(s, wx, rh)
	}
}

func (p *pass) lstm(s *step, a []float64) {
	n, peep := p.Hidden, p.weights[ir.Peepholes]
	s.cell, s.cOut = make([]sloped, n), make([]sloped, n)
	for j, c := range s.c {
		i := activate(p.act[0], a[j]+at(peep, j, 0)*c, p.Clip)
		f := activate(p.act[0], a[n+j]+at(peep, n+j, 0)*c, p.Clip)
		if p.CoupledGates {
			f = sloped{1 - i.value, 0}
		}
		g := activate(p.act[1], a[2*n+j], p.Clip)
		s.cell[j] = bound(f.value*c+i.value*g.value, p.CellClip)
		o := activate(p.act[0], a[3*n+j]+at(peep, 2*n+j, 0)*s.cell[j].value, p.Clip)
		s.gates[j], s.gates[n+j], s.gates[2*n+j], s.gates[3*n+j] = i, f, g, o
		s.cOut[j] = activate(p.act[2], s.cell[j].value, 0)
		s.output[j] = o.value * s.cOut[j].value
	}
}

func (p *pass) gru(s *step, wx, rh []float64) {
	n := p.Hidden
	r := make([]float64, n)
	for j := range 2 * n {
		s.gates[j] = activate(p.act[0], wx[j]+rh[j], p.Clip)
	}
	for j := range r {
		r[j] = s.gates[j].value
	}
	s.reset = rh[2*n:]
	recurrent := scaled(s.reset, r)
	if p.Cell == ir.GRUResetBefore {
		s.reset, s.resetH = s.masked, scaled(s.masked, r)
		recurrent = affine(row(p.weights[ir.RecurrentWeights], 2, n*n), s.resetH, row(p.weights[ir.RecurrentBias], 2, n), n)
	}
	for j := range n {
		s.gates[2*n+j] = activate(p.act[1], wx[2*n+j]+recurrent[j], p.Clip)
		s.output[j] = blend(s.gates[n+j].value, s.h[j], s.gates[2*n+j].value)
	}
}
