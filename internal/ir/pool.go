package ir

import (
	"fmt"
	"math"
)

// Pooling folds each window of each channel. Padding takes no part.
type Pooling struct {
	Window
	// Fn is Add or Max. Max takes the first NaN if there is one and otherwise
	// the first largest element; of a window wholly in the padding it gives
	// -Inf at tap 0.
	Fn Fn
}

// TapType returns the type that holds a row-major position within a window.
func (p Pooling) TapType() DType {
	if p.Taps() <= 256 {
		return Uint8
	}
	return Int32
}

// Pool yields the pooled image, and under Argmax the tap of each maximum.
type Pool struct {
	Pooling
	Argmax bool
}

// Name implements [Op].
func (op Pool) Name() string { return "Pool" + op.Fn.String() }

// Saving implements [Saver].
func (op Pool) Saving(save bool) Op {
	op.Argmax = save && op.Fn == Max
	return op
}

// Infer implements [Op].
func (op Pool) Infer(in []Type) ([]Type, error) {
	if err := first(arity(in, 1, 1), op.checkImages(in...)); err != nil {
		return nil, err
	}
	x := in[0]
	out := []Type{op.image(x.DType, x.Shape[0], op.Output(), channels(x))}
	if op.Argmax {
		out = append(out, Type{op.TapType(), out[0].Shape})
	}
	return out, expect("the input", x, op.image(x.DType, x.Shape[0], op.Input, channels(x)))
}

// Overtaking implements [Overtaker]: sums of windows commute with a convolution of single pixels.
func (op Pool) Overtaking(product Product, in []*Value) *Value {
	conv, ok := product.(Conv)
	if !ok || conv.Taps() > 1 || conv.Output() != conv.Input || !conv.unpadded() || in[ResidualOperand] != nil {
		return nil
	}
	sums := Apply(op, in[0])[0]
	if op.Fn != Add || !op.unpadded() || sums.DType.IsHalf() || 2*sums.Shape.Size() > in[0].Shape.Size() {
		return nil
	}
	bias := in[BiasOperand]
	if bias != nil {
		bias = Mul.Of(bias, bias.Like(float64(op.Taps())))
	}
	conv.Input = op.Output()
	return Apply(conv, sums, in[1], bias, nil)[0]
}

// PoolGrad yields the input's gradient, of the pooled image's gradient and the
// taps, which are absent for Add. A tap in the padding passes nothing on.
type PoolGrad struct{ Pooling }

// Name implements [Op].
func (op PoolGrad) Name() string { return "Pool" + op.Fn.String() + "Grad" }

// Infer implements [Op].
func (op PoolGrad) Infer(in []Type) ([]Type, error) {
	if err := arity(in, 1, 2); err != nil {
		return nil, err
	}
	dy, taps := in[0], in[1]
	if err := op.checkImages(dy); err != nil {
		return nil, err
	}
	if taps.Present() != (op.Fn == Max) {
		return nil, fmt.Errorf("taps go with %v alone", Max)
	}
	return []Type{op.image(dy.DType, dy.Shape[0], op.Input, channels(dy))}, first(
		expect("the gradient", dy, op.image(dy.DType, dy.Shape[0], op.Output(), channels(dy))),
		expect("the taps", taps, Type{op.TapType(), dy.Shape}))
}

// Narrowing implements [Narrower].
func (Pooling) Narrowing([]Type, int) Narrowing { return Follows }

// OnEmpty implements [Degenerate]: every window lies in the padding.
func (op Pool) OnEmpty([]Type) (Trivial, error) {
	if op.Fn == Max {
		return Trivial{Fill: math.Inf(-1)}, nil
	}
	return Trivial{}, nil
}

// RoutesToMaxima implements [Router].
func (op PoolGrad) RoutesToMaxima(source Op) bool {
	pool, ok := source.(Pool)
	return ok && op.Fn == Max && pool.Pooling == op.Pooling
}

// FitSpans implements [Sampler].
func (op PoolGrad) FitSpans(_ []Type, spans []Span) { spans[1] = indicesBelow(op.Taps()) }

func (Pool) kernel()     {}
func (PoolGrad) kernel() {}
