package opencl

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

func (b *builder) pool(op ir.Pool, call driver.Call) *kernel {
	var taps ir.Type
	if len(call.Out) > 1 {
		taps = call.Out[1]
	}
	l, extents := b.pooling("pool", op.Pooling, call, taps)
	return &kernel{record: func(r *recorder, m operands) {
		var argmax address
		if taps.Present() {
			argmax = m.out[1]
		}
		r.start(l, m.in[0], m.out[0], argmax, extents)
	}}
}

func (b *builder) poolGrad(op ir.PoolGrad, call driver.Call) *kernel {
	l, extents := b.pooling("pool_grad", op.Pooling, call, call.In[1])
	return &kernel{record: func(r *recorder, m operands) { r.start(l, m.in[0], m.out[0], m.in[1], extents) }}
}

// pooling returns a launch from pool.cl, and its Extents.
func (b *builder) pooling(entry string, p ir.Pooling, call driver.Call, taps ir.Type) (launch, []byte) {
	from, to := call.In[0], call.Out[0]
	ix := indexerFor(from, to)
	channels := to.Shape[to.Rank()-1]
	vector := vectorWidth(channels)
	defines := macros{"T": to.DType, "W": to.DType.Compute(), "I": ix.dtype, "V": vector, "MAX": p.Fn == ir.Max, "TAP": ir.Uint8}
	if taps.Present() {
		defines["TAP"] = taps.DType
	}
	w := p.In3D()
	for axis := range ir.MaxSpatial {
		defines[fmt.Sprint("KERNEL_", axis)] = w.Kernel[axis]
		defines[fmt.Sprint("STRIDE_", axis)] = w.Stride[axis]
		defines[fmt.Sprint("DILATION_", axis)] = w.Dilation[axis]
		defines[fmt.Sprint("BEFORE_", axis)] = w.Before[axis]
	}
	count := to.Shape.Size() / vector
	output := w.Output()
	extents := slices.Concat(ix.divisors(w.Input[:]...), ix.divisors(output[:]...), ix.divisors(channels/vector), ix.numbers(count))
	return b.each(b.file("pool.cl", defines), entry, count, w.Taps()*vector), extents
}
