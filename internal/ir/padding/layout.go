package padding

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// factor is an axis, or one of several that a reshape has merged. Of its room places, the
// first size are real.
type factor struct {
	size, room int
	// varies is true wherever size and room differ, and also where they only happen to
	// agree, so that such a call needs no program of its own.
	varies bool
}

// layout says where the real elements of an axis lie. It lists factors from the outermost
// on, of which all but the first vary. An axis of one place has none.
type layout []factor

func newFactor(size, room int, varies bool) factor {
	if size > room || size == 0 && room > 0 {
		ir.Failf("%d elements cannot be padded to %d", size, room)
	}
	return factor{size: size, room: room, varies: size != room || varies && room > 0}
}

// prefix returns the layout in which the real elements come first.
func prefix(size, room int, varies bool) layout {
	if size == 1 && room == 1 {
		return nil
	}
	return layout{newFactor(size, room, varies)}
}

func (l layout) varies() bool { return len(l) > 1 || len(l) == 1 && l[0].varies }

func (l layout) extents() (size, room int) {
	size, room = 1, 1
	for _, f := range l {
		size *= f.size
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
	if size != otherSize || room != otherRoom {
		return false
	}
	return size == room || slices.EqualFunc(l, other, func(a, b factor) bool { return a.size == b.size && a.room == b.room })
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
			outer.size *= f.size
			outer.room *= f.room
		}
	}
	return all
}

// split undoes [merged] for axes of the given extents. It reports false if their borders
// cut through the padding.
func (l layout) split(size, room ir.Shape) ([]layout, bool) {
	rest := slices.Clone(l)
	axes := make([]layout, len(size))
	for axis := len(size) - 1; axis >= 0; axis-- {
		wantSize, wantRoom := size[axis], room[axis]
		for wantRoom > 1 && len(rest) > 0 {
			inner := &rest[len(rest)-1]
			taken := *inner
			switch {
			case wantRoom%inner.room == 0 && wantSize%inner.size == 0 && wantSize/inner.size <= wantRoom/inner.room:
				rest = rest[:len(rest)-1]
			case wantSize == wantRoom && inner.size%wantSize == 0 && inner.room%wantRoom == 0:
				taken = factor{size: wantSize, room: wantRoom}
				inner.size /= wantSize
				inner.room /= wantRoom
			default:
				return nil, false
			}
			wantSize /= taken.size
			wantRoom /= taken.room
			axes[axis] = merged([]layout{{taken}, axes[axis]})
		}
		if wantSize != 1 || wantRoom != 1 {
			return nil, false
		}
	}
	return axes, len(rest) == 0
}
