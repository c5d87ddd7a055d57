package conv

import (
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/micro"
	"github.com/volute-ml/volute/device/cpu/internal/workers"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// Bytes is a convolution of bytes, or their max pooling. It is immutable.
type Bytes struct {
	byteFilter
	pool *workers.Pool
	division
	stage     stage[byte]
	levelSize int   // in bytes, as the products read them
	rows      []int // where each pixel of a block starts
	runStarts []int // where each run starts, from there
}

// ByteOperands is the memory of a run. Those after the prepared filter are as in
// [ir.IntConv], or nil.
type ByteOperands struct {
	Dst, Src, Prepared, Scratch []byte

	InputZero, OutputZero []uint8
	FilterZero            []int8
	Start                 []int32
	Scale, Bias           []float32
	Residual              []byte
	ResidualScale         []float32
	Rectifier             micro.Rectifier[float32]
}

// What the plans reckon with, in multiply-adds of bytes.
const (
	lanewiseCost = 8  // of one that has a load of its own
	epilogueCost = 48 // of finishing a sum
)

// NewBytes plans a convolution.
func NewBytes(k micro.Bytes, pool *workers.Pool, s Shape) *Bytes {
	form := micro.Dense
	if s.Depthwise() {
		form = micro.Lanewise
	}
	return newBytes(k, pool, s, form)
}

// NewMaxima plans a max pooling.
func NewMaxima(k micro.Bytes, pool *workers.Pool, w ir.Window, batch, channels int) *Bytes {
	return newBytes(k, pool, Shape{ir.Convolution{Window: w, Groups: channels}, batch, channels, channels}, micro.Maxima)
}

func newBytes(k micro.Bytes, pool *workers.Pool, s Shape, form micro.ByteForm) *Bytes {
	g := newGrid(s.Batch, s.Window)
	b := &Bytes{byteFilter: newByteFilter(k, s, g, form), pool: pool, levelSize: 1}
	if form == micro.Dense {
		b.levelSize = k.LevelSize()
	}
	work := blockWork{
		grid: g, pixelLen: s.In * b.levelSize, maxInput: k.CacheLen() / 2,
		rows: b.runs*b.runLen + epilogueCost, columns: b.groups * k.Whole(b.width),
		panels: len(b.panels), panelWidth: k.Whole(b.panels[0].cols),
	}
	if form != micro.Dense {
		work.rows = b.runs*lanewiseCost + epilogueCost
	}
	b.division = work.divide(pool.Workers(k.Nanoseconds(work.total())))
	b.stage = planStage[byte](g, b.shape, s.In, s.In, b.levelSize > 1)
	b.rows = b.shape.offsets(b.stage.outStep)
	kernel := g.kernel()
	kernel[last] /= b.joined
	b.runStarts = kernel.offsets(b.stage.tapStep)
	for _, offsets := range [][]int{b.rows, b.runStarts} {
		for i := range offsets {
			offsets[i] *= b.levelSize
		}
	}
	return b
}

// stagedLen returns the room for a copy of a block, in whole cache lines with one to spare.
func (b *Bytes) stagedLen() int {
	const line = 4 * gemm.Line
	return (b.stage.size/line + 2) * line
}

// workerLen returns the bytes for a worker's row sums, and then for its copy of a block, and
// for a wider one if that is needed.
func (b *Bytes) workerLen() (rowSums, all int) {
	rowSums = 4 * gemm.Lines(len(b.rows))
	all = rowSums + b.stagedLen()
	if b.levelSize > 1 {
		all += b.levelSize * b.stagedLen()
	}
	return rowSums, all
}

// ScratchLen returns the bytes of scratch that a run needs.
func (b *Bytes) ScratchLen() int {
	_, each := b.workerLen()
	return b.threads * each
}

// firstOf returns the address of an element, or nil if there are none.
func firstOf[T any](s []T, i int) *T {
	if s == nil {
		return nil
	}
	return &s[i]
}

func onlyOf[T any](s []T, otherwise T) T {
	if s == nil {
		return otherwise
	}
	return s[0]
}

// Bind returns the function that computes the result.
func (b *Bytes) Bind(o ByteOperands) func() {
	elements := b.whole.size() * b.Out
	blank := micro.ByteProduct{
		Form: b.form, ARows: b.rows, Runs: b.runStarts, Steps: b.steps, Rectifier: o.Rectifier,
		CSize: len(o.Dst) / elements, ResidualSize: len(o.Residual) / elements,
	}
	blank.CStride = blank.CSize * b.Out
	blank.ResidualStride = blank.ResidualSize * b.Out
	rowSumsLen, workerLen := b.workerLen()
	pixelStrides := b.whole.strides(1)
	blocks := b.count()
	body := func(worker, item int) {
		scratch := o.Scratch[worker*workerLen:][:workerLen]
		origin, shape := b.block(item % blocks)
		p := blank
		p.Rows = shape.size()
		p.Zero = onlyOf(o.InputZero, 0)
		p.OutputZero = onlyOf(o.OutputZero, 0)
		p.ResidualScale = onlyOf(o.ResidualScale, 1)
		in := b.stage.viewPadded(o.Src, p.Zero, origin, shape, scratch[rowSumsLen:])
		if b.levelSize > 1 {
			wide := in[b.stagedLen():]
			b.WidenLevels(wide, in[:b.stagedLen()])
			in = wide
		}
		lo, hi := workers.Split(len(b.panels), b.shares, item/blocks)
		b.multiply(&p, &o, lo, hi, in, origin.dot(pixelStrides), ir.As[int32](scratch[:rowSumsLen]))
	}
	return func() { b.pool.For(blocks*b.shares, b.threads, body) }
}

// multiply computes the panels [lo, hi) of the block that starts at a pixel.
func (b *Bytes) multiply(p *micro.ByteProduct, o *ByteOperands, lo, hi int, in []byte, pixel int, rowSums []int32) {
	centered := o.FilterZero != nil && b.form == micro.Dense
	tiles := intmath.CeilDiv(p.Rows, micro.TileRows)
	for i := lo; i < hi; i++ {
		panel := &b.panels[i]
		p.A = &in[panel.in*b.levelSize]
		if centered && (i == lo || panel.column == 0) {
			b.sumRows(p, o.Prepared, rowSums)
		}
		if centered {
			p.FilterZero, p.RowSums = &o.FilterZero[panel.out], &rowSums[0]
		}
		at := pixel*b.Out + panel.out
		p.Cols = panel.cols
		p.C = &o.Dst[at*p.CSize]
		p.Residual = firstOf(o.Residual, at*p.ResidualSize)
		p.Start = firstOf(o.Start, panel.out)
		p.Scale = firstOf(o.Scale, panel.out)
		p.Bias = firstOf(o.Bias, panel.out)
		if b.form != micro.Maxima {
			b.aim(p, o.Prepared, i)
			p.Ahead = &o.Prepared[b.starts[i+1]]
			p.AheadStep = min(intmath.CeilDiv(b.Whole(panel.cols)*b.Step(), tiles), 4*gemm.Line)
		}
		b.Multiply(p)
	}
}

// aim points p at a prepared panel.
func (b *Bytes) aim(p *micro.ByteProduct, prepared []byte, panel int) {
	sums, weights := b.parts(prepared, panel, p.Cols)
	p.ColumnSums, p.B = &sums[0], &weights[0]
}

// sumRows adds up each row of like's levels, less their zero point, by a column of ones.
func (b *Bytes) sumRows(like *micro.ByteProduct, prepared []byte, sums []int32) {
	p := micro.ByteProduct{
		Rows: like.Rows, Cols: 1, A: like.A, ARows: like.ARows, Runs: like.Runs, Steps: like.Steps, Zero: like.Zero,
		C: (*byte)(unsafe.Pointer(&sums[0])), CSize: 4, CStride: 4, Ahead: like.A,
	}
	b.aim(&p, prepared, len(b.panels))
	b.Multiply(&p)
}
