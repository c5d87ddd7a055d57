//go:build !linux

package hostmem

// A Shelf moves data that is seldom read out of memory. That takes Linux.
type Shelf struct{}

// Put leaves data to the system's own paging.
func (*Shelf) Put([]byte) {}
