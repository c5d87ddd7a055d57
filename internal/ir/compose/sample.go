package compose

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// Interpolation says how to read an image between its pixels.
type Interpolation int

// The interpolations, which work in any number of dimensions.
const (
	Bilinear Interpolation = iota
	Nearest
	Bicubic
)

// GridSampler reads images at coordinates that run from -1 to 1.
type GridSampler struct {
	Interpolation Interpolation
	Border        Border // Zeros, Edge or Reflect
	AlignCorners  bool   // whether -1 and 1 are the centres of the outer pixels
}

// sample is one term of an interpolation at every point of a grid.
type sample struct{ index, inside, weight *ir.Value }

// Sample reads a channels-last image at a grid [batch, points…, coordinates], whose
// first coordinate is for the last spatial axis. It returns [batch, points…, channels].
func (s GridSampler) Sample(image, grid *ir.Value) *ir.Value {
	check(Bilinear <= s.Interpolation && s.Interpolation <= Bicubic, "there is no interpolation %d", s.Interpolation)
	check(Zeros <= s.Border && s.Border <= Reflect, "the border must be zeros, the edge or a reflection")
	rank := image.Rank() - 2
	fits := grid.Rank() == rank+2 && grid.Shape[0] == image.Shape[0] && grid.Shape[rank+1] == rank && grid.DType.IsFloat()
	check(fits && rank <= ir.MaxSpatial && image.DType.IsFloat(), "cannot sample %v at a grid %v", ChannelsFirst(image).Type, grid.Type)
	batch, channels := image.Shape[0], image.Shape[rank+1]
	extents, points := image.Shape[1:rank+1], grid.Shape[1:rank+1]

	grid = grid.Reshape(batch, points.Size(), rank)
	samples := []sample{{ir.Int(ir.Int64, 0), ir.Int(ir.Bool, 1), grid.Like(1)}}
	for i, extent := range extents {
		samples = crossed(samples, s.along(grid.Slice(2, rank-1-i, 1), extent), extent)
	}
	pixels := image.Reshape(batch, extents.Size(), channels)
	var sum *ir.Value
	for _, p := range samples {
		index := ir.Select.Of(p.inside, p.index, p.index.Like(-1)) // which gathers zero
		term := ir.Mul.Of(ir.Apply(ir.Gather{}, pixels, index)[0], p.weight.Cast(image.DType))
		if sum != nil {
			term = ir.Add.Of(sum, term)
		}
		sum = term
	}
	return sum.Reshape(slices.Concat([]int{batch}, points, []int{channels})...)
}

// crossed pairs the samples so far with those on one more axis.
func crossed(outer, inner []sample, extent int) []sample {
	var all []sample
	for _, a := range outer {
		for _, b := range inner {
			all = append(all, sample{
				index:  ir.Add.Of(Scale(a.index, float64(extent)), b.index),
				inside: ir.And.Of(a.inside, b.inside),
				weight: ir.Mul.Of(a.weight, b.weight),
			})
		}
	}
	return all
}

// pixelSpan returns how many pixels lie between the coordinates -1 and 1.
func pixelSpan(extent int, alignCorners bool) float64 {
	if alignCorners {
		return float64(extent - 1)
	}
	return float64(extent)
}

// along returns the samples on one axis, for coordinates from -1 to 1.
func (s GridSampler) along(coordinates *ir.Value, extent int) []sample {
	last := float64(extent - 1)
	span := pixelSpan(extent, s.AlignCorners)
	at := Scale(Shift(Scale(Shift(coordinates, 1), span), last-span), 0.5)
	place := func(pixel, weight *ir.Value) sample {
		if s.Border == Reflect && span > 0 {
			folded := ir.Rem.Of(ir.Abs.Of(Shift(pixel, (span-last)/2)), pixel.Like(2*span))
			pixel = ir.Sub.Of(pixel.Like((span+last)/2), ir.Abs.Of(Shift(folded, -span)))
		}
		within := ir.Min.Of(ir.Max.Of(pixel, pixel.Like(0)), pixel.Like(last))
		if s.Border != Zeros {
			pixel = within
		}
		return sample{within.Cast(ir.Int64), ir.Equal.Of(pixel, within), weight}
	}
	if s.Interpolation == Nearest {
		return []sample{place(ir.Round.Of(at), at.Like(1))}
	}
	below := ir.Floor.Of(at)
	after := ir.Sub.Of(at, below)
	before := ir.Sub.Of(at.Like(1), after)
	if s.Interpolation == Bilinear {
		return []sample{place(below, before), place(Shift(below, 1), after)}
	}
	const a = -0.75 // the slope of Keys's cubic kernel at a distance of 1
	near := func(d *ir.Value) *ir.Value { return Shift(ir.Mul.Of(Shift(Scale(d, a+2), -a-3), Square(d)), 1) }
	far := func(d, rest *ir.Value) *ir.Value { return Scale(ir.Mul.Of(d, Square(rest)), a) }
	return []sample{
		place(Shift(below, -1), far(after, before)),
		place(below, near(after)),
		place(Shift(below, 1), near(before)),
		place(Shift(below, 2), far(before, after)),
	}
}

// AffineGrid returns the grid for [GridSampler.Sample] that matrices
// [batch, rank, rank+1] make of evenly spaced points.
func AffineGrid(theta *ir.Value, points ir.Shape, alignCorners bool) *ir.Value {
	rank := len(points)
	check(theta.DType.IsFloat() && theta.Rank() == 3 && theta.Shape[1:].Equal(ir.Shape{rank, rank + 1}),
		"the matrices are %v, want floats [batch, %d, %d]", theta.Type, rank, rank+1)
	var coordinates []*ir.Value
	for axis, extent := range slices.Backward(points) {
		centered := Shift(Positions(ir.Int64, points, axis).Cast(theta.DType), -float64(extent-1)/2)
		scaled := Scale(centered, 2/max(pixelSpan(extent, alignCorners), 1))
		coordinates = append(coordinates, scaled.Broadcast(points...))
	}
	coordinates = append(coordinates, theta.Like(1).Broadcast(points...))
	homogeneous := Stack(-1, coordinates...).Reshape(points.Size(), rank+1)
	return MatMul(homogeneous, theta.Transpose(0, 2, 1)).Reshape(slices.Concat(theta.Shape[:1], points, []int{rank})...)
}
