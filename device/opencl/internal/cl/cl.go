// Package cl binds the part of OpenCL 1.2 that Volute uses, without cgo.
package cl

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"unsafe"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/dynlib"
)

// ErrNoDevice is wrapped by the errors of a machine without a loader, a platform or a device.
var ErrNoDevice = errors.New("no OpenCL device")

// PathVariable names the environment variable that lists folders to find the loader in.
const PathVariable = "VOLUTE_OPENCL_PATH"

// status is the result of a call.
type status int32

const (
	deviceNotFound    status = -1
	allocationFailure status = -4
	outOfHostMemory   status = -6
	groupTooLarge     status = -54
	platformNotFound  status = -1001
)

var statusNames = map[status]string{
	-2:  "the device is not available",
	-3:  "the driver has no compiler",
	-4:  "the device's memory is full",
	-5:  "the device is out of resources, or a kernel has faulted",
	-6:  "the host's memory is full",
	-11: "the build failed",
	-14: "earlier work has failed",
	-36: "the queue is not valid, as after a kernel's fault",
	-42: "the binary is not valid",
	-43: "the build options are not valid",
	-54: "the work-group is too large for the kernel",
	-61: "the buffer's size is not valid",
}

// check returns the error of a call, or nil.
func (s status) check(call string) error {
	if s == 0 {
		return nil
	}
	err := fmt.Errorf("%s: OpenCL error %d", call, s)
	if name, known := statusNames[s]; known {
		err = fmt.Errorf("%w: %s", err, name)
	}
	switch s {
	case allocationFailure, outOfHostMemory:
		return fmt.Errorf("%w: %w", driver.ErrOutOfMemory, err)
	case groupTooLarge: // for the registers that the kernel needs; another candidate may need fewer
		return fmt.Errorf("%w: %w", driver.ErrDeclined, err)
	default:
		return err
	}
}

// infoFunc is the form of the calls that describe an object.
type infoFunc func(object uintptr, what uint32, size uintptr, value unsafe.Pointer, needed *uintptr) status

var api struct {
	platformIDs  func(capacity uint32, ids *uintptr, count *uint32) status
	deviceIDs    func(platform uintptr, kinds uint64, capacity uint32, ids *uintptr, count *uint32) status
	platformInfo infoFunc
	deviceInfo   infoFunc
	programInfo  infoFunc
	buildInfo    func(program, device uintptr, what uint32, size uintptr, value unsafe.Pointer, needed *uintptr) status

	createContext func(properties *uintptr, count uint32, devices *uintptr, notify, data uintptr, s *status) uintptr
	createQueue   func(context, device uintptr, properties uint64, s *status) uintptr
	createBuffer  func(context uintptr, flags uint64, size uintptr, host unsafe.Pointer, s *status) Memory
	fromSource    func(context uintptr, count uint32, texts **byte, lengths *uintptr, s *status) Program
	fromBinary    func(context uintptr, count uint32, devices, lengths *uintptr, binaries **byte, each, s *status) Program
	build         func(program Program, count uint32, devices *uintptr, options string, notify, data uintptr) status
	createKernel  func(program Program, name string, s *status) Kernel

	setArgument, launch, read, write, copy, fill, flush, finish, waitForEvents dynlib.Quick

	releaseContext, releaseQueue, releaseMemory, releaseProgram, releaseKernel, releaseEvent dynlib.Quick
}

// load finds the loader, which leads to the drivers, and returns its path.
var load = sync.OnceValues(func() (string, error) {
	return loadFrom(append(filepath.SplitList(os.Getenv(PathVariable)), dynlib.LoaderPath))
})

func loadFrom(folders []string) (string, error) {
	spec := dynlib.Spec{
		Title:    "the OpenCL loader",
		Names:    []string{"libOpenCL.so.1", "libOpenCL.so"},
		Advice:   "install it (ocl-icd-libopencl1 on Debian and Ubuntu) and your GPU's OpenCL driver",
		Variable: PathVariable,
	}
	switch runtime.GOOS {
	case "windows":
		spec.Names = []string{"OpenCL.dll"}
		spec.Advice = "install your GPU's driver"
	case "darwin":
		spec.Names = []string{"/System/Library/Frameworks/OpenCL.framework/OpenCL", "libOpenCL.1.dylib"}
		spec.Advice = "use a macOS that has the OpenCL framework"
	}
	lib, err := dynlib.OpenIn(folders, spec)
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrNoDevice, err)
	}
	return lib.Path, lib.Bind(map[string]any{
		"clGetPlatformIDs":          &api.platformIDs,
		"clGetDeviceIDs":            &api.deviceIDs,
		"clGetPlatformInfo":         &api.platformInfo,
		"clGetDeviceInfo":           &api.deviceInfo,
		"clGetProgramInfo":          &api.programInfo,
		"clGetProgramBuildInfo":     &api.buildInfo,
		"clCreateContext":           &api.createContext,
		"clCreateCommandQueue":      &api.createQueue,
		"clCreateBuffer":            &api.createBuffer,
		"clCreateProgramWithSource": &api.fromSource,
		"clCreateProgramWithBinary": &api.fromBinary,
		"clBuildProgram":            &api.build,
		"clCreateKernel":            &api.createKernel,
		"clSetKernelArg":            &api.setArgument,
		"clEnqueueNDRangeKernel":    &api.launch,
		"clEnqueueReadBuffer":       &api.read,
		"clEnqueueWriteBuffer":      &api.write,
		"clEnqueueCopyBuffer":       &api.copy,
		"clEnqueueFillBuffer":       &api.fill,
		"clFlush":                   &api.flush,
		"clFinish":                  &api.finish,
		"clWaitForEvents":           &api.waitForEvents,
		"clReleaseEvent":            &api.releaseEvent,
		"clReleaseContext":          &api.releaseContext,
		"clReleaseCommandQueue":     &api.releaseQueue,
		"clReleaseMemObject":        &api.releaseMemory,
		"clReleaseProgram":          &api.releaseProgram,
		"clReleaseKernel":           &api.releaseKernel,
	})
}

// pinned returns an address for a [dynlib.Quick] call.
func pinned[T any](pins *runtime.Pinner, p *T) uintptr {
	pins.Pin(p)
	return uintptr(unsafe.Pointer(p))
}
