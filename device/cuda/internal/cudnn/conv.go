package cudnn

import (
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// Direction says which of a convolution's three tensors is computed.
type Direction uint8

// The directions.
const (
	Forward Direction = iota
	DataGrad
	FilterGrad
)

// Conv is a convolution over channels-last tensors, from In channels to Out.
// It is comparable, and holds all that an execution plan depends on.
type Conv struct {
	ir.Convolution
	Direction            Direction
	DType                ir.DType
	Batch, In, Out       int
	Bias, Residual, ReLU bool // of Forward alone
}

// ConvOperands are the addresses of a convolution's tensors, or those of their
// gradients.
type ConvOperands struct{ X, Filter, Y, Bias, Residual, Workspace cu.Ptr }

// The tensors' identifiers. Intermediate results follow.
const (
	idX = iota + 1
	idFilter
	idY
	idBias
	idResidual
	idVirtual
)

// planar gives a convolution at least the two spatial axes that the library
// needs.
func (c Conv) planar() Conv {
	if c.Rank == 1 {
		lift := func(a [ir.MaxSpatial]int, fill int) [ir.MaxSpatial]int { return [ir.MaxSpatial]int{fill, a[0]} }
		c.Window = ir.Window{
			Rank: 2, Input: lift(c.Input, 1), Kernel: lift(c.Kernel, 1), Stride: lift(c.Stride, 1),
			Dilation: lift(c.Dilation, 1), Before: lift(c.Before, 0), After: lift(c.After, 0),
		}
	}
	return c
}

// tensor describes [outer, spatial…, channels], which the library lists as
// [outer, channels, spatial…].
func (c Conv) tensor(s *scope, id, outer int, spatial [ir.MaxSpatial]int, channels int) descriptor {
	shape := ir.Shape(slices.Concat([]int{outer}, spatial[:c.Rank], []int{channels}))
	channelsSecond := func(a []int) []int { return slices.Concat(a[:1], a[c.Rank+1:], a[1:c.Rank+1]) }
	d := c.DType
	if id >= idVirtual {
		d = d.Compute()
	}
	return s.describe(kindTensor,
		with(tensorDataType, typeDataType, dataTypes[d]),
		with(tensorExtents, typeInt64, channelsSecond(shape)...),
		with(tensorStrides, typeInt64, channelsSecond(shape.Strides())...),
		with(tensorID, typeInt64, id),
		with(tensorAlignment, typeInt64, min(driver.Alignment, 32)),
		with(tensorVirtual, typeBool, id >= idVirtual))
}

// operations describes the convolution and then its epilogue.
func (c Conv) operations(s *scope) []descriptor {
	const add, relu = 0, 100
	c = c.planar()
	result := func(id int) descriptor { return c.tensor(s, id, c.Batch, c.Output(), c.Out) }
	type pointwise struct {
		mode  int32
		other descriptor
	}
	var epilogue []pointwise
	if c.Residual {
		epilogue = append(epilogue, pointwise{add, result(idResidual)})
	}
	if c.Bias {
		epilogue = append(epilogue, pointwise{add, c.tensor(s, idBias, 1, [...]int{1, 1, 1}, c.Out)})
	}
	if c.ReLU {
		epilogue = append(epilogue, pointwise{mode: relu})
	}
	stages := make([]descriptor, len(epilogue), len(epilogue)+1)
	for i := range stages {
		stages[i] = result(idVirtual + i)
	}
	stages = append(stages, result(idY))

	ops := []descriptor{c.convolve(s, stages[0])}
	for i, p := range epilogue {
		mode := s.describe(kindPointwise,
			with(pointwiseMode, typePointwiseMode, p.mode), with(pointwiseMath, typeDataType, dataTypes[c.DType.Compute()]))
		settings := []setting{
			with(pointwiseOpMode, typeDescriptor, mode),
			with(pointwiseOpX, typeDescriptor, stages[i]), with(pointwiseOpY, typeDescriptor, stages[i+1]),
		}
		if p.other != 0 {
			settings = append(settings, with(pointwiseOpB, typeDescriptor, p.other))
		}
		ops = append(ops, s.describe(kindPointwiseOp, settings...))
	}
	return ops
}

// directions holds each direction's kind of operation and its attributes.
var directions = [...]struct {
	kind                                kind
	alpha, beta, geometry, x, filter, y attribute
}{
	Forward:    {kindForwardOp, 700, 701, 702, 704, 703, 705},
	DataGrad:   {kindDataGradOp, 706, 707, 708, 710, 709, 711},
	FilterGrad: {kindFilterGradOp, 712, 713, 714, 716, 715, 717},
}

func (c Conv) convolve(s *scope, y descriptor) descriptor {
	const crossCorrelation = 1
	geometry := s.describe(kindConvolution,
		with(convolutionMath, typeDataType, dataTypes[c.DType.Compute()]),
		with(convolutionMode, typeConvolutionMode, int32(crossCorrelation)),
		with(convolutionRank, typeInt64, c.Rank),
		with(convolutionStrides, typeInt64, c.Stride[:c.Rank]...),
		with(convolutionDilations, typeInt64, c.Dilation[:c.Rank]...),
		with(convolutionBefore, typeInt64, c.Before[:c.Rank]...),
		with(convolutionAfter, typeInt64, c.After[:c.Rank]...))
	scale := func(a attribute, v float64) setting {
		if c.DType == ir.Float64 {
			return with(a, typeDouble, v)
		}
		return with(a, typeFloat, float32(v))
	}
	d := directions[c.Direction]
	return s.describe(d.kind, scale(d.alpha, 1), scale(d.beta, 0),
		with(d.geometry, typeDescriptor, geometry),
		with(d.x, typeDescriptor, c.tensor(s, idX, c.Batch, c.Input, c.In)),
		with(d.filter, typeDescriptor, c.tensor(s, idFilter, c.Out, c.Kernel, c.In/c.Groups)),
		with(d.y, typeDescriptor, y))
}
