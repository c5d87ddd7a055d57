package cu

import (
	"errors"
	"runtime"

	"github.com/volute-ml/volute/device/internal/dynlib"
)

// GPU describes a device.
type GPU struct {
	Name         string
	Major, Minor int // the compute capability
	SMs          int // multiprocessors
	MaxShared    int // the most bytes of shared memory that a block may ask for
	MaxCluster   int // blocks, or 0; it comes from [Module.LargestCluster]
	L2           int // bytes
	Memory       int // bytes

	handle int32
}

// Capability returns the compute capability as in NVIDIA's names: 86 is 8.6.
func (g GPU) Capability() int { return 10*g.Major + g.Minor }

// Count returns the number of GPUs.
func Count() (int, error) {
	var n int32
	err := cuDeviceGetCount(&n).err("cuDeviceGetCount")
	return int(n), err
}

// Describe queries a GPU.
func Describe(ordinal int) (GPU, error) {
	var g GPU
	if err := cuDeviceGet(&g.handle, int32(ordinal)).err("cuDeviceGet"); err != nil {
		return g, err
	}
	name := make([]byte, 256)
	err := errors.Join(
		cuDeviceGetName(&name[0], int32(len(name)-1), g.handle).err("cuDeviceGetName"),
		cuDeviceTotalMem(&g.Memory, g.handle).err("cuDeviceTotalMem"))
	g.Name = dynlib.GoString(&name[0])
	for attribute, field := range map[int32]*int{16: &g.SMs, 38: &g.L2, 75: &g.Major, 76: &g.Minor, 97: &g.MaxShared} {
		var value int32
		err = errors.Join(err, cuDeviceGetAttribute(&value, attribute, g.handle).err("cuDeviceGetAttribute"))
		*field = int(value)
	}
	return g, err
}

// Context is a GPU's primary context, which NVIDIA's libraries share. The zero
// value has no GPU, and serves work that needs none.
type Context struct {
	handle   uintptr
	device   int32
	borrowed bool
}

// Borrow returns a context that stays its maker's, in place of the primary one.
func Borrow(handle uintptr) Context { return Context{handle: handle, borrowed: true} }

// Handle returns the CUcontext.
func (c Context) Handle() uintptr { return c.handle }

// IsBorrowed reports whether c came from [Borrow].
func (c Context) IsBorrowed() bool { return c.borrowed }

// Retain returns the GPU's context.
func (g GPU) Retain() (Context, error) {
	c := Context{device: g.handle}
	err := cuDevicePrimaryCtxRetain(&c.handle, g.handle).err("cuDevicePrimaryCtxRetain")
	return c, err
}

// Release undoes Retain.
func (c Context) Release() error {
	if c.borrowed {
		return nil
	}
	return cuDevicePrimaryCtxRelease(c.device).err("cuDevicePrimaryCtxRelease")
}

// Do calls f on one thread with the context current, and leaves the thread as
// it was. Calls may nest, and run in any number of goroutines.
func (c Context) Do(f func() error) error {
	if c.handle == 0 {
		return f()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := quick(cuCtxPushCurrent, c.handle).err("cuCtxPushCurrent"); err != nil {
		return err
	}
	defer quick(cuCtxPopCurrent, 0)
	return f()
}
