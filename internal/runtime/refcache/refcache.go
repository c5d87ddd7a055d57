// Package refcache shares things that are slow to make and must be freed.
package refcache

import "sync"

// Cache keeps whatever is in use and a bounded number of values that are not, and
// frees what it evicts. It is safe for concurrent use.
type Cache[K comparable, V any] struct {
	free func(V)

	mu      sync.Mutex
	entries map[K]*entry[K, V]
	maxIdle int
	idle    int
	ring    entry[K, V] // heads the idle entries, the longest unused first
	alive   sync.WaitGroup
}

type entry[K comparable, V any] struct {
	key        K
	users      int
	built      bool
	prev, next *entry[K, V] // while idle

	once  sync.Once
	value V
	err   error
}

// New returns a cache that keeps up to maxIdle values that nobody uses.
func New[K comparable, V any](maxIdle int, free func(V)) *Cache[K, V] {
	c := &Cache[K, V]{free: free, entries: map[K]*entry[K, V]{}, maxIdle: maxIdle}
	c.ring.prev = &c.ring
	c.ring.next = &c.ring
	return c
}

// Acquire returns the value for a key, which stays alive until [Cache.Release]. Of
// callers that find none, one builds it and the others wait. Failures are not
// remembered.
func (c *Cache[K, V]) Acquire(key K, build func() (V, error)) (V, error) {
	c.mu.Lock()
	e := c.entries[key]
	if e == nil {
		e = &entry[K, V]{key: key}
		c.entries[key] = e
		c.alive.Add(1)
	}
	c.use(e)
	c.mu.Unlock()

	e.once.Do(func() {
		e.value, e.err = build()
		c.mu.Lock()
		defer c.mu.Unlock()
		if e.err == nil {
			e.built = true
			return
		}
		delete(c.entries, key)
		c.alive.Done()
	})
	return e.value, e.err
}

// Lookup is [Cache.Acquire] for a value that has been built. It keeps no reference
// to the key and allocates nothing.
func (c *Cache[K, V]) Lookup(key K) (value V, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[key]
	if e == nil || !e.built {
		return value, false
	}
	c.use(e)
	return e.value, true
}

func (c *Cache[K, V]) use(e *entry[K, V]) {
	if e.next != nil {
		c.unlink(e)
	}
	e.users++
}

func (c *Cache[K, V]) unlink(e *entry[K, V]) {
	e.prev.next = e.next
	e.next.prev = e.prev
	e.prev, e.next = nil, nil
	c.idle--
}

// Release ends one use of a key's value.
func (c *Cache[K, V]) Release(key K) {
	c.mu.Lock()
	e := c.entries[key]
	e.users--
	if e.users == 0 {
		e.prev, e.next = c.ring.prev, &c.ring
		e.prev.next, e.next.prev = e, e
		c.idle++
	}
	c.evictAndUnlock()
}

// SetMaxIdle changes how many values are kept that nobody uses.
func (c *Cache[K, V]) SetMaxIdle(count int) {
	c.mu.Lock()
	c.maxIdle = count
	c.evictAndUnlock()
}

// evictAndUnlock frees values without the lock, since that may take long.
func (c *Cache[K, V]) evictAndUnlock() {
	var evicted []V
	for c.idle > c.maxIdle {
		e := c.ring.next
		c.unlink(e)
		delete(c.entries, e.key)
		evicted = append(evicted, e.value)
	}
	c.mu.Unlock()
	for _, value := range evicted {
		c.free(value)
		c.alive.Done()
	}
}

// Values returns those that are alive, without acquiring them.
func (c *Cache[K, V]) Values() []V {
	c.mu.Lock()
	defer c.mu.Unlock()
	var values []V
	for _, e := range c.entries {
		if e.built {
			values = append(values, e.value)
		}
	}
	return values
}

// Drain frees all values, waiting for those in use to be released. Nothing may be
// acquired meanwhile.
func (c *Cache[K, V]) Drain() {
	c.SetMaxIdle(0)
	c.alive.Wait()
}
