package operator

import (
	"strings"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

var recurrentOperators = []Operator{
	op("LSTM", 7, 3, 8, recurrent(ir.LSTM)).yields(3),
	op("GRU", 7, 3, 6, recurrent(ir.GRU)).yields(2),
	op("RNN", 7, 3, 6, recurrent(ir.Elman)).yields(2),
}

// The inputs of the recurrent operators.
const (
	inX = iota
	inW
	inR
	inB
	inLengths
	inHidden
	inCell
	inPeepholes
)

// GateOrder returns, for each of the IR's gates, its place among ONNX's.
func GateOrder(cell ir.Cell) []int {
	switch cell {
	case ir.LSTM:
		return []int{0, 2, 3, 1} // i, f, g, o from i, o, f, c
	case ir.Elman:
		return []int{0}
	default:
		return []int{1, 0, 2} // r, z, n from z, r, h
	}
}

// PeepholeOrder is [GateOrder] for peepholes: i, f, o from i, o, f.
var PeepholeOrder = []int{0, 2, 1}

// Directions names the IR's directions.
var Directions = map[string]ir.Direction{"forward": ir.Forward, "reverse": ir.Reverse, "bidirectional": ir.Bidirectional}

// GateFunction is one of the activations that a recurrent operator may name.
type GateFunction struct {
	Name      string
	Default   ir.Activation
	Constants int // how many of alpha and beta it takes
}

// GateFunctions lists them all.
var GateFunctions = []GateFunction{
	{"Sigmoid", ir.Activation{Kind: ir.ActSigmoid}, 0},
	{"Tanh", ir.Activation{Kind: ir.ActTanh}, 0},
	{"Relu", ir.Activation{Kind: ir.ActReLU}, 0},
	{"Affine", ir.Activation{Kind: ir.ActAffine, Alpha: 1}, 2},
	{"LeakyRelu", ir.Activation{Kind: ir.ActLeakyReLU, Alpha: 0.01}, 1},
	{"ThresholdedRelu", ir.Activation{Kind: ir.ActThresholdedReLU, Alpha: 1}, 1},
	{"ScaledTanh", ir.Activation{Kind: ir.ActScaledTanh, Alpha: 1, Beta: 1}, 2},
	{"HardSigmoid", ir.Activation{Kind: ir.ActHardSigmoid, Alpha: 0.2, Beta: 0.5}, 2},
	{"Elu", ir.Activation{Kind: ir.ActELU, Alpha: 1}, 1},
	{"Softsign", ir.Activation{Kind: ir.ActSoftsign}, 0},
	{"Softplus", ir.Activation{Kind: ir.ActSoftplus}, 0},
}

// layer is a recurrent node's attributes. Hidden is 0 if they leave it out.
type layer struct {
	ir.Recurrence
	batchFirst bool
}

func recurrent(cell ir.Cell) func(*Node) Bound {
	return func(n *Node) Bound { return several(readLayer(n, cell).lower) }
}

func readLayer(n *Node, cell ir.Cell) layer {
	l := layer{batchFirst: n.flag("layout", false), Recurrence: ir.Recurrence{
		Cell: cell, Layers: 1, Hidden: n.int("hidden_size", 0),
		Direction: choose(n, "direction", "forward", Directions),
	}}
	if n.has("clip") {
		if l.Clip = n.float("clip", 0); !(l.Clip > 0) {
			n.failf(`attribute "clip" is %v, want a positive number`, l.Clip)
		}
	}
	if cell == ir.LSTM {
		l.CoupledGates = n.flag("input_forget", false)
	}
	if cell == ir.GRU && !n.flag("linear_before_reset", false) {
		l.Cell = ir.GRUResetBefore
	}
	l.readActivations(n)
	return l
}

// readActivations hands out the alphas and betas in order, to those functions
// that take them.
func (l *layer) readActivations(n *Node) {
	names := n.take("activations", pb.Attribute_STRINGS).GetTexts()
	alphas, betas := n.floats("activation_alpha"), n.floats("activation_beta")
	passes, each := l.Direction.Count(), l.Cell.Gates()-1
	if l.Cell == ir.Elman {
		each = 1
		if len(names) == 2 { // the schema's default names two, whatever the direction
			names = names[:passes]
		}
	}
	for pass := range passes {
		l.Activations[pass] = l.Cell.Activations()
	}
	if len(names) != 0 && len(names) != passes*each {
		n.failf(`attribute "activations" names %d functions, want %d`, len(names), passes*each)
		return
	}
	for i, name := range names {
		f := gateFunction(n, name)
		if f.Constants > 0 && len(alphas) > 0 {
			f.Default.Alpha, alphas = alphas[0], alphas[1:]
		}
		if f.Constants > 1 && len(betas) > 0 {
			f.Default.Beta, betas = betas[0], betas[1:]
		}
		l.Activations[i/each][i%each] = f.Default
	}
}

func gateFunction(n *Node, name string) GateFunction {
	for _, f := range GateFunctions {
		if strings.EqualFold(f.Name, name) {
			return f
		}
	}
	n.failf("activation %q is not one of ONNX's", name)
	return GateFunction{}
}

func (l layer) lower(c *Call) []*ir.Value {
	return l.lowerBy(c, func(r ir.Recurrence, in []*ir.Value) []*ir.Value { return ir.Apply(ir.RNN{Recurrence: r}, in...) })
}

// lowerBy has run take the place of [ir.RNN].
func (l layer) lowerBy(c *Call, run func(r ir.Recurrence, in []*ir.Value) []*ir.Value) []*ir.Value {
	checkRank("X", c.in[inX], 3)
	checkRank("R", c.in[inR], 3)
	if l.Hidden == 0 {
		l.Hidden = c.in[inR].Shape[2]
	}
	in := make([]*ir.Value, l.Operands())
	in[ir.RNNInput] = l.swap(c.in[inX])
	steps, batch := in[ir.RNNInput].Shape[0], in[ir.RNNInput].Shape[1]
	in[ir.RNNHidden], in[ir.RNNCell] = l.swap(c.optional(inHidden)), l.swap(c.optional(inCell))
	in[ir.RNNLengths] = raggedLengths(c, steps, batch)
	l.fillWeights(c, in)

	out := run(l.Recurrence, in)
	y := out[0].Reshape(steps, batch, l.Passes(), l.Hidden)
	results := []*ir.Value{y.Transpose(0, 2, 1, 3)}
	if l.batchFirst {
		results[0] = y.Transpose(1, 0, 2, 3)
	}
	for _, state := range out[1:] {
		results = append(results, l.swap(state))
	}
	return results
}

// swap converts between the node's layout and the IR's.
func (l layer) swap(v *ir.Value) *ir.Value {
	if v == nil || !l.batchFirst {
		return v
	}
	return v.Transpose(1, 0, 2)
}

// raggedLengths returns nil if every row is known to be full.
func raggedLengths(c *Call, steps, batch int) *ir.Value {
	lengths := c.optional(inLengths)
	if lengths == nil {
		return nil
	}
	checkShape("sequence_lens", lengths, batch)
	if known, ok := c.Peek(lengths); ok && allEqual(known, float64(steps)) {
		return nil
	}
	return lengths.Cast(ir.Int32)
}

func allEqual(a ir.Array, value float64) bool {
	for i := range a.Shape.Size() {
		if a.Float(i) != value {
			return false
		}
	}
	return true
}

func (l layer) fillWeights(c *Call, in []*ir.Value) {
	w, r, b, p := c.in[inW], c.in[inR], c.optional(inB), c.optional(inPeepholes)
	passes := l.Passes()
	rows := l.Cell.Gates() * l.Hidden
	checkShape("W", w, passes, rows, c.in[inX].Shape[2])
	checkShape("R", r, passes, rows, l.Hidden)
	checkShape("B", b, passes, 2*rows)
	checkShape("P", p, passes, 3*l.Hidden)
	weights := c.Prepare(ir.Type{}, []*ir.Value{w, r, b, p}, func() []*ir.Value { return l.reordered(c, w, r, b, p) })
	first := ir.InputWeights.Operand(0)
	copy(in[first:], weights[first:])
}

// reordered returns the operands of an [ir.RNN], with none but the weights in place.
func (l layer) reordered(c *Call, w, r, b, p *ir.Value) []*ir.Value {
	in := make([]*ir.Value, l.Operands())
	rows := l.Cell.Gates() * l.Hidden
	order := GateOrder(l.Cell)
	if p != nil {
		if known, ok := c.Peek(p); ok && allEqual(known, 0) {
			p = nil // some exporters always write them, and the fastest kernels take none
		}
	}
	for pass := range l.Passes() {
		in[ir.InputWeights.Operand(pass)] = ReorderGates(Row(w, 0, pass), order)
		in[ir.RecurrentWeights.Operand(pass)] = ReorderGates(Row(r, 0, pass), order)
		if b != nil {
			in[ir.InputBias.Operand(pass)] = ReorderGates(Row(b, 0, pass).Slice(0, 0, rows), order)
			in[ir.RecurrentBias.Operand(pass)] = ReorderGates(Row(b, 0, pass).Slice(0, rows, rows), order)
		}
		if p != nil {
			in[ir.Peepholes.Operand(pass)] = ReorderGates(Row(p, 0, pass), PeepholeOrder)
		}
	}
	return in
}

// ReorderGates cuts v's first axis into equal blocks and joins them in order.
func ReorderGates(v *ir.Value, order []int) *ir.Value {
	size, blocks := v.Shape[0]/len(order), make([]*ir.Value, len(order))
	for i, from := range order {
		blocks[i] = v.Slice(0, from*size, size)
	}
	return compose.Join(0, blocks...)
}
