package lower

import (
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// strided returns the op that reads an operand where it lies, and the memory around it. The
// op is nil if it cannot, or if the operand is dense anyway.
func (l *lowerer) strided(op ir.Strider, operand int, v *ir.Value) (ir.Strider, Ref) {
	// A gradient reads what its forward kernel did, even if a dense copy has been made since.
	if l.stridden.Get(v).expr == nil {
		l.stridden.Set(v, l.tensors.Get(v))
	}
	t := l.stridden.Get(v)
	backwards := func(stride int) bool { return stride < 0 }
	if _, dense := inPlace(t); dense || !t.stored() || slices.ContainsFunc(t.view.Strides, backwards) {
		return nil, Ref{}
	}
	size := t.DType.Size()
	place := ir.Place{Shape: t.Shape, Strides: t.view.Strides, Offset: t.view.Offset % (driver.Alignment / size)}
	around := Ref{Buffer: t.buffer, Offset: (t.view.Offset - place.Offset) * size, Type: ir.TypeOf(t.DType, place.Span())}
	return op.ReadingAt(operand, place), around
}

// strides reports whether the device's kernels of op can read at strides.
func (l *lowerer) strides(op ir.Strider) bool {
	_, product := op.(ir.Product)
	return !product || l.stridesFactors
}
