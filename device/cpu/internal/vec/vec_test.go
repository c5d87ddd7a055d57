package vec

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
	"github.com/volute-ml/volute/internal/ir"
)

func eachAssembly(t *testing.T, test func(*testing.T, *Kernels)) {
	for _, level := range isa.Supported()[1:] {
		t.Run(level.String(), func(t *testing.T) { test(t, For(level)) })
	}
}

var specials = []float64{
	0, math.Copysign(0, -1), 1, -1, 0.5, 1.5, 2.5, -2.5, math.Inf(1), math.Inf(-1), math.NaN(), 1e-42, -1e-42, 1e-38, 1e-20,
	math.MaxFloat32, -math.MaxFloat32, 88.5, 88.8, -87.5, -103, -105, 65504, 65520, 6e-8, -0.99999994,
}

// draw returns elements of every magnitude, with special values among them.
func draw(r *rand.Rand, d ir.DType, n int) ir.Array {
	a := ir.NewArray(ir.TypeOf(d, n))
	for i := range n {
		switch kind := r.IntN(8); {
		case d == ir.Bool || !d.IsFloat() && kind < 4:
			a.SetInt(i, r.Int64N(2))
		case !d.IsFloat():
			a.SetInt(i, int64(r.Uint64()))
		case kind == 0:
			a.SetFloat(i, specials[r.IntN(len(specials))])
		case kind == 1:
			a.SetFloat(i, float64(math.Float32frombits(r.Uint32())))
		default:
			a.SetFloat(i, r.NormFloat64()*math.Exp2(float64(r.IntN(12)-6)))
		}
	}
	return a
}

func (s signature) types() (in []ir.DType, out ir.DType) {
	switch {
	case s.fn == ir.Cast:
		return []ir.DType{s.from}, s.to
	case s.fn == ir.Uniform:
		return []ir.DType{ir.Uint64, ir.Uint32}, ir.Float32
	case s.fn == ir.Select:
		return []ir.DType{ir.Bool, s.from, s.from}, s.from
	case s.fn >= MulAdd:
		return []ir.DType{s.from, s.from, s.from}, s.from
	case s.fn.IsComparison():
		return []ir.DType{s.from, s.from}, ir.Bool
	default:
		return slices.Repeat([]ir.DType{s.from}, s.fn.Arity()), s.from
	}
}

func (k *Kernels) lookUp(s signature) Map {
	if s.fn == ir.Cast {
		return k.Cast(s.to, s.from)
	}
	return k.Map(s.fn, s.from)
}

// allowedULPs holds the errors that the documentation states. The rest are exact.
var allowedULPs = map[ir.Fn]float64{
	ir.Exp: 2, ir.Expm1: 3, ir.Log: 2, ir.Log1p: 2, ir.Sigmoid: 3, ir.Tanh: 4, ir.Erf: 3, ir.Sin: 2, ir.Cos: 2, ir.Atan: 3, ir.Pow: 4,
}

func agree(s signature, x, got, want float64) bool {
	switch {
	case got == want || math.IsNaN(got) && math.IsNaN(want):
		return true
	case s.fn == ir.Cast && s.to.IsInt():
		return math.Trunc(x) != want // out of range, and so unspecified
	case s.fn == ir.Sigmoid && want < 0x1p-126:
		return got < 0x1p-126
	default:
		_, exponent := math.Frexp(max(math.Abs(want), 0x1p-126))
		return math.Abs(got-want) <= math.Ldexp(allowedULPs[s.fn], exponent-24)
	}
}

// avoid removes NaN from a clamp's bounds, and from long rows the large angles
// that would send them to the twin.
func avoid(s signature, operand int, a ir.Array, long bool) {
	for i := range a.Shape.Size() {
		x := a.Float(i)
		if s.fn == Clamp && operand > 0 && math.IsNaN(x) {
			a.SetFloat(i, 1)
		} else if (s.fn == ir.Sin || s.fn == ir.Cos) && long && math.Abs(x) > 1<<16 {
			a.SetFloat(i, float64(i)*math.Pi/2)
		}
	}
}

func TestMapsMatchTheirTwins(t *testing.T) {
	const guard = 0xa5
	eachAssembly(t, func(t *testing.T, k *Kernels) {
		for s := range k.maps {
			r := rand.New(rand.NewPCG(1, 2))
			types, out := s.types()
			for _, n := range append(ir.Axes(150)[1:], 20000) {
				var at [3]unsafe.Pointer
				in := make([]ir.Array, len(types))
				for i, d := range types {
					in[i] = draw(r, d, n)
					avoid(s, i, in[i], n > 100)
					at[i] = At(in[i].Data)
				}
				scalars := Scalars(r.IntN(1 << len(in)))
				if n == 20000 {
					scalars = 0
				}
				got, want := ir.NewArray(ir.TypeOf(out, n+16)), ir.NewArray(ir.TypeOf(out, n))
				past := got.Data[len(want.Data):]
				copy(past, bytes.Repeat([]byte{guard}, len(past)))
				k.lookUp(s)(At(got.Data), at[0], at[1], at[2], n, scalars)
				For(isa.Generic).lookUp(s)(At(want.Data), at[0], at[1], at[2], n, scalars)
				require.Equal(t, len(past), bytes.Count(past, []byte{guard}), "%+v wrote past %d elements", s, n)
				for i := range n {
					if x := in[0].Float(i * int(1-scalars&ScalarA)); !agree(s, x, got.Float(i), want.Float(i)) {
						t.Fatalf("function %d on %v to %v, element %d of %d: %g gave %g, want %g", s.fn, s.from, out, i, n, x, got.Float(i), want.Float(i))
					}
				}
			}
		}
	})
}

func TestFractionalPowers(t *testing.T) {
	eachAssembly(t, func(t *testing.T, k *Kernels) {
		r, s := rand.New(rand.NewPCG(1, 2)), signature{fn: ir.Pow, from: ir.Float32}
		for _, y := range []float32{-2.999, -0.75, -1e-30, 1e-3, 0.3, 1.0 / 3, 2.2, 2.999} {
			x := ir.As[float32](draw(r, ir.Float32, 20000).Data)
			got := make([]float32, len(x))
			k.lookUp(s)(At(got), At(x), unsafe.Pointer(&y), nil, len(x), ScalarB)
			for i, base := range x {
				if want := float32(math.Pow(float64(base), float64(y))); !agree(s, 0, float64(got[i]), float64(want)) {
					t.Fatalf("%g to the power %g gave %g, want %g", base, y, got[i], want)
				}
			}
		}
	})
}

func TestFoldsMatchTheirTwins(t *testing.T) {
	eachAssembly(t, func(t *testing.T, k *Kernels) {
		r := rand.New(rand.NewPCG(1, 2))
		for trial := range 900 {
			fn, rows, cols := []ir.Fn{ir.Add, ir.Max, ir.Min}[trial%3], 1+r.IntN(5), 1+trial/6
			data := make([]float32, rows*(cols+3))
			for i := range data {
				data[i] = float32(r.IntN(99) + 1 - 101*(trial&1)) // whole numbers of one sign add exactly, and show a stray 0
			}
			if r.IntN(3) == 0 {
				data[r.IntN(len(data))] = float32(math.NaN())
			}
			for _, fold := range []func(*Kernels, ir.Fn, ir.DType) Fold{(*Kernels).FoldRows, (*Kernels).FoldCols} {
				got, want := make([]float32, rows+cols+16), make([]float32, rows+cols+16)
				fold(k, fn, ir.Float32)(At(got), Rows{At(data), 4 * (cols + 3)}, rows, cols)
				fold(For(isa.Generic), fn, ir.Float32)(At(want), Rows{At(data), 4 * (cols + 3)}, rows, cols)
				require.Equal(t, fmt.Sprint(want), fmt.Sprint(got), "%v of %d×%d", fn, rows, cols)
			}
		}
	})
}

func TestMove(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for trial := range 3000 {
		k := For(isa.Supported()[trial%len(isa.Supported())])
		size, rows, cols := []int{1, 2, 4, 4, 4, 8}[r.IntN(6)], 1+r.IntN(40), 1+r.IntN(80)
		disjoint := [][2]int{{cols, 1}, {cols + 3, 1}, {1, rows + 1}, {2 * cols, 2}, {-cols, 1}, {1, -rows}}
		to := disjoint[r.IntN(len(disjoint))]
		from := append(disjoint, [2]int{0, 1}, [2]int{1, 0}, [2]int{})[r.IntN(len(disjoint)+3)]
		middle := 2 * (rows + 2) * (cols + 3) * size
		src, got, want := make([]byte, 2*middle), make([]byte, 2*middle), make([]byte, 2*middle)
		_, _ = rand.NewChaCha8([32]byte{}).Read(src)
		for i := range rows {
			for j := range cols {
				copy(want[middle+(i*to[0]+j*to[1])*size:][:size], src[middle+(i*from[0]+j*from[1])*size:])
			}
		}
		k.Move(size, Grid{At(got[middle:]), to[0] * size, to[1] * size}, Grid{At(src[middle:]), from[0] * size, from[1] * size}, rows, cols)
		require.True(t, bytes.Equal(want, got), "%d×%d of size %d from strides %v to %v", rows, cols, size, from, to)
	}
}
