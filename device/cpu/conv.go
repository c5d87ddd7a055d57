package cpu

import (
	"fmt"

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
	relu    bool
	product matMul // that it is, if it is pointwise
}

func newConvCall(call driver.Call) convCall {
	var c convCall
	x, y := call.In[0], call.Out[0]
	switch op := call.Op.(type) {
	case ir.Conv:
		c.Convolution, c.relu, c.Stable = op.Convolution, op.ReLU, call.IsStable(filterOperand)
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
		c.product = matMul{MatMul: ir.MatMul{TransB: true, ReLU: c.relu}, m: pixels, n: c.Out, k: c.In, right: 1}
	}
	c.product.batch, c.product.stable = 1, c.Stable
	return c
}

func (d *device) convCandidates(call driver.Call) []driver.Candidate {
	c := newConvCall(call)
	if call.In[0].DType == ir.Float64 {
		return []driver.Candidate{convCandidate[float64](d, c, conv.NoTile)}
	}
	var all []driver.Candidate
	for _, tile := range conv.Tiles(convMachine[float32](d), c.Shape, c.Use) {
		all = append(all, convCandidate[float32](d, c, tile))
	}
	if c.Pointwise() {
		all = append(all, d.matMulCandidate(c.product, ir.Float32, false))
	}
	return all
}

// convCandidate offers Winograd's algorithm for a tile size, or the direct one.
func convCandidate[T gemm.Float](d *device, c convCall, tile int) driver.Candidate {
	name := "direct"
	if tile != conv.NoTile {
		name = fmt.Sprintf("winograd-%dx%[1]d", tile)
	}
	return candidate(name, tile == conv.NoTile, func() (*kernel, error) {
		switch m := convMachine[T](d); {
		case c.FilterGrad && tile == conv.NoTile:
			return filterGradKernel(conv.DirectGrad(m, c.Shape)), nil
		case c.FilterGrad:
			return filterGradKernel(conv.WinogradGrad(m, c.Shape, tile)), nil
		case tile == conv.NoTile:
			return filteringKernel(conv.Direct(m, c.Shape, c.Transposed), c), nil
		default:
			return filteringKernel(conv.Winograd(m, c.Shape, c.Transposed, tile), c), nil
		}
	})
}

// filteringKernel prepares a stable filter when it changes, and any other in the
// workspace at each run.
func filteringKernel[T gemm.Float](f conv.Filtering[T], c convCall) *kernel {
	workspace := f.ScratchLen()
	if !c.Stable {
		workspace += f.FilterLen()
	}
	return &kernel{workspace: bytesOf[T](workspace), bind: func(m *memory) (func(), error) {
		work, filter := ir.As[T](m.work), floats[T](m.in, filterOperand)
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
		run := f.Bind(ir.As[T](m.out[0]), floats[T](m.in, 0), prepared, epilogueOf[T](m, c.relu), work)
		return func() {
			refresh()
			run()
		}, nil
	}}
}

func filterGradKernel[T gemm.Float](g conv.FilterGrad[T]) *kernel {
	return &kernel{workspace: bytesOf[T](g.ScratchLen()), bind: func(m *memory) (func(), error) {
		return g.Bind(ir.As[T](m.out[0]), floats[T](m.in, 0), floats[T](m.in, 1), ir.As[T](m.work)), nil
	}}
}
