//go:build !unix && !windows

package pages

// Map returns size bytes that begin on a page, as large objects on the heap do.
func Map(size int) ([]byte, error) { return make([]byte, size), nil }

// Unmap leaves what Map returned to the collector.
func Unmap([]byte) {}
