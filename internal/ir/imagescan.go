package ir

import (
	"errors"
	"fmt"
	"slices"
)

// ImageScan is a [FusedScan] whose rows are the pixels of a batch of images. They meet in its
// products, all of which are convolutions that keep an image's size.
type ImageScan struct {
	FusedScan
	Image Shape
}

// GoString is like that of a [FusedScan].
func (op ImageScan) GoString() string { return fmt.Sprintf("%#v over %v", op.FusedScan, op.Image) }

// Bucket implements [Bucketer].
func (op ImageScan) Bucket(in []Type) Kernel {
	op.FusedScan = op.FusedScan.Bucket(in).(FusedScan)
	return op
}

// ByPixels returns the scan with two row axes, the images and their pixels, unless those lie unevenly.
func (op ImageScan) ByPixels() (FusedScan, error) {
	pixels := op.Image.Size()
	merged := op.FusedScan
	merged.Rows = Shape{op.Rows.Size() / pixels, pixels}
	merged.Ports = slices.Clone(op.Ports)
	images := 0 // axes
	if merged.Rows[0] > 1 {
		images = 1
	}
	for i, port := range op.Ports {
		strides := []int{0, port.Rows[len(port.Rows)-1]}
		copy(strides, port.Rows[:images])
		for axis, inner := range op.Rows[images:].Strides() {
			if port.Rows[images+axis] != inner*strides[1] {
				return merged, errors.New("its pixels lie unevenly")
			}
		}
		merged.Ports[i].Rows = strides
	}
	return merged, nil
}

// KeepsSize reports whether the windows are one for each pixel.
func (w Window) KeepsSize() bool {
	return w.Output() == w.Input && !slices.ContainsFunc(w.Stride[:w.Rank], func(stride int) bool { return stride != 1 })
}

// Weighing implements [Weigher].
func (op Conv) Weighing(_, filter Type) *RowProduct {
	return &RowProduct{Blocks: 1, Inputs: channels(filter), Outputs: filter.Shape[0], Transposed: true, Window: op.Window}
}

// Weighing implements [Weigher].
func (op ConvDataGrad) Weighing(_, filter Type) *RowProduct {
	return &RowProduct{Blocks: 1, Inputs: filter.Shape[0], Outputs: channels(filter), Window: op.Window}
}
