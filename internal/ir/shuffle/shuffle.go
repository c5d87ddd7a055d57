// Package shuffle finds the shuffles of channels in a graph, as ShuffleNet has them.
//
// A model spells one as a concatenation, a transpose between two reshapes, and slices,
// each of which may copy the image. Here whatever reads the result gets its channels
// straight from the convolutions that made them.
package shuffle

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// channel is one of a channels-last image.
type channel struct {
	image *ir.Value
	index int
}

// arrangement describes a tensor [batch, channels on one or more axes, pixels on their axes].
type arrangement struct {
	channels []channel // in row-major order
	shuffled bool
}

// Gather rewrites the shuffles into [ir.Pick] wherever the device supports that.
func Gather(roots []*ir.Value, supports func(ir.Kernel, []*ir.Value) bool) []*ir.Value {
	if !slices.ContainsFunc(ir.Sorted(roots...), swapsGroups) {
		return roots
	}
	known := map[*ir.Value]*arrangement{}
	return ir.Rewrite(roots, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		a := arrange(n, in, known)
		if a == nil {
			return nil
		}
		known[n.Out[0]] = a
		if !a.shuffled || n.Out[0].Rank() != a.channels[0].image.Rank() {
			return nil
		}
		op, images := a.pick()
		if !supports(op, images) {
			return nil
		}
		return []*ir.Value{compose.ChannelsFirst(ir.Apply(op, images...)[0])}
	})
}

// swapsGroups reports whether n swaps the two axes that a reshape has made of the channels.
func swapsGroups(n *ir.Node) bool {
	op, ok := n.Op.(ir.Transpose)
	if !ok || len(op.Perm) < 4 || !slices.Equal(op.Perm[:3], []int{0, 2, 1}) || !slices.IsSorted(op.Perm[3:]) {
		return false
	}
	_, reshaped := n.In[0].Node.Op.(ir.Reshape)
	return reshaped
}

// arrange returns the arrangement of n's result, or nil. In holds its new operands, and
// known the arrangements of its old ones.
func arrange(n *ir.Node, in []*ir.Value, known map[*ir.Value]*arrangement) *arrangement {
	if len(n.In) == 0 || len(n.Out) != 1 || n.Out[0].Rank() < 3 {
		return nil
	}
	from, shape := known[n.In[0]], n.Out[0].Shape
	switch op := n.Op.(type) {
	case ir.Transpose:
		if last := len(shape) - 1; slices.Equal(op.Perm, slices.Insert(ir.Axes(last), 1, last)) {
			return channelsOf(in[0])
		}
		if from != nil && swapsGroups(n) && from.fits(shape, 2) {
			return from.swapped(shape[2], shape[1])
		}
	case ir.Reshape:
		if from != nil && (from.fits(shape, 1) || from.fits(shape, 2)) {
			return from
		}
	case ir.Slice:
		if from != nil && op.Axis == 1 && op.Step == 1 && from.fits(shape, 1) {
			return &arrangement{from.channels[op.Start:][:op.Count], from.shuffled}
		}
	case ir.Concat:
		if op.Axis == 1 {
			return joined(n.In, known)
		}
	}
	return nil
}

func channelsOf(image *ir.Value) *arrangement {
	a := &arrangement{channels: make([]channel, image.Shape[image.Rank()-1])}
	for i := range a.channels {
		a.channels[i] = channel{image, i}
	}
	return a
}

func joined(parts []*ir.Value, known map[*ir.Value]*arrangement) *arrangement {
	all := new(arrangement)
	for _, part := range parts {
		a := known[part]
		if a == nil || !a.fits(part.Shape, 1) {
			return nil
		}
		all.channels = append(all.channels, a.channels...)
		all.shuffled = all.shuffled || a.shuffled
	}
	return all
}

// fits reports whether a shape has the images' batch and pixels, with so many axes between.
func (a *arrangement) fits(shape ir.Shape, axes int) bool {
	image := a.channels[0].image.Shape
	return len(shape) > axes && shape[0] == image[0] && shape[1+axes:].Equal(image[1:len(image)-1])
}

// swapped transposes the channels as a matrix.
func (a *arrangement) swapped(rows, columns int) *arrangement {
	out := &arrangement{shuffled: true}
	for column := range columns {
		for row := range rows {
			out.channels = append(out.channels, a.channels[row*columns+column])
		}
	}
	return out
}

func (a *arrangement) pick() (op ir.Pick, images []*ir.Value) {
	starts, width := map[*ir.Value]int{}, 0
	for _, c := range a.channels {
		if _, met := starts[c.image]; !met {
			starts[c.image] = width
			width += c.image.Shape[c.image.Rank()-1]
			images = append(images, c.image)
		}
		op.Columns = append(op.Columns, starts[c.image]+c.index)
	}
	return op, images
}
