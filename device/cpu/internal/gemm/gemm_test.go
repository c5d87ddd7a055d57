package gemm

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
	"github.com/volute-ml/volute/device/cpu/internal/micro"
)

// Small integers make every sum exact, whatever its order.
func integers[T Float](r *rand.Rand, n int) []T {
	s := make([]T, n)
	for i := range s {
		s[i] = T(r.IntN(9) - 4)
	}
	return s
}

// operand returns a matrix with NaNs between its rows.
func operand[T Float](r *rand.Rand, rows, cols int, transposed bool) Matrix[T] {
	if transposed {
		return operand[T](r, cols, rows, false).T()
	}
	stride := cols + r.IntN(3)*r.IntN(70)
	data := slices.Repeat([]T{T(math.NaN())}, (rows-1)*stride+cols)
	for i := range rows {
		copy(data[i*stride:], integers[T](r, cols))
	}
	return RowMajor(data, rows, cols, stride)
}

func plainProduct[T Float](c, a, b Matrix[T], ep Epilogue[T], rectify func(T) T) []T {
	want := slices.Clone(c.Data)
	for i := range c.Rows {
		for j := range c.Cols {
			var sum T
			for k := range a.Cols {
				sum += a.Data[i*a.RowStride+k*a.ColStride] * b.Data[k*b.RowStride+j*b.ColStride]
			}
			if ep.Bias != nil {
				sum += ep.Bias[j]
			}
			if ep.Add != nil {
				sum += ep.Add[i*c.RowStride+j]
			}
			want[i*c.RowStride+j] = rectify(sum)
		}
	}
	return want
}

func checkProduct[T Float](t *testing.T, e Engine[T], r *rand.Rand, m, n, k int) {
	a, b := operand[T](r, m, k, r.IntN(2) == 0), operand[T](r, k, n, r.IntN(2) == 0)
	stride := n + r.IntN(20)
	c := RowMajor(integers[T](r, m*stride+e.Panel()), m, n, stride)
	ep := Epilogue[T]{
		Bias: [][]T{nil, integers[T](r, n)}[r.IntN(2)],
		Add:  [][]T{nil, integers[T](r, m*stride), c.Data}[r.IntN(3)],
	}
	rectify := func(x T) T { return x }
	switch r.IntN(5) {
	case 0:
		ep.Rectifier, rectify = micro.ReLU[T](), func(x T) T { return max(x, 0) }
	case 1:
		ep.Rectifier, rectify = micro.CappedReLU[T](6), func(x T) T { return min(max(x, 0), 6) }
	case 2:
		ep.Rectifier, rectify = micro.LeakyReLU[T](0.25), func(x T) T { return max(x, x/4) }
	}
	want := plainProduct(c, a, b, ep, rectify)
	job, prepacked := e.Split(m, n, k, 1+r.IntN(2)*r.IntN(9)), r.IntN(2) == 0
	scratch, packed := make([]T, e.ScratchLen()), e.Pack(make([]T, e.PackedLen(k, n)), b)
	packed.Backward = r.IntN(2) == 0
	for part := range job.Parts() {
		if prepacked {
			e.MulPackedPart(job, part, c, a, packed, ep)
		} else {
			e.MulPart(job, part, c, a, b, ep, scratch)
		}
	}
	require.True(t, slices.Equal(want, c.Data), "m=%d n=%d k=%d prepacked=%t job=%v", m, n, k, prepacked, job)
}

func checkProducts[T Float](t *testing.T, level isa.Level) {
	e, r := New[T](level), rand.New(rand.NewPCG(1, 2))
	for m := 1; m <= 14; m++ {
		for n := 1; n <= e.Panel()+1; n++ {
			checkProduct(t, e, r, m, n, 1+r.IntN(12))
		}
	}
	for range 4 {
		for _, size := range [][3]int{{110, 40, 1700}, {3, 900, 400}, {100, 450, 300}, {300, 9, 9}} {
			checkProduct(t, e, r, size[0]+r.IntN(9), size[1]+r.IntN(30), size[2]+r.IntN(9))
		}
	}
	for range 100 {
		many, k := 16+r.IntN(30), 16+r.IntN(100)+r.IntN(2)*1600
		checkProduct(t, e, r, many, 1+r.IntN(4), k)
		checkProduct(t, e, r, 1, many, k)
		checkProduct(t, e, r, 1, 1+r.IntN(15*e.Panel()), 1+r.IntN(40))
	}
}

func TestProductsMatchPlainLoops(t *testing.T) {
	for _, level := range isa.Supported() {
		t.Run(level.String(), func(t *testing.T) { checkProducts[float32](t, level) })
		t.Run(level.String()+"/float64", func(t *testing.T) { checkProducts[float64](t, level) })
	}
}

func TestRectifiersKeepNaN(t *testing.T) {
	a, b := RowMajor([]float32{float32(math.NaN())}, 1, 1, 1), RowMajor([]float32{1}, 1, 1, 1)
	for _, level := range isa.Supported() {
		for _, r := range []micro.Rectifier[float32]{
			micro.ReLU[float32](), micro.CappedReLU[float32](6), micro.LeakyReLU[float32](0.1), micro.HardSwish[float32](),
		} {
			e, c := New[float32](level), []float32{0}
			e.Mul(RowMajor(c, 1, 1, 1), a, b, Epilogue[float32]{Rectifier: r}, make([]float32, e.ScratchLen()))
			require.True(t, math.IsNaN(float64(c[0])), "%v %v", level, r)
		}
	}
}

func TestMulAllocatesNothing(t *testing.T) {
	e, r := New[float32](slices.Max(isa.Supported())), rand.New(rand.NewPCG(1, 2))
	c, a, b := operand[float32](r, 20, 30, false), operand[float32](r, 20, 9, true), operand[float32](r, 9, 30, true)
	scratch := make([]float32, e.ScratchLen())
	require.Zero(t, testing.AllocsPerRun(100, func() { e.Mul(c, a, b, Epilogue[float32]{}, scratch) }))
}
