package cell

import (
	"errors"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// This file has what is particular to a step that convolves its states.

// convolutionOf returns op's, if it has an input and a result of one size and all their channels meet.
func convolutionOf(op ir.Op) (c ir.Convolution, ok bool) {
	switch op := op.(type) {
	case ir.Conv:
		c = op.Convolution
	case ir.ConvDataGrad:
		c = op.Convolution
	default:
		return c, false
	}
	return c, c.Groups == 1 && c.KeepsSize()
}

// isPixelwise reports whether n is such a convolution, with no epilogue.
func isPixelwise(n *ir.Node) bool {
	conv, _ := n.Op.(ir.Conv)
	_, ok := convolutionOf(n.Op)
	return ok && !conv.ReLU && !slices.ContainsFunc(n.In[ir.BiasOperand:], func(v *ir.Value) bool { return v != nil })
}

// Convolves reports whether a scan's step has a convolution that an [ir.ImageScan] can hold.
func Convolves(op ir.Scan) bool { return slices.ContainsFunc(ir.Sorted(op.Body.Out...), isPixelwise) }

// imageOf returns the size of the images whose pixels are a step's rows, or nil if it has no convolution.
func imageOf(op ir.Scan, r rows) (image ir.Shape, err error) {
	multiplies := false
	for _, n := range ir.Sorted(op.Body.Out...) {
		_, isMatMul := n.Op.(ir.MatMul)
		multiplies = multiplies || isMatMul
		c, ok := convolutionOf(n.Op)
		if !ok {
			continue
		}
		x, own := n.In[0], ir.Shape(c.Input[:c.Rank])
		axes := r.along(x)
		byPixel := r.share(x).Size() == x.Shape[x.Rank()-1] && slices.IsSorted(axes) && !slices.Contains(axes, -1)
		if !byPixel || own.Size() == 1 || image != nil && !image.Equal(own) {
			return nil, errors.New("its pixels meet elsewhere than in its convolutions")
		}
		if !isShared(op, n.In[1]) {
			return nil, errors.New("a filter changes from step to step")
		}
		image = own
	}
	if image != nil && (multiplies || op.Stops) {
		return nil, errors.New("no recurrent kernel holds a Conv beside a MatMul or a condition")
	}
	return image, nil
}

// onePixel returns a convolution for an image of one pixel.
func onePixel(op ir.Op) ir.Op {
	c, _ := convolutionOf(op)
	for axis := range c.Rank {
		c.Input[axis] = 1
	}
	if _, forward := op.(ir.Conv); forward {
		return ir.Conv{Convolution: c}
	}
	return ir.ConvDataGrad{Convolution: c}
}

// splitChannels turns a convolution of [x h] into one of x, which can leave the loop, and one of h.
// A few channels of x cost less in the loop than their share of the result would in memory, but
// its kernels take channels only in pairs.
func (r regrouping) splitChannels() rewriter {
	return func(n *ir.Node, in []*ir.Value) []*ir.Value {
		conv, ok := n.Op.(ir.Conv)
		if !ok || !isPixelwise(n) || !r.feeds[n.Out[0]] || r.paces[n.In[1]] != ir.Invariant {
			return nil
		}
		channel := conv.Rank + 1
		joined, parts := channelParts(in[0], channel), n.In[0].Node
		if _, transposed := parts.Op.(ir.Transpose); transposed {
			parts = parts.In[0].Node
		}
		if len(joined) != 2 || len(parts.In) != 2 {
			return nil
		}
		known := slices.IndexFunc(parts.In, func(v *ir.Value) bool { return r.paces[v] == ir.Sequential })
		if known < 0 || r.paces[parts.In[1-known]] != ir.Recurrent {
			return nil
		}
		if count := joined[known].Shape[channel]; count%2 == 0 && count < joined[1-known].Shape[channel] {
			return nil
		}
		first := joined[0].Shape[channel]
		return []*ir.Value{ir.Add.Of(
			ir.Apply(conv, joined[0], in[1].Slice(channel, 0, first), nil, nil)[0],
			ir.Apply(conv, joined[1], in[1].Slice(channel, first, joined[1].Shape[channel]), nil, nil)[0],
		)}
	}
}

// channelParts returns what an image is joined from along its channels, perhaps before a transposition.
func channelParts(image *ir.Value, channel int) []*ir.Value {
	switch op := image.Node.Op.(type) {
	case ir.Concat:
		if op.Axis == channel {
			return image.Node.In
		}
	case ir.Transpose:
		var parts []*ir.Value
		for _, part := range channelParts(image.Node.In[0], op.Perm[channel]) {
			parts = append(parts, ir.Apply(op, part)[0])
		}
		return parts
	}
	return nil
}
