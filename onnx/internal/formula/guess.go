package formula

import (
	"math"
	"slices"
	"sort"
)

// Each guess returns a piece for some points, which its caller checks, or one
// without a formula.

func line(points []point, basis *Formula) piece {
	if len(points) < 2 {
		return piece{}
	}
	p, q := points[0], points[1]
	slope := (q.y - p.y) / (q.x - p.x)
	return piece{Formula: basis.times(slope).plus(p.y - slope*p.x)}
}

// staircase guesses slope·x + height·((a·x + b)/d) + c, which covers quotients,
// remainders and rounding to a multiple.
func staircase(points []point, basis *Formula) piece {
	for _, slope := range slices.Compact([]int{0, commonSlope(points)}) {
		steps, height := levels(points, slope)
		s, ok := stairsFor(steps)
		if !ok {
			continue
		}
		f := basis.times(s.a).plus(s.offset()).with(Div, constant(s.d)).times(height).with(Add, basis.times(slope))
		return piece{Formula: f.plus(points[0].y - f.At(points[0].row)), doubts: s.edges(steps)}
	}
	return piece{}
}

// commonSlope returns the whole slope that most neighbours have.
func commonSlope(points []point) int {
	votes, best := map[int]int{}, 0
	for i, q := range points[1:] {
		run, rise := q.x-points[i].x, q.y-points[i].y
		if rise%run != 0 {
			continue
		}
		slope := rise / run
		votes[slope]++
		if votes[slope] > votes[best] {
			best = slope
		}
	}
	return best
}

// levels takes a slope off the points and counts what is left in steps of one
// height. It returns nil unless they climb steadily, and far enough to be stairs.
func levels(points []point, slope int) (steps []point, height int) {
	const fewestSteps = 3
	steps = slices.Clone(points)
	for i, p := range points {
		steps[i].y = p.y - points[0].y - slope*(p.x-points[0].x)
		height = GCD(height, steps[i].y)
	}
	if height == 0 {
		return nil, 0
	}
	if steps[len(steps)-1].y < 0 {
		height = -height
	}
	climbs := 0
	for i := 1; i < len(steps); i++ {
		steps[i].y /= height
		if steps[i].y < steps[i-1].y {
			return nil, 0
		}
		if steps[i].y > steps[i-1].y {
			climbs++
		}
	}
	if climbs < fewestSteps || len(steps) < 2*fewestSteps {
		return nil, 0
	}
	return steps, height
}

// GCD returns the greatest common divisor, which is not negative.
func GCD(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return max(a, -a)
}

// stairs is (a·x + b)/d, rounded down, for any b from low to high.
type stairs struct{ a, d, low, high int }

// largestNumerator allows for ratios of sample rates, such as 441/160.
const largestNumerator = 1000

func stairsFor(steps []point) (stairs, bool) {
	if steps == nil {
		return stairs{}, false
	}
	last := steps[len(steps)-1]
	width := float64(last.x-steps[0].x) / float64(last.y)
	// The room for b is concave in d, and the width of a step is nearly d.
	room := func(d int) int {
		s := bounded(1, d, steps, false)
		return s.high - s.low
	}
	d := 1 + sort.Search(2*int(width), func(i int) bool { return room(i+1) >= min(room(i+2), 0) })
	s := bounded(1, d, steps, true)
	for a := 2; s.low > s.high && a <= largestNumerator; a++ {
		s = bounded(a, max(int(math.Round(float64(a)*width)), 1), steps, true)
	}
	return s, s.low <= s.high
}

// bounded finds the range of b. Under hasty it stops once that is empty.
func bounded(a, d int, steps []point, hasty bool) stairs {
	s := stairs{a: a, d: d, low: math.MinInt, high: math.MaxInt}
	for _, p := range steps {
		least := d*p.y - a*p.x
		s.low = max(s.low, least)
		s.high = min(s.high, least+d-1)
		if hasty && s.low > s.high {
			break
		}
	}
	return s
}

// b prefers rounding down or up to the other values that the points allow.
func (s stairs) b() int {
	for _, wanted := range []int{0, s.d - 1} {
		if b := s.low + Mod.of(wanted-s.low, s.d); b <= s.high {
			return b
		}
	}
	return s.low + (s.high-s.low)/2
}

// offset is b without the whole steps, so that the dividend is not negative.
func (s stairs) offset() int { return Mod.of(s.b(), s.d) }

// edges returns the places on both sides of some steps.
func (s stairs) edges(steps []point) []int {
	top := steps[len(steps)-1].y
	edge := func(level, b int) int { return (level*s.d - b + s.a - 1) / s.a }
	places := spread(edge(1, s.high), edge(1, s.low))
	for _, level := range []int{1, 2, top / 2, top} {
		at := edge(level, s.b())
		places = append(places, at-1, at)
	}
	return places
}

// periodic guesses rise·(x/period) + table[x mod period], from the first points
// that follow each other without a gap.
func periodic(points []point, basis *Formula) piece {
	const fewestRepeats = 16 // of the points, besides a whole period
	var rises []int
	for i := 1; i < len(points) && points[i].x == points[i-1].x+1; i++ {
		rises = append(rises, points[i].y-points[i-1].y)
	}
	for period := 2; period+max(period, fewestRepeats) <= len(rises); period++ {
		if !slices.Equal(rises[period:], rises[:len(rises)-period]) {
			continue
		}
		rise := points[period].y - points[0].y
		table := make([]int, period)
		for _, p := range points[:period] {
			table[Mod.of(p.x, period)] = p.y - rise*(p.x/period)
		}
		phase := &Formula{Op: Lookup, Table: table, Operands: []*Formula{basis.with(Mod, constant(period))}}
		return piece{Formula: phase.with(Add, basis.with(Div, constant(period)).times(rise))}
	}
	return piece{}
}
