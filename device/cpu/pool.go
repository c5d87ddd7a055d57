package cpu

import (
	"github.com/volute-ml/volute/device/cpu/internal/conv"
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

func (d *device) poolCandidates(op ir.Pooling, backward bool, call driver.Call) []driver.Candidate {
	return []driver.Candidate{candidate("rows", true, func() (*kernel, error) {
		if call.In[0].DType == ir.Float64 {
			return poolKernel[float64](d, op, backward, call.In[0]), nil
		}
		return poolKernel[float32](d, op, backward, call.In[0]), nil
	})}
}

func poolKernel[T gemm.Float](d *device, op ir.Pooling, backward bool, in ir.Type) *kernel {
	p := conv.NewPooling(convMachine[T](d), op, in.Shape[0], lastExtent(in))
	return &kernel{bind: func(m *memory) (func(), error) {
		if backward {
			return p.Backward(ir.As[T](m.out[0]), pooledOf[T](op, m.in)), nil
		}
		return p.Forward(pooledOf[T](op, m.out), ir.As[T](m.in[0])), nil
	}}
}

// pooledOf views a pooled image, and the taps if they follow it.
func pooledOf[T gemm.Float](op ir.Pooling, regions [][]byte) conv.Pooled[T] {
	y := conv.Pooled[T]{Values: ir.As[T](regions[0])}
	switch {
	case len(regions) < 2 || regions[1] == nil:
	case op.TapType() == ir.Uint8:
		y.Argmax = regions[1]
	default:
		y.WideArgmax = ir.As[int32](regions[1])
	}
	return y
}
