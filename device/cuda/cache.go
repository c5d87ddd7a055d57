package cuda

import (
	"container/list"
	"sync"
)

// cache shares things that are slow to make. It keeps whatever is in use and a
// bounded number that are not, and frees what it evicts. It reports the
// counters "NAME built" and "NAME alive".
type cache[K comparable, V any] struct {
	device  *Device
	name    string
	maxIdle int
	free    func(V) // called with the context current

	mu      sync.Mutex
	entries map[K]*cacheEntry[K, V]
	idle    list.List // of entries, the longest unused first
}

type cacheEntry[K comparable, V any] struct {
	key   K
	users int
	idle  *list.Element

	once  sync.Once
	value V
	err   error
}

// newCache returns a cache that empties when the device closes. Call it only
// while the device opens.
func newCache[K comparable, V any](d *Device, name string, maxIdle int, free func(V)) *cache[K, V] {
	c := &cache[K, V]{device: d, name: name, maxIdle: maxIdle, free: free, entries: map[K]*cacheEntry[K, V]{}}
	d.cleanups = append(d.cleanups, func() { c.trim(0) })
	return c
}

// acquire returns the value for a key, which stays alive until release is
// called. Failures are not remembered.
func (c *cache[K, V]) acquire(key K, build func() (V, error)) (value V, release func(), err error) {
	c.mu.Lock()
	e := c.entries[key]
	if e == nil {
		e = &cacheEntry[K, V]{key: key}
		c.entries[key] = e
	} else if e.users == 0 {
		c.idle.Remove(e.idle)
	}
	e.users++
	c.mu.Unlock()

	e.once.Do(func() {
		if e.value, e.err = build(); e.err == nil {
			c.device.meter.count(c.name+" built", 1)
			c.device.meter.count(c.name+" alive", 1)
		}
	})
	if e.err != nil {
		c.release(e)
		return value, nil, e.err
	}
	return e.value, func() { c.release(e) }, nil
}

func (c *cache[K, V]) release(e *cacheEntry[K, V]) {
	c.mu.Lock()
	if e.users--; e.users == 0 && e.err != nil {
		delete(c.entries, e.key)
	} else if e.users == 0 {
		e.idle = c.idle.PushBack(e)
	}
	c.mu.Unlock()
	c.trim(c.maxIdle)
}

func (c *cache[K, V]) trim(keep int) {
	var evicted []V
	c.mu.Lock()
	for c.idle.Len() > keep {
		e := c.idle.Remove(c.idle.Front()).(*cacheEntry[K, V])
		delete(c.entries, e.key)
		evicted = append(evicted, e.value)
	}
	c.mu.Unlock()
	for _, value := range evicted {
		_ = c.device.do(func() error { c.free(value); return nil })
		c.device.meter.count(c.name+" alive", -1)
	}
}
