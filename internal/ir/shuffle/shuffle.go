// Package shuffle finds the shuffles of channels in a graph, as ShuffleNet has them.
//
// A model spells one as a concatenation, a transpose between two reshapes, and slices,
// each of which may copy the image. Here whatever reads the result gets its channels
// straight from the convolutions that made them. So does the batch norm that follows each
// of DenseNet's concatenations.
package shuffle

import (
	"cmp"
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
	// Each channel may have been multiplied by a factor, then given an offset, and then rectified.
	factors, offsets *ir.Value
	rectified        bool
}

// Target is what [Gather] asks of the program and its device.
type Target struct {
	// Fixed reports whether a value is the same at every run.
	Fixed func(*ir.Value) bool
	// Supports reports whether the device has a kernel for a call.
	Supports func(op ir.Kernel, in []*ir.Value) bool
}

// Gather rewrites the shuffles into [ir.Pick] wherever the device supports that.
func Gather(roots []*ir.Value, target Target) []*ir.Value {
	nodes := ir.Sorted(roots...)
	if !slices.ContainsFunc(nodes, swapsGroups) && !slices.ContainsFunc(nodes, scalesJoin) {
		return roots
	}
	uses := ir.Uses(nodes, roots)
	known := map[*ir.Value]*arrangement{}
	scaled := map[*ir.Value]*arrangement{}
	return ir.RewriteSorted(nodes, roots, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		if a := arrange(n, in, known); a != nil {
			known[n.Out[0]] = a
			if !a.shuffled || n.Out[0].Rank() != a.channels[0].image.Rank() {
				return nil
			}
			return a.gathered(target)
		}
		from := scaled
		if scalesJoin(n) {
			from = known
		}
		a := scale(n, in, from, target)
		if a == nil {
			return nil
		}
		if uses.Get(n.Out[0]) == 1 {
			scaled[n.Out[0]] = a
		}
		return a.gathered(target)
	})
}

// scale is [arrange] for a function of each element.
func scale(n *ir.Node, in []*ir.Value, known map[*ir.Value]*arrangement, target Target) *arrangement {
	op, ok := n.Op.(ir.Map)
	if !ok {
		return nil
	}
	for i, v := range n.In {
		from, other := known[v], len(in)-1-i
		if from != nil && v.Equal(n.Out[0].Type) && (other == i || target.Fixed(n.In[other])) {
			return from.then(op.Fn, in[other])
		}
	}
	return nil
}

// scalesJoin reports whether n multiplies a concatenation of channels.
func scalesJoin(n *ir.Node) bool {
	op, _ := n.Op.(ir.Map)
	return op.Fn == ir.Mul && n.Out[0].DType == ir.Float32 && slices.ContainsFunc(n.In, func(v *ir.Value) bool {
		join, _ := v.Node.Op.(ir.Concat)
		return join.Axis == 1
	})
}

// then returns the arrangement after a function of it and other, or nil.
func (a arrangement) then(fn ir.Fn, other *ir.Value) *arrangement {
	vector := a.perChannel(other)
	switch {
	case fn == ir.Mul && vector != nil && a.factors == nil:
		a.factors = vector
	case fn == ir.Add && vector != nil && a.offsets == nil && !a.rectified:
		a.offsets = vector
	case fn == ir.ReLU:
		a.rectified = true
	default:
		return nil
	}
	return &a
}

// perChannel returns v as a vector, if it broadcasts along the channels, and otherwise nil.
func (a *arrangement) perChannel(v *ir.Value) *ir.Value {
	axis := v.Rank() - (a.channels[0].image.Rank() - 1)
	if axis < 0 || v.Shape[axis] != len(a.channels) || v.Shape.Size() != len(a.channels) {
		return nil
	}
	return v.Reshape(len(a.channels))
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
			return &arrangement{channels: from.channels[op.Start:][:op.Count], shuffled: from.shuffled}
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

// gathered returns the tensor as a pick, or nil if the device has no kernel for that.
func (a *arrangement) gathered(target Target) []*ir.Value {
	op := ir.Pick{Scaled: a.factors != nil, ReLU: a.rectified}
	var in []*ir.Value
	starts, width := map[*ir.Value]int{}, 0
	for _, c := range a.channels {
		if _, met := starts[c.image]; !met {
			starts[c.image] = width
			width += c.image.Shape[c.image.Rank()-1]
			in = append(in, c.image)
		}
		op.Columns = append(op.Columns, starts[c.image]+c.index)
	}
	if op.Scaled {
		in = append(in, a.factors, cmp.Or(a.offsets, ir.Zeros(a.factors.Type)))
	}
	if !target.Supports(op, in) {
		return nil
	}
	return []*ir.Value{compose.ChannelsFirst(ir.Apply(op, in...)[0])}
}
