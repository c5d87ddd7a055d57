package kernelbench

import (
	"bytes"
	"fmt"

	"github.com/volute-ml/volute/device/driver"
)

const (
	// guardBytes is the least distance between two regions.
	guardBytes = 16 * driver.Alignment
	// poison makes a NaN of every float type and an invalid Bool.
	poison = 0xff
	// fence is what guards written memory. It is not the poison that guards
	// operands, so a kernel that overruns both still leaves a trace.
	fence = 0xfe
)

// arena is a buffer of regions with guard zones around them.
type arena struct {
	buffer  driver.Buffer
	regions []driver.Region // zero where the size asked for was
	size    int
	guard   byte
}

// newArena starts its first region at offset first.
func newArena(device driver.Device, guard byte, first int, sizes ...int) (*arena, error) {
	a := &arena{regions: make([]driver.Region, len(sizes)), size: first, guard: guard}
	offsets := make([]int, len(sizes))
	for i, size := range sizes {
		if offsets[i] = a.size; size > 0 {
			a.size += driver.Aligned(size + guardBytes)
		}
	}
	var err error
	if a.buffer, err = device.Alloc(a.size); err != nil {
		return nil, err
	}
	for i, size := range sizes {
		if size > 0 {
			a.regions[i] = driver.Region{Buffer: a.buffer, Offset: offsets[i], Size: size}
		}
	}
	if err := a.raiseGuards(); err != nil {
		a.buffer.Free()
		return nil, err
	}
	return a, nil
}

// guards returns the zones before, between and after the regions.
func (a *arena) guards() []driver.Region {
	var zones []driver.Region
	end := 0
	add := func(next int) {
		if next > end {
			zones = append(zones, driver.Region{Buffer: a.buffer, Offset: end, Size: next - end})
		}
	}
	for _, r := range a.regions {
		if r.Size > 0 {
			add(r.Offset)
			end = r.Offset + r.Size
		}
	}
	add(a.size)
	return zones
}

func (a *arena) raiseGuards() error { return fill(a.guard, a.guards()...) }

// checkGuards names the regions as what, if a zone beside one has changed.
func (a *arena) checkGuards(what string) error {
	for _, zone := range a.guards() {
		found := make([]byte, zone.Size)
		if err := a.buffer.Read(zone.Offset, found); err != nil {
			return err
		}
		if damaged := zone.Size - bytes.Count(found, []byte{a.guard}); damaged > 0 {
			return fmt.Errorf("%w: it wrote %d bytes outside %s", ErrWrong, damaged, what)
		}
	}
	return nil
}

// fill sets every byte of regions to b.
func fill(b byte, regions ...driver.Region) error {
	for _, r := range regions {
		if err := tile(r, []byte{b}); err != nil {
			return err
		}
	}
	return nil
}

// tile writes a pattern all over a region.
func tile(r driver.Region, pattern []byte) error {
	const chunk = 4 << 20 // a write to a GPU takes long to start
	if r.Size == 0 || len(pattern) == 0 {
		return nil
	}
	if times := min(r.Size, chunk) / len(pattern); times > 1 {
		pattern = bytes.Repeat(pattern, times)
	}
	for done := 0; done < r.Size; done += len(pattern) {
		if err := r.Buffer.Write(r.Offset+done, pattern[:min(r.Size-done, len(pattern))]); err != nil {
			return err
		}
	}
	return nil
}
