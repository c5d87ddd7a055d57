package padding

import (
	"math"

	"github.com/volute-ml/volute/internal/ir"
)

// This file holds the rules of convolution and pooling. Masked padding acts as the op's own
// padding after the image, so the real windows come out as they were.

// geometry returns an op's window, and the op with nothing but the window's extents left out.
func geometry(op ir.Op) (ir.Window, ir.Op) {
	var window ir.Window
	take := func(w *ir.Window) {
		window = *w
		w.Input, w.Before, w.After = [ir.MaxSpatial]int{}, [ir.MaxSpatial]int{}, [ir.MaxSpatial]int{}
	}
	switch op := op.(type) {
	case ir.Conv:
		take(&op.Window)
		return window, op
	case ir.ConvDataGrad:
		take(&op.Window)
		return window, op
	case ir.ConvFilterGrad:
		take(&op.Window)
		return window, op
	case ir.Pool:
		take(&op.Window)
		return window, op
	case ir.PoolGrad:
		take(&op.Window)
		return window, op
	}
	return window, op
}

func (w *walker) window(n pair, in []tensor) []tensor {
	exact, exactRest := geometry(n.exact.Op)
	padded, paddedRest := geometry(n.padded.Op)
	n.require(exactRest == paddedRest)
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
		n.require(!in[1].varies() && exact.Before == padded.Before)
		operands[0] = w.masked(image, spatial...)
	case ir.PoolGrad:
		n.require(exact.Before == padded.Before)
		w.align(side{&in[0], 0}, side{&in[1], 0})
		image = in[0]
		operands = []*ir.Value{w.masked(image, spatial...), in[1].Value}
	case ir.ConvFilterGrad:
		n.require(exact.Before == padded.Before)
		w.align(side{&in[0], 0}, side{&in[1], 0})
		summed := ir.Axes(padded.Rank + 1)
		return n.apply(w.masked(in[0], summed...), w.masked(in[1], summed...))
	}
	out := n.apply(operands...)
	for _, t := range out {
		t.axes[0] = image.axes[0]
		for _, axis := range spatial {
			t.axes[axis] = prefix(t.size(axis), t.Shape[axis], image.axes[axis].varies())
		}
	}
	return out
}

// bordered returns an image in which the padded op's windows see what the exact op's do.
func (w *walker) bordered(n pair, image tensor, fill float64, exact, padded ir.Window) *ir.Value {
	var reached []int
	for i := range padded.Rank {
		// Even windows that end within the image are masked: some kernels mix neighbours.
		if padded.Kernel[i] > 1 || exact.After[i] > 0 || exact.Before[i] != padded.Before[i] {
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
		shift := exact.Before[i] - padded.Before[i]
		if shift == 0 {
			continue
		}
		n.require(fill == 0 && shift > 0 && exact.Input[i]+shift <= padded.Input[i])
		source := ir.Sub.Of(positions(padded.Input[i]), w.fit.number(shift))
		x = w.picked(tensor{Value: x, axes: image.axes}, i+1, source, image.axes[i+1]).Value
	}
	return x
}
