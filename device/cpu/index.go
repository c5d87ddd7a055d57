package cpu

import (
	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// indices is the operand [outer or 1, m, inner or 1] of a gather or a scatter.
type indices struct {
	narrow             []int32
	wide               []int64 // if narrow is nil
	outerStride, inner int
	limit              uint64
}

func indicesOf(t ir.Type, data []byte, limit int) indices {
	x := indices{inner: t.Shape[2], limit: uint64(limit)}
	if t.Shape[0] > 1 {
		x.outerStride = t.Shape[1] * t.Shape[2]
	}
	if t.DType == ir.Int32 {
		x.narrow = ir.As[int32](data)
	} else {
		x.wide = ir.As[int64](data)
	}
	return x
}

// at returns an index, and whether it is in range.
func (x *indices) at(o, j, i int) (index int, ok bool) {
	var v int64
	if place := o*x.outerStride + j*x.inner + i; x.narrow != nil {
		v = int64(x.narrow[place])
	} else {
		v = x.wide[place]
	}
	return int(v), uint64(v) < x.limit
}

// indexedNanoseconds estimates the time to move a tensor whose rows, or else
// whose elements, each have an index.
func indexedNanoseconds(moved, index ir.Type) int {
	return moved.Bytes()/20 + 2*moved.Shape[0]*moved.Shape[1]*index.Shape[2]
}

func (d *device) gather(call driver.Call) *kernel {
	data, index, out := call.In[0], call.In[1], call.Out[0]
	gather := map[int]func(dst, src []byte, x *indices, shape ir.Shape, lo, hi int){
		1: gatherRows[uint8], 2: gatherRows[uint16], 4: gatherRows[uint32], 8: gatherRows[uint64],
	}[data.DType.Size()]
	return d.ranged(rangeLoop{
		n: out.Shape[0] * out.Shape[1], nanoseconds: indexedNanoseconds(out, index),
		bind: func(m *memory) func([]byte, int, int) {
			x := indicesOf(index, m.in[1], data.Shape[1])
			return func(_ []byte, lo, hi int) { gather(m.out[0], m.in[0], &x, out.Shape, lo, hi) }
		},
	})
}

// gatherRows fills the rows in [lo, hi) of a result of the given shape, counting
// along its first two axes.
func gatherRows[T ir.Element](dst, src []byte, x *indices, shape ir.Shape, lo, hi int) {
	out, data := ir.As[T](dst), ir.As[T](src)
	m, inner, n := shape[1], shape[2], int(x.limit)
	for o, j, r := lo/m, lo%m, lo; r < hi; r++ {
		row, table := out[r*inner:][:inner], data[o*n*inner:]
		if x.inner == inner {
			for i := range row {
				var v T
				if index, ok := x.at(o, j, i); ok {
					v = table[index*inner+i]
				}
				row[i] = v
			}
		} else if index, ok := x.at(o, j, 0); ok {
			copy(row, table[index*inner:])
		} else {
			clear(row)
		}
		if j++; j == m {
			o, j = o+1, 0
		}
	}
}

// scatter gives each worker some of the result's rows. It looks through all the
// updates for its own, in order, so that the result is the same on any number of
// cores.
func (d *device) scatter(op ir.Scatter, call driver.Call) *kernel {
	updates, index, out := call.In[0], call.In[1], call.Out[0]
	size, count, inner := out.DType.Size(), updates.Shape[1], out.Shape[2]
	row := inner * size
	run := inner / index.Shape[2] // the elements that share an index
	combine := func(dst, src []byte) { copy(dst, src[:run*size]) }
	if op.Combine != 0 {
		apply := d.vec.Map(op.Combine, out.DType)
		combine = func(dst, src []byte) { apply(vec.At(dst), vec.At(dst), vec.At(src), nil, run, 0) }
	}
	return d.ranged(rangeLoop{
		n: out.Shape[0] * op.N, nanoseconds: indexedNanoseconds(updates, index) + out.Bytes()/20,
		bind: func(m *memory) func([]byte, int, int) {
			x, src, base, dst := indicesOf(index, m.in[1], op.N), m.in[0], m.in[2], m.out[0]
			return func(_ []byte, lo, hi int) {
				if base == nil {
					clear(dst[lo*row : hi*row])
				} else {
					copy(dst[lo*row:hi*row], base[lo*row:])
				}
				for o := lo / op.N; o*op.N < hi; o++ {
					for j := range count {
						for i := range x.inner {
							at, ok := x.at(o, j, i)
							if at += o * op.N; ok && lo <= at && at < hi {
								combine(dst[at*row+i*size:], src[(o*count+j)*row+i*size:])
							}
						}
					}
				}
			}
		},
	})
}
