package compose

import "github.com/volute-ml/volute/internal/ir"

// Border says what lies beyond the ends of an axis.
type Border int

// The borders. Around a b c, with two more on each side:
const (
	Zeros   Border = iota // 0 0 a b c 0 0
	Edge                  // a a a b c c c
	Reflect               // c b a b c b a
	Wrap                  // b c a b c a b
)

// Pad extends x on one axis. A negative amount cuts. Under anySize the nodes do not
// depend on the axis's extent.
func (b Border) Pad(x *ir.Value, axis, before, after int, anySize bool) *ir.Value {
	check(Zeros <= b && b <= Wrap, "there is no border %d", b)
	if b == Zeros {
		return Pad(x, axis, before, after, x.Like(0))
	}
	axis = Axis(axis, x.Rank())
	x = Pad(x, axis, min(before, 0), min(after, 0), x.Like(0))
	extent := x.Shape[axis]
	side := func(start, count int) *ir.Value {
		if count <= 0 {
			return x.Slice(axis, 0, 0)
		}
		CheckTable("the padding", count)
		check(extent > 0, "axis %d has nothing to pad with", axis)
		if anySize {
			positions := Shift(Positions(ir.Int64, ir.Shape{count}, 0), float64(start))
			return Take(x, b.places(positions, extent), axis, "")
		}
		places := make([]int, count)
		for i := range places {
			places[i] = b.place(start+i, extent)
		}
		return TakeAt(x, axis, places)
	}
	return Join(axis, side(-before, before), x, side(extent, after))
}

// place maps a position outside [0, n) to one inside.
func (b Border) place(i, n int) int {
	switch b {
	case Edge:
		return min(max(i, 0), n-1)
	case Wrap:
		return (i%n + n) % n
	default:
		period := max(2*n-2, 1)
		i = (i%period + period) % period
		return min(i, period-i)
	}
}

// places is [Border.place] for positions that the graph computes.
func (b Border) places(i *ir.Value, n int) *ir.Value {
	modulo := func(period *ir.Value) *ir.Value { return ir.Rem.Of(ir.Add.Of(ir.Rem.Of(i, period), period), period) }
	switch b {
	case Edge:
		return Clamp(i, i.Like(0), i.Like(float64(n-1)))
	case Wrap:
		return modulo(i.Like(float64(n)))
	default:
		period := i.Like(float64(max(2*n-2, 1)))
		folded := modulo(period)
		return ir.Min.Of(folded, ir.Sub.Of(period, folded))
	}
}
