//go:build !unix && !windows

package hostmem

const hasPages = false

// mapPages returns size bytes that begin on a page, as large objects on the heap do.
func mapPages(size int) ([]byte, error) { return make([]byte, size), nil }

// unmapPages leaves what mapPages returned to the collector.
func unmapPages([]byte) {}
