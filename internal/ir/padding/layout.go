package padding

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// factor is an axis, or one of several that a reshape has merged. Of its room places, the
// first size are real.
type factor struct {
	size extent
	room int
	// varies is true wherever size and room differ, and also where they only happen to
	// agree, so that such a call needs no program of its own.
	varies bool
}

// layout says where the real elements of an axis lie. It lists factors from the outermost
// on, of which all but the first vary. An axis of one place has none.
type layout []factor

func newFactor(size extent, room int, varies bool) factor {
	if size.exceeds(fixed(room)) || room > 0 && size.is(0) {
		ir.Failf("%d elements cannot be padded to %d", size.value, room)
	}
	return factor{size: size, room: room, varies: varies && room > 0 || !size.is(room)}
}

// goesInto reports whether f can be the inner factor of an axis with these extents.
func (f factor) goesInto(size extent, room int) bool {
	return room%f.room == 0 && size.isMultiple(f.size) && !size.over(f.size).exceeds(fixed(room/f.room))
}

// prefix returns the layout in which the real elements come first.
func prefix(size extent, room int, varies bool) layout {
	if room == 1 && size.is(1) {
		return nil
	}
	return layout{newFactor(size, room, varies)}
}

func (l layout) varies() bool { return len(l) > 1 || len(l) == 1 && l[0].varies }

func (l layout) extents() (size extent, room int) {
	size = fixed(1)
	room = 1
	for _, f := range l {
		size = size.times(f.size)
		room *= f.room
	}
	return size, room
}

func (l layout) rooms() ir.Shape {
	shape := make(ir.Shape, len(l))
	for i, f := range l {
		shape[i] = f.room
	}
	return shape
}

// asPrefix returns the plainest layout of the same extents.
func (l layout) asPrefix() layout {
	if len(l) < 2 {
		return l
	}
	size, room := l.extents()
	return prefix(size, room, true)
}

// matches reports whether two layouts have their real elements at the same places.
func (l layout) matches(other layout) bool {
	size, room := l.extents()
	otherSize, otherRoom := other.extents()
	if room != otherRoom || !size.equals(otherSize) {
		return false
	}
	sameFactor := func(a, b factor) bool { return a.room == b.room && a.size.equals(b.size) }
	return slices.EqualFunc(l, other, sameFactor) || size.is(room)
}

// merged returns the layout of axes that are reshaped into one.
func merged(axes []layout) layout {
	var all layout
	for _, l := range axes {
		for _, f := range l {
			if f.varies || len(all) == 0 {
				all = append(all, f)
				continue
			}
			outer := &all[len(all)-1]
			outer.size = outer.size.times(f.size)
			outer.room *= f.room
		}
	}
	return all
}

// split undoes [merged] for axes of the given extents. It reports false if their borders
// cut through the padding.
func (l layout) split(size []extent, room ir.Shape) ([]layout, bool) {
	rest := slices.Clone(l)
	axes := make([]layout, len(size))
	for axis := len(size) - 1; axis >= 0; axis-- {
		wantSize, wantRoom := size[axis], room[axis]
		for wantRoom > 1 && len(rest) > 0 {
			inner := &rest[len(rest)-1]
			taken := *inner
			switch {
			case inner.goesInto(wantSize, wantRoom):
				rest = rest[:len(rest)-1]
			case inner.room%wantRoom == 0 && wantSize.is(wantRoom) && inner.size.isMultiple(wantSize):
				taken = factor{size: wantSize, room: wantRoom}
				inner.size = inner.size.over(wantSize)
				inner.room /= wantRoom
			default:
				return nil, false
			}
			wantSize = wantSize.over(taken.size)
			wantRoom /= taken.room
			axes[axis] = merged([]layout{{taken}, axes[axis]})
		}
		if wantRoom != 1 || !wantSize.is(1) {
			return nil, false
		}
	}
	return axes, len(rest) == 0
}
