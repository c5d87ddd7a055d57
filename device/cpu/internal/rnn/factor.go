package rnn

import (
	"cmp"

	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/internal/ir"
)

// factor is a weight, packed as the right factor of a product. Its columns are
// some gates of equally many units, and a share holds its units of every gate.
type factor[T gemm.Float] interface {
	// Refresh packs the weight, unless it is stable and has not changed.
	Refresh()
	// Mul sets a share's columns of n rows of c to those of a·f, after the epilogue.
	Mul(p *part, c, a rows[T], n int, ep gemm.Epilogue[T])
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

func (s *stack[T]) newFloatFactor(pass int, w ir.Weight, v view) factor[T] {
	stored := s.weight(pass, w)
	depth, cols := v.rows.len(), stored.Cols
	if v.transposed {
		depth, cols = cols, depth
	}
	f := &floatFactor[T]{engine: s.engine, blocks: make([][]block[T], v.shares)}
	size := 0
	for share := range f.blocks {
		for _, c := range v.columns(cols, share) {
			f.blocks[share] = append(f.blocks[share], block[T]{cols: c})
			size += s.engine.PackedLen(depth, c.len())
		}
	}
	var fill func()
	var data []byte
	if data, f.pack = s.packed(w.Operand(pass), v, size*sizeOf[T](), func() { fill() }); data != nil {
		source := stored.Slice(v.rows.lo, v.rows.hi, 0, stored.Cols)
		fill = s.packer(f, ir.As[T](data), either(v.transposed, source.T(), source))
	}
	return f
}

// packed returns the memory for a packed operand, which is nil while measuring,
// and the function that brings it up to date.
func (s *stack[T]) packed(operand int, layout any, size int, pack func()) (data []byte, refresh func()) {
	if !s.call.IsStable(operand) {
		return take[byte](s.work, size), pack
	}
	if s.mem.Packed == nil {
		return nil, nil
	}
	data, refresh, err := s.mem.Packed(operand, layout, size, func([]byte) { pack() })
	s.err = cmp.Or(s.err, err)
	return data, refresh
}

// columns returns the blocks of one share of n columns.
func (v view) columns(n, share int) []span {
	if v.shares == 1 {
		return []span{{0, n}}
	}
	units := Split{Shares: v.shares}.share(n/v.gates, share)
	blocks := make([]span, v.gates)
	for gate := range blocks {
		blocks[gate] = span{gate*n/v.gates + units.lo, gate*n/v.gates + units.hi}
	}
	return blocks
}

// packer lays f's blocks out in data, and returns the function that fills them.
func (s *stack[T]) packer(f *floatFactor[T], data []T, source gemm.Matrix[T]) func() {
	type piece struct {
		packed gemm.Packed[T]
		source gemm.Matrix[T]
	}
	const pieceColumns = 128
	var pieces []piece
	team := s.host.Pool.Workers(len(data) / 4)
	for _, blocks := range f.blocks {
		for i := range blocks {
			b := &blocks[i]
			b.packed = s.engine.Packed(data, source.Rows, b.cols.len())
			data = data[len(b.packed.Data):]
			for lo := 0; lo < b.cols.len(); lo += pieceColumns {
				hi := min(lo+pieceColumns, b.cols.len())
				pieces = append(pieces, piece{b.packed.Columns(lo, hi), source.Slice(0, source.Rows, b.cols.lo+lo, b.cols.lo+hi)})
			}
		}
	}
	fill := func(_, i int) { pieces[i].packed.Fill(pieces[i].source) }
	return func() { s.host.Pool.For(len(pieces), team, fill) }
}

func (f *floatFactor[T]) Refresh() { f.pack() }

func (f *floatFactor[T]) Mul(p *part, c, a rows[T], n int, ep gemm.Epilogue[T]) {
	blocks := f.blocks[p.share]
	for i := range blocks {
		b := blocks[either(p.odd, len(blocks)-1-i, i)]
		b.packed.Backward = p.odd
		f.engine.MulPacked(matrix(c.at(0, b.cols.lo), n, b.cols.len()), matrix(a, n, b.packed.Rows), b.packed, ep.From(b.cols.lo, b.cols.lo))
	}
}

func (f *floatFactor[T]) MulPart(_ int, job gemm.Job, part int, c, a rows[T], n int, ep gemm.Epilogue[T]) {
	b := f.blocks[0][0].packed
	f.engine.MulPackedPart(job, part, matrix(c, n, b.Cols), matrix(a, n, b.Rows), b, ep)
}

// onto is the epilogue that adds a product to c.
func onto[T gemm.Float](c rows[T]) gemm.Epilogue[T] { return gemm.Epilogue[T]{Add: c.data} }

// recurrentFactors returns the factors of a step's phases, for the forward
// products if transposed is set and otherwise for the gradient's.
func (p *pass[T]) recurrentFactors(transposed bool) []factor[T] {
	of := func(w ir.Weight, first, gates, units int) factor[T] {
		v := view{rows: span{first * units, (first + gates) * units}, transposed: transposed, gates: 1, shares: p.Shares}
		if transposed {
			v.gates = gates
		}
		return p.newFactor(p.index, w, v)
	}
	switch {
	case p.Cell == ir.GRUResetBefore:
		return []factor[T]{of(ir.RecurrentWeights, 0, 2, p.Hidden), of(ir.RecurrentWeights, 2, 1, p.Hidden)}
	case p.Projection > 0:
		return []factor[T]{of(ir.RecurrentWeights, 0, 4, p.Hidden), of(ir.ProjectionWeights, 0, 1, p.Projection)}
	default:
		return []factor[T]{of(ir.RecurrentWeights, 0, p.Cell.Gates(), p.Hidden)}
	}
}
