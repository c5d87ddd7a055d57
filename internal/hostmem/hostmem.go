// Package hostmem knows how much memory the process may have, and refuses to go
// past it. Go ends a process whose heap cannot grow, and Linux grants more than
// it has and kills the process that then touches it, so large allocations ask
// here first.
package hostmem

import (
	"errors"
	"fmt"
	"io"
	"runtime/metrics"
	"sync/atomic"
	"unsafe"
)

// ErrOutOfMemory is wrapped by every refusal.
var ErrOutOfMemory = errors.New("out of memory")

const (
	// checkEvery is how many bytes are handed out between looks at the limits, and
	// so how many must be left after each.
	checkEvery = 32 << 20
	// spareAddresses are left for the heap's next arenas and for threads' stacks.
	spareAddresses = 256 << 20
)

// These count bytes.
var (
	unchecked atomic.Int64 // handed out since the last look
	pending   atomic.Int64 // being allocated at this moment
	mapped    atomic.Int64 // by Map
)

// Slack is the spare capacity after a large block from [Make], in which a vector that
// begins inside the block may end.
const Slack = 64

// Make returns size zeros on the Go heap, aligned for any element type.
func Make(size int) ([]byte, error) {
	defer pending.Add(-int64(size))
	if err := admit(size); err != nil {
		return nil, err
	}
	const large = 64 << 10
	room := size
	if size >= large {
		room += Slack
	}
	words := make([]uint64, (room+7)/8)
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), 8*len(words))[:size], nil
}

// ReadAll reads to the end, or limit bytes, into memory from [Make] that grows with
// what there is to read.
func ReadAll(r io.Reader, limit int) ([]byte, error) {
	const first = 64 << 10
	var data []byte
	filled := 0
	for filled < limit {
		if filled == len(data) {
			grown, err := Make(min(max(2*filled, first), limit))
			if err != nil {
				return nil, err
			}
			copy(grown, data)
			data = grown
		}
		n, err := r.Read(data[filled:])
		filled += n
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
	}
	return data[:filled], nil
}

// Check returns an error unless there is room for size more bytes, for a caller
// whose allocation a library makes.
func Check(size int) error {
	defer pending.Add(-int64(size))
	return admit(size)
}

// Map returns size zeros that begin on a page, outside the Go heap. They do not
// move the collector's target, and go back to the system the moment they are freed.
func Map(size int) ([]byte, error) {
	defer pending.Add(-int64(size))
	if err := admit(size); err != nil {
		return nil, err
	}
	pages, err := mapPages(size)
	if err != nil {
		return nil, fmt.Errorf("%w: %d bytes wanted: %w", ErrOutOfMemory, size, err)
	}
	preferHugePages(pages)
	mapped.Add(int64(size))
	return pages, nil
}

// Unmap frees what [Map] returned.
func Unmap(pages []byte) {
	mapped.Add(-int64(len(pages)))
	unmapPages(pages)
}

// admit makes size bytes pending, and decides whether they fit.
func admit(size int) error {
	const impossible = 1 << 56
	wanted := pending.Add(int64(size))
	if size < 0 || int64(size) > impossible {
		return fmt.Errorf("%w: %d bytes wanted", ErrOutOfMemory, size)
	}
	if unchecked.Add(int64(size)) < checkEvery {
		return nil
	}
	unchecked.Store(0)
	// The heap never gives addresses back. So garbage goes while there are still
	// twice enough, and the heap reuses its place instead of growing.
	if wanted <= left() && canMap(2*wanted+spareAddresses) {
		return nil
	}
	Collect()
	if room := left(); wanted > room {
		return fmt.Errorf("%w: %d bytes of the host's wanted, and the process may take only %d more", ErrOutOfMemory, size, max(room, 0))
	}
	// Free addresses within the heap may lie apart, so only plenty of them count.
	if !canMap(wanted+spareAddresses) && heapNow().released < 2*wanted+checkEvery {
		return fmt.Errorf("%w: %d bytes of the host's wanted, which the system refuses; is there a limit such as ulimit -v?",
			ErrOutOfMemory, size)
	}
	return nil
}

// left returns how many more bytes the process may touch. What it has been granted
// counts as touched.
func left() int64 {
	heap := heapNow()
	return room(heap.total-heap.released+mapped.Load()) - checkEvery
}

// heap is the bytes that the Go runtime has mapped, and those of them that it has
// no use for and has handed back.
type heap struct{ total, released int64 }

func heapNow() heap {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return heap{total: int64(samples[0].Value.Uint64()), released: int64(samples[1].Value.Uint64())}
}

// canMap reports whether the system would grant so many addresses.
func canMap(size int64) bool {
	if !hasPages {
		return true
	}
	pages, err := mapPages(int(size))
	if err != nil {
		return false
	}
	unmapPages(pages)
	return true
}
