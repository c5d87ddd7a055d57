package ir

import "slices"

// Sequential reports whether the window may be sliding along time: it has one
// axis, or its padding is causal or differs from side to side. There a later
// step, or a padded one, may hold anything, so a kernel must keep each result
// apart from all that lies outside its window. Only the others, which are
// plain images, may be computed by transforms whose tiles mix neighbouring
// windows and then cancel.
func (w Window) Sequential() bool {
	var paddings []int
	for axis := range w.Rank {
		if w.Kernel[axis] == 1 || w.Input[axis] == 1 {
			continue
		}
		if w.Before[axis] != w.After[axis] || w.Before[axis] >= w.Span(axis)-1 {
			return true
		}
		paddings = append(paddings, w.Before[axis])
	}
	return len(paddings) < 2 || slices.Min(paddings) != slices.Max(paddings)
}

// Sequential is [Window.Sequential], counting any padding that came before the convolution.
func (c Convolution) Sequential() bool { return c.Extended || c.Window.Sequential() }

// Extending implements [Padder].
func (op Conv) Extending(axis int) Padder {
	spatial := axis - 1
	if spatial >= 0 && spatial < op.Rank && !op.Sequential() {
		op.Extended = true
	}
	return op
}
