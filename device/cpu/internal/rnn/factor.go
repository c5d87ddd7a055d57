package rnn

import (
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/cell"
)

// factor is a weight, packed as the right factor of a product. Its columns are
// some gates of equally many units, and a share holds its units of every gate.
type factor[T gemm.Float] interface {
	// Refresh packs the weight, unless it is stable and has not changed.
	Refresh()
	// Mul sets a share's columns of n rows of c to those of a·f, after the epilogue.
	Mul(p *part, c, a rows[T], n int, ep *gemm.Epilogue[T])
	// MulPart does a part of that job, on a factor with one share.
	MulPart(worker int, job gemm.Job, part int, c, a rows[T], n int, ep gemm.Epilogue[T])
}

type floatFactor[T gemm.Float] struct {
	engine gemm.Engine[T]
	blocks [][]block[T] // by share
	pack   func()
}

// block is neighbouring columns of a factor.
type block[T gemm.Float] struct {
	cols   span
	packed gemm.Packed[T]
}

// view picks a factor out of a weight. It is also the key of the packed copy.
type view struct {
	rows       span // of the weight as it is stored
	transposed bool
	gates      int // among the factor's columns
	shares     int
}

func rowsOfFactor(f cell.Factor) span {
	return span{f.FirstGate * f.Rows, (f.FirstGate + f.Gates) * f.Rows}
}

// columns returns each share's blocks of n columns.
func (v view) columns(n int) [][]span {
	gates := make([]span, v.gates)
	for gate := range gates {
		gates[gate] = span{gate * n / v.gates, (gate + 1) * n / v.gates}
	}
	return Split{Shares: v.shares}.columns(gates)
}

func (s *stack[T]) newFloatFactor(pass int, w ir.Weight, v view) factor[T] {
	m := s.weight(pass, w)
	m.Rows = v.rows.len()
	if !s.isMeasuring() {
		m.Data = m.Data[v.rows.lo*m.Cols:]
	}
	if v.transposed {
		m = m.T()
	}
	return s.newPacked(w.Operand(pass), v, v.columns(m.Cols), source[T]{Matrix: m})
}

// source is a matrix to pack. Prepare, if not nil, computes it.
type source[T gemm.Float] struct {
	gemm.Matrix[T]
	prepare func()
}

// newPacked returns a factor that is made from an operand, given each share's columns.
func (b *binding[T]) newPacked(operand int, layout any, columns [][]span, from source[T]) *floatFactor[T] {
	f := &floatFactor[T]{engine: b.engine, blocks: make([][]block[T], len(columns))}
	size := 0
	for share, spans := range columns {
		for _, c := range spans {
			f.blocks[share] = append(f.blocks[share], block[T]{cols: c})
			size += b.engine.PackedLen(from.Rows, c.len())
		}
	}
	var fill func()
	var data []byte
	data, f.pack = b.packed(operand, layout, size*sizeOf[T](), func() {
		if from.prepare != nil {
			from.prepare()
		}
		fill()
	})
	if data != nil {
		fill = b.packer(f, ir.As[T](data), from.Matrix)
	}
	return f
}

// packer lays f's blocks out in data, and returns the function that fills them.
func (b *binding[T]) packer(f *floatFactor[T], data []T, source gemm.Matrix[T]) func() {
	type piece struct {
		packed gemm.Packed[T]
		source gemm.Matrix[T]
	}
	const pieceColumns = 128
	var pieces []piece
	team := b.host.Pool.Workers(len(data) / 4)
	for _, blocks := range f.blocks {
		for i := range blocks {
			own := &blocks[i]
			own.packed = b.engine.Packed(data, source.Rows, own.cols.len())
			data = data[len(own.packed.Data):]
			for lo := 0; lo < own.cols.len(); lo += pieceColumns {
				hi := min(lo+pieceColumns, own.cols.len())
				pieces = append(pieces, piece{own.packed.Columns(lo, hi), source.Slice(0, source.Rows, own.cols.lo+lo, own.cols.lo+hi)})
			}
		}
	}
	fill := func(_, i int) { pieces[i].packed.Fill(pieces[i].source) }
	return func() { b.host.Pool.For(len(pieces), team, fill) }
}

func (f *floatFactor[T]) Refresh() { f.pack() }

func (f *floatFactor[T]) Mul(p *part, c, a rows[T], n int, ep *gemm.Epilogue[T]) {
	blocks := f.blocks[p.share]
	if len(blocks) == 1 && blocks[0].cols.lo == 0 && blocks[0].packed.IsTiny() {
		f.engine.MulTiny(n, c.data, c.stride, a.data, a.stride, &blocks[0].packed, ep)
		return
	}
	for i := range blocks {
		b := &blocks[either(p.odd, len(blocks)-1-i, i)]
		packed := b.packed
		packed.Backward = p.odd
		f.engine.MulPacked(matrix(c.at(0, b.cols.lo), n, b.cols.len()), matrix(a, n, packed.Rows), packed, ep.From(b.cols.lo, b.cols.lo))
	}
}

func (f *floatFactor[T]) MulPart(_ int, job gemm.Job, part int, c, a rows[T], n int, ep gemm.Epilogue[T]) {
	b := f.blocks[0][0].packed
	f.engine.MulPackedPart(job, part, matrix(c, n, b.Cols), matrix(a, n, b.Rows), b, ep)
}

// onto is the epilogue that adds a product to c.
func onto[T gemm.Float](c rows[T]) gemm.Epilogue[T] { return gemm.Epilogue[T]{Add: c.data} }
