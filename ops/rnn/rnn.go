package rnn

import (
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/ops"
)

// State is what a stack remembers between steps.
type State struct {
	Hidden *gorgonia.Node // [passes, batch, Width]
	Cell   *gorgonia.Node // [passes, batch, Hidden], of an LSTM only
}

// Options are a stack's inputs besides the sequence. All may be nil.
type Options struct {
	// Lengths, integers [batch], gives each row's own number of steps: in any
	// order, and 0 too. They are data, so new lengths compile nothing. Past its
	// length a row's input is not read, and its output and gradient are zero.
	Lengths *gorgonia.Node
	// State is the state before the first step, zero by default.
	State State
}

// Result is what a stack gives.
type Result struct {
	Output *gorgonia.Node // [steps, batch, Output], from the top layer
	State  State          // after each row's last step
}

// The operands of the op. The first seven are those of [ir.RNN], with uniform
// random numbers in place of its masks. The weights follow.
const (
	dropoutOperand = ir.RNNKeepCell + 1 + iota
	firstWeight
)

// Apply runs a stack over sequences x [steps, batch, Input].
func Apply(x *gorgonia.Node, weights Weights[*gorgonia.Node], c Config, options Options) Result {
	operands := make([]*gorgonia.Node, firstWeight)
	operands[ir.RNNInput], operands[ir.RNNLengths] = x, options.Lengths
	operands[ir.RNNHidden], operands[ir.RNNCell] = options.State.Hidden, options.State.Cell
	for pass := range weights {
		for _, field := range weights[pass].all() {
			operands = append(operands, *field)
		}
	}
	name, results := c.cell().String(), 2
	if c.Cell == LSTM {
		results++
	}
	out := nodes.ComposeAtOneSite(name, results, operands, func() []*gorgonia.Node {
		c.checkOperands(operands)
		if graph.Training(x.Graph()) {
			c.draw(operands)
		}
		build := func(in []*ir.Value) []*ir.Value { return newStack(c, in).build()[:results] }
		return nodes.Op{Name: name, Results: results, Optional: len(operands) - 1, Build: build}.On(operands...)
	})
	out = append(out, nil) // for a cell state that only an LSTM has
	return Result{out[0], State{out[1], out[2]}}
}

// extents returns the number of steps and rows in x.
func (c Config) extents(x ir.Shape) (steps, batch int) {
	if c.BatchMajor {
		return x[1], x[0]
	}
	return x[0], x[1]
}

func (c Config) checkOperands(operands []*gorgonia.Node) {
	if err := c.Check(); err != nil {
		panic(err)
	}
	x := nodes.TypeOf(operands[ir.RNNInput])
	if x.Rank() != 3 || x.Shape[2] != c.Input || !x.DType.IsFloat() {
		ir.Failf("the input is %v, want floats with a time axis, a batch axis and %d features", x, c.Input)
	}
	if passes := (len(operands) - firstWeight) / int(ir.WeightsPerPass); passes != c.Passes() {
		ir.Failf("there are weights for %d passes, want %d", passes, c.Passes())
	}
	expect := func(what string, n *gorgonia.Node, shape ir.Shape) {
		var have, want ir.Type
		if n != nil {
			have = nodes.TypeOf(n)
		}
		if shape != nil {
			want = ir.Type{DType: x.DType, Shape: shape}
		}
		if !have.Equal(want) {
			ir.Failf("%s is %v, want %v", what, have, want)
		}
	}
	_, batch := c.extents(x.Shape)
	if h := operands[ir.RNNHidden]; h != nil {
		expect("the hidden state", h, ir.Shape{c.Passes(), batch, c.Width()})
	}
	if cell := operands[ir.RNNCell]; cell != nil {
		expect("the cell state", cell, ir.Shape{c.Passes(), batch, c.Hidden})
	}
	for i, n := range operands[firstWeight:] {
		w, pass := ir.Weight(i)%ir.WeightsPerPass, i/int(ir.WeightsPerPass)
		expect(c.name(w, pass), n, c.shape(w, pass))
	}
}

// draw adds the random numbers that training needs. They are nodes of their own
// so that Gorgonia's machines use the same for the op and for its gradient.
func (c Config) draw(operands []*gorgonia.Node) {
	x := operands[ir.RNNInput]
	steps, batch := c.extents(nodes.TypeOf(x).Shape)
	uniform := func(operand int, rate float64, shape ...int) {
		if rate > 0 && shape[0] > 0 {
			operands[operand] = ops.Uniform(x.Graph(), shape...)
		}
	}
	uniform(ir.RNNRecurrentMask, c.RecurrentDropout, c.Passes(), batch, c.Width())
	uniform(ir.RNNKeepHidden, c.Zoneout, c.Passes(), steps, batch, c.Width())
	uniform(ir.RNNKeepCell, c.CellZoneout, c.Passes(), steps, batch, c.Hidden)
	uniform(dropoutOperand, c.Dropout, c.layers()-1, steps, batch, c.Directions()*c.Width())
}
