package cells

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// Convolving are cells that convolve their states, which are images of Input lines. Hidden must be even.
var Convolving = []Cell{
	{"conv-lstm", convLSTM},
	{"conv-gru", convGRU},
	{"conv-highway", convHighway},
}

// convolution has channels-first images that keep their size. A kernel of even size reaches further back.
func (m *Model) convolution(in, out int, image, kernel ir.Shape, dilation int) layer {
	w := ir.Window{Rank: len(image)}
	for axis := range image {
		w.Input[axis] = image[axis]
		w.Kernel[axis] = kernel[axis]
		w.Stride[axis] = 1
		w.Dilation[axis] = dilation
		w.After[axis] = (w.Span(axis) - 1) / 2
		w.Before[axis] = w.Span(axis) - 1 - w.After[axis]
	}
	filter := m.Noise(1/math.Sqrt(float64(in*w.Taps())), slices.Concat([]int{out}, kernel, []int{in})...)
	bias := m.Noise(0.5, append([]int{out}, slices.Repeat([]int{1}, w.Rank)...)...)
	channelsLast := slices.Concat([]int{0}, ir.Axes(w.Rank + 2)[2:], []int{1})
	return func(x *ir.Value) *ir.Value {
		y := ir.Apply(ir.Conv{Convolution: ir.Convolution{Window: w, Groups: 1}}, x.Transpose(channelsLast...), filter, nil, nil)[0]
		return add(y.Transpose(ir.Inverse(channelsLast)...), bias)
	}
}

// convLSTM sees its input as one channel of pixels, and pools its output.
func convLSTM(m *Model) (Step, []*ir.Value) {
	convolve := m.convolution(1+m.Hidden, 4*m.Hidden, ir.Shape{m.Input}, ir.Shape{3}, 1)
	return func(s []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
		sums := convolve(ir.Join(1, compose.Detach(compose.Unsqueeze(x, 1)), s[0]))
		gate := func(i int) *ir.Value { return sums.Slice(1, i*m.Hidden, m.Hidden) }
		c := add(mul(sigmoid(gate(1)), s[1]), mul(sigmoid(gate(0)), tanh(gate(2))))
		h := mul(sigmoid(gate(3)), tanh(c))
		return values(h, c), ir.Add.Over(h, 2)
	}, values(m.State(m.Hidden, m.Input), m.State(m.Hidden, m.Input))
}

// convGRU has two convolutions in turn, over a plane.
func convGRU(m *Model) (Step, []*ir.Value) {
	const channels, width = 2, 5
	image := ir.Shape{m.Input, width}
	draw := m.matrix(m.Input, channels*image.Size())
	gates := m.convolution(channels+m.Hidden, 2*m.Hidden, image, ir.Shape{3, 3}, 1)
	candidate := m.convolution(channels+m.Hidden, m.Hidden, image, ir.Shape{2, 3}, 2)
	return func(s []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
		frame := draw(x).Reshape(m.Batch, channels, m.Input, width)
		both := sigmoid(gates(ir.Join(1, frame, s[0])))
		reset, keep := both.Slice(1, 0, m.Hidden), both.Slice(1, m.Hidden, m.Hidden)
		h := blend(keep, s[0], tanh(candidate(ir.Join(1, frame, mul(reset, s[0])))))
		return values(h), h
	}, values(m.State(m.Hidden, m.Input, width))
}

// convHighway has three convolutions in turn, over a volume, of which each reaches along other axes.
func convHighway(m *Model) (Step, []*ir.Value) {
	image := ir.Shape{m.Input, 2, 3}
	var layers []layer
	for _, kernel := range []ir.Shape{{4, 1, 1}, {1, 2, 3}, {1, 1, 1}} {
		layers = append(layers, m.convolution(m.Hidden, m.Hidden, image, kernel, 1))
	}
	drive := m.linear(m.Input, m.Hidden)
	return func(s []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
		h, keep := s[0], sigmoid(drive(x)).Reshape(m.Batch, m.Hidden, 1, 1, 1)
		for _, convolve := range layers {
			h = blend(keep, h, tanh(convolve(h)))
		}
		return values(h), h
	}, values(m.State(slices.Concat([]int{m.Hidden}, image)...))
}
