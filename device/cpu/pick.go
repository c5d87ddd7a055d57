package cpu

import (
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// picked is a column of an operand, and the column of the result that it becomes.
type picked struct{ from, to int32 }

func (d *device) pick(op ir.Pick, call driver.Call) *kernel {
	const elementsPerNanosecond = 2
	columns := make([][]picked, len(call.In))
	for to, from := range op.Columns {
		operand := 0
		for ; from >= lastExtent(call.In[operand]); operand++ {
			from -= lastExtent(call.In[operand])
		}
		columns[operand] = append(columns[operand], picked{int32(from), int32(to)})
	}
	copyColumns := pickColumns[uint32]
	if call.Out[0].DType.Size() == 1 {
		copyColumns = pickColumns[uint8]
	}
	size, width := call.Out[0].Shape.Size(), len(op.Columns)
	loop := rangeLoop{n: size / width, nanoseconds: size / elementsPerNanosecond}
	loop.bind = func(m *memory) func([]byte, int, int) {
		return func(_ []byte, lo, hi int) {
			const band = 32 // rows, which stay in the cache from one operand to the next
			for ; lo < hi; lo += band {
				for operand, own := range columns {
					copyColumns(m.out[0], m.in[operand], width, lastExtent(call.In[operand]), own, lo, min(lo+band, hi))
				}
			}
		}
	}
	return d.ranged(loop)
}

// pickColumns copies some columns of the rows [lo, hi).
func pickColumns[T uint8 | uint32](dst, src []byte, dstWidth, srcWidth int, columns []picked, lo, hi int) {
	to, from := ir.As[T](dst), ir.As[T](src)
	for row := lo; row < hi; row++ {
		to, from := to[row*dstWidth:], from[row*srcWidth:]
		for _, c := range columns {
			to[c.to] = from[c.from]
		}
	}
}
