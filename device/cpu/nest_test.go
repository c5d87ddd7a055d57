package cpu

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
	"github.com/volute-ml/volute/device/cpu/internal/nest"
	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// nestDevice runs fused loops as the recurrent kernels run theirs.
type nestDevice struct{ *device }

func (d nestDevice) Candidates(task driver.Task) ([]driver.Candidate, error) {
	call := task[0]
	return only("nest", func() *kernel {
		return &kernel{bind: func(m *memory) (func(), error) {
			var buffers []nest.Buffer
			var addresses []unsafe.Pointer
			for i, t := range slices.Concat(call.In, call.Out) {
				buffers = append(buffers, nest.Buffer{DType: t.DType, Ahead: 4096})
				addresses = append(addresses, vec.At(slices.Concat(m.in, m.out)[i]))
			}
			compiler := nest.NewCompiler(d.vec, buffers)
			var all nest.Nest
			for _, l := range call.Op.(ir.Fused).Loops {
				all = append(all, compiler.Loop(nest.Rewritten(l, func(a ir.Access, fn ir.Fn) ir.Access {
					if fn == 0 { // a result that takes over an operand's memory is that buffer
						a.Operand = slices.Index(addresses, addresses[len(call.In)+a.Operand])
					}
					return a
				}))...)
			}
			worker := compiler.NewWorker()
			return func() { all.Run(worker, addresses) }, nil
		}}
	})
}

func TestNests(t *testing.T) {
	for i, level := range isa.Supported() {
		t.Run(level.String(), func(t *testing.T) {
			s := conformance.New(nestDevice{openWith(t, level, 1)})
			s.Seed += uint64(i)
			s.Sweep = 40
			s.Run(t, "Fused")
			s.Check(t, nestCases()...)
		})
	}
}

// nestCases are loops that the interpreter runs, in shapes that take each of its ways.
func nestCases() (cases []conformance.Case) {
	for _, shape := range [][]int{{1, 511}, {2, 437}, {37, 21}, {3, 40, 16}} {
		for name, write := range map[string]func(*conformance.Loop, ir.Shape){
			"floats": writeFloats, "integers": writeIntegers, "narrow": writeNarrow, "shared": writeShared,
		} {
			l := conformance.NewLoop(shape...)
			write(l, shape)
			c := l.Case().Named("%s-%v", name, ir.Shape(shape)).With(sprinkle)
			c.Accuracy = conformance.Exact
			cases = append(cases, c)
		}
		for axis := range shape {
			l := conformance.NewLoop(shape...)
			product := l.Apply(ir.Mul, l.Input(ir.Float32), l.Load(l.Operand(ir.Float32, ir.Shape(shape).With(axis, 1)...)))
			for _, fn := range []ir.Fn{ir.Add, ir.Max, ir.Min} {
				l.Reduce(fn, ir.Float32, product, axis)
			}
			cases = append(cases, l.Case().Named("fold-%v-%d", ir.Shape(shape), axis))
		}
	}
	return append(cases, softplusCase(), swapCase())
}

func sprinkle(rng *rand.Rand, in []ir.Array) {
	for _, a := range in {
		for i := 0; a.DType != ir.Bool && i < a.Shape.Size(); i += 1 + rng.IntN(5) {
			a.SetInt(i, rng.Int64N(3)-1) // so that some operands are equal
			if a.DType.IsFloat() && rng.IntN(4) == 0 {
				a.SetFloat(i, []float64{math.NaN(), math.Inf(1), math.Inf(-1)}[rng.IntN(3)])
			}
		}
	}
}

// storeEachWay stores functions of a computed value and of one that a row shares, in both orders.
func storeEachWay(l *conformance.Loop, shape ir.Shape, d ir.DType, fns ...ir.Fn) {
	for _, fn := range fns {
		x := l.Apply(ir.Select, l.Input(ir.Bool), l.Input(d), l.Input(d))
		for _, y := range []int{l.Input(d), l.Load(l.Operand(d, shape.With(len(shape)-1, 1)...))} {
			l.Store(l.Apply(fn, []int{x, y}[:fn.Arity()]...))
			l.Store(l.Apply(fn, []int{y, l.Apply(ir.Select, l.Input(ir.Bool), x, l.Const(d, 0))}[:fn.Arity()]...))
		}
	}
}

func writeFloats(l *conformance.Loop, shape ir.Shape) {
	storeEachWay(l, shape, ir.Float32, ir.Add, ir.Sub, ir.Mul, ir.Div, ir.Max, ir.Min, ir.Equal, ir.Less, ir.LessEqual,
		ir.Neg, ir.Abs, ir.Sign, ir.ReLU, ir.Floor, ir.Round)
}

func writeIntegers(l *conformance.Loop, shape ir.Shape) {
	storeEachWay(l, shape, ir.Int32, ir.Add, ir.Equal, ir.Less, ir.LessEqual, ir.Not)
	storeEachWay(l, shape, ir.Bool, ir.And, ir.Or, ir.Xor, ir.Equal, ir.Not)
	l.Store(l.Apply(ir.Or, l.Input(ir.Bool), l.Const(ir.Bool, 1)))
}

func writeNarrow(l *conformance.Loop, shape ir.Shape) {
	for _, from := range []ir.DType{ir.Float32, ir.Float16, ir.BFloat16, ir.Int32, ir.Bool} {
		for _, x := range []int{l.Input(from), l.Load(l.Operand(from, shape.With(len(shape)-1, 1)...))} {
			l.Store(l.Cast(ir.Bool, x))
			for _, to := range []ir.DType{ir.Float16, ir.BFloat16} {
				l.Store(l.Cast(to, x))
				l.StoreAs(to, l.Cast(ir.Float32, x))
			}
		}
	}
	l.Store(l.Cast(ir.Int32, l.Input(ir.Bool)))
}

// writeShared has values that are the same along each axis, and along all.
func writeShared(l *conformance.Loop, shape ir.Shape) {
	total, single := l.Input(ir.Float32), l.Apply(ir.Neg, l.Load(l.Operand(ir.Float32)))
	for axis := range shape {
		shared := l.Apply(ir.Mul, single, l.Load(l.Operand(ir.Float32, shape.With(axis, 1)...)))
		total = l.Apply(ir.Max, total, shared)
		l.Store(shared)
	}
	l.Store(l.Apply(ir.Sub, total, single))
}

func softplusCase() conformance.Case {
	l := conformance.NewLoop(2003)
	x := l.Input(ir.Float32)
	negative := l.Apply(ir.Less, x, l.Const(ir.Float32, 0))
	tail := l.Apply(ir.Log1p, l.Apply(ir.Exp, l.Apply(ir.Select, negative, x, l.Apply(ir.Neg, x))))
	l.Store(l.Apply(ir.Select, negative, tail, l.Apply(ir.Add, x, tail)))
	c := l.Case().Named("softplus").With(func(rng *rand.Rand, in []ir.Array) {
		for i := range in[0].Shape.Size() {
			in[0].SetFloat(i, rng.NormFloat64()*math.Pow(10, float64(i%5-2)))
		}
	}).With(sprinkle)
	c.Accuracy = conformance.Pointwise
	return c
}

// swapCase has each result overwrite an operand that another still needs.
func swapCase() conformance.Case {
	l := conformance.NewLoop(5, 45)
	a, b, c := l.Input(ir.Float32), l.Input(ir.Float32), l.Input(ir.Float32)
	l.Store(b)
	l.Store(a)
	l.Store(l.Apply(ir.Add, a, b))
	l.Store(l.Apply(ir.Sub, c, a))
	swap := l.Case().Named("swap")
	swap.InPlace = map[int]int{0: 0, 1: 1, 2: 2}
	return swap
}
