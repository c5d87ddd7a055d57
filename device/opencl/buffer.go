package opencl

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/opencl/internal/cl"
)

type buffer struct {
	device *Device
	memory cl.Memory // zero if the buffer is empty
	size   int
	freed  atomic.Bool
	// lagging is made by the first ReadLagging.
	lagging *cl.Download
}

// Alloc implements [driver.Device].
func (d *Device) Alloc(size int) (driver.Buffer, error) {
	if err := d.checkRoom(size); err != nil {
		return nil, err
	}
	b := &buffer{device: d, size: size}
	if size > 0 {
		var err error
		if b.memory, err = d.queue.Alloc(size); err != nil {
			return nil, fmt.Errorf("%d MiB on %s: %w", mebibytes(size), d.info.Name, err)
		}
	}
	d.meter.Allocated(size)
	return b, nil
}

// checkRoom refuses what some drivers would grant, and then fail on or page out.
func (d *Device) checkRoom(size int) error {
	used := int(d.meter.Read().LiveBytes)
	switch {
	case d.closed.Load():
		return errClosed
	case size < 0:
		return fmt.Errorf("cannot allocate %d bytes", size)
	case size > d.chip.MaxBuffer:
		return fmt.Errorf("%w: %s allows %d MiB in one buffer, and %d MiB are needed",
			driver.ErrOutOfMemory, d.info.Name, d.chip.MaxBuffer>>20, mebibytes(size))
	case size > d.chip.Memory-used:
		return fmt.Errorf("%w: %s has %d MiB in use of %d, and %d MiB more are needed",
			driver.ErrOutOfMemory, d.info.Name, used>>20, d.chip.Memory>>20, mebibytes(size))
	}
	return nil
}

func mebibytes(size int) int { return (size-1)>>20 + 1 }

// check reports whether size bytes from offset on can be used.
func (b *buffer) check(offset, size int) error {
	switch {
	case b.device.closed.Load():
		return errClosed
	case b.freed.Load():
		return errors.New("the buffer has been freed")
	case offset < 0 || size < 0 || offset > b.size-size:
		return fmt.Errorf("%d bytes at offset %d do not fit a buffer of %d", size, offset, b.size)
	}
	return nil
}

func (b *buffer) Write(offset int, src []byte) error {
	if err := b.check(offset, len(src)); err != nil || len(src) == 0 {
		return err
	}
	return b.device.queue.Write(b.memory, offset, src)
}

func (b *buffer) Read(offset int, dst []byte) error {
	if err := b.check(offset, len(dst)); err != nil {
		return err
	}
	if len(dst) == 0 {
		return b.device.Sync()
	}
	b.device.meter.Synced()
	return b.device.queue.Read(b.memory, offset, dst)
}

// ReadLagging implements [driver.LaggingReader].
func (b *buffer) ReadLagging(dst []byte) error {
	if err := b.check(0, len(dst)); err != nil || len(dst) == 0 {
		return err
	}
	if b.lagging == nil {
		b.lagging = cl.NewDownload(b.size)
	}
	last, err := b.lagging.Wait()
	if err != nil {
		return err
	}
	copy(dst, last)
	return b.lagging.Start(b.device.queue, b.memory)
}

func (b *buffer) Free() {
	if b.freed.Swap(true) {
		return
	}
	if b.lagging != nil {
		b.lagging.Release()
	}
	if b.memory != 0 {
		b.memory.Release()
	}
	b.device.meter.Freed(b.size)
}

// address is a place in a buffer. The zero value is null.
type address struct {
	memory cl.Memory
	offset int
}

func (a address) plus(bytes int) address { return address{a.memory, a.offset + bytes} }

// locate returns a region's address, which is null for an absent one.
func (d *Device) locate(r driver.Region) (address, error) {
	if r.Buffer == nil {
		return address{}, nil
	}
	b, ok := r.Buffer.(*buffer)
	if !ok || b.device != d {
		return address{}, errors.New("a buffer belongs to another device")
	}
	return address{b.memory, r.Offset}, b.check(r.Offset, r.Size)
}
