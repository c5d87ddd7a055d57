package conv

import (
	"slices"

	"github.com/volute-ml/volute/internal/intmath"
)

// pass is one correlation. A convolution is a single pass. Its transpose is a pass
// for each phase of the stride, so that no zeros are multiplied.
type pass struct {
	grid grid
	taps []int // the filter's tap for each of the grid's
	// The pass writes the pixels start + o·step of the result.
	start int
	step  point
}

// direction is a filter's use, forward or transposed.
type direction struct {
	Shape
	transposed bool
	from, to   int // the channels read and written
	passes     []pass
	gaps       bool // some of the result belongs to no pass, and is zero
}

func newDirection(s Shape, transposed bool) direction {
	g := newGrid(s.Batch, s.Window)
	if !transposed {
		taps := g.kernel().offsets(g.kernel().strides(1))
		return direction{Shape: s, from: s.In, to: s.Out, passes: []pass{{g, taps, 0, g.output().strides(1)}}}
	}
	d := direction{Shape: s, transposed: true, from: s.Out, to: s.In, passes: []pass{{taps: []int{0}}}}
	pixels := g.input().strides(1)
	for i, a := range g {
		var passes []pass
		for phase := range min(a.stride, a.in) {
			back, taps := a.transpose(phase)
			if len(taps) == 0 {
				d.gaps = true
				continue
			}
			for _, p := range d.passes {
				p.grid[i], p.start, p.step[i] = back, p.start+phase*pixels[i], a.stride*pixels[i]
				p.taps = combine(p.taps, a.kernel, taps)
				passes = append(passes, p)
			}
		}
		d.passes = passes
	}
	return d
}

// transpose returns the axis that leads back from the outputs to the inputs
// phase + j*stride, and the taps that it uses.
func (a axis) transpose(phase int) (back axis, taps []int) {
	for t := a.kernel - 1; t >= 0; t-- {
		if (phase+a.before-t*a.dilation)%a.stride == 0 {
			taps = append(taps, t)
		}
	}
	back = axis{in: a.out, out: intmath.CeilDiv(a.in-phase, a.stride), kernel: len(taps), stride: 1, dilation: 1}
	if len(taps) > 0 {
		back.before = (taps[0]*a.dilation - phase - a.before) / a.stride
	}
	if len(taps) > 1 {
		back.dilation = (taps[0] - taps[1]) * a.dilation / a.stride
	}
	return back, taps
}

// combine extends row-major tap numbers by an axis of an extent.
func combine(outer []int, extent int, inner []int) []int {
	var taps []int
	for _, o := range outer {
		for _, i := range inner {
			taps = append(taps, o*extent+i)
		}
	}
	return taps
}

// tapOrder lists the filter's taps as the passes use them.
func (d direction) tapOrder() []int {
	var order []int
	for _, p := range d.passes {
		order = append(order, p.taps...)
	}
	return slices.Clip(order)
}

// channels describes the products that make up a convolution: for each of
// groups, depth channels of each tap give width channels. A depthwise convolution
// is one lanewise product.
type channels struct {
	groups, depth, width int
	lanewise             bool
}

func (d direction) channels() channels {
	if d.Depthwise() {
		return channels{1, 1, d.to, true}
	}
	return channels{d.Groups, d.from / d.Groups, d.to / d.Groups, false}
}

// panel is some consecutive output channels of one group.
type panel struct {
	group, column, cols int
	in, out             int // its first channel in the input and in the output
}

func (c channels) panels(width int) []panel {
	var all []panel
	for g := range c.groups {
		for j := 0; j < c.width; j += width {
			p := panel{g, j, min(width, c.width-j), g * c.depth, g*c.width + j}
			if c.lanewise {
				p.in = j
			}
			all = append(all, p)
		}
	}
	return all
}
