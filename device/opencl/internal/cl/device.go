package cl

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/volute-ml/volute/device/internal/dynlib"
)

// Device is a processor that a platform offers, with its limits.
type Device struct {
	Name, Platform, Driver string
	Language               string // such as "OpenCL C 1.2"
	Loader                 string // the library's path
	IsGPU                  bool

	Units         int // compute units
	MaxThreads    int // in a work-group
	LocalMemory   int // bytes for a work-group
	Memory        int
	MaxBuffer     int
	MaxParameters int // bytes for a kernel

	HasFloat64     bool
	DividesExactly bool // whether float32 division and roots can be correctly rounded
	IsBigEndian    bool

	id, platform uintptr
}

// What the info calls can be asked, under OpenCL's names.
const (
	platformVersion         = 0x0901
	platformName            = 0x0902
	deviceType              = 0x1000
	deviceMaxComputeUnits   = 0x1002
	deviceMaxWorkGroupSize  = 0x1004
	deviceMaxWorkItemSizes  = 0x1005
	deviceMaxMemAllocSize   = 0x1010
	deviceMaxParameterSize  = 0x1017
	deviceSingleFPConfig    = 0x101b
	deviceGlobalMemSize     = 0x101f
	deviceLocalMemSize      = 0x1023
	deviceEndianLittle      = 0x1026
	deviceName              = 0x102b
	driverVersion           = 0x102d
	deviceExtensions        = 0x1030
	deviceOpenCLCVersion    = 0x103d
	programBinarySizes      = 0x1165
	programBinaries         = 0x1166
	programBuildLog         = 0x1183
	typeGPU                 = 1 << 2
	typeAll                 = 0xffffffff
	correctlyRoundedDivSqrt = 1 << 7
)

// bytes returns an answer, or nothing if there is none.
func (f infoFunc) bytes(object uintptr, what uint32) []byte {
	var size uintptr
	if f(object, what, 0, nil, &size) != 0 || size == 0 {
		return nil
	}
	value := make([]byte, size)
	if f(object, what, size, unsafe.Pointer(&value[0]), nil) != 0 {
		return nil
	}
	return value
}

func (f infoFunc) text(object uintptr, what uint32) string {
	return strings.Trim(string(f.bytes(object, what)), "\x00 \n")
}

// number returns an integer of any width, or the first of a list of sizes.
func (f infoFunc) number(object uintptr, what uint32) int {
	var value [8]byte
	copy(value[:], f.bytes(object, what))
	return int(binary.LittleEndian.Uint64(value[:]))
}

// Devices returns those of all platforms, GPUs first. There is at least one, or an error.
var Devices = sync.OnceValues(func() ([]Device, error) {
	defer dynlib.KeepSignals()()
	loader, err := load()
	if err != nil {
		return nil, err
	}
	platforms, s := list(api.platformIDs)
	if s != 0 && s != platformNotFound {
		return nil, s.check("listing platforms")
	}
	if len(platforms) == 0 {
		return nil, fmt.Errorf("%w: %s finds no platform; install your GPU's OpenCL driver", ErrNoDevice, loader)
	}
	var gpus, others []Device
	var failure error
	for _, platform := range platforms {
		ids, s := list(func(capacity uint32, ids *uintptr, count *uint32) status {
			return api.deviceIDs(platform, typeAll, capacity, ids, count)
		})
		if s != deviceNotFound {
			failure = cmp.Or(failure, s.check("listing devices"))
		}
		for _, id := range ids {
			d := describe(platform, id)
			d.Loader = loader
			if d.IsGPU {
				gpus = append(gpus, d)
			} else {
				others = append(others, d)
			}
		}
	}
	if len(gpus)+len(others) == 0 {
		name := api.platformInfo.text(platforms[0], platformName)
		return nil, cmp.Or(failure, fmt.Errorf("%w: the platform %q offers none", ErrNoDevice, name))
	}
	return slices.Concat(gpus, others), nil
})

func list(get func(capacity uint32, ids *uintptr, count *uint32) status) ([]uintptr, status) {
	var count uint32
	if s := get(0, nil, &count); s != 0 || count == 0 {
		return nil, s
	}
	ids := make([]uintptr, count)
	if s := get(count, &ids[0], nil); s != 0 {
		return nil, s
	}
	return ids, 0
}

func describe(platform, id uintptr) Device {
	info := api.deviceInfo
	return Device{
		Name:           info.text(id, deviceName),
		Platform:       api.platformInfo.text(platform, platformName) + ", " + api.platformInfo.text(platform, platformVersion),
		Driver:         info.text(id, driverVersion),
		Language:       info.text(id, deviceOpenCLCVersion),
		IsGPU:          info.number(id, deviceType)&typeGPU != 0,
		Units:          max(info.number(id, deviceMaxComputeUnits), 1),
		MaxThreads:     min(info.number(id, deviceMaxWorkGroupSize), info.number(id, deviceMaxWorkItemSizes)),
		LocalMemory:    info.number(id, deviceLocalMemSize),
		Memory:         info.number(id, deviceGlobalMemSize),
		MaxBuffer:      info.number(id, deviceMaxMemAllocSize),
		MaxParameters:  info.number(id, deviceMaxParameterSize),
		HasFloat64:     slices.Contains(strings.Fields(info.text(id, deviceExtensions)), "cl_khr_fp64"),
		DividesExactly: info.number(id, deviceSingleFPConfig)&correctlyRoundedDivSqrt != 0,
		IsBigEndian:    info.number(id, deviceEndianLittle) == 0,
		id:             id,
		platform:       platform,
	}
}
