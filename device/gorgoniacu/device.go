//go:build gorgoniacu

package gorgoniacu

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"slices"

	"gorgonia.org/cu"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/device/cuda"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/devices"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// Device is a GPU that Volute shares with the caller. Functions and trainers take
// the embedded device. It is safe for concurrent use.
type Device struct {
	*device.Device
	driver  *cuda.Device
	context cu.CUContext
}

// Open returns the GPU of a context. All of Volute's copies and runs go to stream,
// in order with the caller's own work there; the zero Stream is the default one.
// Close the device, and all that was compiled for it, before destroying either.
func Open(context cu.CUContext, stream cu.Stream) (*Device, error) {
	d := &Device{context: context}
	var gpu cu.Device
	err := d.within(func() (err error) {
		gpu, err = cu.CurrentDevice()
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("the context is not usable: %w", err)
	}
	if d.driver, err = cuda.OpenShared(int(gpu), handle(context), handle(stream)); err != nil {
		return nil, err
	}
	d.Device = (*device.Device)(devices.Share(d.driver, nil))
	return d, nil
}

// handle returns the driver's handle, which each of these types hides in its one field.
func handle[T cu.CUContext | cu.Stream | cu.Function](wrapper T) uintptr {
	return reflect.ValueOf(wrapper).Field(0).Pointer()
}

// within calls f with the context current, and leaves the thread as it was.
func (d *Device) within(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cu.PushCurrentCtx(d.context); err != nil {
		return err
	}
	err := f()
	_, popErr := cu.PopCurrentCtx()
	return errors.Join(err, popErr)
}

// Borrow returns a frozen parameter whose elements are the row-major ones at ptr.
// Kernels read the parameter's node straight from there, and write what it is
// assigned straight to there.
//
// The memory stays the caller's, who may use it on the stream between runs, and
// must not free it while they last. It must start at a multiple of 256 bytes, as
// an allocation does, and overlap no other parameter of the same function.
func (d *Device) Borrow(name string, ptr cu.DevicePtr, dtype tensor.Dtype, shape ...int) (*graph.Parameter, error) {
	v, err := d.variable(ptr, dtype, shape)
	if err != nil {
		return nil, fmt.Errorf("borrowing %q: %w", name, err)
	}
	p := (*graph.Parameter)(variables.NewParameter(name, v, nil))
	p.SetFrozen(true)
	return p, nil
}

func (d *Device) variable(ptr cu.DevicePtr, dtype tensor.Dtype, shape []int) (*variables.Variable, error) {
	t, err := typeOf(dtype, shape)
	if err != nil {
		return nil, err
	}
	err = d.within(func() error {
		size, base, err := ptr.AddressRange()
		if err != nil {
			return fmt.Errorf("%v is not device memory: %w", ptr, err)
		}
		if room := size - int64(ptr-base); room < int64(t.Bytes()) {
			return fmt.Errorf("%v needs %d bytes, but the allocation has %d from %v on", t, t.Bytes(), room, ptr)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	memory, err := d.driver.Borrow(ptr.Uintptr(), t.Bytes())
	if err != nil {
		return nil, err
	}
	return variables.Borrow(t, d.driver, memory), nil
}

func typeOf(dtype tensor.Dtype, shape []int) (ir.Type, error) {
	d, err := tensors.DType(dtype)
	return ir.TypeOf(d, slices.Clone(shape)...), errors.Join(err, ir.Shape(shape).Check())
}
