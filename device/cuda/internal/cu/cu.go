// Package cu binds the CUDA driver. Except for [Init] and the queries about a
// [GPU], its calls must be made inside [Context.Do].
package cu

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/dynlib"
)

// ErrNoGPU says that the machine has no NVIDIA GPU or no driver for one.
var ErrNoGPU = errors.New("no NVIDIA GPU")

// The driver's functions.
var (
	cuInit                    func(flags uint32) status
	cuDriverGetVersion        func(*int32) status
	cuGetErrorString          func(status, **byte) status
	cuDeviceGetCount          func(*int32) status
	cuDeviceGet               func(device *int32, ordinal int32) status
	cuDeviceGetName           func(name *byte, size, device int32) status
	cuDeviceGetAttribute      func(value *int32, attribute, device int32) status
	cuDeviceTotalMem          func(bytes *int, device int32) status
	cuDevicePrimaryCtxRetain  func(context *uintptr, device int32) status
	cuDevicePrimaryCtxRelease func(device int32) status

	cuMemAlloc      func(*Ptr, int) status
	cuMemFree       func(Ptr) status
	cuMemGetInfo    func(free, total *int) status
	cuMemHostAlloc  func(p **byte, size int, flags uint32) status
	cuMemFreeHost   func(*byte) status
	cuMemsetD8Async func(Ptr, uint8, int, Stream) status

	cuStreamCreate  func(s *Stream, flags uint32) status
	cuStreamDestroy func(Stream) status
	cuEventCreate   func(e *Event, flags uint32) status
	cuEventDestroy  func(Event) status

	cuStreamBeginCapture              func(s Stream, mode int32) status
	cuStreamEndCapture                func(Stream, *Graph) status
	cuStreamGetCaptureInfo            func(s Stream, state *int32, id *uint64, g *Graph, nodes **Node, count *int) status
	cuStreamUpdateCaptureDependencies func(s Stream, nodes *Node, count int, flags uint32) status
	cuGraphAddChildGraphNode          func(n *Node, g Graph, after *Node, count int, child Graph) status
	cuGraphDestroy                    func(Graph) status
	cuGraphInstantiate                func(x *Executable, g Graph, flags uint64) status
	cuGraphExecDestroy                func(Executable) status

	cuModuleLoadData             func(*Module, *byte) status
	cuModuleUnload               func(Module) status
	cuModuleGetFunction          func(*Function, Module, string) status
	cuFuncGetAttribute           func(*int32, Attribute, Function) status
	cuFuncSetAttribute           func(Function, Attribute, int32) status
	cuLaunchKernelEx             func(c *launchConfig, f Function, args *unsafe.Pointer, extra uintptr) status
	cuOccupancyMaxActiveBlocks   func(blocks *int32, f Function, threads int32, shared int) status
	cuOccupancyMaxActiveClusters func(*int32, Function, *launchConfig) status

	cuTensorMapEncodeTiled func(m *TensorMap, element int32, rank uint32, at Ptr, extents, strides *uint64,
		box, steps *uint32, interleave, swizzle, promotion, fill int32) status
	cuTensorMapEncodeIm2col func(m *TensorMap, element int32, rank uint32, at Ptr, extents, strides *uint64,
		lower, upper *int32, channels, pixels uint32, steps *uint32, interleave, swizzle, promotion, fill int32) status
)

// Those that every step calls, and that must therefore make no garbage.
var (
	cuCtxPushCurrent, cuCtxPopCurrent      dynlib.Quick
	cuMemcpyHtoDAsync, cuMemcpyDtoDAsync   dynlib.Quick
	cuStreamSynchronize, cuStreamWaitEvent dynlib.Quick
	cuEventRecord, cuEventSynchronize      dynlib.Quick
	cuGraphLaunch                          dynlib.Quick
	cuMemcpyDtoHAsync                      dynlib.Quick
)

var symbols = map[string]any{
	"cuInit": &cuInit, "cuDriverGetVersion": &cuDriverGetVersion, "cuGetErrorString": &cuGetErrorString,
	"cuDeviceGetCount": &cuDeviceGetCount, "cuDeviceGet": &cuDeviceGet, "cuDeviceGetName": &cuDeviceGetName,
	"cuDeviceGetAttribute": &cuDeviceGetAttribute, "cuDeviceTotalMem_v2": &cuDeviceTotalMem,
	"cuDevicePrimaryCtxRetain": &cuDevicePrimaryCtxRetain, "cuDevicePrimaryCtxRelease_v2": &cuDevicePrimaryCtxRelease,
	"cuCtxPushCurrent_v2": &cuCtxPushCurrent, "cuCtxPopCurrent_v2": &cuCtxPopCurrent,

	"cuMemAlloc_v2": &cuMemAlloc, "cuMemFree_v2": &cuMemFree, "cuMemGetInfo_v2": &cuMemGetInfo,
	"cuMemHostAlloc": &cuMemHostAlloc, "cuMemFreeHost": &cuMemFreeHost,
	"cuMemcpyHtoDAsync_v2": &cuMemcpyHtoDAsync, "cuMemcpyDtoHAsync_v2": &cuMemcpyDtoHAsync,
	"cuMemcpyDtoDAsync_v2": &cuMemcpyDtoDAsync, "cuMemsetD8Async": &cuMemsetD8Async,

	"cuStreamCreate": &cuStreamCreate, "cuStreamDestroy_v2": &cuStreamDestroy,
	"cuStreamSynchronize": &cuStreamSynchronize, "cuStreamWaitEvent": &cuStreamWaitEvent,
	"cuEventCreate": &cuEventCreate, "cuEventDestroy_v2": &cuEventDestroy,
	"cuEventRecord": &cuEventRecord, "cuEventSynchronize": &cuEventSynchronize,

	"cuStreamBeginCapture_v2": &cuStreamBeginCapture, "cuStreamEndCapture": &cuStreamEndCapture,
	"cuStreamGetCaptureInfo_v2":         &cuStreamGetCaptureInfo,
	"cuStreamUpdateCaptureDependencies": &cuStreamUpdateCaptureDependencies,
	"cuGraphDestroy":                    &cuGraphDestroy, "cuGraphInstantiateWithFlags": &cuGraphInstantiate,
	"cuGraphAddChildGraphNode": &cuGraphAddChildGraphNode,
	"cuGraphLaunch":            &cuGraphLaunch, "cuGraphExecDestroy": &cuGraphExecDestroy,

	"cuModuleLoadData": &cuModuleLoadData, "cuModuleUnload": &cuModuleUnload, "cuModuleGetFunction": &cuModuleGetFunction,
	"cuFuncGetAttribute": &cuFuncGetAttribute, "cuFuncSetAttribute": &cuFuncSetAttribute,
	"cuLaunchKernelEx": &cuLaunchKernelEx, "cuOccupancyMaxActiveClusters": &cuOccupancyMaxActiveClusters,
	"cuOccupancyMaxActiveBlocksPerMultiprocessor": &cuOccupancyMaxActiveBlocks,

	"cuTensorMapEncodeTiled": &cuTensorMapEncodeTiled, "cuTensorMapEncodeIm2col": &cuTensorMapEncodeIm2col,
}

// Init loads and starts the driver, and returns the newest version of CUDA
// that it runs, such as 12080 for 12.8.
func Init() (version int, err error) { return start() }

var start = sync.OnceValues(func() (int, error) {
	lib, err := dynlib.Open(dynlib.Spec{
		Title: "the driver", Names: []string{"libcuda.so.1"}, Advice: "install NVIDIA's driver",
	})
	if err != nil {
		return 0, fmt.Errorf("%w: %w", ErrNoGPU, err)
	}
	if err := lib.Bind(symbols); err != nil {
		return 0, fmt.Errorf("%w; install a driver for CUDA 12 or later", err)
	}
	if s := cuInit(0); s == statusNoDevice || s == statusStubLibrary {
		return 0, fmt.Errorf("%w: %w", ErrNoGPU, s.err("cuInit"))
	} else if s != 0 {
		return 0, s.err("cuInit")
	}
	var version int32
	err = cuDriverGetVersion(&version).err("cuDriverGetVersion")
	if err == nil && version >= ConditionalsSince {
		err = lib.Bind(conditionalSymbols)
	}
	return int(version), err
})

type status int32

const (
	statusOutOfMemory         status = 2
	statusStubLibrary         status = 34
	statusNoDevice            status = 100
	statusOutOfResources      status = 701
	statusCooperativeTooLarge status = 720
	statusInvalidClusterSize  status = 912
)

func quick(f dynlib.Quick, args ...uintptr) status { return status(f.Call(args...)) }

func (s status) err(call string) error {
	if s == 0 {
		return nil
	}
	var text *byte
	cuGetErrorString(s, &text)
	err := fmt.Errorf("%s: %s (CUDA error %d)", call, dynlib.GoString(text), s)
	switch s {
	case statusOutOfMemory:
		return fmt.Errorf("%w: %w", driver.ErrOutOfMemory, err)
	case statusOutOfResources, statusCooperativeTooLarge, statusInvalidClusterSize:
		return fmt.Errorf("%w: %w", driver.ErrDeclined, err)
	default:
		return err
	}
}
