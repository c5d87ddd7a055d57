package hostmem

import (
	"cmp"
	"runtime"
	"slices"
	"sync"
	"unsafe"
	"weak"
)

// A Block is memory for a model's weights. A large one lies outside the Go heap, where it
// would let as much garbage pile up beside it, and is freed once the Block is unreachable.
// So whoever keeps some of its bytes keeps the Block too.
type Block struct{ Bytes []byte }

// smallestMapped is the size from which a block lies outside the heap.
const smallestMapped = 1 << 20

// extent is the addresses of a block outside the heap.
type extent struct {
	start uintptr
	size  int
	block weak.Pointer[Block]
}

var blocks struct {
	sync.RWMutex
	extents []extent // by start
	bytes   int      // in all of them
	recent  int      // the bytes mapped since the last collection for their sake
}

// NewBlock returns size zeros, with the alignment and the slack of [Make].
func NewBlock(size int) (*Block, error) {
	if size < smallestMapped {
		data, err := Make(size)
		return &Block{data}, err
	}
	if collectionIsDue() {
		runtime.GC()
	}
	pages, err := Map(size + Slack)
	if err != nil {
		return nil, err
	}
	b := &Block{pages[:size]}
	runtime.AddCleanup(b, freeBlock, pages)

	blocks.Lock()
	defer blocks.Unlock()
	at, _ := findExtent(pages)
	blocks.extents = slices.Insert(blocks.extents, at, extent{addressOf(pages), len(pages), weak.Make(b)})
	blocks.bytes += len(pages)
	blocks.recent += len(pages)
	return b, nil
}

// collectionIsDue reports whether the blocks have doubled, which the collector cannot see.
func collectionIsDue() bool {
	blocks.Lock()
	defer blocks.Unlock()
	if blocks.recent < max(checkEvery, blocks.bytes/2) {
		return false
	}
	blocks.recent = 0
	return true
}

func freeBlock(pages []byte) {
	blocks.Lock()
	at, _ := findExtent(pages)
	blocks.extents = slices.Delete(blocks.extents, at, at+1)
	blocks.bytes -= len(pages)
	blocks.Unlock()
	Unmap(pages)
}

// BlockOf returns the block that data lies in, or nil if the collector sees to data.
func BlockOf(data []byte) *Block {
	blocks.RLock()
	defer blocks.RUnlock()
	if at, inside := findExtent(data); inside {
		return blocks.extents[at].block.Value()
	}
	return nil
}

// findExtent returns the place of the extent in which data starts, or where that would be.
func findExtent(data []byte) (at int, inside bool) {
	return slices.BinarySearchFunc(blocks.extents, addressOf(data), func(e extent, address uintptr) int {
		if address-e.start < uintptr(e.size) {
			return 0
		}
		return cmp.Compare(e.start, address)
	})
}

func addressOf(data []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(data))) }
