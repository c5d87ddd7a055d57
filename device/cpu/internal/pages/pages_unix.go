//go:build unix

package pages

import "golang.org/x/sys/unix"

// Map returns size bytes that begin on a page.
func Map(size int) ([]byte, error) {
	b, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err == nil {
		preferHugePages(b)
	}
	return b, err
}

// Unmap frees what Map returned.
func Unmap(b []byte) {
	_ = unix.Munmap(b) // fails only for memory that Map did not return
}
