package stockops

import (
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// heightAndWidth returns two fields of an op.
func heightAndWidth(op gorgonia.Op, height, width string) []int {
	return []int{private[int](op, height), private[int](op, width)}
}

// patchWindow returns the windows of an im2col or col2im on a channels-last image.
func patchWindow(op gorgonia.Op, image *ir.Value) ir.Window {
	padding := heightAndWidth(op, "padH", "padW")
	return compose.Geometry{
		Stride: heightAndWidth(op, "strideH", "strideW"), Dilation: heightAndWidth(op, "dilationH", "dilationW"),
		Before: padding, After: padding,
	}.Window(image.Shape, heightAndWidth(op, "h", "w"))
}

// convolution recognizes the heart of gorgonia.Conv2d, which is an image's
// patches as rows, times the transposed filters. It returns nil for any other product.
func convolution(c call) *ir.Value {
	rows := c.children[0]
	if kind(rows.Op()) != "reshapeOp" {
		return nil
	}
	cut := Children(rows)[0]
	if kind(cut.Op()) != "im2colOp" || cut.Shape()[3] != rows.Shape()[1] {
		return nil
	}
	image := compose.ChannelsLast(c.lift(Children(cut)[0]))
	w := patchWindow(cut.Op(), image)
	return compose.Conv(image, compose.Reshape(c.in(1), -1, image.Shape[3], w.Kernel[0], w.Kernel[1]), nil, w, 1)
}

// patches returns each window's elements, as [batch, height, width, channels, taps].
func patches(c call, x *ir.Value) *ir.Value {
	image := compose.ChannelsLast(x)
	w := patchWindow(c.op, image)
	if err := w.Check(); err != nil {
		panic(err)
	}
	shifted := []*ir.Value{image}
	for i := range w.Rank {
		var next []*ir.Value
		for _, v := range shifted {
			v = compose.Pad(v, 1+i, w.Before[i], w.After[i], v.Like(0))
			for tap := range w.Kernel[i] {
				next = append(next, ir.Apply(ir.Slice{Axis: 1 + i, Start: tap * w.Dilation[i], Count: w.Output()[i], Step: w.Stride[i]}, v)[0])
			}
		}
		shifted = next
	}
	return compose.Stack(-1, shifted...)
}

func patchesGradient(c call) *ir.Value {
	x := ir.Apply(ir.Identity{}, ir.Zeros(c.result))[0]
	return pullBack(x, patches(c, x), c.in(0))
}

func poolWindow(c call) (image *ir.Value, w ir.Window) {
	image = compose.ChannelsLast(c.in(0))
	return image, compose.Geometry{
		Stride: heightAndWidth(c.op, "strideH", "strideW"),
		Before: heightAndWidth(c.op, "padNorth", "padWest"), After: heightAndWidth(c.op, "padSouth", "padEast"),
	}.Window(image.Shape, heightAndWidth(c.op, "h", "w"))
}

func maxPool(c call) *ir.Value {
	if c.session.separator.isAverage(c.node) {
		return averagePool(c)
	}
	return compose.ChannelsFirst(compose.MaxPool(poolWindow(c)))
}

func averagePool(c call) *ir.Value {
	image, w := poolWindow(c)
	return compose.ChannelsFirst(compose.AvgPool(image, w, false, true))
}

func upsample(c call) *ir.Value {
	times := c.int("stride") + 1
	return compose.ChannelsFirst(compose.Repeat(compose.Repeat(compose.ChannelsLast(c.in(0)), 1, times), 2, times))
}

// yolo decodes each cell's boxes into a centre and a size in pixels, and scores.
func yolo(c call) *ir.Value {
	if private[bool](c.op, "trainMode") {
		ir.Failf("Volute cannot run YOLOv3 with targets; write the loss with package ops")
	}
	x, masks, anchors := c.in(0), c.ints("masks"), private[[]float32](c.op, "anchors")
	var sizes []float64
	for _, mask := range masks {
		if mask < 0 || mask >= len(anchors)/2 {
			ir.Failf("mask %d is not one of %d anchors", mask, len(anchors)/2)
		}
		sizes = append(sizes, float64(anchors[2*mask]), float64(anchors[2*mask+1]))
	}
	scores, stride := 1+c.int("numClasses"), float64(c.int("dimensions")/x.Shape[2])
	boxes := compose.ChannelsLast(x).Reshape(x.Shape[0], x.Shape[2], x.Shape[3], len(masks), 4+scores)
	centre := func(attribute, axis int) *ir.Value {
		cell := compose.Positions(ir.Int32, boxes.Shape, axis).Cast(x.DType)
		return compose.Scale(ir.Add.Of(ir.Sigmoid.Of(boxes.Slice(4, attribute, 1)), cell), stride)
	}
	size := ir.Mul.Of(ir.Exp.Of(boxes.Slice(4, 2, 2)), ir.Constant(ir.ArrayOf(ir.TypeOf(x.DType, len(masks), 2), sizes...)))
	return ir.Join(4, centre(0, 2), centre(1, 1), size, ir.Sigmoid.Of(boxes.Slice(4, 4, scores)))
}
