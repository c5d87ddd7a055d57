package operator

import (
	"math"
	"slices"
	"strings"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

var resizeOperators = []Operator{
	op("Resize", 10, 1, 4, resize),
	op("Upsample", 7, 1, 2, scaleOnly),
}

// resized is one axis of a Resize. Its arithmetic is in float32, as that of
// other runtimes is: the last bit decides which neighbour is the nearest.
type resized struct {
	in, out    int
	scale      float32
	length     float32 // out before it was rounded
	start, end float32 // of the region of interest
}

const (
	transformation = "coordinate_transformation_mode"
	cropping       = "tf_crop_and_resize"
)

// sources map a position in the result to one in the input.
var sources = map[string]func(a resized, x float32) float32{
	"asymmetric":           func(a resized, x float32) float32 { return x / a.scale },
	"tf_half_pixel_for_nn": func(a resized, x float32) float32 { return (x + 0.5) / a.scale },
	"half_pixel":           resized.halfPixel,
	"half_pixel_symmetric": func(a resized, x float32) float32 {
		return float32(a.in)/2*(1-float32(a.out)/a.length) + a.halfPixel(x)
	},
	"pytorch_half_pixel": func(a resized, x float32) float32 {
		if a.out == 1 {
			return 0
		}
		return a.halfPixel(x)
	},
	"align_corners": func(a resized, x float32) float32 {
		if a.out == 1 {
			return 0
		}
		return x * float32(a.in-1) / (a.length - 1)
	},
	cropping: func(a resized, x float32) float32 {
		last := float32(a.in - 1)
		if a.out == 1 {
			return (a.start + a.end) / 2 * last
		}
		return a.start*last + x*(a.end-a.start)*last/float32(a.out-1)
	},
}

func (a resized) halfPixel(x float32) float32 { return (x+0.5)/a.scale - 0.5 }

var roundings = map[string]func(x float64) float64{
	"floor":              math.Floor,
	"ceil":               math.Ceil,
	"round_prefer_floor": func(x float64) float64 { return math.Ceil(x - 0.5) },
	"round_prefer_ceil":  func(x float64) float64 { return math.Floor(x + 0.5) },
}

// resizer is a Resize's attributes.
type resizer struct {
	source        func(a resized, x float32) float32
	crops         bool
	extrapolation float64
	mode          string
	round         func(x float64) float64 // nil for down when enlarging and up when shrinking
	cubicA        float64
	antialias     bool
	excludes      bool // whether taps outside the input are dropped
}

// scaleOnly defines Upsample and the first Resize.
func scaleOnly(n *Node) Bound {
	r := resizer{source: sources["asymmetric"], mode: n.oneOf("mode", "nearest", "linear", "bilinear")}
	var fixed []float64
	if n.inputs = 2; n.opset < 9 {
		n.inputs, fixed = 1, n.floats(n.needs("scales"))
	} else {
		n.require(1)
	}
	return single(func(c *Call) *ir.Value {
		x, scales := c.in[0], slices.Concat(fixed, c.floats(1))
		axes, plan := ir.Axes(x.Rank()), byScales(x.Shape, scales)
		enlarges := !slices.ContainsFunc(scales, func(scale float64) bool { return scale < 1 })
		if c.AnySize() && (enlarges || r.mode != "nearest") {
			as := map[string]any{transformation: "asymmetric", "nearest_mode": "floor", "mode": strings.TrimPrefix(r.mode, "bi")}
			return r.whole(as, x, axes, plan, true)
		}
		return r.apply(x, axes, plan)
	})
}

func resize(n *Node) Bound {
	if n.opset < 11 {
		return scaleOnly(n)
	}
	r := resizer{crops: n.unread[transformation].GetText() == cropping}
	aligned, as := n.unread[transformation].GetText() == "align_corners", plainAttributes(n)
	delete(as, "keep_aspect_ratio_policy")
	r.source, r.extrapolation = choose(n, transformation, "half_pixel", sources), n.float("extrapolation_value", 0)
	r.mode, r.round = n.oneOf("mode", "nearest", "linear", "cubic"), choose(n, "nearest_mode", "round_prefer_floor", roundings)
	r.cubicA, r.antialias, r.excludes = n.float("cubic_coeff_a", -0.75), n.flag("antialias", false), n.flag("exclude_outside", false)
	given, policy := n.ints("axes"), n.oneOf("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
	wholeLengths := n.opset < 19 // which first speaks of fractional ones
	return single(func(c *Call) *ir.Value {
		x, axes := c.in[0], ir.Axes(c.in[0].Rank())
		if given != nil {
			axes = axesOf(given, x.Rank())
		}
		scales, sizes := c.floats(2), c.ints(3)
		check((len(scales) == 0) != (len(sizes) == 0), "takes either scales or sizes")
		var plan []resized
		if len(sizes) == 0 {
			plan = byScales(ir.Permute(x.Shape, axes), scales)
		} else {
			plan = bySizes(ir.Permute(x.Shape, axes), sizes, policy)
		}
		if wholeLengths {
			for i := range plan {
				plan[i].length = float32(plan[i].out)
			}
		}
		if r.crops {
			setRegion(plan, c.floats(1))
		}
		if c.AnySize() && policy == "stretch" {
			return r.whole(as, x, axes, plan, len(sizes) == 0 && (!aligned || !wholeLengths))
		}
		return r.apply(x, axes, plan)
	})
}

// Resizing is a Resize of opset 19 on all axes. It goes to the exporter, and never
// reaches the compiler.
type Resizing struct {
	Attributes map[string]any
	Region     []float64
	Scales     []float64 // or else the result's shape decides
	Shape      ir.Shape
}

// Name implements [ir.Op].
func (Resizing) Name() string { return "Resize" }

// Infer implements [ir.Op].
func (op Resizing) Infer(in []ir.Type) ([]ir.Type, error) {
	return []ir.Type{{DType: in[0].DType, Shape: op.Shape}}, nil
}

// plainAttributes returns a node's numbers and texts, before any is read.
func plainAttributes(n *Node) map[string]any {
	as := map[string]any{}
	for name, a := range n.unread {
		switch {
		case a.Int != nil:
			as[name] = int(*a.Int)
		case a.Float != nil:
			as[name] = float64(*a.Float)
		case a.Text != "":
			as[name] = a.Text
		}
	}
	return as
}

// whole returns the resizing as one op, since tables would fit only one size.
func (r resizer) whole(attributes map[string]any, x *ir.Value, axes []int, plan []resized, scaled bool) *ir.Value {
	rank := x.Rank()
	op := Resizing{Attributes: attributes, Shape: slices.Clone(x.Shape)}
	scales := slices.Repeat([]float64{1}, rank)
	region := slices.Concat(make([]float64, rank), scales)
	for i, axis := range axes {
		op.Shape[axis] = plan[i].out
		scales[axis] = float64(plan[i].scale)
		region[axis] = float64(plan[i].start)
		region[rank+axis] = float64(plan[i].end)
	}
	if scaled {
		op.Scales = scales
	}
	if r.crops {
		op.Region = region
	}
	return ir.Apply(op, x)[0]
}

func byScales(extents []int, scales []float64) []resized {
	check(len(scales) == len(extents), "%d scales for %d axes", len(scales), len(extents))
	plan := make([]resized, len(extents))
	for i, extent := range extents {
		scale := float32(scales[i])
		length := scale * float32(extent)
		check(scale > 0 && length <= ir.MaxElements, "cannot scale %d elements by %v", extent, scale)
		if plan[i] = (resized{in: extent, out: int(length), scale: scale, length: length}); scale == 1 {
			plan[i].out = extent // float32 cannot hold every extent
		}
	}
	return plan
}

func bySizes(extents, sizes []int, policy string) []resized {
	check(len(sizes) == len(extents), "%d sizes for %d axes", len(sizes), len(extents))
	plan, scales := make([]resized, len(extents)), make([]float32, len(extents))
	for i, extent := range extents {
		check(extent > 0 || sizes[i] == 0, "cannot resize an empty axis to %d", sizes[i])
		if scales[i] = 1; extent > 0 {
			scales[i] = float32(sizes[i]) / float32(extent)
		}
		plan[i] = resized{in: extent, out: sizes[i], scale: scales[i], length: float32(sizes[i])}
	}
	if policy == "stretch" {
		return plan
	}
	scale := slices.Max(scales)
	if policy == "not_larger" {
		scale = slices.Min(scales)
	}
	for i, extent := range extents {
		length := scale * float32(extent)
		plan[i] = resized{in: extent, out: int(length + 0.5), scale: scale, length: length}
	}
	return plan
}

func setRegion(plan []resized, roi []float64) {
	check(len(roi) == 2*len(plan), "roi has %d entries for %d axes", len(roi), len(plan))
	for i := range plan {
		plan[i].start, plan[i].end = float32(roi[i]), float32(roi[len(plan)+i])
	}
}

func (r resizer) apply(x *ir.Value, axes []int, plan []resized) *ir.Value {
	if x.Rank() < 3 || x.Shape[1] <= fewChannels {
		return r.interpolate(x, axes, plan)
	}
	// With channels last, where convolutions leave them, whole pixels are copied.
	order := slices.Concat([]int{0}, ir.Axes(x.Rank())[2:], []int{1})
	return compose.ChannelsFirst(r.interpolate(compose.ChannelsLast(x), ir.Permute(ir.Inverse(order), axes), plan))
}

func (r resizer) interpolate(x *ir.Value, axes []int, plan []resized) *ir.Value {
	stored := x.DType
	if r.mode != "nearest" && stored.IsInt() {
		x = x.Cast(ir.Float32)
	}
	for _, i := range cheapestOrder(plan) {
		if a := plan[i]; a.scale != 1 || r.crops && (a.start != 0 || a.end != 1) {
			x = compose.Interpolate(x, axes[i], a.out, func(position int) []compose.Tap { return r.taps(a, position) })
			if r.crops {
				x = ir.Select.Of(compose.Along(r.inside(a), axes[i], x.Rank()), x, x.Like(r.extrapolation))
			}
		}
	}
	if x.DType != stored {
		return compose.Saturated(ir.Round.Of(x), stored)
	}
	return x
}

// cheapestOrder lists the axes so that the innermost, whose elements are picked
// one by one, has the fewest rows to do.
func cheapestOrder(plan []resized) []int {
	order := ir.Axes(len(plan))
	if !slices.ContainsFunc(plan, func(a resized) bool { return a.scale > 1 }) {
		return order
	}
	slices.Reverse(order)
	return order
}

// inside marks the positions whose source lies within the input.
func (r resizer) inside(a resized) *ir.Value {
	marks := make([]int, a.out)
	for position := range marks {
		if at := r.source(a, float32(position)); at >= 0 && at <= float32(a.in-1) {
			marks[position] = 1
		}
	}
	return vector(ir.Bool, marks)
}

func (r resizer) taps(a resized, position int) []compose.Tap {
	at := float64(r.source(a, float32(position)))
	nearest := func(index float64) int { return min(max(int(index), 0), a.in-1) }
	if r.mode == "nearest" {
		round := r.round
		if round == nil {
			if round = math.Floor; a.scale < 1 {
				round = math.Ceil
			}
		}
		return []compose.Tap{{Index: nearest(round(at)), Weight: 1}}
	}
	radius, width := 1.0, 1.0
	if r.mode == "cubic" {
		radius = 2
	}
	if r.antialias {
		width = max(1/float64(a.scale), 1)
	}
	var taps []compose.Tap
	first, total := math.Floor(at-radius*width)+1, 0.0
	for i := range int(math.Ceil(2 * radius * width)) {
		index := first + float64(i)
		weight := r.weight(math.Abs(index-at) / width)
		if weight != 0 && (!r.excludes || float64(nearest(index)) == index) {
			taps, total = append(taps, compose.Tap{Index: nearest(index), Weight: weight}), total+weight
		}
	}
	for i := range taps {
		taps[i].Weight /= total
	}
	return taps
}

// weight is the filter at a distance from its centre.
func (r resizer) weight(d float64) float64 {
	switch a := r.cubicA; {
	case r.mode != "cubic":
		return max(1-d, 0)
	case d <= 1:
		return ((a+2)*d-(a+3))*d*d + 1
	case d < 2:
		return a * (((d-5)*d+8)*d - 4)
	default:
		return 0
	}
}
