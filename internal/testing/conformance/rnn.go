package conformance

import (
	"math/rand/v2"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// RNN describes a recurrent stack and the operands that it is given. Its Layers
// may be left 0, for 1, and its Activations for the cell's usual ones.
type RNN struct {
	ir.Recurrence
	DType               ir.DType
	Steps, Batch, Input int
	// Lengths gives rows lengths, from 0 up, and fills their padding with NaN.
	Lengths bool
	// State gives initial states, and gradients of the last ones.
	State bool
	// Biases is 0, 1 for the input bias alone, or 2.
	Biases                   int
	Peepholes, Mask, Zoneout bool
	NoInputWeights           bool // of the first layer; Input must be Hidden
	StableWeights            bool
	Train                    bool // whether the gradient call follows
	Wavefront                bool // as in ir.RNN
	SkipInput                bool // as in ir.RNNGrad
	// Omit lists operands to leave out after all, by their places in the last
	// call.
	Omit []int
}

// Case returns the stack's case.
func (r RNN) Case() Case {
	r.Layers = max(r.Layers, 1)
	for d := range r.Direction.Count() {
		if r.Activations[d][0].Kind == 0 {
			r.Activations[d] = r.Cell.Activations()
		}
	}
	in := r.operands()
	c := Of(ir.RNN{Recurrence: r.Recurrence, Train: r.Train, Wavefront: r.Wavefront}, in[:r.Operands()]...)
	if r.Train {
		c.Task = append(c.Task, Of(ir.RNNGrad{Recurrence: r.Recurrence, SkipInput: r.SkipInput}, in...).Task...)
	}
	if r.StableWeights {
		c = c.Stable(ir.Axes(r.Operands())[ir.Weight(0).Operand(0):]...)
	}
	if r.Lengths {
		c = c.drawing(ir.RNNLengths, 0, float64(r.Steps)).With(r.poisonPadding)
	}
	c.Slack = 2 // errors pass from step to step
	return c.Named("%v-%dx%d-%dx%dx%d", r.Cell, r.Passes(), r.Hidden, r.Steps, r.Batch, r.Input)
}

// Int8 returns the stack's case as an [ir.Int8RNN].
func (r RNN) Int8(input, state ir.Quantization) Case {
	r.DType = ir.Float32
	call := r.Case().Task[0]
	op := ir.Int8RNN{Recurrence: call.Op.(ir.RNN).Recurrence, Input: input, State: state}
	in := append(slices.Clone(call.In), ir.TypeOf(ir.Float32, op.Passes(), 2, op.Cell.Gates()*op.Hidden))
	var weights []int
	for pass := range op.Passes() {
		weights = append(weights, ir.InputWeights.Operand(pass), ir.RecurrentWeights.Operand(pass))
	}
	for _, w := range weights {
		in[w].DType = ir.Int8
	}
	if !r.StableWeights {
		return Of(op, in...)
	}
	return Of(op, in...).Stable(weights...)
}

// operands returns those of the gradient call, which start with the forward
// call's.
func (r RNN) operands() []ir.Type {
	of := func(present bool, shape ...int) ir.Type { return when(present, ir.TypeOf(r.DType, shape...)) }
	lstm, passes := r.Cell == ir.LSTM, r.Passes()
	h, c := of(r.State, passes, r.Batch, r.Width()), of(r.State && lstm, passes, r.Batch, r.Hidden)
	in := make([]ir.Type, r.Operands())
	in[ir.RNNInput] = of(true, r.Steps, r.Batch, r.Input)
	in[ir.RNNLengths] = when(r.Lengths, ir.TypeOf(ir.Int32, r.Batch))
	in[ir.RNNHidden], in[ir.RNNCell] = h, c
	in[ir.RNNRecurrentMask] = of(r.Mask, passes, r.Batch, r.Width())
	in[ir.RNNKeepHidden] = of(r.Zoneout, passes, r.Steps, r.Batch, r.Width())
	in[ir.RNNKeepCell] = of(r.Zoneout && lstm, passes, r.Steps, r.Batch, r.Hidden)
	for pass := range passes {
		present := [ir.WeightsPerPass]bool{
			ir.InputWeights: !r.NoInputWeights || pass >= r.Direction.Count(), ir.RecurrentWeights: true,
			ir.InputBias: r.Biases > 0, ir.RecurrentBias: r.Biases > 1,
			ir.Peepholes: r.Peepholes, ir.ProjectionWeights: r.Projection > 0,
		}
		for w := range ir.WeightsPerPass {
			in[w.Operand(pass)] = of(present[w], r.WeightShape(w, pass, r.Input)...)
		}
	}
	y := of(true, r.Steps, r.Batch, r.Direction.Count()*r.Width())
	in = append(in, y, ir.TypeOf(ir.Opaque), y, h, c)
	for _, operand := range r.Omit {
		in[operand] = ir.Type{}
	}
	return in
}

// poisonPadding puts NaN past each row's length, in x and in y's gradient.
func (r RNN) poisonPadding(_ *rand.Rand, in []ir.Array) {
	sequences := []ir.Array{in[ir.RNNInput]}
	if r.Train {
		sequences = append(sequences, in[r.Operands()+ir.RNNGradDY])
	}
	for _, a := range sequences {
		for i := range a.Shape.Size() {
			if row := i / a.Shape[2]; int64(row/r.Batch) >= in[ir.RNNLengths].Int(row%r.Batch) {
				a.SetFloat(i, nan)
			}
		}
	}
}

func rnnFamily(name string, train bool) family {
	return family{
		name, floatTypes,
		func(d ir.DType) []Case { return slices.Concat(fixedRNNs(d, train), lengthCases(d, train)) },
		func(r random, d ir.DType) Case { return RandomRNN(r.Rand, d, train).Case() },
	}
}

// variant is a change to a plain LSTM.
type variant struct {
	name   string
	change func(*RNN)
}

var rnnVariants = []variant{
	{"lstm", func(*RNN) {}},
	{"gru", func(r *RNN) { r.Cell = ir.GRU }},
	{"gru-reset-before", func(r *RNN) { r.Cell, r.Mask = ir.GRUResetBefore, true }},
	{"tanh", func(r *RNN) { r.Cell = ir.Elman }},
	{"relu", func(r *RNN) { r.Cell, r.Activations[0][0].Kind = ir.Elman, ir.ActReLU }},
	{"ones", func(r *RNN) { r.Steps, r.Batch, r.Input, r.Hidden, r.Layers = 1, 1, 1, 1, 1 }},
	{"bare", func(r *RNN) { r.State, r.Biases, r.SkipInput = false, 0, true }},
	{"single-bias", func(r *RNN) { r.Cell, r.Biases = ir.GRU, 1 }},
	{"bidirectional", func(r *RNN) { r.Direction = ir.Bidirectional }},
	{"bidirectional-ragged", func(r *RNN) { r.Direction, r.Lengths, r.Batch, r.Hidden = ir.Bidirectional, true, 11, 64 }},
	{"reverse-ragged", func(r *RNN) { r.Cell, r.Direction, r.Lengths = ir.GRU, ir.Reverse, true }},
	{"projection", func(r *RNN) { r.Projection = 8 }},
	{"peepholes", func(r *RNN) { r.Peepholes = true }},
	{"clips", func(r *RNN) { r.Clip, r.CellClip = 1.2, 0.5 }},
	{"cell-clip", func(r *RNN) { r.CellClip = 0.5 }},
	{"coupled", func(r *RNN) { r.CoupledGates, r.Peepholes = true, true }},
	{"no-input-weights", func(r *RNN) { r.NoInputWeights, r.Input = true, r.Hidden }},
	{"masks", func(r *RNN) { r.Mask, r.Zoneout, r.Lengths = true, true, true }},
	{"stable", func(r *RNN) { r.StableWeights = true }},
	{"many-steps", func(r *RNN) { r.Steps, r.Batch, r.Layers = 150, 2, 1 }},
	{"many-rows", func(r *RNN) { r.Steps, r.Batch, r.Hidden = 3, 137, 16 }},
	{"hidden-129", func(r *RNN) { r.Steps, r.Hidden, r.Layers = 3, 129, 1 }},
	{"hidden-256", func(r *RNN) { r.Steps, r.Batch, r.Hidden, r.Layers = 3, 9, 256, 1 }},
	{"hidden-256-one-row", func(r *RNN) { r.Cell, r.Batch, r.Hidden, r.StableWeights = ir.GRU, 1, 256, !r.Train }},
	{"hidden-650", func(r *RNN) { r.Steps, r.Batch, r.Hidden, r.Layers = 3, 3, 650, 1 }},
}

func plainLSTM(d ir.DType, train bool) RNN {
	return RNN{
		Recurrence: ir.Recurrence{Cell: ir.LSTM, Layers: 2, Hidden: 32},
		DType:      d, Steps: 6, Batch: 5, Input: 24, State: true, Biases: 2, Train: train,
	}
}

func fixedRNNs(d ir.DType, train bool) []Case {
	var cases []Case
	for _, v := range rnnVariants {
		r := plainLSTM(d, train)
		v.change(&r)
		cases = append(cases, r.Case().Named("%s", v.name))
	}
	return cases
}

// lengthCases gives rows lengths at and beyond the ends of their range.
func lengthCases(d ir.DType, train bool) []Case {
	r := plainLSTM(d, train)
	r.Direction, r.Lengths = ir.Bidirectional, true
	c := r.Case()
	c.Edit = nil
	return []Case{
		c.Named("empty-rows").drawing(ir.RNNLengths, 0, 0).With(r.poisonPadding),
		c.Named("full-rows").drawing(ir.RNNLengths, float64(r.Steps), float64(r.Steps)),
		c.Named("no-full-row").drawing(ir.RNNLengths, 1, 3).With(r.poisonPadding),
		c.Named("lengths-out-of-range").straying(ir.RNNLengths, r.Steps+1).With(r.poisonPadding),
	}
}

// RandomRNN returns a small stack with any mixture of options.
func RandomRNN(rng *rand.Rand, d ir.DType, train bool) RNN {
	r := random{rng}
	rnn := RNN{
		Recurrence: ir.Recurrence{
			Cell:      pick(r, ir.LSTM, ir.LSTM, ir.LSTM, ir.GRU, ir.GRU, ir.GRUResetBefore, ir.Elman),
			Direction: pick(r, ir.Forward, ir.Forward, ir.Reverse, ir.Bidirectional, ir.Bidirectional),
			Layers:    r.between(1, 3), Hidden: r.extent(48),
		},
		DType: d, Steps: r.extent(7), Batch: r.extent(10), Input: r.extent(32),
		Lengths: r.oneIn(2), State: !r.oneIn(3), Biases: pick(r, 0, 1, 2, 2),
		StableWeights: r.oneIn(4), Train: train, SkipInput: r.oneIn(4),
	}
	if r.oneIn(2) { // the others stay within what libraries and special kernels take
		rnn.addRareOptions(r)
	}
	last := rnn.Operands()
	states := []int{ir.RNNHidden, ir.RNNCell, ir.RNNKeepHidden, ir.RNNKeepCell, last + ir.RNNGradDHidden, last + ir.RNNGradDCell}
	for _, operand := range states {
		if r.oneIn(6) {
			rnn.Omit = append(rnn.Omit, operand)
		}
	}
	if rnn.Biases == 2 && r.oneIn(8) {
		for pass := range rnn.Passes() {
			rnn.Omit = append(rnn.Omit, ir.InputBias.Operand(pass))
		}
	}
	return rnn
}

func (r *RNN) addRareOptions(draw random) {
	r.Mask, r.Zoneout, r.Clip = draw.oneIn(3), draw.oneIn(3), pick(draw, 0, 0, 1.2)
	if r.NoInputWeights = draw.oneIn(4); r.NoInputWeights {
		r.Input = r.Hidden
	}
	if r.Cell == ir.LSTM {
		r.Projection = pick(draw, 0, draw.extent(r.Hidden+4))
		r.Peepholes, r.CoupledGates, r.CellClip = draw.oneIn(2), draw.oneIn(3), pick(draw, 0, 0, 0.6)
	}
	if draw.oneIn(2) {
		return
	}
	for d := range r.Direction.Count() {
		for i, usual := range r.Cell.Activations() {
			if usual.Kind != 0 {
				r.Activations[d][i] = randomActivation(draw, usual.Kind == ir.ActSigmoid)
			}
		}
	}
}

// randomActivation keeps a gate's function bounded, lest the state explode.
func randomActivation(r random, gate bool) ir.Activation {
	kinds := []ir.Activation{
		{Kind: ir.ActSigmoid}, {Kind: ir.ActSoftsign},
		{Kind: ir.ActHardSigmoid, Alpha: 0.4, Beta: 0.45}, {Kind: ir.ActScaledTanh, Alpha: 0.8, Beta: 0.6},
	}
	if !gate {
		kinds = append(kinds, []ir.Activation{
			{Kind: ir.ActTanh}, {Kind: ir.ActReLU}, {Kind: ir.ActSoftplus},
			{Kind: ir.ActAffine, Alpha: 0.7, Beta: 0.1}, {Kind: ir.ActLeakyReLU, Alpha: 0.2},
			{Kind: ir.ActThresholdedReLU, Alpha: 0.1}, {Kind: ir.ActELU, Alpha: 0.8},
		}...)
	}
	return pick(r, kinds...)
}
