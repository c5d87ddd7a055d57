package csource

import (
	"encoding/binary"
	"math/bits"

	"github.com/volute-ml/volute/internal/ir"
)

// Indexer passes sizes to a kernel that counts in the type I.
type Indexer struct{ I ir.DType }

// IndexerUpTo returns the narrowest one that can count to n. It leaves room for a loop's
// last stride past the end.
func IndexerUpTo(n int) Indexer {
	if n < 1<<30 {
		return Indexer{ir.Int32}
	}
	return Indexer{ir.Int64}
}

// IndexerFor returns one that reaches every element of the tensors.
func IndexerFor(tensors ...ir.Type) Indexer {
	largest := 0
	for _, t := range tensors {
		largest = max(largest, t.Shape.Size())
	}
	return IndexerUpTo(largest)
}

// Numbers returns the bytes of an array of I.
func (i Indexer) Numbers(ns ...int) []byte {
	var data []byte
	for _, n := range ns {
		data = append(data, Number(i.I, n)...)
	}
	return data
}

// Divisors returns the bytes of an array of the headers' Divisor. That of 0 divides by 1.
func (i Indexer) Divisors(ns ...int) []byte {
	var data []byte
	for _, n := range ns {
		n = max(n, 1)
		shift := bits.Len(uint(n - 1))
		magic := (uint64(1)<<shift-uint64(n))<<32/uint64(n) + 1
		data = append(data, Number(i.I, n)...)
		data = binary.LittleEndian.AppendUint32(data, uint32(magic))
		data = binary.LittleEndian.AppendUint32(data, uint32(shift))
	}
	return data
}

// Number returns the low bytes of n, as many as a type has.
func Number(d ir.DType, n int) []byte {
	return binary.LittleEndian.AppendUint64(nil, uint64(n))[:d.Size()]
}

// VectorWidth returns the most elements, within 16 bytes, that divide a row.
func VectorWidth(d ir.DType, row int) int {
	multiples := row | 16/d.Size()
	return multiples & -multiples
}
