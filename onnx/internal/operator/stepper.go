package operator

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// Stepper is a loop whose body is built once for all iterations.
type Stepper interface {
	// Progression returns the values that v takes, if it is one integer that
	// follows the number of the iteration.
	Progression(v *ir.Value) (Progression, bool)
	// Scans reports whether what is computed from v may be given to Slice.
	Scans(v *ir.Value) bool
	// Slice returns each iteration's row of a tensor that has one for each.
	Slice(sequence *ir.Value) *ir.Value
}

// Progression is First, First+Stride and so on, with at most Count terms.
type Progression struct{ First, Stride, Count int }

func (p Progression) last() int { return p.First + (p.Count-1)*p.Stride }

// within resolves places that count from the end, and reports whether all of them
// then lie from 0 to highest.
func (p Progression) within(extent, highest int) (Progression, bool) {
	if p.First < 0 && p.last() < 0 {
		p.First += extent
	}
	return p, min(p.First, p.last()) >= 0 && max(p.First, p.last()) <= highest
}

// progression is [Stepper.Progression] in the innermost loop, if there is one.
func (c *Call) progression(v *ir.Value) (Progression, bool) {
	if c.Loop() == nil || v.Shape.Size() != 1 {
		return Progression{}, false
	}
	return c.Loop().Progression(v)
}

// stepThrough returns each iteration's window of x along an axis, as a row of what
// the loop scans. That keeps the gradient from being as large as x at each step.
func stepThrough(loop Stepper, x *ir.Value, axis int, starts Progression, width int) *ir.Value {
	var all *ir.Value
	switch width {
	case 1:
		all = ir.Apply(ir.Slice{Axis: axis, Start: starts.First, Count: starts.Count, Step: starts.Stride}, x)[0]
	case starts.Stride:
		all = x.Slice(axis, starts.First, starts.Count*width)
	default:
		grid := ir.Shape{starts.Count, width}
		offsets := compose.Shift(times(compose.Positions(ir.Int64, grid, 0), float64(starts.Stride)), float64(starts.First))
		all = compose.Take(x, ir.Add.Of(offsets, compose.Positions(ir.Int64, grid, 1)), axis, "")
	}
	all = all.Reshape(slices.Insert(x.Shape.With(axis, width), axis, starts.Count)...)
	return loop.Slice(compose.MoveAxis(all, axis, 0))
}

// steppedRow returns x at an index that follows the iteration, with extent 1 on the
// axis, or nil.
func (c *Call) steppedRow(x, index *ir.Value, axis int) *ir.Value {
	places, ok := c.progression(index)
	if !ok || places.Stride == 0 || !c.Loop().Scans(x) {
		return nil
	}
	places, ok = places.within(x.Shape[axis], x.Shape[axis]-1)
	if !ok {
		return nil
	}
	return stepThrough(c.Loop(), x, axis, places, 1)
}

// steppedSlice returns a Slice of one axis whose bounds move with the iteration and
// stay inside the axis, or nil.
func (c *Call) steppedSlice(axes, steps []int) *ir.Value {
	// mostOverlap bounds how many times over the windows may hold the same elements.
	const mostOverlap = 4
	starts, okStarts := c.progression(c.in[1])
	ends, okEnds := c.progression(c.in[2])
	if !okStarts || !okEnds || starts.Stride == 0 || starts.Stride != ends.Stride || steps != nil && !slices.Equal(steps, ones(1)) {
		return nil
	}
	x := c.in[0]
	axis := someAxes(axes, 1, x.Rank())[0]
	starts, okStarts = starts.within(x.Shape[axis], x.Shape[axis])
	ends, okEnds = ends.within(x.Shape[axis], x.Shape[axis])
	width := ends.First - starts.First
	switch {
	case !okStarts || !okEnds || width < 1:
		return nil
	case c.Loop().Scans(x) && width <= mostOverlap*max(starts.Stride, -starts.Stride):
		return stepThrough(c.Loop(), x, axis, starts, width)
	default:
		start := fromEnd(c.in[1], x.Shape[axis]).Cast(ir.Int64).Reshape()
		return compose.Take(x, ir.Add.Of(start, compose.Positions(ir.Int64, ir.Shape{width}, 0)), axis, "")
	}
}
