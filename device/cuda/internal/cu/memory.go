package cu

import "unsafe"

// Ptr is an address in device memory. Zero is the null pointer.
type Ptr uint64

// Add returns the address that lies some bytes further on.
func (p Ptr) Add(bytes int) Ptr { return p + Ptr(bytes) }

// Alloc allocates device memory.
func Alloc(size int) (Ptr, error) {
	var p Ptr
	err := cuMemAlloc(&p, size).err("cuMemAlloc")
	return p, err
}

// Free undoes Alloc.
func (p Ptr) Free() error { return cuMemFree(p).err("cuMemFree") }

// Available returns the bytes of device memory that are free.
func Available() (int, error) {
	var free, total int
	err := cuMemGetInfo(&free, &total).err("cuMemGetInfo")
	return free, err
}

// AllocPinned allocates host memory that the GPU can read while the host goes
// on.
func AllocPinned(size int) ([]byte, error) {
	var p *byte
	if err := cuMemHostAlloc(&p, size, 0).err("cuMemHostAlloc"); err != nil {
		return nil, err
	}
	return unsafe.Slice(p, size), nil
}

// FreePinned undoes AllocPinned.
func FreePinned(b []byte) error { return cuMemFreeHost(&b[0]).err("cuMemFreeHost") }

// Upload queues a copy from pinned memory.
func (s Stream) Upload(dst Ptr, src []byte) error {
	pinned := uintptr(unsafe.Pointer(&src[0]))
	return quick(cuMemcpyHtoDAsync, uintptr(dst), pinned, uintptr(len(src)), uintptr(s)).err("cuMemcpyHtoDAsync")
}

// DownloadPinned queues a copy to pinned memory.
func (s Stream) DownloadPinned(dst []byte, src Ptr) error {
	pinned := uintptr(unsafe.Pointer(&dst[0]))
	return quick(cuMemcpyDtoHAsync, pinned, uintptr(src), uintptr(len(dst)), uintptr(s)).err("cuMemcpyDtoHAsync")
}

// Copy queues a copy within the device.
func (s Stream) Copy(dst, src Ptr, size int) error {
	return quick(cuMemcpyDtoDAsync, uintptr(dst), uintptr(src), uintptr(size), uintptr(s)).err("cuMemcpyDtoDAsync")
}

// Fill queues the setting of size bytes to a value.
func (s Stream) Fill(dst Ptr, value byte, size int) error {
	return cuMemsetD8Async(dst, value, size, s).err("cuMemsetD8Async")
}
