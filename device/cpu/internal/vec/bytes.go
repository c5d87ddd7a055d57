package vec

import (
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
	"github.com/volute-ml/volute/internal/intmath"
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
	// dot and dotTile multiply one row and TileRows rows. They start at a column, given in bytes,
	// and at its weights. After each panel they add step to the one and skip to the other.
	dot, dotTile func(panels, pairs, column, step, skip int, dst, levels, addend Rows, units, weights unsafe.Pointer)
}

// TileRows is the most rows that [Bytes.Multiply] takes.
const TileRows = 4

var portableBytes = &Bytes{
	Panel: portablePanel, quantize: quantize, dot: dot,
	dotTile: func(panels, pairs, column, step, skip int, dst, levels, addend Rows, units, weights unsafe.Pointer) {
		for r := range TileRows {
			dot(panels, pairs, column, step, skip, dst.skip(r), levels.skip(r), addend.skip(r), units, weights)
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
	return intmath.CeilDiv(cols, b.Panel) * b.panelBytes(depth)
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

// ByteProduct sets whole panels of Dst to Σ (level - zero)·weight · Units + Addend.
type ByteProduct struct {
	Rows, Depth, Panels int
	Dst, Levels         Rows
	Addend              Rows // may be Dst
	Units               []float32
	Weights             []byte
	// Backward takes the last panel first. Products that take turns at this start on what is
	// still in the cache.
	Backward bool
}

// Multiply computes p, which has up to [TileRows] rows.
func (b *Bytes) Multiply(p *ByteProduct) {
	pairs, units, weights := b.RowBytes(p.Depth)/(2*word), At(p.Units), At(p.Weights)
	column, step, skip := 0, b.Panel*word, 0
	if p.Backward {
		weights = At(p.Weights[(p.Panels-1)*b.panelBytes(p.Depth):])
		column = (p.Panels - 1) * step
		step = -step
		skip = -2 * b.panelBytes(p.Depth)
	}
	if p.Rows == TileRows {
		b.dotTile(p.Panels, pairs, column, step, skip, p.Dst, p.Levels, p.Addend, units, weights)
		return
	}
	for r := range p.Rows {
		b.dot(p.Panels, pairs, column, step, skip, p.Dst.skip(r), p.Levels.skip(r), p.Addend.skip(r), units, weights)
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

func dot(panels, pairs, column, step, skip int, dst, levels, addend Rows, units, weights unsafe.Pointer) {
	type panelGroup = [portablePanel][word]int8
	groups := 2 * pairs
	row := rowOf[[word]uint8](levels, 0, groups)
	for p := range panels {
		panel := unsafe.Slice((*panelGroup)(unsafe.Add(weights, p*((1+groups)*portablePanel*word+skip))), 1+groups)
		sums := *(*[portablePanel]int32)(unsafe.Pointer(&panel[0]))
		for g, x := range row {
			for c := range sums {
				w := &panel[1+g][c]
				sums[c] += int32(x[0])*int32(w[0]) + int32(x[1])*int32(w[1]) + int32(x[2])*int32(w[2]) + int32(x[3])*int32(w[3])
			}
		}
		own := func(row unsafe.Pointer) *[portablePanel]float32 {
			return (*[portablePanel]float32)(unsafe.Add(row, column+p*step))
		}
		for c, sum := range sums {
			own(dst.At)[c] = float32(float32(sum)*own(units)[c]) + own(addend.At)[c] // the conversion forbids fusing
		}
	}
}
