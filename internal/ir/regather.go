package ir

import "slices"

// This file spells ops as gathers by constant tables, which a rich [Loop] does as it loads.

// TableOf returns the indices of a [Gather] or a [Scatter], if they are one constant list
// for all of the outer and the inner axis.
func TableOf(indices *Value) ([]int, bool) {
	source := indices.Node
	if _, reshaped := source.Op.(Reshape); reshaped {
		source = source.In[0].Node
	}
	literal := LiteralOf(source)
	if literal == nil || indices.Shape[1] != indices.Shape.Size() {
		return nil, false
	}
	table := make([]int, indices.Shape[1])
	for i := range table {
		table[i] = int(literal.Array().Int(i))
	}
	return table, true
}

// Regatherer is a kernel that a few gathers by constant tables may stand in for.
type Regatherer interface {
	// AsGathers returns the op's results from such gathers, reshapes and maps, or nil. The
	// gathers keep the last axis of the operands.
	AsGathers(in []*Value) []*Value
}

// mostTerms is the most gathers that make one result.
const mostTerms = 9

// term is a position on the middle axis that a result's element comes from.
type term struct{ position, tap int }

// terms has a list for each position of the result.
type terms [][]term

func (t terms) most() int {
	return len(slices.MaxFunc(t, func(a, b []term) int { return len(a) - len(b) }))
}

// table returns a constant with a number for the kth term of each list, or -1.
func (t terms) table(d DType, k int, number func(term) int) *Value {
	table := NewArray(TypeOf(d, 1, len(t), 1))
	for i, list := range t {
		n := -1
		if k < len(list) {
			n = number(list[k])
		}
		table.SetInt(i, int64(n))
	}
	return Constant(table)
}

func (t terms) positions(k int) *Value {
	return t.table(Int32, k, func(t term) int { return t.position })
}

func (t terms) taps(k int) *Value { return t.table(Uint8, k, func(t term) int { return t.tap }) }

// fill makes the lists equally long, by repeating their first terms.
func (t terms) fill() {
	most := t.most()
	for i, list := range t {
		t[i] = append(list, slices.Repeat(list[:1], most-len(list))...)
	}
}

// sum adds up the terms of data and a base, which may be nil.
func (t terms) sum(data, base *Value) *Value {
	for k := range t.most() {
		base = plus(base, gathered(data, t.positions(k)))
	}
	return base
}

func gathered(data, positions *Value) *Value { return Apply(Gather{}, data, positions)[0] }

func plus(sum, v *Value) *Value {
	if sum == nil {
		return v
	}
	return Add.Of(sum, v)
}

// AsGathers implements [Regatherer]: each element adds up the few updates that go to it.
func (op Scatter) AsGathers(in []*Value) []*Value {
	table, tabled := TableOf(in[1])
	if !tabled || op.Combine != Add || op.N < 2 || op.N > mostTerms*len(table) {
		return nil
	}
	sources := make(terms, op.N)
	for j, at := range table {
		if at >= 0 && at < op.N {
			sources[at] = append(sources[at], term{position: j})
		}
	}
	if most := sources.most(); most == 0 || most > mostTerms {
		return nil
	}
	return []*Value{sources.sum(in[0], in[2])}
}

// isTabled reports whether the windows are small, and if the images are many or deep enough to
// repay tables of their pixels.
func (p Pooling) isTabled(images Type) bool {
	const mostPixels, fewestPerPixel = 1 << 18, 64
	output := p.Output()
	pixels := Shape(p.Input[:p.Rank]).Size()
	return p.Taps() <= mostTerms && Shape(output[:p.Rank]).Size() > 1 && pixels > 1 && pixels <= mostPixels &&
		images.Shape[0]*channels(images) >= fewestPerPixel
}

// pixels returns those in each window.
func (p Pooling) pixels() terms {
	output := p.Output()
	pixels := make(terms, Shape(output[:p.Rank]).Size())
	for window := range pixels {
		pixels[window] = make([]term, 0, p.Taps())
		for tap := range p.Taps() {
			if pixel, inside := p.pixel(output, window, tap); inside {
				pixels[window] = append(pixels[window], term{pixel, tap})
			}
		}
	}
	return pixels
}

// pixel returns the one at a tap of a window. All three are row-major positions.
func (w Window) pixel(output [MaxSpatial]int, window, tap int) (pixel int, inside bool) {
	stride := 1
	for axis := w.Rank - 1; axis >= 0; axis-- {
		at := window%output[axis]*w.Stride[axis] + tap%w.Kernel[axis]*w.Dilation[axis] - w.Before[axis]
		if at < 0 || at >= w.Input[axis] {
			return 0, false
		}
		pixel += at * stride
		stride *= w.Input[axis]
		window /= output[axis]
		tap /= w.Kernel[axis]
	}
	return pixel, true
}

// AsGathers implements [Regatherer].
func (op Pool) AsGathers(in []*Value) []*Value {
	if !op.isTabled(in[0].Type) {
		return nil
	}
	sources := op.pixels()
	if slices.ContainsFunc(sources, func(list []term) bool { return len(list) == 0 }) {
		return nil
	}
	x := in[0].Reshape(in[0].Shape[0], Shape(op.Input[:op.Rank]).Size(), channels(in[0].Type))
	shape := op.image(x.DType, x.Shape[0], op.Output(), x.Shape[2]).Shape
	if op.Fn == Add {
		return []*Value{sources.sum(x, nil).Reshape(shape...)}
	}
	sources.fill() // a pixel never beats itself
	best := gathered(x, sources.positions(0))
	tap := sources.taps(0).Broadcast(best.Shape...)
	for k := 1; k < sources.most(); k++ {
		v := gathered(x, sources.positions(k))
		stays := Or.Of(LessEqual.Of(v, best), Not.Of(Equal.Of(best, best)))
		tap = Select.Of(stays, tap, sources.taps(k))
		best = Max.Of(best, v)
	}
	if !op.Argmax {
		return []*Value{best.Reshape(shape...)}
	}
	return []*Value{best.Reshape(shape...), tap.Reshape(shape...)}
}
