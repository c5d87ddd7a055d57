package cuda

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/driver"
)

type buffer struct {
	device *Device
	ptr    cu.Ptr
	size   int
	freed  atomic.Bool
	// borrowed says that the memory is somebody else's to free.
	borrowed bool
	// filled is where the furthest large write has ended. The uploader guards it.
	filled cu.Ptr
	// lagging is made by the first ReadLagging.
	lagging *laggingCopy
}

// Alloc implements [driver.Device].
func (d *Device) Alloc(size int) (driver.Buffer, error) {
	b, err := d.alloc(size)
	if err != nil {
		return nil, err
	}
	return b, nil
}

func (d *Device) alloc(size int) (*buffer, error) {
	if size < 0 {
		return nil, fmt.Errorf("cannot allocate %d bytes", size)
	}
	b := &buffer{device: d, size: size}
	err := d.do(func() (err error) {
		if size == 0 {
			return nil
		}
		if b.ptr, err = cu.Alloc(size); errors.Is(err, driver.ErrOutOfMemory) {
			free, _ := cu.Available()
			return fmt.Errorf("%w: %s has %d MiB free of %d, and %d MiB more are needed",
				driver.ErrOutOfMemory, d.info.Name, free>>20, d.gpu.Memory>>20, (size-1)>>20+1)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	d.meter.Allocated(size)
	return b, nil
}

// at returns the address of size bytes from offset on.
func (b *buffer) at(offset, size int) (cu.Ptr, error) {
	if b.freed.Load() {
		return 0, errors.New("the buffer has been freed")
	}
	if offset < 0 || size < 0 || offset > b.size-size {
		return 0, fmt.Errorf("%d bytes at offset %d do not fit a buffer of %d", size, offset, b.size)
	}
	return b.ptr.Add(offset), nil
}

func (b *buffer) Write(offset int, src []byte) error {
	return b.write(offset, len(src), driver.Parts{{Offset: offset, Data: src}})
}

// WriteParts implements [driver.PartsMover].
func (b *buffer) WriteParts(size int, parts driver.Parts) error { return b.write(0, size, parts) }

func (b *buffer) write(offset, size int, parts driver.Parts) error {
	if _, err := b.at(offset, size); err != nil || size == 0 {
		return err
	}
	return b.device.do(func() error { return b.device.uploads.write(b, offset, offset+size, parts) })
}

func (b *buffer) Read(offset int, dst []byte) error {
	return b.ReadParts(driver.Parts{{Offset: offset, Data: dst}})
}

// ReadParts implements [driver.PartsMover].
func (b *buffer) ReadParts(parts driver.Parts) error {
	start, end := parts.Span()
	if _, err := b.at(start, end-start); err != nil {
		return err
	}
	if start == end {
		return b.device.Sync()
	}
	b.device.meter.Synced()
	return b.device.do(func() error { return b.device.downloads.read(b, parts) })
}

func (b *buffer) Free() {
	if b.freed.Swap(true) || b.borrowed {
		return
	}
	if b.ptr != 0 {
		b.device.afterQueue(b.ptr.Free)
	}
	if b.filled != 0 {
		b.device.afterQueue(func() error {
			b.device.uploads.forget(b)
			return nil
		})
	}
	if b.lagging != nil {
		b.device.afterQueue(b.lagging.free)
	}
	b.device.meter.Freed(b.size)
}
