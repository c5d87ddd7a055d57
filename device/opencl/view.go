package opencl

import (
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// This file describes matrix products and convolutions alike: as products of matrices
// whose elements lie scattered in the operands. The types mirror those of product.cl.

// axisKind says what the digits of an index are, most significant first.
type axisKind string

const (
	single axisKind = "SINGLE" // one
	pixels axisKind = "PIXELS" // an image, and a place on each spatial axis
	taps   axisKind = "TAPS"   // a place on each spatial axis, and a channel
)

// axis is one side of a matrix.
type axis struct {
	kind    axisKind
	extents []int // of all digits but the first
	strides []int // of all digits
	moves   []int // how far each spatial digit moves through the image
}

func strided(stride int) axis { return axis{kind: single, strides: []int{stride}} }

// matrix locates the elements of a factor, or the rows of a result.
type matrix struct {
	outer, depth       axis
	alongDepth         bool // whether neighbours in memory lie along the depth
	start, batchStride int
	// With pixels on an axis, an element is zero unless its place lies within the image.
	corner, image []int
}

// product is batch times c[m,n] = a[m,k]·b[k,n].
type product struct {
	a, b, c        matrix
	batch, m, n, k int
}

// products is what a call computes.
type products struct {
	parts    []product // which differ only in their numbers, and write apart
	rank     int       // spatial axes, at least 1
	vector   int       // neighbours that can always be moved together
	dtype    ir.DType
	epilogue bool // whether the call has operands for a bias and a residual
	relu     bool
	swapped  bool // whether a is the second operand and b the first
	csource.Indexer
}

// productsIn describes a call of a matrix product, a convolution or one of its gradients.
func productsIn(call driver.Call) products {
	switch op := call.Op.(type) {
	case ir.Conv:
		return convOf(op, call)
	case ir.ConvDataGrad:
		return dataGradOf(op, call)
	case ir.ConvFilterGrad:
		return filterGradOf(op, call)
	default:
		return matmulOf(op.(ir.MatMul), call)
	}
}

func newProducts(call driver.Call, rank, vector int, parts ...product) products {
	return products{
		parts:   parts,
		rank:    rank,
		vector:  vector,
		dtype:   call.Out[0].DType,
		Indexer: csource.IndexerFor(call.In[0], call.In[1], call.Out[0]),
	}
}

// dense returns a matrix whose rows follow one another.
func dense(outer, depth int, alongDepth bool) matrix {
	if alongDepth {
		return matrix{outer: strided(depth), depth: strided(1), alongDepth: true, batchStride: outer * depth}
	}
	return matrix{outer: strided(1), depth: strided(outer), batchStride: outer * depth}
}

func matmulOf(op ir.MatMul, call driver.Call) products {
	a, b := call.In[0].Shape, call.In[1].Shape
	batch, m, n, k := op.Dims(a, b)
	p := newProducts(call, 1, vectorWidth(a[len(a)-1], b[len(b)-1], n), product{
		a:     dense(m, k, !op.TransA),
		b:     dense(n, k, op.TransB),
		c:     dense(m, n, true),
		batch: batch, m: m, n: n, k: k,
	})
	p.epilogue = true
	p.relu = op.ReLU
	return p
}

// convolution is a convolution's geometry. A group is a product of the batch.
type convolution struct {
	ir.Convolution
	x, filter, y ir.Shape
	in, out      int // channels of a group
}

func convolutionOf(c ir.Convolution, x, filter, y ir.Type) convolution {
	return convolution{
		Convolution: c,
		x:           x.Shape,
		filter:      filter.Shape,
		y:           y.Shape,
		in:          filter.Shape[c.Rank+1],
		out:         filter.Shape[0] / c.Groups,
	}
}

func (c convolution) spatial(values []int) []int { return values[1 : c.Rank+1] }

func (c convolution) products(call driver.Call, parts ...product) products {
	return newProducts(call, c.Rank, vectorWidth(c.in, c.out), parts...)
}

// windows slide over an image, along each spatial axis.
type windows struct{ places, stride, kernel, dilation, corner []int }

// patches returns the matrix of an image's windows, with a row for each and the taps of
// one group's channels as its depth.
func (c convolution) patches(image ir.Shape, s windows) matrix {
	strides := image.Strides()
	channels := image[c.Rank+1] / c.Groups
	m := matrix{
		outer:       axis{kind: pixels, extents: s.places, strides: []int{strides[0]}, moves: s.stride},
		depth:       axis{kind: taps, extents: append(slices.Clone(s.kernel[1:]), channels), moves: s.dilation},
		alongDepth:  true,
		batchStride: channels,
		corner:      s.corner,
		image:       c.spatial(image),
	}
	for i, stride := range c.spatial(strides) {
		m.outer.strides = append(m.outer.strides, s.stride[i]*stride)
		m.depth.strides = append(m.depth.strides, s.dilation[i]*stride)
		m.start += s.corner[i] * stride
	}
	m.depth.strides = append(m.depth.strides, 1)
	return m
}

func (c convolution) inputPatches() matrix {
	s := windows{places: c.spatial(c.y), stride: c.Stride[:c.Rank], kernel: c.Kernel[:c.Rank], dilation: c.Dilation[:c.Rank]}
	for _, before := range c.Before[:c.Rank] {
		s.corner = append(s.corner, -before)
	}
	return c.patches(c.x, s)
}

func (c convolution) outputPixels() int { return c.y[:c.Rank+1].Size() }

func convOf(op ir.Conv, call driver.Call) products {
	c := convolutionOf(op.Convolution, call.In[0], call.In[1], call.Out[0])
	depth := c.Taps() * c.in
	p := c.products(call, product{
		a:     c.inputPatches(),
		b:     dense(c.out, depth, true),
		c:     matrix{outer: strided(c.Groups * c.out), batchStride: c.out},
		batch: c.Groups, m: c.outputPixels(), n: c.out, k: depth,
	})
	p.epilogue = true
	p.relu = op.ReLU
	return p
}

func filterGradOf(op ir.ConvFilterGrad, call driver.Call) products {
	c := convolutionOf(op.Convolution, call.In[0], call.Out[0], call.In[1])
	patches := c.inputPatches()
	patches.outer, patches.depth = patches.depth, patches.outer
	patches.alongDepth = false
	width := c.Taps() * c.in
	p := c.products(call, product{
		a:     matrix{outer: strided(1), depth: strided(c.Groups * c.out), batchStride: c.out},
		b:     patches,
		c:     dense(c.out, width, true),
		batch: c.Groups, m: c.out, n: width, k: c.outputPixels(),
	})
	p.swapped = true
	return p
}

// dataGradOf has a product for each phase: the input pixels that lie whole strides apart,
// and so meet the same taps.
func dataGradOf(op ir.ConvDataGrad, call driver.Call) products {
	c := convolutionOf(op.Convolution, call.Out[0], call.In[1], call.In[0])
	phases := make(ir.Shape, c.Rank)
	for i := range phases {
		phases[i] = min(c.Stride[i], c.Input[i])
	}
	var parts []product
	for number := range phases.Size() {
		first := make([]int, c.Rank)
		for i, stride := range phases.Strides() {
			first[i] = number / stride % phases[i]
		}
		parts = append(parts, c.phase(first))
	}
	return c.products(call, parts...)
}

// phase returns the data gradient of the phase with a first pixel.
func (c convolution) phase(first []int) product {
	xStrides, filterStrides := c.x.Strides(), c.filter.Strides()
	var s windows
	filter := matrix{outer: strided(1), depth: axis{kind: taps}, batchStride: c.out * filterStrides[0]}
	result := matrix{outer: axis{kind: pixels, strides: []int{xStrides[0]}}, batchStride: c.in}
	for i, pixel := range first {
		stride, dilation := c.Stride[i], c.Dilation[i]
		padded := pixel + c.Before[i]
		var met []int // taps, which are evenly spaced
		for tap := range c.Kernel[i] {
			if (padded-tap*dilation)%stride == 0 {
				met = append(met, tap)
			}
		}
		firstTap, spacing := 0, 0
		if len(met) > 0 {
			firstTap = met[0]
		}
		if len(met) > 1 {
			spacing = met[1] - met[0]
		}
		s.places = append(s.places, intmath.CeilDiv(c.Input[i]-pixel, stride))
		s.stride = append(s.stride, 1)
		s.kernel = append(s.kernel, len(met))
		s.dilation = append(s.dilation, -spacing*dilation/stride)
		s.corner = append(s.corner, (padded-firstTap*dilation)/stride)
		filter.start += firstTap * filterStrides[i+1]
		filter.depth.strides = append(filter.depth.strides, spacing*filterStrides[i+1])
		result.start += pixel * xStrides[i+1]
		result.outer.strides = append(result.outer.strides, stride*xStrides[i+1])
	}
	patches := c.patches(c.y, s)
	filter.depth.extents = patches.depth.extents
	filter.depth.strides = append(filter.depth.strides, filterStrides[0])
	result.outer.extents = s.places
	return product{
		a: patches, b: filter, c: result,
		batch: c.Groups, m: c.x[0] * ir.Shape(s.places).Size(), n: c.in, k: ir.Shape(s.kernel).Size() * c.out,
	}
}

// padded returns a list with zeros added up to a length.
func padded(list []int, length int) []int { return slices.Concat(list, make([]int, length-len(list))) }

func (p products) axisBytes(a axis) []byte {
	return slices.Concat(
		p.Divisors(padded(a.extents, p.rank)...),
		p.Numbers(padded(a.strides, p.rank+1)...),
		p.Numbers(padded(a.moves, p.rank)...))
}

func (p products) matrixBytes(m matrix) []byte {
	return slices.Concat(
		p.axisBytes(m.outer),
		p.axisBytes(m.depth),
		p.Numbers(m.start, m.batchStride),
		p.Numbers(padded(m.corner, p.rank)...),
		p.Numbers(padded(m.image, p.rank)...))
}

// vectorWidth returns the most elements, up to four, that divide all the extents.
func vectorWidth(extents ...int) int {
	width := 4
	for slices.ContainsFunc(extents, func(n int) bool { return n%width != 0 }) {
		width /= 2
	}
	return width
}
