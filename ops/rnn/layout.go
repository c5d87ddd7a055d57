package rnn

import (
	"errors"
	"fmt"

	"github.com/volute-ml/volute/internal/ir"
)

// Layout is another framework's way to store a stack's weights, as named tensors.
// Below, G is the number of gates, H is Hidden and D the number of directions.
type Layout uint8

// The layouts.
const (
	// PyTorch has weight_ih, weight_hh, bias_ih, bias_hh and weight_hr as in
	// [Pass], each followed by _l0, _l0_reverse, _l1 and so on.
	PyTorch Layout = iota
	// ONNX has W [D, G·H, input], R [D, G·H, H], B [D, 2·G·H] and P [D, 3·H], each
	// followed by _l0, _l1 and so on. The gates are i, o, f, g or z, r, n.
	ONNX
	// Keras has kernel [input, G·H], recurrent_kernel [H, G·H] and bias [G·H], or
	// [2, G·H] for a [GRU], with PyTorch's endings. The gates are i, f, g, o or z, r, n.
	Keras
	// OneDNNLDIGO has weights_layer and weights_iter [layers, D, input, G, H], bias
	// [layers, D, G, H] with one more gate for a [GRU], weights_peephole
	// [layers, D, 3, H] and weights_projection [layers, D, H, Projection]. The
	// gates are as in Keras.
	OneDNNLDIGO
	// OneDNNLDGOI is the same with each matrix transposed: [layers, D, G, H, input]
	// and [layers, D, Projection, H].
	OneDNNLDGOI
)

// foreign is one tensor of a layout.
type foreign struct {
	name   string
	shape  ir.Shape
	blocks []block
}

// block places some rows of one of our weights in a foreign tensor.
type block struct {
	weight    ir.Weight
	pass      int
	row, rows int
	// Where the first element goes, and how far apart rows and columns are.
	at, rowStride, columnStride int
	// added marks a second bias that the layout has no room for. It is added to the
	// first on the way out, and is zero on the way in.
	added bool
}

// describe returns the tensors of a layout.
func (c Config) describe(layout Layout) ([]foreign, error) {
	if err := c.Check(); err != nil {
		return nil, err
	}
	switch {
	case c.CoupledGates && layout != ONNX:
		return nil, errors.New("only ONNX has CoupledGates; elsewhere the forget gate's unused weights would take effect")
	case c.Cell == GRUResetBefore && layout == PyTorch:
		return nil, errors.New("PyTorch has no GRUResetBefore; its GRU gives other results with the same weights")
	case layout == PyTorch:
		return c.pyTorch(), nil
	case layout > OneDNNLDGOI:
		return nil, errors.New("the layout is unknown")
	case c.SkipInput:
		return nil, errors.New("only the PyTorch layout can leave out the input weights")
	case layout >= OneDNNLDIGO:
		return c.oneDNN(layout == OneDNNLDIGO)
	case c.Projection > 0 || layout == Keras && c.Peepholes:
		return nil, errors.New("neither ONNX nor Keras has a projection, and Keras has no peepholes")
	case layout == ONNX:
		return c.onnx(), nil
	}
	return c.keras(), nil
}

func (c Config) columns(w ir.Weight, pass int) int {
	if shape := c.shape(w, pass); len(shape) == 2 {
		return shape[1]
	}
	return 1
}

// gates places a weight's gates from at on, in the given order. Transposed, a
// matrix has its columns outermost.
func (c Config) gates(w ir.Weight, pass int, order []int, at int, transposed bool) (blocks []block) {
	rowStride, columnStride := c.columns(w, pass), 1
	if transposed {
		rowStride, columnStride = 1, len(order)*c.Hidden
	}
	for place, gate := range order {
		blocks = append(blocks, block{w, pass, gate * c.Hidden, c.Hidden, at + place*c.Hidden*rowStride, rowStride, columnStride, false})
	}
	return blocks
}

// order lists our gates as a layout has them, given its order for an LSTM. All
// but PyTorch put a GRU's z first.
func (c Config) order(lstm ...int) []int {
	return [...][]int{lstm, {1, 0, 2}, {1, 0, 2}, {0}}[c.cell()]
}

// summedBias places both biases in one vector.
func (c Config) summedBias(pass int, order []int, at int) []block {
	second := c.gates(ir.RecurrentBias, pass, order, at, false)
	for i := range second {
		second[i].added = true
	}
	return append(c.gates(ir.InputBias, pass, order, at, false), second...)
}

func (c Config) pyTorch() (tensors []foreign) {
	for pass := range c.Passes() {
		for w := range ir.WeightsPerPass {
			if shape := c.shape(w, pass); shape != nil {
				whole := block{weight: w, pass: pass, rows: shape[0], rowStride: c.columns(w, pass), columnStride: 1}
				tensors = append(tensors, foreign{c.name(w, pass), shape, []block{whole}})
			}
		}
	}
	return tensors
}

func (c Config) onnx() (tensors []foreign) {
	order, rows := c.order(0, 3, 1, 2), c.cell().Gates()*c.Hidden
	for layer := range c.layers() {
		add := func(name string, each ir.Shape, order []int, weights ...ir.Weight) {
			t := foreign{name: fmt.Sprintf("%s_l%d", name, layer), shape: append(ir.Shape{c.Directions()}, each...)}
			for d := range c.Directions() {
				for i, w := range weights {
					t.blocks = append(t.blocks, c.gates(w, layer*c.Directions()+d, order, d*each.Size()+i*rows, false)...)
				}
			}
			tensors = append(tensors, t)
		}
		add("W", ir.Shape{rows, c.layerInput(layer)}, order, ir.InputWeights)
		add("R", ir.Shape{rows, c.Hidden}, order, ir.RecurrentWeights)
		if c.Bias != NoBias {
			add("B", ir.Shape{2 * rows}, order, ir.InputBias, ir.RecurrentBias)
		}
		if c.Peepholes {
			add("P", ir.Shape{3 * c.Hidden}, []int{0, 2, 1}, ir.Peepholes)
		}
	}
	return tensors
}

func (c Config) keras() (tensors []foreign) {
	order, rows := c.order(0, 1, 2, 3), c.cell().Gates()*c.Hidden
	for pass := range c.Passes() {
		add := func(name string, shape ir.Shape, blocks []block) {
			tensors = append(tensors, foreign{name + c.suffix(pass), shape, blocks})
		}
		add("kernel", ir.Shape{c.columns(ir.InputWeights, pass), rows}, c.gates(ir.InputWeights, pass, order, 0, true))
		add("recurrent_kernel", ir.Shape{c.Hidden, rows}, c.gates(ir.RecurrentWeights, pass, order, 0, true))
		switch {
		case c.Bias == NoBias:
		case c.Cell == GRU:
			input := c.gates(ir.InputBias, pass, order, 0, false)
			add("bias", ir.Shape{2, rows}, append(input, c.gates(ir.RecurrentBias, pass, order, rows, false)...))
		default:
			add("bias", ir.Shape{rows}, c.summedBias(pass, order, 0))
		}
	}
	return tensors
}

func (c Config) oneDNN(transposed bool) (tensors []foreign, err error) {
	if c.layers() > 1 && (c.Input != c.Width() || c.Directions() == 2 && !c.Independent) {
		return nil, errors.New("oneDNN stacks only layers whose input is as wide as their state, with Independent directions")
	}
	order := c.order(0, 1, 2, 3)
	add := func(name string, each ir.Shape, blocks func(pass, at int) []block) {
		t := foreign{name: name, shape: append(ir.Shape{c.layers(), c.Directions()}, each...)}
		for pass := range c.Passes() {
			t.blocks = append(t.blocks, blocks(pass, pass*each.Size())...)
		}
		tensors = append(tensors, t)
	}
	for w, name := range []string{ir.InputWeights: "weights_layer", ir.RecurrentWeights: "weights_iter"} {
		each := ir.Shape{len(order), c.Hidden, c.columns(ir.Weight(w), 0)}
		if transposed {
			each = ir.Permute(each, []int{2, 0, 1})
		}
		add(name, each, func(pass, at int) []block { return c.gates(ir.Weight(w), pass, order, at, transposed) })
	}
	switch {
	case c.Bias == NoBias:
	case c.Cell == GRU: // the candidate's second bias, which r multiplies, is a fourth gate
		add("bias", ir.Shape{4, c.Hidden}, func(pass, at int) []block {
			blocks := c.summedBias(pass, order, at)
			blocks[5].at, blocks[5].added = at+3*c.Hidden, false
			return blocks
		})
	default:
		add("bias", ir.Shape{len(order), c.Hidden}, func(pass, at int) []block { return c.summedBias(pass, order, at) })
	}
	if c.Peepholes {
		add("weights_peephole", ir.Shape{3, c.Hidden}, func(pass, at int) []block { return c.gates(ir.Peepholes, pass, ir.Axes(3), at, false) })
	}
	if c.Projection > 0 {
		each, rowStride, columnStride := ir.Shape{c.Projection, c.Hidden}, c.Hidden, 1
		if transposed {
			each, rowStride, columnStride = ir.Shape{c.Hidden, c.Projection}, 1, c.Projection
		}
		add("weights_projection", each, func(pass, at int) []block {
			return []block{{ir.ProjectionWeights, pass, 0, c.Projection, at, rowStride, columnStride, false}}
		})
	}
	return tensors, nil
}
