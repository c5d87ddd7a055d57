package vec

import (
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
	"github.com/volute-ml/volute/internal/ir"
)

// Bytes holds the kernels that multiply quantized rows by weights from -127 to
// 127, exactly.
//
// Weights are packed in panels of Panel columns. A panel holds an int32 for each
// column to start its sum from, and then for each group of four rows, each column's
// bytes in that group. Groups come in pairs, and the weights past the depth are zero.
type Bytes struct {
	Panel int
	// Offset is added to each level, for instructions that take signed bytes.
	Offset int

	// quantize takes floats, the scale and the zero level as a float.
	quantize Map
	// dot and dotTile multiply one row and TileRows rows, into float32.
	dot, dotTile func(panels, pairs int, dst, levels Rows, weights unsafe.Pointer)
}

// TileRows is the most rows that [Bytes.Multiply] takes.
const TileRows = 4

var portableBytes = &Bytes{
	Panel: portablePanel, quantize: quantize, dot: dot,
	dotTile: func(panels, pairs int, dst, levels Rows, weights unsafe.Pointer) {
		for r := range TileRows {
			dot(panels, pairs, dst.skip(r), levels.skip(r), weights)
		}
	},
}

func (m Rows) skip(rows int) Rows { return Rows{unsafe.Add(m.At, rows*m.Stride), m.Stride} }

// Bytes returns the fastest integer kernels that the machine runs.
func (k *Kernels) Bytes() *Bytes {
	for level := k.level; level != isa.Generic; level-- {
		if lower := assembly[level]; lower != nil && level.MultipliesBytes() {
			return lower.bytes
		}
	}
	return portableBytes
}

// RowBytes returns the size of a row of n levels.
func (b *Bytes) RowBytes(n int) int { return (n + 2*word - 1) &^ (2*word - 1) }

func (b *Bytes) panelBytes(depth int) int { return b.Panel * (word + b.RowBytes(depth)) }

// PackedBytes returns the size of packed weights.
func (b *Bytes) PackedBytes(depth, cols int) int {
	return (cols + b.Panel - 1) / b.Panel * b.panelBytes(depth)
}

// Pack packs weights, which are stored column after column, for rows whose level
// of 0 is zero. The sums start from what compensates for that level.
func (b *Bytes) Pack(dst []byte, weights []int8, depth int, zero uint8) {
	clear(dst)
	for col := range len(weights) / depth {
		panel, place := dst[col/b.Panel*b.panelBytes(depth):], col%b.Panel
		var sum int32
		for k, w := range weights[col*depth:][:depth] {
			panel[b.Panel*word+(k/word*b.Panel+place)*word+k%word] = byte(w)
			sum += int32(w)
		}
		ir.As[int32](panel)[place] = -sum * (int32(zero) + int32(b.Offset))
	}
}

// Quantizer is an ir.Quantization as the kernels read it.
type Quantizer struct{ scale, zero float32 }

// NewQuantizer converts q.
func NewQuantizer(q ir.Quantization) *Quantizer { return &Quantizer{q.Scale, float32(q.Zero)} }

func (q *Quantizer) apply(m Map, dst unsafe.Pointer, x []float32) {
	m(dst, At(x), unsafe.Pointer(&q.scale), unsafe.Pointer(&q.zero), len(x), ScalarB|ScalarC)
}

// Quantize stores the levels of x in dst.
func (b *Bytes) Quantize(dst []byte, x []float32, q *Quantizer) { q.apply(b.quantize, At(dst), x) }

// Snap rounds each of x to the number that its level stands for.
func (k *Kernels) Snap(x []float32, q *Quantizer) { q.apply(k.snap, At(x), x) }

// Multiply sets whole panels of dst, enough for cols columns, to the sums of
// (level - zero)·weight, as float32.
func (b *Bytes) Multiply(dst, levels Rows, weights []byte, rows, depth, cols int) {
	panels, pairs := (cols+b.Panel-1)/b.Panel, b.RowBytes(depth)/(2*word)
	if rows == TileRows {
		b.dotTile(panels, pairs, dst, levels, At(weights))
		return
	}
	for r := range rows {
		b.dot(panels, pairs, dst.skip(r), levels.skip(r), At(weights))
	}
}

func quantizationAt(scale, zero unsafe.Pointer) ir.Quantization {
	return ir.Quantization{Scale: *(*float32)(scale), Zero: uint8(*(*float32)(zero))}
}

func quantize(dst, x, scale, zero unsafe.Pointer, n int, _ Scalars) {
	q, levels := quantizationAt(scale, zero), unsafe.Slice((*uint8)(dst), n)
	for i, v := range unsafe.Slice((*float32)(x), n) {
		levels[i] = q.Level(v)
	}
}

func snap(dst, x, scale, zero unsafe.Pointer, n int, _ Scalars) {
	q, out := quantizationAt(scale, zero), unsafe.Slice((*float32)(dst), n)
	for i, v := range unsafe.Slice((*float32)(x), n) {
		out[i] = q.Real(q.Level(v))
	}
}

const portablePanel = 4

func dot(panels, pairs int, dst, levels Rows, weights unsafe.Pointer) {
	type panelGroup = [portablePanel][word]int8
	groups := 2 * pairs
	row, out := rowOf[[word]uint8](levels, 0, groups), rowOf[[portablePanel]float32](dst, 0, panels)
	packed := unsafe.Slice((*panelGroup)(weights), panels*(1+groups))
	for p := range out {
		panel := packed[p*(1+groups):]
		sums := *(*[portablePanel]int32)(unsafe.Pointer(&panel[0]))
		for g, x := range row {
			for c := range sums {
				w := &panel[1+g][c]
				sums[c] += int32(x[0])*int32(w[0]) + int32(x[1])*int32(w[1]) + int32(x[2])*int32(w[2]) + int32(x[3])*int32(w[3])
			}
		}
		for c, sum := range sums {
			out[p][c] = float32(sum)
		}
	}
}
