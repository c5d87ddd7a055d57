package rnn

import (
	"unsafe"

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
	q := &quantized{stack: s, op: op, bytes: s.vec.Bytes(), mulAdd: s.vec.Map(vec.MulAdd, ir.Float32)}
	q.levels = newRows[byte](s.work, s.team*vec.TileRows, q.bytes.RowBytes(max(s.input, s.inputOf(1))))
	q.sums = newRows[float32](s.work, s.team*vec.TileRows, roundUp(s.gates, q.bytes.Panel))
	state := vec.NewQuantizer(op.State)
	s.newFactor, s.snap = q.newFactor, func(h []float32) { s.vec.Snap(h, state) }
	return s.forward()
}

// quantized is what the factors of an int8 stack share.
type quantized struct {
	*stack[float32]
	op     ir.Int8RNN
	bytes  *vec.Bytes
	mulAdd vec.Map
	// Each worker has a tile of these.
	levels rows[byte]
	sums   rows[float32]
	zero   float32
}

type int8Factor struct {
	*quantized
	quantization ir.Quantization
	quantizer    *vec.Quantizer
	depth        int
	blocks       [][]int8Block // by share
	pack         func()
	scales       []float32 // the weights' levels in a unit, by column
	units        []float32 // what 1 in a column's sum stands for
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
		scales: rowsOf[float32](q.mem.In, q.Operands(), (2*pass+int(w))*q.gates+v.rows.lo, 1).data,
		units:  take[float32](q.work, v.rows.len()),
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
	for j := range f.units {
		f.units[j] = 1 / (f.quantization.Scale * f.scales[j])
	}
}

func (f *int8Factor) Mul(p *part, c, a rows[float32], n int, ep *gemm.Epilogue[float32]) {
	f.multiply(p.worker, f.blocks[p.share], c, a, span{0, n}, ep)
}

func (f *int8Factor) MulPart(worker int, job gemm.Job, part int, c, a rows[float32], _ int, ep gemm.Epilogue[float32]) {
	r0, r1, c0, c1 := job.Bounds(part) // on the float32 kernels' panels, which are whole panels of these
	block := int8Block{span{c0, c1}, f.blocks[0][0].packed[f.bytes.PackedBytes(f.depth, c0):]}
	f.multiply(worker, []int8Block{block}, c, a, span{r0, r1}, &ep)
}

// multiply takes an epilogue with a bias or an addend, but not both.
func (f *int8Factor) multiply(worker int, blocks []int8Block, c, a rows[float32], group span, ep *gemm.Epilogue[float32]) {
	levels, sums := f.levels.at(worker*vec.TileRows, 0), f.sums.at(worker*vec.TileRows, 0)
	for first := group.lo; first < group.hi; first += vec.TileRows {
		n := min(vec.TileRows, group.hi-first)
		for r := range n {
			f.bytes.Quantize(levels.at(r, 0).data, a.row(first+r, 0, f.depth), f.quantizer)
		}
		for _, b := range blocks {
			f.bytes.Multiply(sums.from(0, 0), levels.from(0, 0), b.packed, n, f.depth, b.cols.len())
			for r := range n {
				addend, scalars := unsafe.Pointer(&f.zero), vec.ScalarC
				if ep.Bias != nil {
					addend, scalars = vec.At(ep.Bias[b.cols.lo:]), 0
				} else if ep.Add != nil {
					addend, scalars = vec.At(ep.Add[(first+r)*c.stride+b.cols.lo:]), 0
				}
				f.mulAdd(c.from(first+r, b.cols.lo).At, sums.from(r, 0).At, vec.At(f.units[b.cols.lo:]), addend, b.cols.len(), scalars)
			}
		}
	}
}
