package cpu

import (
	"github.com/volute-ml/volute/device/cpu/internal/micro"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

func (d *device) pick(op ir.Pick, call driver.Call) *kernel {
	const elementsPerNanosecond = 2
	columns := make([]micro.Column, len(op.Columns))
	for to, from := range op.Columns {
		operand := 0
		for ; from >= lastExtent(call.In[operand]); operand++ {
			from -= lastExtent(call.In[operand])
		}
		columns[to] = micro.Column{Matrix: operand, Index: from}
	}
	size := call.Out[0].Shape.Size()
	loop := rangeLoop{n: size / len(columns), nanoseconds: size / elementsPerNanosecond}
	loop.bind = func(m *memory) func([]byte, int, int) {
		if call.Out[0].DType == ir.Float32 {
			return d.pickFloats(op, columns, loop.n, m)
		}
		return pickBytes(columns, loop.n, m)
	}
	return d.ranged(loop)
}

func (d *device) pickFloats(op ir.Pick, columns []micro.Column, rows int, m *memory) func([]byte, int, int) {
	sources := make([][]float32, op.Sources(len(m.in)))
	for i := range sources {
		sources[i] = elements[float32](m.in, i)
	}
	p := micro.NewPicking(d.isa, columns, sources, rows)
	p.Dst = ir.As[float32](m.out[0])
	p.Scale = elements[float32](m.in, len(sources))
	p.Bias = elements[float32](m.in, len(sources)+1)
	p.Rectifier = rectifierOf[float32](op.ReLU, ir.Rectifier{})
	return func(_ []byte, lo, hi int) { p.Fill(lo, hi) }
}

// picked is a column of an operand, and the column of the result that it becomes.
type picked struct{ from, to int32 }

func pickBytes(columns []micro.Column, rows int, m *memory) func([]byte, int, int) {
	const band = 32 // rows, which stay in the cache from one operand to the next
	byOperand := make([][]picked, len(m.in))
	for to, c := range columns {
		byOperand[c.Matrix] = append(byOperand[c.Matrix], picked{int32(c.Index), int32(to)})
	}
	return func(_ []byte, lo, hi int) {
		for ; lo < hi; lo += band {
			for operand, own := range byOperand {
				copyColumns(m.out[0], m.in[operand], len(columns), len(m.in[operand])/rows, own, lo, min(lo+band, hi))
			}
		}
	}
}

// copyColumns copies some columns of the rows [lo, hi).
func copyColumns(dst, src []byte, dstWidth, srcWidth int, columns []picked, lo, hi int) {
	for row := lo; row < hi; row++ {
		to, from := dst[row*dstWidth:], src[row*srcWidth:]
		for _, c := range columns {
			to[c.to] = from[c.from]
		}
	}
}
