package micro

import (
	"unsafe"

	"github.com/volute-ml/volute/internal/ir"
)

// MultipliesPairs reports whether there are [Kernels.MultiplyPairs] and [Kernels.PairUp].
func (k Kernels[T]) MultipliesPairs() bool { return k.level.MultipliesBFloats() }

// MultiplyPairs is [Kernels.Multiply] with both factors rounded to bfloat16. Each row of
// B holds two steps of the depth, as [Kernels.PairUp] writes them. With several runs
// the depth must be even.
func (k Kernels[T]) MultiplyPairs(p *Product[T]) {
	if p.ahead == nil {
		p.ahead = &p.B[0]
	}
	pairs(k.level, (*product32)(unsafe.Pointer(p)))
	p.ahead, p.aheadTile, p.aheadStep = nil, 0, 0
}

// PairUp rounds each two rows of a block, whose columns fill whole vectors, into one
// row of Dst, which is dense. A last row alone is paired with zeros. Dst may be Src.
func (k Kernels[T]) PairUp(m Move[T]) {
	block := *(*move32)(unsafe.Pointer(&m))
	block.Rows &^= 1
	if block.Rows > 0 {
		pairUp(k.level, &block)
	}
	if block.Rows == m.Rows {
		return
	}
	last := ir.As[uint32](ir.AsBytes(block.Dst[block.Rows/2*m.Cols:]))
	for j, x := range block.Src[block.Rows*m.SrcStride:][:m.Cols] {
		last[j] = uint32(ir.BFloat16Bits(x))
	}
}
