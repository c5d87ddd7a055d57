package conv

import (
	"iter"

	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// axis says that output o reads the inputs o*stride - before + t*dilation, for t
// below kernel. Those outside [0, in) are zero.
type axis struct{ in, out, kernel, stride, dilation, before int }

// single is an axis that the convolution does not have.
var single = axis{1, 1, 1, 1, 1, 0}

// span returns the extent of input under so many outputs.
func (a axis) span(outputs int) int { return (outputs-1)*a.stride + (a.kernel-1)*a.dilation + 1 }

// at returns the input under a tap of an output.
func (a axis) at(out, tap int) int { return out*a.stride - a.before + tap*a.dilation }

// inside returns the range of an output's taps that are not padding.
func (a axis) inside(out int) (lo, hi int) {
	start := a.at(out, 0)
	lo = intmath.CeilDiv(max(-start, 0), a.dilation)
	return lo, max(min(intmath.CeilDiv(max(a.in-start, 0), a.dilation), a.kernel), lo)
}

// over returns the output that has an input under a tap, if there is one.
func (a axis) over(in, tap int) (out int, ok bool) {
	start := in + a.before - tap*a.dilation
	return start / a.stride, start >= 0 && start%a.stride == 0 && start/a.stride < a.out
}

func (a axis) padded() bool { return a.before > 0 || a.span(a.out)-a.before > a.in }

const (
	axes = 1 + ir.MaxSpatial
	last = axes - 1
)

// point holds a number for each axis.
type point [axes]int

func (p point) size() int { return p[0] * p[1] * p[2] * p[3] }

func (p point) dot(q point) int { return p[0]*q[0] + p[1]*q[1] + p[2]*q[2] + p[3]*q[3] }

// strides returns the row-major strides of a box whose cells have a size.
func (p point) strides(cell int) (s point) {
	for i := last; i >= 0; i-- {
		s[i], cell = cell, cell*p[i]
	}
	return s
}

// offsets lists the offsets of a box's cells in row-major order.
func (p point) offsets(strides point) []int {
	all := make([]int, 0, p.size())
	for i := range p[0] {
		for j := range p[1] {
			for k := range p[2] {
				for l := range p[3] {
					all = append(all, strides.dot(point{i, j, k, l}))
				}
			}
		}
	}
	return all
}

// grid is the batch axis followed by the spatial ones.
type grid [axes]axis

func newGrid(batch int, w ir.Window) grid {
	w = w.In3D()
	g := grid{{batch, batch, 1, 1, 1, 0}, single, single, single}
	// Axes of one pixel go first, so that a column is a row.
	to := last
	for i := ir.MaxSpatial - 1; i >= 0; i-- {
		a := axis{w.Input[i], w.Output()[i], w.Kernel[i], w.Stride[i], w.Dilation[i], w.Before[i]}
		if a.in > 1 || a.out > 1 || a.kernel > 1 || a.before > 0 {
			g[to], to = a, to-1
		}
	}
	return g
}

func (g grid) each(of func(axis) int) point { return point{of(g[0]), of(g[1]), of(g[2]), of(g[3])} }

func (g grid) input() point  { return g.each(func(a axis) int { return a.in }) }
func (g grid) output() point { return g.each(func(a axis) int { return a.out }) }
func (g grid) kernel() point { return g.each(func(a axis) int { return a.kernel }) }

// blocking cuts a box into blocks of one shape: 1 on the axes before a split
// axis, and whole on those after it. So a block's cells are consecutive, and a
// block at the edge is the start of a full one.
type blocking struct {
	whole, shape point
	split        int
}

// blockings yields the distinct even blockings of a box, largest blocks first.
func blockings(whole point) iter.Seq[blocking] {
	return func(yield func(blocking) bool) {
		b := blocking{whole, whole, 0}
		for yield(b) {
			for b.shape[b.split] == 1 {
				if b.split++; b.split == axes {
					return
				}
			}
			b.shape[b.split] = gemm.EvenStep(whole[b.split], b.shape[b.split]-1, 1)
		}
	}
}

func (b blocking) count() int {
	n := intmath.CeilDiv(b.whole[b.split], b.shape[b.split])
	for _, extent := range b.whole[:b.split] {
		n *= extent
	}
	return n
}

// block returns where a block starts, and its shape.
func (b *blocking) block(index int) (origin, shape point) {
	step, extent := b.shape[b.split], b.whole[b.split]
	pieces := intmath.CeilDiv(extent, step)
	origin[b.split], index = index%pieces*step, index/pieces
	for i := b.split - 1; i >= 0 && index > 0; i-- {
		origin[i], index = index%b.whole[i], index/b.whole[i]
	}
	shape = b.shape
	shape[b.split] = min(step, extent-origin[b.split])
	return origin, shape
}

// cheapest keeps the least costly of the choices that it is offered, and the first
// of equals.
type cheapest[C any] struct {
	choice C
	cost   float64
}

func (c *cheapest[C]) offer(choice C, cost float64) {
	if c.cost == 0 || cost < c.cost {
		c.choice, c.cost = choice, cost
	}
}
