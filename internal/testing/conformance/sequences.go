package conformance

import (
	"math/rand/v2"

	"github.com/volute-ml/volute/internal/ir"
)

// The cases in this file hold a convolution along time to its window. Rounding
// cannot hide a NaN, so one that stays within its windows shows that nothing
// else, of any size, gets out of them.

// sequence is a convolution with an axis of time.
type sequence struct {
	name string
	Conv
	time int // among the spatial axes
}

func sequences(d ir.DType) []sequence {
	const steps = 22
	of := func(name string, w ir.Window, time, groups, in, out int) sequence {
		return sequence{name, Conv{Convolution: ir.Convolution{Window: w, Groups: groups}, DType: d, Batch: 4, In: in, Out: out}, time}
	}
	causal := func(w ir.Window, axis int) ir.Window {
		w.Before[axis] = w.Span(axis) - 1
		w.After[axis] = 0
		return w
	}
	line := func(kernel, stride, pad int) ir.Window { return Window([]int{steps}, []int{kernel}, stride, pad) }
	dilated := line(3, 1, 0)
	dilated.Dilation[0] = 2
	return []sequence{
		of("causal-3", causal(line(3, 1, 0), 0), 0, 1, 32, 32),
		of("causal-5", causal(line(5, 1, 0), 0), 0, 1, 16, 16),
		of("causal-dilated", causal(dilated, 0), 0, 1, 8, 8),
		of("causal-depthwise", causal(line(3, 1, 0), 0), 0, 24, 24, 24),
		of("causal-grouped", causal(line(3, 1, 0), 0), 0, 4, 12, 8),
		of("same-3", line(3, 1, 1), 0, 1, 16, 16),
		of("one-input", line(7, 1, 3), 0, 1, 1, 16),
		of("one-output", line(3, 1, 1), 0, 1, 5, 1),
		of("strided", line(4, 2, 1), 0, 1, 3, 8),
		of("strided-odd", line(5, 3, 2), 0, 1, 8, 2),
		of("row", Window([]int{3, steps}, []int{1, 3}, 1, 0), 1, 1, 16, 16),
		of("column", Window([]int{steps, 3}, []int{3, 1}, 1, 0), 0, 1, 16, 16),
		of("causal-rows", causal(Window([]int{steps, 5}, []int{3, 3}, 1, 1), 0), 0, 1, 16, 16),
		of("causal-columns", causal(Window([]int{5, steps}, []int{3, 3}, 1, 1), 1), 1, 1, 16, 16),
	}
}

// fill sets the steps of an image that chosen picks, given the image's place in
// the batch.
func (s sequence) fill(a ir.Array, value float64, chosen func(sample, step int) bool) {
	strides := a.Shape.Strides()
	axis := 1 + s.time
	for i := range a.Shape.Size() {
		if chosen(i/strides[0], i/strides[axis]%a.Shape[axis]) {
			a.SetFloat(i, value)
		}
	}
}

// spoiled returns c with NaN at both ends of its first operand. Each sample is
// cut at another place within a tile.
func (s sequence) spoiled(c Case) Case {
	return c.With(func(_ *rand.Rand, in []ir.Array) {
		steps := in[0].Shape[1+s.time]
		s.fill(in[0], nan, func(sample, step int) bool { return step < sample || step >= steps-1-sample })
	})
}

// masked returns the filter's gradient for sequences that are padded with a
// huge number, and whose loss leaves out every output that saw it.
func (s sequence) masked() Case {
	padding := -1e9
	if s.DType == ir.Float16 {
		padding = -9999
	}
	length := func(sample int) int { return s.Input[s.time] - 5 - sample }
	lastRead := func(output int) int { return output*s.Stride[s.time] - s.Before[s.time] + s.Span(s.time) - 1 }
	return s.FilterGrad().With(func(_ *rand.Rand, in []ir.Array) {
		s.fill(in[0], padding, func(sample, step int) bool { return step >= length(sample) })
		s.fill(in[1], 0, func(sample, step int) bool { return lastRead(step) >= length(sample) })
	})
}

func fixedWindows(d ir.DType) []Case {
	var cases []Case
	for _, s := range sequences(d) {
		cases = append(cases,
			s.spoiled(s.Forward()).Named("%s", s.name),
			s.spoiled(s.DataGrad()).Named("%s-data-grad", s.name),
			s.masked().Named("%s-filter-grad", s.name))
	}
	return cases
}

func randomWindowCase(r random, d ir.DType) Case {
	s := pick(r, sequences(d)...)
	s.In = s.Groups * r.extent(36/s.Groups)
	s.Out = s.Groups * r.extent(36/s.Groups)
	return pick(r, s.spoiled(s.Forward()), s.spoiled(s.DataGrad()), s.masked())
}
