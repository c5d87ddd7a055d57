package fakedevice

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// checkStep holds a step to what package driver promises a device.
func checkStep(s driver.Step) error {
	call := s.Kernel.(kernel).call
	_, ctc := call.Op.(ir.CTC)
	types, regions := slices.Concat(call.In, call.Out), slices.Concat(s.In, s.Out)
	for i, t := range types {
		r := regions[i]
		if t.DType != ir.Opaque && (r.Size != t.Bytes() || r.Size == 0 && t.Present() && !ctc) || r.Offset%driver.Alignment != 0 {
			return fmt.Errorf("%s: a %v has %d bytes at offset %d", call.Op.Name(), t, r.Size, r.Offset)
		}
	}
	if s.Workspace.Size < s.Kernel.Workspace() {
		return fmt.Errorf("%s: the workspace is too small", call.Op.Name())
	}
	written := append(slices.Clone(s.Out), s.Workspace)
	for result, w := range written {
		for operand, r := range s.In {
			if overlap(w, r) && (w != r || !inPlace(call.Op, operand, result)) {
				return fmt.Errorf("%s: result %d overlaps operand %d", call.Op.Name(), result, operand)
			}
		}
		if slices.ContainsFunc(written[:result], func(r driver.Region) bool { return overlap(w, r) }) {
			return fmt.Errorf("%s: result %d overlaps another", call.Op.Name(), result)
		}
	}
	return nil
}

func overlap(a, b driver.Region) bool {
	return a.Buffer == b.Buffer && max(a.Offset, b.Offset) < min(a.Offset+a.Size, b.Offset+b.Size)
}

// inPlace reports whether an operand is read only by the loop that writes a
// result, and only where it writes.
func inPlace(op ir.Kernel, operand, result int) bool {
	fused, ok := op.(ir.Fused)
	for _, l := range fused.Loops {
		for _, instr := range l.Body {
			if load := instr.Access; instr.Fn == ir.Load && load.Operand == operand {
				ok = ok && slices.ContainsFunc(l.Stores, func(s ir.Store) bool {
					return s.Access.Operand == result && s.Access.Offset == load.Offset && slices.Equal(s.Access.Strides, load.Strides)
				})
			}
		}
	}
	return ok
}
