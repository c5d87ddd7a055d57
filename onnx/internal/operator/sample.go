package operator

import (
	"slices"
	"strings"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

var sampleOperators = []Operator{
	op("GridSample", 16, 2, 2, gridSample),
	op("AffineGrid", 20, 2, 2, affineGrid),
	op("RoiAlign", 10, 3, 3, roiAlign).limited(onHost),
}

// sampler is a GridSample's attributes.
type sampler struct {
	mode, padding string
	corners       bool // whether -1 and 1 are the centres of the outer pixels
}

// sample is one term of an interpolation at every point of a grid.
type sample struct{ index, inside, weight *ir.Value }

func gridSample(n *Node) Bound {
	s := sampler{
		mode:    strings.TrimPrefix(n.oneOf("mode", "linear", "nearest", "cubic", "bilinear", "bicubic"), "bi"),
		padding: n.oneOf("padding_mode", "zeros", "border", "reflection"), corners: n.flag("align_corners", false),
	}
	return single(func(c *Call) *ir.Value {
		image, grid := channelsLast(c.in[0]), c.in[1]
		rank := image.Rank() - 2
		check(rank <= ir.MaxSpatial && image.DType.IsFloat() && grid.Rank() == rank+2 && grid.Shape[0] == image.Shape[0] && grid.Shape[rank+1] == rank,
			"cannot sample %v at a grid %v", c.in[0].Type, grid.Type)
		batch, channels, points := image.Shape[0], image.Shape[rank+1], grid.Shape[1:rank+1]
		grid = grid.Reshape(batch, points.Size(), rank)
		samples := []sample{{ir.Int(ir.Int64, 0), ir.Int(ir.Bool, 1), grid.Like(1)}}
		for i, extent := range image.Shape[1 : rank+1] {
			samples = crossed(samples, s.along(grid.Slice(2, rank-1-i, 1), extent), extent)
		}
		pixels, terms := image.Reshape(batch, image.Shape[1:rank+1].Size(), channels), make([]*ir.Value, len(samples))
		for i, p := range samples {
			index := ir.Select.Of(p.inside, p.index, p.index.Like(-1)) // which gathers zero
			terms[i] = ir.Mul.Of(ir.Apply(ir.Gather{}, pixels, index)[0], p.weight.Cast(image.DType))
		}
		return compose.ChannelsFirst(foldWith(ir.Add, terms).Reshape(slices.Concat([]int{batch}, points, []int{channels})...))
	})
}

// crossed pairs the samples so far with those on one more axis.
func crossed(outer, inner []sample, extent int) (all []sample) {
	for _, a := range outer {
		for _, b := range inner {
			all = append(all, sample{ir.Add.Of(times(a.index, float64(extent)), b.index), ir.And.Of(a.inside, b.inside), ir.Mul.Of(a.weight, b.weight)})
		}
	}
	return all
}

// along returns the samples on one axis, for coordinates from -1 to 1.
func (s sampler) along(coordinates *ir.Value, extent int) []sample {
	last, span := float64(extent-1), float64(extent-flagValue(s.corners))
	at := times(compose.Shift(times(compose.Shift(coordinates, 1), span), last-span), 0.5)
	place := func(pixel, weight *ir.Value) sample {
		if s.padding == "reflection" && span > 0 {
			folded := ir.Rem.Of(ir.Abs.Of(compose.Shift(pixel, (span-last)/2)), pixel.Like(2*span))
			pixel = ir.Sub.Of(pixel.Like((span+last)/2), ir.Abs.Of(compose.Shift(folded, -span)))
		}
		within := clamp(pixel, 0, last)
		if s.padding != "zeros" {
			pixel = within
		}
		return sample{within.Cast(ir.Int64), ir.Equal.Of(pixel, within), weight}
	}
	if s.mode == "nearest" {
		return []sample{place(ir.Round.Of(at), at.Like(1))}
	}
	below := ir.Floor.Of(at)
	after := ir.Sub.Of(at, below)
	before := ir.Sub.Of(at.Like(1), after)
	if s.mode == "linear" {
		return []sample{place(below, before), place(compose.Shift(below, 1), after)}
	}
	const a = -0.75
	near := func(d *ir.Value) *ir.Value {
		return compose.Shift(ir.Mul.Of(compose.Shift(times(d, a+2), -a-3), compose.Square(d)), 1)
	}
	far := func(d, rest *ir.Value) *ir.Value { return times(ir.Mul.Of(d, compose.Square(rest)), a) }
	return []sample{
		place(compose.Shift(below, -1), far(after, before)), place(below, near(after)),
		place(compose.Shift(below, 1), near(before)), place(compose.Shift(below, 2), far(before, after)),
	}
}

func flagValue(set bool) int {
	if set {
		return 1
	}
	return 0
}

func affineGrid(n *Node) Bound {
	corners := n.flag("align_corners", false)
	return single(func(c *Call) *ir.Value {
		theta, size := c.in[0], c.ints(1)
		check(len(size) == 4 || len(size) == 5, "the size is %v, want 4 or 5 extents", size)
		points := ir.Shape(size[2:])
		checkShape("theta", theta, size[0], len(points), len(points)+1)
		var coordinates []*ir.Value
		for axis, extent := range slices.Backward(points) {
			centered := compose.Shift(compose.Positions(ir.Int64, points, axis).Cast(theta.DType), -float64(extent-1)/2)
			coordinates = append(coordinates, times(centered, 2/float64(max(extent-flagValue(corners), 1))).Broadcast(points...))
		}
		homogeneous := compose.Stack(-1, append(coordinates, theta.Like(1).Broadcast(points...))...).Reshape(points.Size(), len(points)+1)
		return compose.MatMul(homogeneous, theta.Transpose(0, 2, 1)).Reshape(slices.Concat(size[:1], points, []int{len(points)})...)
	})
}
