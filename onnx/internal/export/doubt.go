package export

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/volute-ml/volute/onnx/internal/formula"
)

// doubt notes the sizes that would put a formula to the test.
func (e *emitter) doubt(f *formula.Fitted) {
	for _, d := range f.Doubts {
		e.doubts = append(e.doubts, sizesFor(d, e.samples)...)
	}
}

// reading is the value of a formula at some sizes.
type reading struct {
	value int
	sizes []int
}

// bracket is two readings with a wanted value between them.
type bracket struct{ below, above reading }

// sizesFor returns sizes at which a formula is likely to have the values in doubt.
func sizesFor(d formula.Doubt, samples []*sample) [][]int {
	const linesTried = 2
	readings := collect(d.Rows, func(row int) reading { return reading{d.Of.At(row), samples[row].sizes} })
	slices.SortStableFunc(readings, func(a, b reading) int { return cmp.Compare(a.value, b.value) })
	var lines [][]reading
	var all [][]int
	for _, wanted := range d.Values {
		nearest, ok := around(readings, wanted)
		if !ok {
			continue
		}
		if lines == nil {
			lines = alongAxes(readings)
		}
		// The line on which the value grows most slowly is likeliest to hit it.
		var brackets []bracket
		for _, line := range lines {
			if b, ok := around(line, wanted); ok {
				brackets = append(brackets, b)
			}
		}
		slices.SortStableFunc(brackets, func(a, b bracket) int { return cmp.Compare(a.slope(), b.slope()) })
		if len(brackets) == 0 {
			brackets = append(brackets, nearest)
		}
		for _, b := range brackets[:min(len(brackets), linesTried)] {
			all = append(all, b.at(wanted))
		}
	}
	return all
}

// alongAxes groups the readings whose sizes differ on only one axis.
func alongAxes(readings []reading) [][]reading {
	var lines [][]reading
	places := map[string]int{}
	for _, r := range readings {
		for axis := range r.sizes {
			key := fmt.Sprint(with(r.sizes, axis, 0))
			if _, met := places[key]; !met {
				places[key] = len(lines)
				lines = append(lines, nil)
			}
			lines[places[key]] = append(lines[places[key]], r)
		}
	}
	return slices.DeleteFunc(lines, func(line []reading) bool { return len(line) == 1 })
}

// around finds the neighbours of a value that none of the sorted readings has.
func around(readings []reading, value int) (bracket, bool) {
	at, met := slices.BinarySearchFunc(readings, value, func(r reading, v int) int { return cmp.Compare(r.value, v) })
	if met || at == 0 || at == len(readings) {
		return bracket{}, false
	}
	return bracket{readings[at-1], readings[at]}, true
}

func (b bracket) slope() float64 {
	distance := 0.0
	for axis, size := range b.above.sizes {
		distance += math.Abs(float64(size - b.below.sizes[axis]))
	}
	return float64(b.above.value-b.below.value) / distance
}

// at interpolates the sizes.
func (b bracket) at(value int) []int {
	share := float64(value-b.below.value) / float64(b.above.value-b.below.value)
	sizes := slices.Clone(b.below.sizes)
	for axis, size := range b.above.sizes {
		sizes[axis] += int(math.Round(share * float64(size-sizes[axis])))
	}
	return sizes
}
