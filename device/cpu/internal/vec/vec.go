// Package vec holds the kernels that work along rows of elements: elementwise
// functions, folds, and strided copies. Each is written in Go for every element
// type, and the busy ones also in assembly, which the program in ../asmgen/vec
// generates. So is an [Interpreter] that chains functions in registers.
//
// Kernels take bare pointers and check no bounds. They touch no memory beyond
// the elements that they are given.
package vec

import (
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
	"github.com/volute-ml/volute/device/cpu/internal/micro"
	"github.com/volute-ml/volute/internal/ir"
)

// Map sets n elements of dst, at least one, to a function of those of a, b and
// c, and ignores the operands that the function does not take. Dst may be an
// operand of its own element size.
type Map func(dst, a, b, c unsafe.Pointer, n int, scalars Scalars)

// Scalars marks the operands of a [Map] that are one element, which stands for
// all n. They must not lie in dst.
type Scalars uint

// The operands.
const (
	ScalarA Scalars = 1 << iota
	ScalarB
	ScalarC
)

// Fold folds one axis of rows×cols elements into dst, which does not overlap
// them.
type Fold func(dst unsafe.Pointer, src Rows, rows, cols int)

// Rows is a matrix whose rows are dense.
type Rows struct {
	At     unsafe.Pointer
	Stride int // in bytes
}

// These functions of three floats each do the work of two of ir's, with the same
// results.
const (
	MulAdd    = ir.Const + 1 + iota // a*b + c, rounded twice
	Clamp                           // min(max(a, b), c), where neither bound is NaN
	WhereLess                       // c if a < b, else 0
)

// Kernels is the kernels of one instruction set.
type Kernels struct {
	level isa.Level
	// These hold the assembly. Whatever is missing falls back on Go.
	maps               map[signature]Map
	foldRows, foldCols map[ir.Fn]Fold // of float32
	copyRows, fillRows func(rows, cols int, dst, src Rows)
	micro              micro.Kernels[float32]
	snap               Map
	bytes              *Bytes
	softmax            Softmax

	// These are nil where there is no assembly.
	Interpreter *Interpreter
	// Prefetch starts fetching cache lines, at least one, which need not exist.
	Prefetch func(at uintptr, lines int)
}

// signature identifies a Map.
type signature struct {
	fn       ir.Fn
	from, to ir.DType // to is set for a Cast alone
}

// assembly is filled by the generated files.
var assembly = map[isa.Level]*Kernels{isa.Generic: {snap: snap}}

func register(level isa.Level) *Kernels {
	assembly[level] = &Kernels{
		level: level, maps: map[signature]Map{}, foldRows: map[ir.Fn]Fold{}, foldCols: map[ir.Fn]Fold{},
		micro: micro.New[float32](level),
	}
	return assembly[level]
}

// For returns the kernels of a level that this machine supports.
func For(level isa.Level) *Kernels { return assembly[level] }

// Map returns fn on operands of type d, which is not a 16-bit float. For Select
// d is the type of the values, and for Uniform that of the key, which must be
// marked scalar to be fast.
func (k *Kernels) Map(fn ir.Fn, d ir.DType) Map {
	m := k.maps[signature{fn: fn, from: d}]
	switch {
	case m == nil:
		return portableMap(fn, d)
	case fn == ir.Uniform:
		return withScalarKey(m)
	case fn == ir.Sin || fn == ir.Cos:
		return withSmallAngles(m, portableMap(fn, d))
	case fn == ir.Pow:
		return withFractionalExponent(m, portableMap(fn, d))
	default:
		return m
	}
}

// Cast returns the conversion between two types. If one is a 16-bit float, the
// other is Float32.
func (k *Kernels) Cast(to, from ir.DType) Map {
	if m := k.maps[signature{ir.Cast, from, to}]; m != nil {
		return m
	}
	return portableCast(to, from)
}

// Cost estimates the picoseconds that fn takes on an element of type d.
func (k *Kernels) Cost(fn ir.Fn, d ir.DType) int {
	transcendental := ir.Sqrt < fn && fn < ir.Add || fn == ir.Pow || fn == ir.Rem
	vector := k.maps[signature{fn: fn, from: d}] != nil || k.maps[signature{fn, d, ir.Float32}] != nil
	switch {
	case vector && transcendental:
		return 200
	case vector:
		return 40
	case transcendental:
		return 15000
	default:
		return 1500
	}
}

// withScalarKey adapts the assembly for Uniform, which takes the key's halves as
// its first and third operands.
func withScalarKey(m Map) Map {
	return func(dst, key, counters, _ unsafe.Pointer, n int, scalars Scalars) {
		if scalars&ScalarA == 0 && n > 1 {
			uniform(dst, key, counters, nil, n, scalars)
			return
		}
		m(dst, key, counters, unsafe.Add(key, 4), n, scalars|ScalarA|ScalarC)
	}
}

// withSmallAngles keeps from the assembly the angles that it cannot reduce
// accurately.
func withSmallAngles(small, general Map) Map {
	const largest = 1 << 16
	return func(dst, a, _, _ unsafe.Pointer, n int, scalars Scalars) {
		m, angles := small, cursorOf[float32](a, scalars&ScalarA)
		for i := range n {
			if x := angles.get(i); x > largest || x < -largest {
				m = general
			}
		}
		m(dst, a, nil, nil, n, scalars)
	}
}

// withFractionalExponent gives the assembly only one small exponent at a time, and
// none for which users expect exact results.
func withFractionalExponent(fractional, general Map) Map {
	return func(dst, a, b, _ unsafe.Pointer, n int, scalars Scalars) {
		m := general
		if y := *(*float32)(b); scalars&ScalarB != 0 && -3 < y && y < 3 && 2*y != float32(int(2*y)) {
			m = fractional
		}
		m(dst, a, b, nil, n, scalars)
	}
}

// At returns the address of a slice's first element.
func At[T any](s []T) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(s)) }
