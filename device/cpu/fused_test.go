package cpu

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// tiledShape returns a shape of many tiles, whose axes differ widely in length.
func tiledShape(r *rand.Rand, room int) []int {
	var shape []int
	for room > 1 && len(shape) < 5 {
		extent := 1 + r.IntN([]int{3, 40, 300, 3000, 100000}[r.IntN(5)])
		shape, room = append(shape, min(extent, room)), room/extent
	}
	r.Shuffle(len(shape), func(i, j int) { shape[i], shape[j] = shape[j], shape[i] })
	return shape
}

// permutedStrides lays a shape out in some order, leaving out one axis in skip.
func permutedStrides(r *rand.Rand, shape []int, skip int) (strides []int, size int) {
	order := ir.Axes(len(shape))
	if r.IntN(3) == 0 {
		order = r.Perm(len(shape))
	}
	strides, size = make([]int, len(shape)), 1
	for _, axis := range slices.Backward(order) {
		if skip == 0 || r.IntN(skip) != 0 {
			strides[axis], size = size, size*shape[axis]
		}
	}
	return strides, size
}

// tiledLoop returns a loop in integers, so that every element must be exact. Its
// values vary along different axes, and some of its results replace operands.
func tiledLoop(r *rand.Rand, shape []int, fns ...ir.Fn) conformance.Case {
	const d = ir.Int32
	l, inPlace := conformance.NewLoop(shape...), map[int]int{}
	values := []int{l.Input(d), l.Input(d), l.Const(d, 3)}
	pick := func() int { return values[r.IntN(len(values))] }
	for range r.IntN(12) {
		strides, size := permutedStrides(r, shape, 2)
		switch r.IntN(5) {
		case 0:
			values = append(values, l.Index(d, 5, strides...))
		case 1:
			values = append(values, l.Load(ir.Access{Operand: l.Operand(d, size).Operand, Strides: strides}))
		case 2:
			values = append(values, l.Apply(ir.Select, l.Apply(ir.Less, pick(), pick()), pick(), pick()))
		default:
			values = append(values, l.Apply(fns[r.IntN(len(fns))], pick(), pick()))
		}
	}
	reduced := slices.DeleteFunc(ir.Axes(len(shape)), func(int) bool { return r.IntN(3) != 0 })
	for result := range 1 + r.IntN(3) {
		v := []int{values[len(values)-1], pick()}[min(result, 1)]
		switch {
		case len(reduced) > 0:
			l.Reduce([]ir.Fn{ir.Add, ir.Add, ir.Max}[r.IntN(3)], d, v, reduced...)
		case result < 2 && r.IntN(2) == 0:
			l.Store(v)
			inPlace[result] = result
		default:
			strides, size := permutedStrides(r, shape, 0)
			l.StoreAt(ir.Access{Operand: l.Result(d, size).Operand, Strides: strides}, v)
		}
	}
	c := l.Case()
	c.InPlace = inPlace
	return c
}

func TestLoopsOfManyTiles(t *testing.T) {
	s, r := conformance.New(openBest(t, 3)), rand.New(rand.NewPCG(1, 2))
	for i := range 100 {
		s.Check(t, tiledLoop(r, tiledShape(r, 1<<(8+r.IntN(10))), ir.Add, ir.Sub, ir.Mul).Named("%d", i))
	}
}

// TestChains has loops that are large enough, and of the functions, to run as one step.
func TestChains(t *testing.T) {
	s, r := conformance.New(openBest(t, 2)), rand.New(rand.NewPCG(3, 4))
	shapes := [][]int{{33001}, {7, 4801}, {130, 257}, {41, 50, 17}}
	for i := range 60 {
		s.Check(t, tiledLoop(r, shapes[i%len(shapes)], ir.Add).Named("%d", i))
	}
}

func TestLongSumStaysAccurate(t *testing.T) {
	for _, shape := range [][]int{{1 << 22, 1}, {1 << 19, 5}} {
		l := conformance.NewLoop(shape...)
		l.Reduce(ir.Add, ir.Float32, l.Const(ir.Float32, 0.1), 0)
		conformance.New(openBest(t, 2)).Check(t, l.Case())
	}
}

func TestLoopBeyondTheCaches(t *testing.T) {
	l := conformance.NewLoop(5000)
	x := l.Load(ir.Access{Operand: l.Operand(ir.Float32, 1<<23).Operand, Offset: 1<<23 - 5000, Strides: []int{1}})
	for range 8 {
		x = l.Apply(ir.Sub, l.Input(ir.Float32), x)
	}
	l.Store(x)
	conformance.New(openBest(t, 1)).Check(t, l.Case())
}

// TestJoinedSteps covers the pairs of functions that run as one.
func TestJoinedSteps(t *testing.T) {
	checkJoinedSteps(t, 3)
	checkJoinedSteps(t, 50) // in a chain
}

func checkJoinedSteps(t *testing.T, rows int) {
	const d = ir.Float32
	l := conformance.NewLoop(rows, 700)
	x, y, low, high := l.Input(d), l.Input(d), l.Const(d, -0.5), l.Const(d, 0.75)
	l.Store(l.Apply(ir.Add, y, l.Apply(ir.Mul, x, high)))
	l.Store(l.Apply(ir.Min, high, l.Apply(ir.ReLU, x)))
	l.Store(l.Apply(ir.Min, l.Apply(ir.Max, x, low), high))
	l.Store(l.Apply(ir.Min, l.Apply(ir.Max, x, high), low))
	l.Store(l.Apply(ir.Min, l.Apply(ir.Max, x, y), high))
	l.Store(l.Apply(ir.Min, l.Apply(ir.ReLU, x), l.Const(d, math.NaN())))
	l.Store(l.Apply(ir.Select, l.Apply(ir.Less, low, x), y, l.Const(d, 0)))
	l.Store(l.Apply(ir.Select, l.Apply(ir.Less, x, y), y, low))
	l.Store(l.Apply(ir.Select, l.Apply(ir.Less, l.Input(ir.Int32), l.Input(ir.Int32)), y, l.Const(d, 0)))
	c := l.Case().With(func(_ *rand.Rand, in []ir.Array) {
		in[0].SetFloat(5, math.NaN())
		in[1].SetFloat(9, math.NaN())
	})
	for _, level := range isa.Supported() {
		conformance.New(openWith(t, level, 1)).Check(t, c)
	}
}
