package cuda

import "github.com/volute-ml/volute/internal/runtime/refcache"

// cache is a [refcache.Cache] that reports the counters "NAME built" and
// "NAME alive".
type cache[K comparable, V any] struct {
	*refcache.Cache[K, V]
	name string
}

// newCache returns a cache that empties when the device closes. Call it only
// while the device opens. Free is called with the context current.
func newCache[K comparable, V any](d *Device, name string, maxIdle int, free func(V)) *cache[K, V] {
	c := &cache[K, V]{name: name}
	c.Cache = refcache.New[K](maxIdle, func(value V) {
		_ = d.do(func() error {
			free(value)
			return nil
		})
		d.meter.Count(name+" alive", -1)
	})
	d.cleanups = append(d.cleanups, func() { c.SetMaxIdle(0) })
	return c
}

// borrow acquires a cached value for the life of a plan.
func borrow[K comparable, V any](b *builder, c *cache[K, V], key K, build func() (V, error)) (V, error) {
	value, err := c.Acquire(key, func() (V, error) {
		value, err := build()
		if err == nil {
			b.meter.Count(c.name+" built", 1)
			b.meter.Count(c.name+" alive", 1)
		}
		return value, err
	})
	if err == nil {
		b.onRelease(func() { c.Release(key) })
	}
	return value, err
}
