package micro

import (
	"math"
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
)

// ByteForm says how a [ByteProduct] combines its levels.
type ByteForm int

// The forms. The assembly knows their values.
const (
	// Dense multiplies each run of a row by every column. For each step of a run, B
	// holds each column's [Bytes.Step] weights as int8. A level has [Bytes.LevelSize] bytes.
	Dense ByteForm = iota
	// Lanewise multiplies each column's own level in a run. For each run, B holds each
	// column's weight as an int32 of 16 bits at most.
	Lanewise
	// Maxima takes the largest of each column's own levels, and has no B.
	Maxima
)

// ByteProduct is a product of unsigned levels, gathered from memory as they lie, by
// signed weights. Its sums are exact. For each row i and column j:
//
//	sum = Start[j] + Σ (level - Zero)·weight - FilterZero[j]·RowSums[i]
//	y   = Rectifier(sum·Scale[j] + Bias[j] + Residual[i][j]·ResidualScale)
//
// C gets y, or without a Scale the sum. If its elements are bytes, it gets that
// rounded, plus OutputZero and clamped. Whatever may be nil counts as zeros.
//
// The kernel reads whole vectors and steps, so perhaps a little past what it needs, and
// B has columns for whole vectors.
type ByteProduct struct {
	Form       ByteForm
	Rows, Cols int // Cols is from 1 to a panel

	A     *byte
	ARows []int // where each row starts
	Runs  []int // where each run starts within a row
	Steps int   // of a dense run
	B     *byte

	Zero       uint8
	ColumnSums *int32 // of the weights; nil only for Maxima
	Start      *int32
	FilterZero *int8

	Scale, Bias   *float32
	ResidualScale float32
	Rectifier     Rectifier[float32]
	OutputZero    uint8

	// Strides are in bytes, and an element's size is 1 or 4.
	RowSums                      *int32
	Residual, C                  *byte
	ResidualStride, ResidualSize int
	CStride, CSize               int

	// A dense product prefetches from Ahead on, so many bytes further at each step of each tile.
	Ahead     *byte
	AheadStep int

	// The assembly moves these on as it goes, so at last past their matrices.
	nextRowSum, nextResidual, nextC uintptr //nolint:unused // but by the assembly

	sumFactor    int32 // of ColumnSums
	zeros        uint32
	mask         uint64
	rowSumStride int
	starts       [64]int32
}

// ByteLookup replaces each byte of some rows by its entry in a table.
type ByteLookup struct {
	Rows, Cols int
	Dst, Src   []byte // Src is dense
	DstStride  int
	Table      *[256]byte

	last int // where a row's last vector starts
	mask uint64
}

// Bytes is the kernels on bytes for one instruction set.
type Bytes struct {
	Kernels[float32]
	lookupLevel isa.Level
}

// NewBytes returns the fastest that the machine runs, up to a level.
func NewBytes(level isa.Level) Bytes {
	return Bytes{New[float32](level.Or(isa.Level.MultipliesBytes)), level.Or(isa.Level.PermutesBytes)}
}

// Step returns the levels in a step of a dense run.
func (b Bytes) Step() int {
	if b.level == isa.AVX2 {
		return 2
	}
	return 4
}

// LevelSize returns the bytes of a level in a dense run.
func (b Bytes) LevelSize() int { return 4 / b.Step() }

type levelWidening struct {
	dst, src *byte
	count    int
}

// WidenLevels copies levels for a machine whose [Bytes.LevelSize] is 2. They fill whole
// cache lines.
func (b Bytes) WidenLevels(dst, src []byte) {
	widenLevels(b.level, &levelWidening{dst: &dst[:2*len(src)][0], src: &src[0], count: len(src)})
}

// Nanoseconds estimates one core's time for so many multiply-adds.
func (b Bytes) Nanoseconds(multiplyAdds int) int {
	if b.level == isa.Generic {
		return b.Kernels.Nanoseconds(multiplyAdds)
	}
	return b.Kernels.Nanoseconds(multiplyAdds) / b.Step()
}

func lowBits(n int) uint64 { return 1<<min(n, 64) - 1 }

// Multiply computes p.
func (b Bytes) Multiply(p *ByteProduct) {
	p.sumFactor = -int32(p.Zero)
	if b.level == isa.Generic {
		b.multiply(p)
		return
	}
	if b.level == isa.NEON && p.Form == Dense {
		p.sumFactor += 128
	}
	p.zeros = uint32(p.OutputZero) * 0x10001
	p.mask = lowBits(p.Cols)
	p.rowSumStride = 4
	byteProduct(b.level, p)
}

// element returns the i'th element from first on.
func element[T, From any](first *From, i int) *T {
	var one T
	return (*T)(unsafe.Add(unsafe.Pointer(first), i*int(unsafe.Sizeof(one))))
}

// multiply is the assembly's twin.
func (b Bytes) multiply(p *ByteProduct) {
	for i := range p.Rows {
		sums := p.starts[:p.Cols]
		clear(sums)
		for r, run := range p.Runs {
			b.addRun(p, sums, element[byte](p.A, p.ARows[i]+run), r)
		}
		for j, sum := range sums {
			p.store(i, j, sum)
		}
	}
}

func (b Bytes) addRun(p *ByteProduct, sums []int32, first *byte, run int) {
	stride := b.Whole(p.Cols)
	switch p.Form {
	case Dense:
		for step := range p.Steps {
			x := element[[4]byte](first, step)
			weights := unsafe.Slice(element[[4]int8](p.B, (run*p.Steps+step)*stride), len(sums))
			for j, w := range weights {
				sums[j] += int32(x[0])*int32(w[0]) + int32(x[1])*int32(w[1]) + int32(x[2])*int32(w[2]) + int32(x[3])*int32(w[3])
			}
		}
	case Lanewise:
		for j, x := range unsafe.Slice(first, len(sums)) {
			sums[j] += int32(x) * *element[int32](p.B, run*stride+j)
		}
	case Maxima:
		for j, x := range unsafe.Slice(first, len(sums)) {
			sums[j] = max(sums[j], int32(x))
		}
	}
}

func (p *ByteProduct) store(i, j int, sum int32) {
	if p.ColumnSums != nil {
		sum += p.sumFactor * *element[int32](p.ColumnSums, j)
	}
	if p.Start != nil {
		sum += *element[int32](p.Start, j)
	}
	if p.FilterZero != nil {
		sum -= int32(*element[int8](p.FilterZero, j)) * *element[int32](p.RowSums, i)
	}
	row := element[byte](p.C, i*p.CStride)
	y := float32(sum)
	if p.Scale != nil {
		y = p.scaled(i, j, y)
	}
	switch {
	case p.CSize == 1:
		*element[byte](row, j) = byte(min(max(math.RoundToEven(float64(y))+float64(p.OutputZero), 0), math.MaxUint8))
	case p.Scale != nil:
		*element[float32](row, j) = y
	default:
		*element[int32](row, j) = sum
	}
}

// scaled rounds after each operation, as the assembly does.
func (p *ByteProduct) scaled(i, j int, sum float32) float32 {
	y := float32(sum * *element[float32](p.Scale, j))
	if p.Bias != nil {
		y += *element[float32](p.Bias, j)
	}
	if p.Residual != nil {
		row := element[byte](p.Residual, i*p.ResidualStride)
		if p.ResidualSize == 1 {
			y += float32(float32(*element[byte](row, j)) * p.ResidualScale)
		} else {
			y += float32(*element[float32](row, j) * p.ResidualScale)
		}
	}
	return p.Rectifier.apply(y)
}

// LookUp computes l.
func (b Bytes) LookUp(l *ByteLookup) {
	vector := 4 * New[float32](b.lookupLevel).lanes
	if b.lookupLevel == isa.AVX512 || b.lookupLevel != isa.Generic && l.Cols >= vector {
		l.last = max(l.Cols-vector, 0)
		l.mask = lowBits(l.Cols)
		lookup(b.lookupLevel, l)
		return
	}
	for i := range l.Rows {
		dst := l.Dst[i*l.DstStride:][:l.Cols]
		for j, x := range l.Src[i*l.Cols:][:l.Cols] {
			dst[j] = l.Table[x]
		}
	}
}
