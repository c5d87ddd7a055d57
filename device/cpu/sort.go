package cpu

import (
	"math"
	"unsafe"

	"github.com/volute-ml/volute/internal/ir"
)

// sorter sorts along the middle axis of [outer, n, inner]. It does the sequences in
// [lo, hi), counting along outer and inner.
type sorter func(op ir.ArgSort, dst, src, scratch []byte, shape ir.Shape, lo, hi int)

var sorters = map[ir.DType]sorter{
	ir.Int8:    sorterOf(signedKey[int8]),
	ir.Int16:   sorterOf(signedKey[int16]),
	ir.Int32:   sorterOf(signedKey[int32]),
	ir.Int64:   sorterOf(signedKey[int64]),
	ir.Uint8:   sorterOf(unsignedKey[uint8]),
	ir.Uint16:  sorterOf(unsignedKey[uint16]),
	ir.Uint32:  sorterOf(unsignedKey[uint32]),
	ir.Uint64:  sorterOf(unsignedKey[uint64]),
	ir.Float32: sorterOf(func(x float32) uint64 { return floatKey(uint64(math.Float32bits(x)), 1<<31, float64(x)) }),
	ir.Float64: sorterOf(func(x float64) uint64 { return floatKey(math.Float64bits(x), 1<<63, x) }),
}

// entry is a number's place, and a key whose order is that of the numbers.
type entry struct {
	key   uint64
	index int64
}

func unsignedKey[T number](x T) uint64 { return uint64(x) }
func signedKey[T number](x T) uint64   { return uint64(int64(x)) ^ 1<<63 }

// floatKey makes both zeros equal, and NaN the largest.
func floatKey(bits, sign uint64, x float64) uint64 {
	if math.IsNaN(x) {
		return sign | (sign - 1)
	}
	magnitude := bits &^ sign
	if bits != magnitude {
		magnitude = -magnitude
	}
	return sign + magnitude
}

// shortlist returns how many entries a sequence of n numbers has at a time.
func shortlist(op ir.ArgSort, n int) int { return min(2*op.Kept(n), n) }

func (d *device) argSort(op ir.ArgSort, t ir.Type) *kernel {
	const nanosecondsToSort = 10
	sort := sorters[t.DType]
	sequences := t.Shape[0] * t.Shape[2]
	n := t.Shape[1]
	return d.ranged(rangeLoop{
		n:           sequences,
		nanoseconds: sequences * (n + nanosecondsToSort*shortlist(op, n)),
		scratch:     2 * shortlist(op, n) * int(unsafe.Sizeof(entry{})),
		bind: func(m *memory) func([]byte, int, int) {
			return func(scratch []byte, lo, hi int) { sort(op, m.out[0], m.in[0], scratch, t.Shape, lo, hi) }
		},
	})
}

// sorterOf returns one that collects twice as many candidates as are kept, sorts them, drops
// the worse half and goes on. Most numbers of a long sequence are only compared with the last
// one that stayed.
func sorterOf[T number](key func(T) uint64) sorter {
	return func(op ir.ArgSort, dst, src, scratch []byte, shape ir.Shape, lo, hi int) {
		n, inner := shape[1], shape[2]
		kept := op.Kept(n)
		size := shortlist(op, n)
		room := unsafe.Slice((*entry)(unsafe.Pointer(&scratch[0])), 2*size)
		var reversal uint64
		if op.Descending {
			reversal = math.MaxUint64
		}
		for sequence := lo; sequence < hi; sequence++ {
			outer, column := sequence/inner, sequence%inner
			values := ir.As[T](src)[outer*n*inner+column:][:(n-1)*inner+1]
			best := room[:size]
			for j := range best {
				best[j] = entry{key(values[j*inner]) ^ reversal, int64(j)}
			}
			sortEntries(best, room[size:])
			for j := size; j < n; {
				best = best[:kept]
				bar := values[int(best[kept-1].index)*inner]
				for ; len(best) < size; j++ {
					j += worseThan(bar, values[min(j*inner, len(values)):], inner, op.Descending)
					if j >= n {
						break
					}
					best = append(best, entry{key(values[j*inner]) ^ reversal, int64(j)})
				}
				sortEntries(best, room[size:])
			}
			for j, e := range best[:kept] {
				ir.As[int64](dst)[(outer*kept+j)*inner+column] = e.index
			}
		}
	}
}

// worseThan counts the leading numbers, stride apart, that surely come after bar.
func worseThan[T number](bar T, values []T, stride int, descending bool) (count int) {
	if descending {
		for at := 0; uint(at) < uint(len(values)) && values[at] <= bar; at += stride {
			count++
		}
		return count
	}
	for at := 0; uint(at) < uint(len(values)) && values[at] >= bar; at += stride {
		count++
	}
	return count
}

// sortEntries keeps the order of equal keys. It sorts by one byte after another, from the lowest.
func sortEntries(entries, spare []entry) {
	const few = 48
	if len(entries) <= few {
		insertionSort(entries)
		return
	}
	var differing uint64
	for _, e := range entries {
		differing |= e.key ^ entries[0].key
	}
	from, to := entries, spare[:len(entries)]
	for shift := 0; shift < 64; shift += 8 {
		if uint8(differing>>shift) != 0 {
			sortByByte(to, from, shift)
			from, to = to, from
		}
	}
	copy(entries, from)
}

func sortByByte(to, from []entry, shift int) {
	var starts [256]int
	shift &= 63 // which spares the check for a longer one
	for _, e := range from {
		starts[uint8(e.key>>shift)]++
	}
	total := 0
	for digit, count := range &starts {
		starts[digit] = total
		total += count
	}
	for _, e := range from {
		start := &starts[uint8(e.key>>shift)]
		to[*start] = e
		*start++
	}
}

// insertionSort is several times as quick as package slices, which calls a function to compare.
func insertionSort(entries []entry) {
	for i, e := range entries {
		for ; i > 0 && entries[i-1].key > e.key; i-- {
			entries[i] = entries[i-1]
		}
		entries[i] = e
	}
}
