package compose

import (
	"math"

	"github.com/volute-ml/volute/internal/ir"
)

// longestDirect is the longest transform that is one matrix product when its
// length has factors.
const longestDirect = 256

// rotations returns the cosines and sines of 2π·j·k/n as [rows, columns], with
// the sines negated for a forward transform. It is built of IR so that the
// compiler computes it once for all signatures.
func rotations(d ir.DType, rows, columns, n int, inverse bool) (cos, sin *ir.Value) {
	shape := ir.Shape{rows, columns}
	products := ir.Mul.Of(Positions(ir.Int64, shape, 0), Positions(ir.Int64, shape, 1))
	step := -2 * math.Pi / float64(n)
	if inverse {
		step = -step
	}
	angles := Scale(ir.Rem.Of(products, ir.Int(ir.Int64, int64(n))).Cast(ir.Float64), step)
	return ir.Cos.Of(angles).Cast(d), ir.Sin.Of(angles).Cast(d)
}

// WideProduct multiplies x […, k] by a matrix, and not in 16 bits even under mixed
// precision: a spectrum has more range than those hold.
func WideProduct(x, matrix *ir.Value) *ir.Value {
	last := x.Rank() - 1
	rows := x.Reshape(x.Shape[:last].Size(), x.Shape[last])
	return ir.Apply(ir.MatMul{Wide: true}, rows, matrix, nil, nil)[0].Reshape(x.Shape.With(last, matrix.Shape[1])...)
}

// Fourier returns the first bins of the unscaled transform of each row of x,
// which is [rows, n, 1 or 2], as [rows, bins, 2].
func Fourier(x *ir.Value, bins int, inverse bool) *ir.Value {
	rows, n, parts := x.Shape[0], x.Shape[1], x.Shape[2]
	if n > longestDirect {
		for p := int(math.Sqrt(float64(n))); p > 1; p-- {
			if n%p == 0 {
				return factored(x, p, n/p, inverse).Slice(1, 0, bins)
			}
		}
	}
	CheckTable("the transform's matrix", n, bins)
	cos, sin := rotations(x.DType, n, bins, n, inverse)
	matrix := Stack(1, Stack(-1, cos, sin), Stack(-1, ir.Neg.Of(sin), cos)).Slice(1, 0, parts)
	return WideProduct(x.Reshape(rows, n*parts), matrix.Reshape(n*parts, bins*2)).Reshape(rows, bins, 2)
}

// factored is one step of Cooley and Tukey's method, for a length of p·q.
func factored(x *ir.Value, p, q int, inverse bool) *ir.Value {
	rows, parts := x.Shape[0], x.Shape[2]
	strided := x.Reshape(rows, p, q, parts).Transpose(0, 2, 1, 3).Reshape(rows*q, p, parts)
	first := Fourier(strided, p, inverse).Reshape(rows, q, p, 2)
	re, im := Squeeze(first.Slice(3, 0, 1), 3), Squeeze(first.Slice(3, 1, 1), 3)
	cos, sin := rotations(x.DType, q, p, p*q, inverse)
	turned := Stack(-1, Rotate(re, im, cos, sin)...)
	second := Fourier(turned.Transpose(0, 2, 1, 3).Reshape(rows*p, q, 2), q, inverse)
	return second.Reshape(rows, p, q, 2).Transpose(0, 2, 1, 3).Reshape(rows, p*q, 2)
}

// Rotate multiplies complex numbers, and returns the two parts.
func Rotate(re, im, cos, sin *ir.Value) []*ir.Value {
	return []*ir.Value{ir.Sub.Of(ir.Mul.Of(re, cos), ir.Mul.Of(im, sin)), ir.Add.Of(ir.Mul.Of(re, sin), ir.Mul.Of(im, cos))}
}

// Frames cuts [batch, samples, parts] into [batch, frames, length, parts].
func Frames(x *ir.Value, length, step int) *ir.Value {
	batch, samples, parts := x.Shape[0], x.Shape[1], x.Shape[2]
	check(step > 0 && 0 < length && length <= samples, "cannot cut %d samples into frames of %d every %d", samples, length, step)
	// Overlapping frames are runs of whole blocks, which are cheap to gather.
	block := step
	for rest := length; rest != 0; {
		block, rest = rest, block%rest
	}
	shape := ir.Shape{(samples-length)/step + 1, length / block}
	starts := Scale(Positions(ir.Int64, shape, 0), float64(step/block))
	blocks := x.Slice(1, 0, samples/block*block).Reshape(batch, samples/block, block*parts)
	picked := Take(blocks, ir.Add.Of(starts, Positions(ir.Int64, shape, 1)), 1, "")
	return picked.Reshape(batch, shape[0], length, parts)
}

// STFT transforms the [Frames] of x, times a window that may be nil, and returns
// [batch, frames, bins, 2].
func STFT(x, window *ir.Value, length, step, bins int) *ir.Value {
	x = Frames(x, length, step)
	if window != nil {
		x = ir.Mul.Of(x, window.Reshape(length, 1))
	}
	rows := x.Reshape(x.Shape[:2].Size(), length, x.Shape[3])
	return Fourier(rows, bins, false).Reshape(x.Shape[0], x.Shape[1], bins, 2)
}

// CosineWindow returns the window Σ terms[k]·cos(2πk·i/period). The period is the
// size if the window is periodic, and one less if it is symmetric.
func CosineWindow(size int, periodic bool, terms ...float64) []float64 {
	CheckTable("the window", size)
	period := float64(size - 1)
	if periodic {
		period++
	}
	window := make([]float64, size)
	for i := range window {
		for k, term := range terms {
			window[i] += term * math.Cos(2*math.Pi*float64(k*i)/period)
		}
	}
	return window
}

// melKnee is the frequency in hertz about which the mel scale turns from linear to
// logarithmic.
const melKnee = 700

// MelBetween returns the frequency that lies a fraction of the way from low to high
// on the mel scale, all in hertz.
func MelBetween(low, high, fraction float64) float64 {
	from := math.Log1p(low / melKnee)
	to := math.Log1p(high / melKnee)
	return melKnee * math.Expm1(from+(to-from)*fraction)
}
