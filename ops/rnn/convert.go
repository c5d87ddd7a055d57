package rnn

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
)

// Export returns weights in another layout. Where that has one bias and the
// configuration two, they are added.
func Export(weights Weights[tensor.Tensor], c Config, layout Layout) (map[string]tensor.Tensor, error) {
	described, err := c.describe(layout)
	if err != nil {
		return nil, err
	}
	if len(weights) != c.Passes() {
		return nil, fmt.Errorf("there are weights for %d passes, want %d", len(weights), c.Passes())
	}
	var r reader
	ours := make([][ir.WeightsPerPass]ir.Array, len(weights))
	for pass := range weights {
		for w, field := range weights[pass].all() {
			ours[pass][w] = r.read(c.name(ir.Weight(w), pass), *field, c.shape(ir.Weight(w), pass))
		}
	}
	if r.err != nil {
		return nil, r.err
	}
	named := map[string]tensor.Tensor{}
	for _, t := range described {
		theirs := ir.NewArray(ir.Type{DType: r.dtype, Shape: t.shape})
		for _, b := range t.blocks {
			if from := ours[b.pass][b.weight]; from.Present() {
				c.each(b, func(our, their int) { theirs.SetFloat(their, theirs.Float(their)+from.Float(our)) })
			}
		}
		named[t.name] = tensors.Tensor(theirs)
	}
	return named, nil
}

// Import returns the weights that a layout's tensors hold. Where it has two biases
// and the configuration one, they are added if that keeps the result.
func Import(named map[string]tensor.Tensor, c Config, layout Layout) (Weights[tensor.Tensor], error) {
	described, err := c.describe(layout)
	if err != nil {
		return nil, err
	}
	var r reader
	theirs := map[string]ir.Array{}
	for _, t := range described {
		theirs[t.name] = r.read(t.name, named[t.name], t.shape)
	}
	for _, name := range slices.Sorted(maps.Keys(named)) {
		if _, known := theirs[name]; !known {
			r.read(name, named[name], nil)
		}
	}
	if r.err != nil {
		return nil, r.err
	}
	ours, _ := NewWeights(c, func(_ string, shape tensor.Shape) *ir.Array {
		zeros := ir.NewArray(ir.TypeOf(r.dtype, shape...))
		return &zeros
	})
	for _, t := range described {
		for _, b := range t.blocks {
			if err := c.take(&ours[b.pass], b, theirs[t.name]); err != nil {
				return nil, fmt.Errorf("%s: %w", t.name, err)
			}
		}
	}
	return Map(ours, func(a *ir.Array) tensor.Tensor { return tensors.Tensor(*a) }), nil
}

// take adds a block of a foreign tensor to its pass.
func (c Config) take(pass *Pass[*ir.Array], b block, from ir.Array) (err error) {
	if b.added {
		return nil
	}
	to, gated := *pass.all()[b.weight], false
	if to == nil { // a second bias
		to, gated = pass.InputBias, c.Cell == GRU && b.row == 2*c.Hidden
	}
	c.each(b, func(our, their int) {
		if to.SetFloat(our, to.Float(our)+from.Float(their)); gated && from.Float(their) != 0 {
			err = errors.New("the reset gate multiplies this GRU's second bias, so it needs DoubleBias")
		}
	})
	return err
}

// each visits a block's elements with their places on both sides.
func (c Config) each(b block, visit func(our, their int)) {
	columns := c.columns(b.weight, b.pass)
	for row := range b.rows {
		for column := range columns {
			visit((b.row+row)*columns+column, b.at+row*b.rowStride+column*b.columnStride)
		}
	}
}

// reader checks tensors of one type of float, and collects every complaint.
type reader struct {
	dtype ir.DType
	err   error
}

// read returns t, which must have a shape or, if that is nil, be absent.
func (r *reader) read(name string, t tensor.Tensor, shape ir.Shape) (a ir.Array) {
	var err error
	switch {
	case t == nil && shape == nil:
	case t == nil:
		err = fmt.Errorf("is missing; want shape %v", shape)
	case shape == nil:
		err = errors.New("has no place in this configuration")
	default:
		if a, err = tensors.Array(t); err == nil && r.dtype == 0 && a.DType.IsFloat() {
			r.dtype = a.DType
		}
		if err == nil && !a.Equal(ir.Type{DType: r.dtype, Shape: shape}) {
			err = fmt.Errorf("is %v; want shape %v, and one type of float for all", a.Type, shape)
		}
	}
	if err != nil {
		r.err = errors.Join(r.err, fmt.Errorf("%s %w", name, err))
	}
	return a
}
