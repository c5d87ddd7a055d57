package rnn

import (
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// Int8 binds a call of [ir.Int8RNN]. It is the float32 kernel with other factors,
// which quantize their rows as they go. That costs little beside a product, and
// gives back the very levels that a state was rounded to.
func Int8(host Host, split Split, call driver.Call, mem Memory) (Kernel, error) {
	op := call.Op.(ir.Int8RNN)
	s := newStack(newBinding[float32](host, split, call, mem), op.Recurrence, false)
	q := &quantized{stack: s, op: op, bytes: s.vec.Bytes()}
	q.levels = newRows[byte](s.work, s.team*vec.TileRows, q.bytes.RowBytes(max(s.input, s.inputOf(1))))
	q.edges = newRows[float32](s.work, s.team*vec.TileRows, q.bytes.Panel)
	q.zeros = make([]float32, s.gates)
	state := vec.NewQuantizer(op.State)
	s.newFactor, s.snap = q.newFactor, func(h []float32) { s.vec.Snap(h, state) }
	return s.forward()
}

// quantized is what the factors of an int8 stack share.
type quantized struct {
	*stack[float32]
	op    ir.Int8RNN
	bytes *vec.Bytes
	zeros []float32 // the addend of a product that has none
	// Each worker has a tile of these.
	levels rows[byte]
	edges  rows[float32] // for a last panel that is not whole
}

type int8Factor struct {
	*quantized
	quantization   ir.Quantization
	quantizer      *vec.Quantizer
	depth, columns int
	blocks         [][]int8Block // by share
	pack           func()
	scales         []float32 // the weights' levels in a unit, by column
	units          []float32 // what 1 in a column's sum stands for, with room for a panel more
}

type int8Block struct {
	cols   span
	packed []byte
}

// int8Layout is the key of a packed copy.
type int8Layout struct {
	view
	zero uint8
}

func (q *quantized) newFactor(pass int, w ir.Weight, v view) factor[float32] {
	f := &int8Factor{
		quantized: q, quantization: either(w == ir.InputWeights && pass < q.directions, q.op.Input, q.op.State),
		depth: q.WeightShape(w, pass, q.input)[1], blocks: make([][]int8Block, v.shares),
		columns: v.rows.len(),
		scales:  rowsOf[float32](q.mem.In, q.Operands(), (2*pass+int(w))*q.gates+v.rows.lo, 1).data,
		units:   take[float32](q.work, v.rows.len()+q.bytes.Panel),
	}
	f.quantizer = vec.NewQuantizer(f.quantization)
	size := 0
	for share, columns := range v.columns(v.rows.len()) {
		for _, c := range columns {
			f.blocks[share] = append(f.blocks[share], int8Block{cols: c})
			size += q.bytes.PackedBytes(f.depth, c.len())
		}
	}
	weights := rowsOf[int8](q.mem.In, w.Operand(pass), v.rows.lo, f.depth).data
	var data []byte
	data, f.pack = q.packed(w.Operand(pass), int8Layout{v, f.quantization.Zero}, size, func() {
		for _, blocks := range f.blocks {
			for _, b := range blocks {
				q.bytes.Pack(b.packed, weights[b.cols.lo*f.depth:b.cols.hi*f.depth], f.depth, f.quantization.Zero)
			}
		}
	})
	for _, blocks := range f.blocks {
		for i := 0; data != nil && i < len(blocks); i++ {
			n := q.bytes.PackedBytes(f.depth, blocks[i].cols.len())
			blocks[i].packed, data = data[:n], data[n:]
		}
	}
	return f
}

func (f *int8Factor) Refresh() {
	f.pack()
	for j := range f.columns {
		f.units[j] = 1 / (f.quantization.Scale * f.scales[j])
	}
}

func (f *int8Factor) Mul(p *part, c, a rows[float32], n int, ep *gemm.Epilogue[float32]) {
	f.multiply(p.worker, f.blocks[p.share], c, a, span{0, n}, ep, p.odd)
}

func (f *int8Factor) MulPart(worker int, job gemm.Job, part int, c, a rows[float32], _ int, ep gemm.Epilogue[float32]) {
	r0, r1, c0, c1 := job.Bounds(part) // on the float32 kernels' panels, which are whole panels of these
	block := int8Block{span{c0, c1}, f.blocks[0][0].packed[f.bytes.PackedBytes(f.depth, c0):]}
	f.multiply(worker, []int8Block{block}, c, a, span{r0, r1}, &ep, false)
}

// multiply takes an epilogue with a bias or an addend, but not both.
func (f *int8Factor) multiply(worker int, blocks []int8Block, c, a rows[float32], group span, ep *gemm.Epilogue[float32], backward bool) {
	addend := rows[float32]{data: f.zeros}
	if ep.Bias != nil {
		addend.data = ep.Bias
	} else if ep.Add != nil {
		addend = rows[float32]{ep.Add, c.stride}
	}
	levels := f.levels.at(worker*vec.TileRows, 0)
	p := vec.ByteProduct{Depth: f.depth, Levels: levels.from(0, 0), Backward: backward}
	for first := group.lo; first < group.hi; first += vec.TileRows {
		p.Rows = min(vec.TileRows, group.hi-first)
		for r := range p.Rows {
			f.bytes.Quantize(levels.at(r, 0).data, a.row(first+r, 0, f.depth), f.quantizer)
		}
		for i := range blocks {
			b := &blocks[either(backward, len(blocks)-1-i, i)]
			f.multiplyBlock(worker, &p, b, c.at(first, b.cols.lo), addend.at(first, b.cols.lo))
		}
	}
}

// multiplyBlock takes c and the addend from the block's first column on.
func (f *int8Factor) multiplyBlock(worker int, p *vec.ByteProduct, b *int8Block, c, addend rows[float32]) {
	cols := b.cols.len()
	whole := cols &^ (f.bytes.Panel - 1)
	if whole > 0 {
		p.Panels = whole / f.bytes.Panel
		p.Dst = c.from(0, 0)
		p.Addend = addend.from(0, 0)
		p.Units = f.units[b.cols.lo:]
		p.Weights = b.packed
		f.bytes.Multiply(p)
	}
	if whole == cols {
		return
	}
	edge := f.edges.at(worker*vec.TileRows, 0)
	for r := range p.Rows {
		copy(edge.at(r, 0).data, addend.row(r, whole, cols))
	}
	p.Panels = 1
	p.Dst = edge.from(0, 0)
	p.Addend = p.Dst
	p.Units = f.units[b.cols.lo+whole:]
	p.Weights = b.packed[f.bytes.PackedBytes(f.depth, whole):]
	f.bytes.Multiply(p)
	for r := range p.Rows {
		copy(c.row(r, whole, cols), edge.at(r, 0).data)
	}
}
