package cuda

import (
	"fmt"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cudnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// asConv returns a linear layer's product, or one of its gradients, as that of a
// convolution with a window of one pixel.
func (p matmul) asConv() (c convolution, ok bool) {
	one := [ir.MaxSpatial]int{1}
	c.Window = ir.Window{Rank: 1, Input: one, Kernel: one, Stride: one, Dilation: one}
	c.Groups = 1
	c.DType = p.In
	c.Bias, c.Residual, c.ReLU = p.epilogue.bias, p.epilogue.residual, p.epilogue.relu
	switch {
	case p.Batch != 1:
		return c, false
	case p.TransA:
		c.Direction = cudnn.FilterGrad
		c.Batch, c.In, c.Out = p.K, p.N, p.M
		c.x, c.filter, c.y = p.b, p.out, p.a
		c.gradientFirst = true
		return c, !p.TransB && p.epilogue == epilogue{}
	case p.TransB:
		c.Direction = cudnn.Forward
		c.Batch, c.In, c.Out = p.M, p.K, p.N
		c.x, c.filter, c.y = p.a, p.b, p.out
	default:
		c.Direction = cudnn.DataGrad
		c.Batch, c.In, c.Out = p.M, p.N, p.K
		c.x, c.filter, c.y = p.out, p.b, p.a
	}
	return c, true
}

// convolvingCandidates lists our convolutions' kernels that can compute a product.
func (d *Device) convolvingCandidates(p matmul) []driver.Candidate {
	const repaysPacking = 1 << 28 // multiplications
	c, ok := p.asConv()
	if !ok {
		return nil
	}
	candidates := append(d.streamedCandidates(c), d.splitCandidates(c)...)
	if c.Batch*c.In*c.Out >= repaysPacking {
		candidates = append(candidates, d.twofoldCandidates(c)...)
	}
	return candidates
}

// asMatmul returns a convolution with a window of one pixel as a product without the
// epilogue. It takes a filter gradient's operands in the other order.
func (c convolution) asMatmul() (p matmul, ok bool) {
	pixels := c.y.Shape.Size() / c.Out
	x := ir.TypeOf(c.DType, pixels, c.In)
	filter := ir.TypeOf(c.DType, c.Out, c.In)
	y := ir.TypeOf(c.DType, pixels, c.Out)
	productOf := func(op ir.MatMul, a, b, out ir.Type) matmul {
		return matmulOf(ir.StridedMatMul{Product: op}, driver.Call{In: []ir.Type{a, b, {}, {}}, Out: []ir.Type{out}})
	}
	switch c.Direction {
	case cudnn.Forward:
		p = productOf(ir.MatMul{TransB: true}, x, filter, y)
	case cudnn.DataGrad:
		p = productOf(ir.MatMul{}, y, filter, x)
	case cudnn.FilterGrad:
		p = productOf(ir.MatMul{TransA: true}, y, x, filter)
	}
	return p, c.Groups == 1 && c.isPointwise()
}

// pointwiseCandidates lists cuBLASLt's algorithms for a convolution that is a product.
func (d *Device) pointwiseCandidates(c convolution) []driver.Candidate {
	p, ok := c.asMatmul()
	if !ok {
		return nil
	}
	var candidates []driver.Candidate
	ranked := func(name string, notes driver.Notes, p matmul) {
		for rank := range gemmRanks {
			build := func(b *builder) (*kernel, error) { return b.pointwiseConv(c, p, rank) }
			candidates = append(candidates, d.fallible(fmt.Sprint(name, rank), notes, build))
		}
	}
	if c.DType == ir.Float32 && d.gpu.Major >= 8 {
		rounded := p
		rounded.TF32 = true
		ranked("cublas-tf32/", driver.TF32, rounded)
	}
	ranked("cublas/", 0, p)
	return candidates
}

func (b *builder) pointwiseConv(c convolution, p matmul, rank int) (*kernel, error) {
	var after epilogue
	if c.ReLU {
		after = c.epilogue() // the ReLU needs a pass anyway
	} else {
		p.epilogue = c.epilogue()
	}
	product, err := b.blasMatmul(p, rank)
	if err != nil {
		return nil, err
	}
	if c.Direction != cudnn.FilterGrad {
		return b.framed(product, unframed(p.a), unframed(p.b), unframed(p.out), after), nil
	}
	return &kernel{workspace: product.workspace, record: func(s *stream, m operands) error {
		return product.record(s, operands{[]cu.Ptr{m.in[1], m.in[0]}, m.out, m.workspace})
	}}, nil
}
