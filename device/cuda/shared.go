package cuda

import (
	"errors"
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// This file lets other CUDA bindings work with the device, through the driver's
// own handles.

// OpenShared opens a GPU in the caller's CUcontext, with the caller's CUstream as
// its queue. Both must outlive the device, which destroys neither.
func OpenShared(ordinal int, context, stream uintptr) (*Device, error) {
	if context == 0 {
		return nil, errors.New("the context is nil")
	}
	return open(ordinal, func(cu.GPU) (cu.Context, error) { return cu.Borrow(context), nil }, cu.Stream(stream))
}

// Borrow returns size bytes at a CUdeviceptr as a buffer whose Free frees nothing.
func (d *Device) Borrow(address uintptr, size int) (driver.Buffer, error) {
	if address%driver.Alignment != 0 {
		return nil, fmt.Errorf("the address %#x is not a multiple of %d", address, driver.Alignment)
	}
	return &buffer{device: d, ptr: cu.Ptr(address), size: size, borrowed: true}, nil
}

// External is the code of an [ir.External]. The function takes the address of each
// operand, then that of each result, and then the arguments.
type External struct {
	Context, Function uintptr // a CUfunction and the CUcontext that it was loaded in
	Grid, Block       [3]int
	Shared            int
	Arguments         []any
}

func (d *Device) externalCandidates(op ir.External) ([]driver.Candidate, error) {
	code, ok := op.Code.(External)
	if !ok || d.context != cu.Borrow(code.Context) {
		return nil, fmt.Errorf("%s was loaded for another device", op.Label)
	}
	dim := func(extents [3]int) cu.Dim { return cu.Dim{X: extents[0], Y: extents[1], Z: extents[2]} }
	launch := cu.Launch{Grid: dim(code.Grid), Block: dim(code.Block), Shared: code.Shared}
	k := &kernel{record: func(s *stream, m operands) error {
		var addresses []any
		for _, address := range slices.Concat(m.in, m.out) {
			addresses = append(addresses, address)
		}
		if err := s.handle.Launch(cu.Function(code.Function), launch, append(addresses, code.Arguments...)...); err != nil {
			return fmt.Errorf("launching %s: %w", op.Label, err)
		}
		return nil
	}}
	return []driver.Candidate{trusted(d.single("external", 0, func(*builder) *kernel { return k }))}, nil
}
