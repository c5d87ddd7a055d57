package cpu

import (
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
	return moved.Bytes()/20 + moved.Shape[0]*moved.Shape[1]*index.Shape[2]
}

type gatherFunc func(dst, src, index []byte, x *indices, shape ir.Shape, lo, hi int)

func gatherOf[I int32 | int64](size int) gatherFunc {
	return map[int]gatherFunc{1: gatherRows[uint8, I], 2: gatherRows[uint16, I], 4: gatherRows[uint32, I], 8: gatherRows[uint64, I]}[size]
}

func (d *device) gather(call driver.Call) *kernel {
	data, index, out := call.In[0], call.In[1], call.Out[0]
	gather := gatherOf[int64](data.DType.Size())
	if index.DType == ir.Int32 {
		gather = gatherOf[int32](data.DType.Size())
	}
	return d.ranged(rangeLoop{
		n: out.Shape[0] * out.Shape[1], nanoseconds: indexedNanoseconds(out, index),
		bind: func(m *memory) func([]byte, int, int) {
			x := indicesOf(index, m.in[1], data.Shape[1])
			return func(_ []byte, lo, hi int) { gather(m.out[0], m.in[0], m.in[1], &x, out.Shape, lo, hi) }
		},
	})
}

// gatherRows fills the rows in [lo, hi) of a result of the given shape, counting
// along its first two axes.
func gatherRows[T ir.Element, I int32 | int64](dst, src, index []byte, x *indices, shape ir.Shape, lo, hi int) {
	m, inner, n := shape[1], shape[2], int(x.limit)
	for o := lo / m; o*m < hi; o++ {
		first, last := max(lo-o*m, 0), min(hi-o*m, m)
		out, table := ir.As[T](dst)[(o*m+first)*inner:(o*m+last)*inner], ir.As[T](src)[o*n*inner:][:n*inner]
		places := ir.As[I](index)[o*x.outerStride:][first*x.inner : last*x.inner]
		switch {
		case inner == 1:
			lookUp(out, table, places)
		case x.inner == 1:
			for j, place := range places {
				if row := out[j*inner:][:inner]; uint64(place) < x.limit {
					copy(row, table[int(place)*inner:])
				} else {
					clear(row)
				}
			}
		default:
			clear(out)
			for j := 0; j < len(out); j += inner {
				for i, place := range places[j:][:inner] {
					if uint64(place) < x.limit {
						out[j+i] = table[int(place)*inner+i]
					}
				}
			}
		}
	}
}

func lookUp[T any, I int32 | int64](out, table []T, places []I) {
	for j, place := range places[:len(out)] {
		var v T
		if uint64(place) < uint64(len(table)) {
			v = table[place]
		}
		out[j] = v
	}
}
