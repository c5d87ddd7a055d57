package kernelbench

import (
	"bytes"
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// Tolerance says how far floats may stray. The zero value asks for equality.
type Tolerance struct {
	// An element may be off by Relative times the sum of its size and Floor.
	Relative, Floor float64
	// Summed raises Floor to the tensor's root mean square: a sum's error goes
	// with the size of its terms, even where they cancel.
	Summed bool
	// Overall bounds the root mean square of the errors instead of each one.
	Overall bool
}

// ToleranceOf returns the tolerance for sums of products of [Data] that are
// stored as d, by a candidate with notes.
func ToleranceOf(d ir.DType, notes driver.Notes) Tolerance {
	t := Tolerance{Floor: 0.25, Summed: true}
	switch {
	case d == ir.BFloat16 || notes&(driver.DownConverts|driver.BF16) != 0:
		t.Relative = 2.5e-2
	case d == ir.Float16 || notes&driver.TF32 != 0:
		t.Relative = 4e-3
	case d == ir.Float32:
		t.Relative = 2e-5
	default:
		t.Relative = 1e-12
	}
	return t
}

// Coarse reports whether t is meant for arithmetic of ten bits or fewer.
func (t Tolerance) Coarse() bool { return t.Relative > 1e-3 }

// Kinked reports whether a rounding error can make a task's results jump.
func Kinked(task driver.Task) bool {
	return slices.ContainsFunc(task, func(call driver.Call) bool {
		op, ok := call.Op.(ir.Jumper)
		return ok && op.Jumps()
	})
}

// Compare returns an error that wraps [ErrWrong] unless got agrees with want.
// Integers must be equal, and so must infinities; a NaN equals any other.
func (t Tolerance) Compare(got, want ir.Array) error {
	if !got.Equal(want.Type) {
		return fmt.Errorf("%w: the result is %v, want %v", ErrWrong, got.Type, want.Type)
	}
	if bytes.Equal(got.Data, want.Data) {
		return nil
	}
	n, wrong, first, squares := want.Shape.Size(), 0, 0, 0.0
	for i, distance := range t.distances(got, want) {
		squares += distance * distance
		if distance > t.Relative {
			if wrong++; wrong == 1 {
				first = i
			}
		}
	}
	if wrong == 0 || t.Overall && math.Sqrt(squares/float64(n)) <= t.Relative {
		return nil
	}
	return fmt.Errorf("%w: %d of %d elements of %v are off by more than %.2g; the first, at %v, is %s, want %s",
		ErrWrong, wrong, n, want.Type, t.Relative, pointAt(want.Shape, first), element(got, first), element(want, first))
}

// distances yields the elements that differ, each with its error over its size plus the
// floor, or with +Inf where only equality will do.
func (t Tolerance) distances(got, want ir.Array) iter.Seq2[int, float64] {
	return func(yield func(int, float64) bool) {
		if !want.DType.IsFloat() {
			for i := range want.Shape.Size() {
				if got.Int(i) != want.Int(i) && !yield(i, math.Inf(1)) {
					return
				}
			}
			return
		}
		floor := t.Floor
		if t.Summed {
			floor = max(floor, rootMeanSquare(want))
		}
		var found [runLength]float64
		for start, wanted := range runsOf(want) {
			got.ReadFloats(found[:len(wanted)], start)
			for i, w := range wanted {
				if found[i] != w && !yield(start+i, distance(found[i], w, floor)) {
					return
				}
			}
		}
	}
}

func distance(got, want, floor float64) float64 {
	if math.IsNaN(got) && math.IsNaN(want) {
		return 0
	}
	if d := math.Abs(got-want) / (math.Abs(want) + floor); !math.IsNaN(d) {
		return d
	}
	return math.Inf(1)
}

const runLength = 512

// runsOf yields an array's elements a run at a time, each with the place of its first.
func runsOf(a ir.Array) iter.Seq2[int, []float64] {
	return func(yield func(int, []float64) bool) {
		var room [runLength]float64
		for start, n := 0, a.Shape.Size(); start < n; start += runLength {
			run := room[:min(runLength, n-start)]
			a.ReadFloats(run, start)
			if !yield(start, run) {
				return
			}
		}
	}
}

// rootMeanSquare leaves out elements that are not finite, and zeros, which are
// padding rather than sums.
func rootMeanSquare(a ir.Array) float64 {
	squares, count := 0.0, 0
	for _, run := range runsOf(a) {
		for _, v := range run {
			if v != 0 && math.Abs(v) <= math.MaxFloat32 {
				squares, count = squares+v*v, count+1
			}
		}
	}
	return math.Sqrt(squares / float64(max(count, 1)))
}

func pointAt(shape ir.Shape, i int) ir.Shape {
	p := make(ir.Shape, len(shape))
	for axis, stride := range shape.Strides() {
		p[axis] = i / stride % shape[axis]
	}
	return p
}

func element(a ir.Array, i int) string {
	if a.DType.IsFloat() {
		return fmt.Sprintf("%.9g", a.Float(i))
	}
	return fmt.Sprint(a.Int(i))
}
