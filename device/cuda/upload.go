package cuda

import (
	"errors"
	"slices"
	"sync"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/driver"
)

const (
	directRing = 4 << 20
	// minAhead is the size from which a copy's time on the bus outweighs a
	// second copy within the device.
	minAhead     = 128 << 10
	minAheadRing = 4 << 20
	maxAheadRing = 96 << 20
	// maxInFlight bounds how many writes the host may run ahead of the GPU.
	maxInFlight = 256
)

// uploader copies to the device through pinned memory, so that the host never
// waits for the queue unless it is far ahead.
//
// A direct write crosses the bus in its turn. One that goes ahead crosses on a
// stream of its own, while earlier programs still run, into a mirror on the
// device; only the copy from there waits its turn.
type uploader struct {
	device *Device
	stream cu.Stream

	mu            sync.Mutex
	direct, ahead ring
	mirror        *buffer // as large as ahead
	sizedFor      *buffer // whose writes made them that large
}

// write fills a buffer from start to end with parts, and zeros between them.
func (u *uploader) write(b *buffer, start, end int, parts driver.Parts) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	r, send := &u.direct, u.sendDirect
	// Going ahead only saves time, so a lack of memory for it is no failure.
	if b.takesBatch(b.ptr.Add(start), end-start) && u.growAhead(b, aheadRing(end-start)) == nil {
		r, send = &u.ahead, u.sendAhead
	} else if err := r.grow(directRing); err != nil {
		return err
	}
	for start < end {
		size := min(end-start, len(r.memory)/2)
		s, err := r.reserve(size)
		if err != nil {
			return err
		}
		copiers.run(transfer{staged: r.memory[s.start:s.end], offset: start}, parts)
		if err := errors.Join(send(b.ptr.Add(start), s), u.device.queue.Record(s.done)); err != nil {
			return err
		}
		start += size
	}
	return nil
}

// aheadRing returns the memory through which batches of a size go ahead. Small ones mean
// short steps, of which a late host must have more in the queue.
func aheadRing(size int) int {
	return min(max(2*driver.Aligned(size), minAheadRing), maxAheadRing)
}

// takesBatch notes a write, and reports whether it is large and replaces an
// earlier one. Filling a buffer once, in however many parts, is not worth a mirror.
func (b *buffer) takesBatch(dst cu.Ptr, size int) bool {
	if size < minAhead {
		return false
	}
	again := dst < b.filled
	b.filled = max(b.filled, dst.Add(size))
	return again
}

func (u *uploader) sendDirect(dst cu.Ptr, s slot) error {
	return u.device.queue.Upload(dst, u.direct.memory[s.start:s.end])
}

func (u *uploader) sendAhead(dst cu.Ptr, s slot) error {
	staged, queue := u.mirror.ptr.Add(s.start), u.device.queue
	return errors.Join(
		u.stream.Upload(staged, u.ahead.memory[s.start:s.end]), u.stream.Record(s.done),
		queue.Wait(s.done), queue.Copy(dst, staged, s.end-s.start))
}

func (u *uploader) growAhead(b *buffer, size int) error {
	if u.mirror != nil && u.mirror.size >= size {
		return nil
	}
	u.freeMirror()
	u.sizedFor = b
	err := u.ahead.grow(size)
	if err == nil {
		u.mirror, err = u.device.alloc(len(u.ahead.memory))
	}
	return err
}

// forget gives back the memory that only a freed buffer's writes needed, such as the tuner's.
func (u *uploader) forget(b *buffer) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.sizedFor == b {
		u.sizedFor = nil
		u.freeMirror()
		u.ahead.free()
	}
}

func (u *uploader) freeMirror() {
	if u.mirror != nil {
		u.mirror.Free()
		u.mirror = nil
	}
}

func (u *uploader) close() {
	u.freeMirror()
	u.direct.free()
	u.ahead.free()
}

// ring hands out pinned memory in the order that it comes back.
type ring struct {
	memory   []byte
	next     int
	inFlight []slot // oldest first
	spare    []cu.Event
}

// slot is part of a ring, in use until an event.
type slot struct {
	start, end int
	done       cu.Event
}

func (r *ring) grow(size int) (err error) {
	if len(r.memory) < size {
		r.free()
		r.memory, err = cu.AllocPinned(size)
	}
	return err
}

// reserve returns a slot whose event the caller must record.
func (r *ring) reserve(size int) (s slot, err error) {
	if r.next+size > len(r.memory) {
		r.next = 0
	}
	s = slot{start: r.next, end: r.next + size}
	r.next = driver.Aligned(s.end)
	overlaps := func(t slot) bool { return t.start < s.end && s.start < t.end }
	for err == nil && (len(r.inFlight) >= maxInFlight || slices.ContainsFunc(r.inFlight, overlaps)) {
		err = r.retire()
	}
	if n := len(r.spare); n > 0 {
		s.done, r.spare = r.spare[n-1], r.spare[:n-1]
	} else if s.done, err = cu.NewEvent(); err != nil {
		return s, err
	}
	r.inFlight = append(r.inFlight, s)
	return s, err
}

// retire waits for the oldest slot.
func (r *ring) retire() error {
	done := r.inFlight[0].done
	r.inFlight, r.spare = slices.Delete(r.inFlight, 0, 1), append(r.spare, done)
	return done.Sync()
}

func (r *ring) free() {
	for len(r.inFlight) > 0 {
		_ = r.retire()
	}
	for _, e := range r.spare {
		_ = e.Destroy()
	}
	if r.memory != nil {
		_ = cu.FreePinned(r.memory)
	}
	*r = ring{}
}
