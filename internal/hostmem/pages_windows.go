package hostmem

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

const hasPages = true

// mapPages returns size bytes that begin on a page.
func mapPages(size int) ([]byte, error) {
	address, err := windows.VirtualAlloc(0, uintptr(size), windows.MEM_COMMIT|windows.MEM_RESERVE, windows.PAGE_READWRITE)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(unsafe.Add(nil, address)), size), nil
}

// unmapPages frees what mapPages returned.
func unmapPages(b []byte) {
	_ = windows.VirtualFree(uintptr(unsafe.Pointer(&b[0])), 0, windows.MEM_RELEASE) // fails only for memory that mapPages did not return
}
