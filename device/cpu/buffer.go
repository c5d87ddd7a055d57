package cpu

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/hostmem"
)

const (
	// Smaller buffers come from the Go heap, which wastes less on them.
	minMappedBytes = 64 << 10
	// slack follows every buffer, so that a kernel may load a whole vector that
	// begins inside an operand.
	slack = hostmem.Slack
)

var errFreed = errors.New("the buffer has been freed")

type buffer struct {
	device *device
	data   []byte
	mapped []byte         // what to unmap, or nil on the heap
	block  *hostmem.Block // that shared data lies in, or nil

	// users counts the owner and the programs. Unmapping waits for them all,
	// because touching unmapped memory would end the process.
	users atomic.Int32
	freed atomic.Bool

	version atomic.Uint64 // rises with every write
	mu      sync.Mutex
	copies  map[copyKey]*packedCopy

	sealed   atomic.Bool
	shelving sync.Mutex
	shelf    hostmem.Shelf
}

func (d *device) Alloc(size int) (driver.Buffer, error) {
	b, err := d.alloc(size)
	if err != nil {
		return nil, err
	}
	return b, nil
}

func (d *device) alloc(size int) (*buffer, error) {
	if size < 0 {
		return nil, fmt.Errorf("cannot allocate %d bytes", size)
	}
	b := &buffer{device: d}
	if size < minMappedBytes {
		block, err := hostmem.Make(size + slack + driver.Alignment)
		if err != nil {
			return nil, err
		}
		b.data = block[-uintptr(unsafe.Pointer(&block[0]))%driver.Alignment:][:size]
	} else {
		var err error
		if b.mapped, err = hostmem.Map(size + slack); err != nil {
			return nil, err
		}
		b.data = b.mapped[:size]
	}
	return d.counted(b), nil
}

// Share implements driver.Sharer. Small tensors are better off aligned.
func (d *device) Share(data []byte) driver.Buffer {
	if len(data) < minMappedBytes || cap(data)-len(data) < slack {
		return nil
	}
	b := &buffer{device: d, data: data, block: hostmem.BlockOf(data)}
	b.Seal()
	return d.counted(b)
}

// Seal implements driver.Shelver.
func (b *buffer) Seal() { b.sealed.Store(true) }

// Shelve implements driver.Shelver.
func (b *buffer) Shelve() {
	onHeap := b.mapped == nil && b.block == nil
	if onHeap || !b.sealed.Load() {
		return
	}
	data, err := b.hold(0, len(b.data))
	if err != nil {
		return
	}
	defer b.release()
	b.shelving.Lock()
	defer b.shelving.Unlock()
	b.shelf.Put(data)
}

// counted makes a new buffer ready for use.
func (d *device) counted(b *buffer) *buffer {
	b.users.Store(1)
	b.version.Store(1)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stats.Allocations++
	d.stats.LiveBytes += int64(len(b.data))
	d.stats.PeakBytes = max(d.stats.PeakBytes, d.stats.LiveBytes)
	return b
}

// hold keeps the memory until release, and returns part of it.
func (b *buffer) hold(offset, size int) ([]byte, error) {
	if offset < 0 || size < 0 || offset > len(b.data)-size {
		return nil, fmt.Errorf("%d bytes at offset %d do not fit a buffer of %d", size, offset, len(b.data))
	}
	for {
		users := b.users.Load()
		if users == 0 || b.freed.Load() {
			return nil, errFreed
		}
		if b.users.CompareAndSwap(users, users+1) {
			return b.data[offset : offset+size : offset+size], nil
		}
	}
}

func (b *buffer) release() {
	if b.users.Add(-1) > 0 {
		return
	}
	if b.mapped != nil {
		hostmem.Unmap(b.mapped)
	}
	b.device.mu.Lock()
	defer b.device.mu.Unlock()
	b.device.stats.LiveBytes -= int64(len(b.data))
}

func (b *buffer) Write(offset int, src []byte) error {
	dst, err := b.hold(offset, len(src))
	if err != nil {
		return err
	}
	defer b.release()
	copy(dst, src)
	b.version.Add(1)
	return nil
}

func (b *buffer) Read(offset int, dst []byte) error {
	src, err := b.hold(offset, len(dst))
	if err != nil {
		return err
	}
	defer b.release()
	b.device.countSync()
	copy(dst, src)
	return nil
}

// WriteParts implements [driver.PartsMover].
func (b *buffer) WriteParts(size int, parts driver.Parts) error {
	dst, err := b.hold(0, size)
	if err != nil {
		return err
	}
	defer b.release()
	parts.Join(dst, 0)
	b.version.Add(1)
	return nil
}

// ReadParts implements [driver.PartsMover].
func (b *buffer) ReadParts(parts driver.Parts) error {
	start, end := parts.Span()
	src, err := b.hold(start, end-start)
	if err != nil {
		return err
	}
	defer b.release()
	b.device.countSync()
	parts.Take(src, start)
	return nil
}

func (b *buffer) Free() {
	if !b.freed.Swap(true) {
		b.release()
	}
}
