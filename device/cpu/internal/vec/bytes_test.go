package vec

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
	"github.com/volute-ml/volute/internal/ir"
)

func checkProduct(t *testing.T, b *Bytes, q ir.Quantization, x []float32, weights []int8, depth int) {
	rows, cols := len(x)/depth, len(weights)/depth
	packed, levels := make([]byte, b.PackedBytes(depth, cols)), make([]byte, rows*b.RowBytes(depth))
	b.Pack(packed, weights, depth, q.Zero)
	for r := range rows {
		b.Quantize(levels[r*b.RowBytes(depth):], x[r*depth:][:depth], NewQuantizer(q))
	}
	panels := (cols + b.Panel - 1) / b.Panel
	stride := panels * b.Panel
	units, addends := make([]float32, stride), make([]float32, rows*stride)
	for i := range addends {
		addends[i] = float32(i)
		units[i%stride] = 1 / float32(1+i%stride)
	}
	for _, backward := range []bool{false, true} {
		got := make([]float32, rows*stride)
		b.Multiply(&ByteProduct{
			Rows: rows, Depth: depth, Panels: panels, Units: units, Weights: packed, Backward: backward,
			Dst: Rows{At(got), word * stride}, Levels: Rows{At(levels), b.RowBytes(depth)}, Addend: Rows{At(addends), word * stride},
		})
		for r := range rows {
			want := make([]float32, cols)
			for c := range want {
				var sum int64
				for k := range depth {
					sum += int64(weights[c*depth+k]) * (int64(q.Level(x[r*depth+k])) - int64(q.Zero))
				}
				want[c] = float32(float32(sum)*units[c]) + addends[r*stride+c]
			}
			require.Equal(t, want, got[r*stride:][:cols], "row %d of %d, depth %d", r, rows, depth)
		}
	}
}

func TestByteProductsAreExact(t *testing.T) {
	for _, level := range isa.Supported() {
		t.Run(level.String(), func(t *testing.T) {
			b, r := For(level).Bytes(), rand.New(rand.NewPCG(1, 2))
			for depth := 1; depth < 100; depth++ {
				x, weights := draw(r, ir.Float32, depth*(1+depth%TileRows)), draw(r, ir.Int8, depth*(1+r.IntN(150)))
				weights.Data = bytes.ReplaceAll(weights.Data, []byte{0x80}, []byte{0x81}) // -128 is not a weight
				checkProduct(t, b, ir.Quantization{Scale: 33, Zero: uint8(r.Uint32())}, ir.As[float32](x.Data), ir.As[int8](weights.Data), depth)
			}
			// The largest sums of either sign, which would saturate narrower arithmetic.
			const depth = ir.MaxInt8Depth
			weights := slices.Concat(slices.Repeat([]int8{-math.MaxInt8}, depth), slices.Repeat([]int8{math.MaxInt8}, depth))
			checkProduct(t, b, ir.Quantization{Scale: 1}, slices.Repeat([]float32{255}, TileRows*depth), weights, depth)
			checkProduct(t, b, ir.Quantization{Scale: 1, Zero: 255}, slices.Repeat([]float32{-255}, depth), weights, depth)
		})
	}
}

func TestSnapKeepsLevels(t *testing.T) {
	for _, level := range isa.Supported() {
		q := ir.Quantization{Scale: 41.7, Zero: 99}
		x := ir.As[float32](draw(rand.New(rand.NewPCG(1, 2)), ir.Float32, 1001).Data)
		got := slices.Clone(x)
		For(level).Snap(got, NewQuantizer(q))
		for i, v := range x {
			require.Equal(t, math.Float32bits(q.Real(q.Level(v))), math.Float32bits(got[i]), "%v of %g", level, v)
			require.Equal(t, q.Level(v), q.Level(got[i]))
		}
	}
}
