package operator

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

var signalOperators = []Operator{
	op("DFT", 17, 1, 3, dft),
	op("STFT", 17, 2, 4, stft),
	op("HannWindow", 17, 1, 1, cosineWindow(0.5, -0.5)),
	op("HammingWindow", 17, 1, 1, cosineWindow(25.0/46, -21.0/46)),
	op("BlackmanWindow", 17, 1, 1, cosineWindow(0.42, -0.5, 0.08)),
	op("MelWeightMatrix", 17, 5, 5, melWeightMatrix).exactTypes(),
}

// fitted cuts the rows of x, or fills them with zeros, to a length.
func fitted(x *ir.Value, length int) *ir.Value {
	return compose.Pad(x, 1, 0, length-x.Shape[1], x.Like(0))
}

func binCount(length int, oneSided bool) int {
	check(length > 0, "the transform's length is %d", length)
	if oneSided {
		return length/2 + 1
	}
	return length
}

// realInverse inverts one side of a spectrum. Each bin with a mirror image
// stands for both.
func realInverse(x *ir.Value, length int) *ir.Value {
	x = fitted(fitted(x, binCount(length, true)), length)
	bin := compose.Positions(ir.Int64, x.Shape, 1)
	mirrored := ir.And.Of(bin.Cast(ir.Bool), ir.Less.Of(times(bin, 2), bin.Like(float64(length))))
	return compose.Fourier(ir.Select.Of(mirrored, times(x, 2), x), length, true).Slice(2, 0, 1)
}

func checkSignal(x *ir.Value) {
	check(x.Rank() >= 2 && x.DType.IsFloat() && (x.Shape[x.Rank()-1] == 1 || x.Shape[x.Rank()-1] == 2),
		"the signal is %v, want floats with a last axis of 1 for real or 2 for complex numbers", x.Type)
}

func dft(n *Node) Bound {
	inverse, oneSided, fixedAxis := n.flag("inverse", false), n.flag("onesided", false), -2
	if n.opset < 20 {
		n.inputs, fixedAxis = 2, n.int("axis", 1)
	}
	return single(func(c *Call) *ir.Value {
		checkSignal(c.in[0])
		axis, last := compose.Axis(c.int(2, fixedAxis), c.in[0].Rank()), c.in[0].Rank()-1
		check(axis != last, "the last axis holds the parts of complex numbers")
		x := compose.MoveAxis(c.in[0], axis, -2)
		outer, length := x.Shape[:last-1], x.Shape[last-1]
		x = x.Reshape(outer.Size(), length, x.Shape[last])
		if inverse && oneSided {
			length = c.int(1, 2*(length-1))
			x = realInverse(x, length)
		} else {
			length = c.int(1, length)
			bins := binCount(length, oneSided)
			x = compose.Fourier(fitted(x, length), bins, inverse)
		}
		if inverse {
			x = times(x, 1/float64(length))
		}
		return compose.MoveAxis(x.Reshape(slices.Concat(outer, x.Shape[1:])...), -2, axis)
	})
}

func stft(n *Node) Bound {
	oneSided := n.flag("onesided", true)
	return single(func(c *Call) *ir.Value {
		x, window := c.in[0], c.optional(2)
		if x.Rank() == 2 { // PyTorch's exporter leaves out the last axis of a real signal
			x = compose.Unsqueeze(x, 2)
		}
		checkRank("the signal", x, 3)
		checkSignal(x)
		length := x.Shape[1]
		if window != nil {
			length = window.Shape.Size()
		}
		length = c.int(3, length)
		checkShape("the window", window, length)
		return compose.STFT(x, window, length, c.int(1, 0), binCount(length, oneSided))
	})
}

func cosineWindow(terms ...float64) func(*Node) Bound {
	return func(n *Node) Bound {
		d, periodic := n.dtype("output_datatype", ir.Float32), n.flag("periodic", true)
		return single(func(c *Call) *ir.Value {
			return vector(d, compose.CosineWindow(c.int(0, 0), periodic, terms...))
		})
	}
}

func melWeightMatrix(n *Node) Bound {
	d := n.dtype("output_datatype", ir.Float32)
	return single(func(c *Call) *ir.Value {
		bands, length, rate := c.int(0, 0), c.int(1, 0), c.float(2, 0)
		bins := binCount(length, true)
		compose.CheckTable("the matrix", bins, bands)
		low, high := c.float(3, 0), c.float(4, 0)
		edge := func(i int) int {
			hertz := compose.MelBetween(low, high, float64(i)/float64(bands+2))
			bin := math.Floor(float64(length+1) * hertz / rate)
			check(bin >= 0 && bin < float64(bins), "%v Hz is outside the spectrum at a sample rate of %v", hertz, rate)
			return int(bin)
		}
		matrix := ir.NewArray(ir.TypeOf(d, bins, bands))
		for band := range bands {
			left, peak, right := edge(band), edge(band+1), edge(band+2)
			for bin := left; bin < peak; bin++ {
				matrix.SetFloat(bin*bands+band, float64(bin-left)/float64(peak-left))
			}
			for bin := peak + 1; bin < right; bin++ {
				matrix.SetFloat(bin*bands+band, float64(right-bin)/float64(right-peak))
			}
			matrix.SetFloat(peak*bands+band, 1)
		}
		return ir.Constant(matrix)
	})
}
