package tensors_test

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strconv"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
)

// counting returns 0, 1, 2, … in a shape.
func counting(shape ...int) *tensor.Dense {
	return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(tensor.Range(tensor.Float32, 0, tensor.Shape(shape).TotalSize())))
}

func TestEveryKindOfTensorReadsInRowMajorOrder(t *testing.T) {
	sliced := func(from *tensor.Dense, slices ...tensor.Slice) tensor.Tensor {
		view, err := from.Slice(slices...)
		require.NoError(t, err)
		return view
	}
	transposed, column := counting(2, 3), counting(1, 3)
	require.NoError(t, transposed.T())
	require.NoError(t, column.T())
	for name, c := range map[string]struct {
		tensor tensor.Tensor
		shape  ir.Shape
		want   []float64
	}{
		"plain":             {counting(2, 3), ir.Shape{2, 3}, []float64{0, 1, 2, 3, 4, 5}},
		"transposed":        {transposed, ir.Shape{3, 2}, []float64{0, 3, 1, 4, 2, 5}},
		"transposed vector": {column, ir.Shape{3, 1}, []float64{0, 1, 2}},
		"rows":              {sliced(counting(4, 2), gorgonia.S(1, 3)), ir.Shape{2, 2}, []float64{2, 3, 4, 5}},
		"columns":           {sliced(counting(2, 4), nil, gorgonia.S(1, 3)), ir.Shape{2, 2}, []float64{1, 2, 5, 6}},
		"one column":        {sliced(counting(3, 2), nil, gorgonia.S(1)), ir.Shape{3}, []float64{1, 3, 5}},
		"every other":       {sliced(counting(6), gorgonia.S(0, 6, 2)), ir.Shape{3}, []float64{0, 2, 4}},
		"column-major": {
			tensor.New(tensor.WithShape(2, 3), tensor.WithBacking([]float32{0, 3, 1, 4, 2, 5}), tensor.AsFortran(nil)),
			ir.Shape{2, 3}, []float64{0, 1, 2, 3, 4, 5},
		},
		"scalar": {tensor.New(tensor.FromScalar(7.0)), nil, []float64{7}},
		"int":    {tensor.New(tensor.WithBacking([]int{-1, 2})), ir.Shape{2}, []float64{-1, 2}},
	} {
		a, err := tensors.Array(c.tensor)
		require.NoError(t, err, name)
		assert.True(t, a.Shape.Equal(c.shape), "%s: %v", name, a.Shape)
		assert.Equal(t, c.want, a.Floats(), name)
	}
}

func TestEveryTypeAndShapeRoundTrips(t *testing.T) {
	for d := ir.Bool; d <= ir.Float64; d++ {
		for _, shape := range []ir.Shape{{}, {1}, {1, 1}, {0}, {2, 0, 3}, {2, 1, 2}} {
			want := ir.ArrayOf(ir.Type{DType: d, Shape: shape}, []float64{1, 0, 1, 1}[:shape.Size()]...)
			got, err := tensors.Array(tensors.Tensor(want))
			require.NoError(t, err, want.Type)
			assert.True(t, got.Equal(want.Type), "%v came back as %v", want.Type, got.Type)
			assert.Equal(t, want.Floats(), got.Floats(), want.Type)
		}
	}
}

func TestUnusableTensorsAreNamed(t *testing.T) {
	for message, bad := range map[string]tensor.Tensor{
		"is nil":         (*tensor.Dense)(nil),
		"string":         tensor.New(tensor.WithBacking([]string{"a", "b"})),
		"masked":         tensor.New(tensor.WithBacking([]float32{1, 2}, []bool{true, false})),
		"a dense tensor": tensor.CSRFromCoord(tensor.Shape{2, 2}, []int{0}, []int{0}, []float64{1}),
	} {
		_, err := tensors.Array(bad)
		assert.ErrorContains(t, err, message)
	}
}

// Left to itself, the collector would go on counting the elements as live.
func TestKeptElementsAreSoonCollected(t *testing.T) {
	const size = 64 << 20
	tensors.Tensor(ir.NewArray(ir.TypeOf(ir.Uint8, size)))
	runtime.GC()
	assert.Eventually(t, func() bool {
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(live)
		return live[0].Value.Uint64() < size
	}, time.Minute, time.Millisecond)
}

func TestATensorIsWhatPackageTensorMakes(t *testing.T) {
	for _, shape := range []ir.Shape{{1}, {3}, {1, 3}, {3, 1}, {2, 1, 2}, {40, 40}} {
		want := counting(shape...)
		got := tensors.Tensor(ir.Array{Type: ir.TypeOf(ir.Float32, shape...), Data: want.Raw})
		assert.Equal(t, want.Info(), got.Info())
		assert.True(t, want.Eq(got), shape)
		sum, err := tensor.Add(want, got)
		require.NoError(t, err)
		assert.InDelta(t, 2*want.GetF32(shape.Size()-1), sum.(*tensor.Dense).GetF32(shape.Size()-1), 0)
	}
}

func TestElementsOutlastTheirTensorByACycle(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	for _, size := range []int{64, 1 << 16} {
		var elements []weak.Pointer[byte]
		for range 100 {
			a := ir.NewArray(ir.TypeOf(ir.Uint8, size))
			tensors.Tensor(a)
			elements = append(elements, weak.Make(&a.Data[0]))
		}
		runtime.GC()
		for _, e := range elements {
			require.NotNil(t, e.Value(), size)
		}
	}
}

var sink *tensor.Dense

func BenchmarkTensor(b *testing.B) {
	for _, size := range []int{1, 256, 4096} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			b.ReportAllocs()
			a := ir.NewArray(ir.TypeOf(ir.Float32, 1, size))
			for b.Loop() {
				sink = tensors.Tensor(a)
			}
		})
	}
}
