package padding

import (
	"math"

	"github.com/volute-ml/volute/internal/ir"
)

// This file holds the rules of convolution and pooling. Masked padding acts as the op's own
// padding after the image, so the real windows come out as they were.

// windowed is an op with a window: a convolution, a pooling or one of their gradients.
type windowed interface{ Windows() ir.Window }

// alikeWindows reports whether two such ops, of one type, differ only in the image's extents and borders.
func alikeWindows(exact, padded ir.Op) bool {
	switch op := padded.(type) {
	case ir.Conv:
		op.Window = resized(op.Window, exact)
		return op == exact.(ir.Conv)
	case ir.ConvDataGrad:
		op.Window = resized(op.Window, exact)
		return op == exact.(ir.ConvDataGrad)
	case ir.ConvFilterGrad:
		op.Window = resized(op.Window, exact)
		return op == exact.(ir.ConvFilterGrad)
	case ir.Pool:
		op.Window = resized(op.Window, exact)
		return op == exact.(ir.Pool)
	case ir.PoolGrad:
		op.Window = resized(op.Window, exact)
		return op == exact.(ir.PoolGrad)
	}
	return false
}

// resized returns a window on the image of another op, with its borders.
func resized(w ir.Window, like ir.Op) ir.Window {
	other := like.(windowed).Windows()
	w.Input = other.Input
	w.Before = other.Before
	w.After = other.After
	return w
}

func (w *walker) window(n pair, in []tensor) []tensor {
	exact := n.exact.Op.(windowed).Windows()
	padded := n.padded.Op.(windowed).Windows()
	spatial := ir.Axes(padded.Rank + 1)[1:]
	for i := range in {
		if len(in[i].axes) == padded.Rank+2 {
			n.require(!in[i].axes[padded.Rank+1].varies())
			in[i] = w.prefixed(in[i], spatial...)
		}
	}
	image := in[0]
	operands := valuesOf(in)
	switch op := n.padded.Op.(type) {
	case ir.Conv:
		n.require(!in[1].varies() && operands[ir.BiasOperand] == nil && operands[ir.ResidualOperand] == nil)
		operands[0] = w.bordered(n, image, 0, exact, padded)
	case ir.Pool:
		fill := 0.0
		if op.Fn == ir.Max {
			fill = math.Inf(-1)
		}
		operands[0] = w.bordered(n, image, fill, exact, padded)
	case ir.ConvDataGrad:
		n.require(!in[1].varies() && w.startsAlike(exact, padded))
		operands[0] = w.masked(image, spatial...)
	case ir.PoolGrad:
		n.require(w.startsAlike(exact, padded))
		w.align(side{&in[0], 0}, side{&in[1], 0})
		image = in[0]
		operands = []*ir.Value{w.masked(image, spatial...), in[1].Value}
	case ir.ConvFilterGrad:
		n.require(w.startsAlike(exact, padded))
		w.align(side{&in[0], 0}, side{&in[1], 0})
		summed := ir.Axes(padded.Rank + 1)
		return w.apply(n, w.masked(in[0], summed...), w.masked(in[1], summed...))
	}
	out := w.apply(n, operands...)
	for _, t := range out {
		t.axes[0] = image.axes[0]
		for _, axis := range spatial {
			given := image.axes[axis]
			t.axes[axis] = prefix(t.size(axis), t.Shape[axis], given.varies())
			if t.Shape[axis] == image.Shape[axis] && t.size(axis).equals(image.size(axis)) {
				t.axes[axis] = given // whose masks may serve again
			}
		}
	}
	return out
}

// startsAlike reports whether two windows have the same border before the image.
func (w *walker) startsAlike(exact, padded ir.Window) bool {
	for i := range padded.Rank {
		if !w.read(exact.Before[i]).is(padded.Before[i]) {
			return false
		}
	}
	return true
}

// bordered returns an image in which the padded op's windows see what the exact op's do.
func (w *walker) bordered(n pair, image tensor, fill float64, exact, padded ir.Window) *ir.Value {
	var reached []int
	for i := range padded.Rank {
		// Even windows that end within the image are masked: some kernels mix neighbours.
		if padded.Kernel[i] > 1 || w.read(exact.After[i]).exceeds(fixed(0)) || !w.read(exact.Before[i]).is(padded.Before[i]) {
			reached = append(reached, i+1)
		}
	}
	var x *ir.Value
	if fill == 0 {
		x = w.masked(image, reached...)
	} else {
		x = w.filled(image, image.Like(fill), reached...)
	}
	// With a stride, "same" padding puts more before the image at some sizes than at others.
	for i := range padded.Rank {
		shift := w.read(exact.Before[i]).minus(fixed(padded.Before[i]))
		if shift.is(0) {
			continue
		}
		n.require(fill == 0 && shift.exceeds(fixed(0)) && !w.read(exact.Input[i]).plus(shift).exceeds(fixed(padded.Input[i])))
		source := ir.Sub.Of(positions(padded.Input[i]), w.fit.number(shift))
		x = w.picked(tensor{Value: x, axes: image.axes}, i+1, source, image.axes[i+1]).Value
	}
	return x
}
