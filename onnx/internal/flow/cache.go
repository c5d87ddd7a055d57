package flow

import (
	"sync"
	"sync/atomic"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/volute-ml/volute/internal/ir"
)

// cache keeps the stages that were used last. A stage that is evicted while it
// runs is closed when the run ends.
type cache struct {
	mu      sync.Mutex
	entries *simplelru.LRU[string, *entry]
}

type entry struct {
	key   string
	users atomic.Int64 // the cache counts as one
	once  sync.Once
	stage *stage
	err   error
}

func newCache(size int) *cache {
	return &cache{entries: must(simplelru.NewLRU(size, func(_ string, e *entry) { e.release() }))}
}

// acquire returns a key's entry, which the caller must release.
func (c *cache) acquire(key string) *entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, ok := c.entries.Get(key)
	if !ok {
		e = &entry{key: key}
		e.users.Add(1)
		c.entries.Add(key, e)
	}
	e.users.Add(1)
	return e
}

// fill returns the entry's stage, which only the first caller builds. A failure
// is not kept, since it may be for want of memory.
func (c *cache) fill(e *entry, build func() *stage) (*stage, error) {
	e.once.Do(func() {
		if e.err = ir.Try(func() { e.stage = build() }); e.err != nil {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.entries.Remove(e.key)
		}
	})
	return e.stage, e.err
}

func (e *entry) release() {
	if e.users.Add(-1) == 0 && e.stage != nil && e.stage.program != nil {
		e.stage.program.Close()
	}
}

func (c *cache) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Purge()
}
