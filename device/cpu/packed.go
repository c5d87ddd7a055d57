package cpu

import (
	"sync"
	"sync/atomic"
)

type copyKey struct {
	offset int
	layout any
}

// packedCopy is a stable operand in a kernel's own layout. It belongs to the
// operand's buffer, and lasts while any program uses it.
type packedCopy struct {
	source  *buffer
	key     copyKey
	storage *buffer
	users   int // under source.mu

	packing sync.Mutex
	version atomic.Uint64 // the source's, when it was last packed
}

// packed returns memory for a copy of a stable operand, and a function that the
// kernel calls at the start of each run: it calls pack if the operand has changed.
// Layout is a comparable value, of a type of the kernel's own, that determines
// size and what pack does; programs that give equal layouts share one copy.
func (m *memory) packed(operand int, layout any, size int, pack func(dst []byte)) (data []byte, refresh func(), err error) {
	region := m.step.In[operand]
	c, err := region.Buffer.(*buffer).acquireCopy(copyKey{region.Offset, layout}, size)
	if err != nil {
		return nil, nil, err
	}
	m.program.copies = append(m.program.copies, c)
	isRewritten := m.program.isWritten[c.source] // by an earlier step of each run
	return c.storage.data, func() {
		if isRewritten {
			c.source.version.Add(1)
		}
		c.refresh(pack)
	}, nil
}

func (b *buffer) acquireCopy(key copyKey, size int) (*packedCopy, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	c := b.copies[key]
	if c == nil {
		storage, err := b.device.alloc(size)
		if err != nil {
			return nil, err
		}
		if b.copies == nil {
			b.copies = map[copyKey]*packedCopy{}
		}
		c = &packedCopy{source: b, key: key, storage: storage}
		b.copies[key] = c
	}
	c.users++
	return c, nil
}

func (c *packedCopy) refresh(pack func(dst []byte)) {
	if c.version.Load() == c.source.version.Load() {
		return
	}
	c.packing.Lock()
	defer c.packing.Unlock()
	if version := c.source.version.Load(); c.version.Load() != version {
		pack(c.storage.data)
		c.version.Store(version)
		c.source.Shelve()
	}
}

func (c *packedCopy) release() {
	c.source.mu.Lock()
	defer c.source.mu.Unlock()
	if c.users--; c.users == 0 {
		delete(c.source.copies, c.key)
		c.storage.Free()
	}
}
