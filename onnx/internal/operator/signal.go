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

// longestDirect is the longest transform that is one matrix product when its
// length has factors.
const longestDirect = 256

// rotations returns the cosines and sines of 2π·j·k/n as [rows, columns], with
// the sines negated for a forward transform. It is built of IR so that the
// compiler computes it once for all signatures.
func rotations(d ir.DType, rows, columns, n int, inverse bool) (cos, sin *ir.Value) {
	shape := ir.Shape{rows, columns}
	products := ir.Mul.Of(compose.Positions(ir.Int64, shape, 0), compose.Positions(ir.Int64, shape, 1))
	step := -2 * math.Pi / float64(n)
	if inverse {
		step = -step
	}
	angles := compose.Scale(ir.Rem.Of(products, ir.Int(ir.Int64, int64(n))).Cast(ir.Float64), step)
	return ir.Cos.Of(angles).Cast(d), ir.Sin.Of(angles).Cast(d)
}

// fourier returns the first bins of the unscaled transform of each row of x,
// which is [rows, n, 1 or 2], as [rows, bins, 2].
func fourier(x *ir.Value, bins int, inverse bool) *ir.Value {
	rows, n, parts := x.Shape[0], x.Shape[1], x.Shape[2]
	if n > longestDirect {
		for p := int(math.Sqrt(float64(n))); p > 1; p-- {
			if n%p == 0 {
				return factored(x, p, n/p, inverse).Slice(1, 0, bins)
			}
		}
	}
	checkTable("the transform's matrix", n, bins)
	cos, sin := rotations(x.DType, n, bins, n, inverse)
	matrix := compose.Stack(1, compose.Stack(-1, cos, sin), compose.Stack(-1, ir.Neg.Of(sin), cos)).Slice(1, 0, parts)
	return compose.MatMul(x.Reshape(rows, n*parts), matrix.Reshape(n*parts, bins*2)).Reshape(rows, bins, 2)
}

// factored is one step of Cooley and Tukey's method, for a length of p·q.
func factored(x *ir.Value, p, q int, inverse bool) *ir.Value {
	rows, parts := x.Shape[0], x.Shape[2]
	strided := x.Reshape(rows, p, q, parts).Transpose(0, 2, 1, 3).Reshape(rows*q, p, parts)
	first := fourier(strided, p, inverse).Reshape(rows, q, p, 2)
	re, im := Row(first, 3, 0), Row(first, 3, 1)
	cos, sin := rotations(x.DType, q, p, p*q, inverse)
	turned := compose.Stack(-1, rotate(re, im, cos, sin)...)
	second := fourier(turned.Transpose(0, 2, 1, 3).Reshape(rows*p, q, 2), q, inverse)
	return second.Reshape(rows, p, q, 2).Transpose(0, 2, 1, 3).Reshape(rows, p*q, 2)
}

// rotate multiplies complex numbers, and returns the two parts.
func rotate(re, im, cos, sin *ir.Value) []*ir.Value {
	return []*ir.Value{ir.Sub.Of(ir.Mul.Of(re, cos), ir.Mul.Of(im, sin)), ir.Add.Of(ir.Mul.Of(re, sin), ir.Mul.Of(im, cos))}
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
	return fourier(ir.Select.Of(mirrored, times(x, 2), x), length, true).Slice(2, 0, 1)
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
			x = fourier(fitted(x, length), bins, inverse)
		}
		if inverse {
			x = times(x, 1/float64(length))
		}
		return compose.MoveAxis(x.Reshape(slices.Concat(outer, x.Shape[1:])...), -2, axis)
	})
}

// frames cuts [batch, samples, parts] into [batch, frames, length, parts].
func frames(x *ir.Value, length, step int) *ir.Value {
	check(step > 0 && 0 < length && length <= x.Shape[1], "cannot cut %d samples into frames of %d every %d", x.Shape[1], length, step)
	// Overlapping frames are runs of whole blocks, which are cheap to gather.
	block := step
	for rest := length; rest != 0; {
		block, rest = rest, block%rest
	}
	shape := ir.Shape{(x.Shape[1]-length)/step + 1, length / block}
	starts := times(compose.Positions(ir.Int64, shape, 0), float64(step/block))
	blocks := x.Slice(1, 0, x.Shape[1]/block*block).Reshape(x.Shape[0], x.Shape[1]/block, block*x.Shape[2])
	picked := compose.Take(blocks, ir.Add.Of(starts, compose.Positions(ir.Int64, shape, 1)), 1, "")
	return picked.Reshape(x.Shape[0], shape[0], length, x.Shape[2])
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
		if x = frames(x, length, c.int(1, 0)); window != nil {
			x = ir.Mul.Of(x, window.Reshape(length, 1))
		}
		bins := binCount(length, oneSided)
		return fourier(x.Reshape(x.Shape[:2].Size(), length, x.Shape[3]), bins, false).Reshape(x.Shape[0], x.Shape[1], bins, 2)
	})
}

// cosineWindow defines the window Σ terms[k]·cos(2πk·i/period).
func cosineWindow(terms ...float64) func(*Node) Bound {
	return func(n *Node) Bound {
		d, periodic := n.dtype("output_datatype", ir.Float32), n.flag("periodic", true)
		return single(func(c *Call) *ir.Value {
			size := c.int(0, 0)
			checkTable("the window", size)
			window, period := make([]float64, size), float64(size-1)
			if periodic {
				period++
			}
			for i := range window {
				for k, term := range terms {
					window[i] += term * math.Cos(2*math.Pi*float64(k*i)/period)
				}
			}
			return vector(d, window)
		})
	}
}

func melWeightMatrix(n *Node) Bound {
	d := n.dtype("output_datatype", ir.Float32)
	return single(func(c *Call) *ir.Value {
		bands, length, rate := c.int(0, 0), c.int(1, 0), c.float(2, 0)
		bins := binCount(length, true)
		checkTable("the matrix", bins, bands)
		mel := func(hertz float64) float64 { return math.Log1p(hertz / 700) }
		low, high := mel(c.float(3, 0)), mel(c.float(4, 0))
		edge := func(i int) int {
			hertz := 700 * math.Expm1(low+(high-low)*float64(i)/float64(bands+2))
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
