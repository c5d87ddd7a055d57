package operator

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// aligner is a RoiAlign's attributes.
type aligner struct {
	bins            [2]int // rows and columns
	ratio           int
	scale           float64
	largest, offset bool
}

func roiAlign(n *Node) Bound {
	a := aligner{
		bins: [2]int{n.int("output_height", 1), n.int("output_width", 1)}, ratio: n.int("sampling_ratio", 0),
		scale: n.float("spatial_scale", 1), largest: n.oneOf("mode", "avg", "max") == "max",
	}
	if n.opset >= 16 {
		a.offset = n.oneOf("coordinate_transformation_mode", "half_pixel", "output_half_pixel") == "half_pixel"
	}
	return Bound{Host: a.run}
}

func (a aligner) run(in []ir.Array) []ir.Array {
	x, boxes, images := in[0], in[1], in[2]
	check(x.Rank() == 4 && x.Shape[2:].Size() > 0 && images.Rank() == 1 && boxes.Shape.Equal(ir.Shape{images.Shape[0], 4}),
		"cannot align boxes %v with batch indices %v in %v", boxes.Shape, images.Shape, x.Shape)
	check(min(a.bins[0], a.bins[1]) > 0, "the output has %v bins", a.bins)
	compose.CheckTable("one region", x.Shape[1], a.bins[0], a.bins[1])
	out := ir.NewArray(ir.TypeOf(x.DType, boxes.Shape[0], x.Shape[1], a.bins[0], a.bins[1]))
	switch x.DType {
	case ir.Float32:
		alignRegions(a, ir.As[float32](out.Data), ir.As[float32](x.Data), in)
	default:
		pooled := make([]float64, out.Shape.Size())
		alignRegions(a, pooled, x.Floats(), in)
		out = ir.ArrayOf(out.Type, pooled...)
	}
	return []ir.Array{out}
}

// term is a pixel's part in a bin.
type term[T any] struct {
	at     int
	weight T
}

func alignRegions[T float32 | float64](a aligner, out, pixels []T, in []ir.Array) {
	shape, boxes, images := in[0].Shape, in[1], in[2]
	channels, plane, bins := shape[1], shape[2:].Size(), a.bins[0]*a.bins[1]
	var terms []term[T]
	for box := range boxes.Shape[0] {
		image := int(images.Int(box))
		check(0 <= image && image < shape[0], "batch index %d is out of range for %d images", image, shape[0])
		rows := a.axis(boxes.Float(4*box+1), boxes.Float(4*box+3), a.bins[0], shape[2])
		columns := a.axis(boxes.Float(4*box), boxes.Float(4*box+2), a.bins[1], shape[3])
		compose.CheckTable("one bin", len(rows[0]), len(columns[0]))
		// A few channels at a time stay in the cache across the bins.
		for first := 0; first < channels; first += alignedChannels {
			for bin := range bins {
				terms = terms[:0]
				for _, row := range rows[bin/a.bins[1]] {
					for _, column := range columns[bin%a.bins[1]] {
						terms = append(terms, term[T]{row.Index*shape[3] + column.Index, T(row.Weight * column.Weight)})
					}
				}
				for channel := first; channel < min(first+alignedChannels, channels); channel++ {
					out[(box*channels+channel)*bins+bin] = pooled(pixels[(image*channels+channel)*plane:], terms, a.largest)
				}
			}
		}
	}
}

const alignedChannels = 32

// axis returns the taps of each bin between two edges: two for each sample, or for
// an average one for each pixel.
func (a aligner) axis(from, to float64, bins, extent int) [][]compose.Tap {
	start, length := from*a.scale, (to-from)*a.scale
	if a.offset {
		start -= 0.5
	} else {
		length = max(length, 1)
	}
	samples := a.ratio
	if samples <= 0 {
		samples = max(int(math.Ceil(float64(float32(length)/float32(bins)))), 0)
	}
	check(samples*bins <= 1<<16 && samples <= 1<<16, "a box of %v pixels is past the limit of 2^16 samples on an axis", length)
	taps := make([][]compose.Tap, bins)
	for i := range bins * samples {
		at, weight := start+(float64(i)+0.5)*length/float64(bins*samples), 1.0
		if !(at >= -1 && at <= float64(extent)) {
			at, weight = 0, 0
		}
		low, fraction := math.Modf(min(max(at, 0), float64(extent-1)))
		taps[i/samples] = append(taps[i/samples],
			compose.Tap{Index: int(low), Weight: weight * (1 - fraction)}, compose.Tap{Index: min(int(low)+1, extent-1), Weight: weight * fraction})
	}
	for i := 0; i < bins && !a.largest; i++ {
		taps[i] = averaged(taps[i], samples)
	}
	return taps
}

// averaged merges the taps of each pixel, and divides by the number of samples.
func averaged(taps []compose.Tap, samples int) (merged []compose.Tap) {
	slices.SortFunc(taps, func(a, b compose.Tap) int { return a.Index - b.Index })
	for i, tap := range taps {
		if i == 0 || tap.Index != taps[i-1].Index {
			merged = append(merged, compose.Tap{Index: tap.Index})
		}
		merged[len(merged)-1].Weight += tap.Weight / float64(samples)
	}
	return merged
}

// pooled folds one bin. ONNX's maximum is over the weighted taps, not over the
// interpolated samples.
func pooled[T float32 | float64](plane []T, terms []term[T], largest bool) (result T) {
	if largest {
		for i, t := range terms {
			if v := t.weight * plane[t.at]; i == 0 || v > result {
				result = v
			}
		}
		return result
	}
	for _, t := range terms {
		result += t.weight * plane[t.at]
	}
	return result
}
