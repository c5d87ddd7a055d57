package cl

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/volute-ml/volute/device/internal/dynlib"
)

// Program is compiled OpenCL C.
type Program uintptr

// Compile builds a source. Its error holds the compiler's messages.
func (q Queue) Compile(source, options string) (Program, error) {
	var pins runtime.Pinner
	defer pins.Unpin()
	text := &append([]byte(source), 0)[0]
	pins.Pin(text)
	var s status
	p := api.fromSource(q.context, 1, &text, nil, &s)
	if s != 0 {
		return 0, s.check("making a program")
	}
	return q.build(p, options)
}

// Load builds what [Program.Binary] has returned.
func (q Queue) Load(binary []byte, options string) (Program, error) {
	var pins runtime.Pinner
	defer pins.Unpin()
	data := &binary[0]
	pins.Pin(data)
	size := uintptr(len(binary))
	var s status
	p := api.fromBinary(q.context, 1, &q.device, &size, &data, nil, &s)
	if s != 0 {
		return 0, s.check("loading a program")
	}
	return q.build(p, options)
}

func (q Queue) build(p Program, options string) (Program, error) {
	defer dynlib.KeepSignals()()
	err := api.build(p, 1, &q.device, options, 0, 0).check("compiling")
	if err == nil {
		return p, nil
	}
	defer p.Release()
	info := infoFunc(func(program uintptr, what uint32, size uintptr, value unsafe.Pointer, needed *uintptr) status {
		return api.buildInfo(program, q.device, what, size, value, needed)
	})
	return 0, fmt.Errorf("%w\n%s", err, info.text(uintptr(p), programBuildLog))
}

// Binary returns the program in the driver's own format.
func (p Program) Binary() ([]byte, error) {
	binary := make([]byte, api.programInfo.number(uintptr(p), programBinarySizes))
	if len(binary) == 0 {
		return nil, errors.New("the driver gives no binary")
	}
	var pins runtime.Pinner
	defer pins.Unpin()
	data := &binary[0]
	pins.Pin(data)
	s := api.programInfo(uintptr(p), programBinaries, unsafe.Sizeof(data), unsafe.Pointer(&data), nil)
	return binary, s.check("reading a program")
}

// Release frees the program once its kernels are released.
func (p Program) Release() { api.releaseProgram.Call(uintptr(p)) }

// Kernel is a function of a program, with its own arguments.
type Kernel uintptr

// Kernel returns a new instance of a function.
func (p Program) Kernel(name string) (Kernel, error) {
	var s status
	k := api.createKernel(p, name, &s)
	return k, s.check("finding the kernel " + name)
}

// Set gives an argument its value.
func (k Kernel) Set(index int, value []byte) error {
	var pins runtime.Pinner
	defer pins.Unpin()
	s := api.setArgument.Call(uintptr(k), uintptr(index), uintptr(len(value)), pinned(&pins, &value[0]))
	return status(s).check("passing an argument")
}

// SetMemory makes an argument point to a buffer.
func (k Kernel) SetMemory(index int, m Memory) error {
	return k.Set(index, unsafe.Slice((*byte)(unsafe.Pointer(&m)), unsafe.Sizeof(m)))
}

// Release frees the kernel once its queued runs are done.
func (k Kernel) Release() { api.releaseKernel.Call(uintptr(k)) }
