//go:build unix

package hostmem

import "golang.org/x/sys/unix"

const hasPages = true

// mapPages returns size bytes that begin on a page.
func mapPages(size int) ([]byte, error) {
	return unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
}

// unmapPages frees what mapPages returned.
func unmapPages(b []byte) {
	_ = unix.Munmap(b) // fails only for memory that mapPages did not return
}
