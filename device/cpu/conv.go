package cpu

import (
	"github.com/volute-ml/volute/device/cpu/internal/conv"
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// filterOperand is the filter's place in ir.Conv and ir.ConvDataGrad.
const filterOperand = 1

func lastExtent(t ir.Type) int { return t.Shape[t.Rank()-1] }

func convMachine[T gemm.Float](d *device) conv.Machine[T] {
	return conv.Machine[T]{Engine: gemm.New[T](d.isa), Pool: d.pool}
}

// convCall is a convolution or one of its gradients.
type convCall struct {
	conv.Shape
	conv.Use
	product matMul // that it is if it is pointwise; it has the rectifier regardless
}

func newConvCall(call driver.Call) convCall {
	var c convCall
	x, y, forward := call.In[0], call.Out[0], ir.MatMul{TransB: true}
	switch op := call.Op.(type) {
	case ir.Conv:
		c.Convolution, c.Stable = op.Convolution, call.IsStable(filterOperand)
		forward.ReLU, forward.Rectifier = op.ReLU, op.Rectifier
	case ir.ConvDataGrad:
		c.Convolution, c.Transposed, c.Stable = op.Convolution, true, call.IsStable(filterOperand)
		x, y = y, x
	case ir.ConvFilterGrad:
		c.Convolution, c.FilterGrad, y = op.Convolution, true, call.In[1]
	}
	c.Batch, c.In, c.Out = x.Shape[0], lastExtent(x), lastExtent(y)

	pixels := x.Shape.Size() / c.In
	switch {
	case c.FilterGrad:
		c.product = matMul{MatMul: ir.MatMul{TransA: true}, m: c.Out, n: c.In, k: pixels, left: 1}
	case c.Transposed:
		c.product = matMul{m: pixels, n: c.In, k: c.Out, right: 1}
	default:
		c.product = matMul{MatMul: forward, m: pixels, n: c.Out, k: c.In, right: 1}
	}
	c.product.batch, c.product.stable = 1, c.Stable
	return c
}

func (d *device) convCandidates(call driver.Call) []driver.Candidate {
	c := newConvCall(call)
	if call.In[0].DType == ir.Float64 {
		return convCandidatesOf[float64](d, c)
	}
	all := convCandidatesOf[float32](d, c)
	if c.Pointwise() {
		all = append(all, productCandidates[float32](d, c.product, false)...)
	}
	return all
}

func convCandidatesOf[T gemm.Float](d *device, c convCall) []driver.Candidate {
	var all []driver.Candidate
	for _, a := range conv.Algorithms(convMachine[T](d), c.Shape, c.Use) {
		offer := candidate(a.Name, a.Name == conv.Direct, func() (*kernel, error) {
			if c.FilterGrad {
				return filterGradKernel(a.FilterGrad()), nil
			}
			return filteringKernel(a.Filtering(), c), nil
		})
		if a.BFloats {
			offer = inBFloats(offer)[0]
		}
		all = append(all, offer)
	}
	return all
}

// filteringKernel prepares a stable filter when it changes, and any other in the
// workspace at each run.
func filteringKernel[T gemm.Float](f conv.Filtering[T], c convCall) *kernel {
	workspace := f.ScratchLen()
	if !c.Stable {
		workspace += f.FilterLen()
	}
	return &kernel{workspace: bytesOf[T](workspace), bind: func(m *memory) (func(), error) {
		work, filter := ir.As[T](m.work), elements[T](m.in, filterOperand)
		prepared := work[f.ScratchLen():workspace]
		var prepare, refresh func()
		if c.Stable {
			data, whenChanged, err := m.packed(filterOperand, f.Layout(), bytesOf[T](f.FilterLen()), func([]byte) { prepare() })
			if err != nil {
				return nil, err
			}
			prepared, refresh = ir.As[T](data), whenChanged
		}
		if prepare = f.Prepare(prepared, filter); refresh == nil {
			refresh = prepare
		}
		run := f.Bind(ir.As[T](m.out[0]), elements[T](m.in, 0), prepared, epilogueOf[T](m, c.product.MatMul), work)
		return func() {
			refresh()
			run()
		}, nil
	}}
}

func filterGradKernel[T gemm.Float](g conv.FilterGrad[T]) *kernel {
	return &kernel{workspace: bytesOf[T](g.ScratchLen()), bind: func(m *memory) (func(), error) {
		return g.Bind(ir.As[T](m.out[0]), elements[T](m.in, 0), elements[T](m.in, 1), ir.As[T](m.work)), nil
	}}
}
