package cell

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// Fusing says how to fuse.
type Fusing struct {
	// Describe lowers a body for one row.
	Describe func(row *ir.Body) *ir.RowStep
	// OnCores is as in [Trimming]. Such a device does better to leave convolutions and running
	// totals to their own kernels.
	OnCores bool
}

// Fuse returns a scan as one kernel on the same operands, or why it cannot be one. The body
// has been optimized, but its products have no epilogues.
func Fuse(op ir.Scan, how Fusing) (ir.Kernel, error) {
	switch {
	case op.Carried == 0:
		return nil, errors.New("it has no state")
	case slices.ContainsFunc(slices.Concat(op.Body.In, op.Body.Out), isEmpty):
		return nil, errors.New("a state or sequence is empty")
	}
	step := op
	if op.Stops {
		var err error
		if step, err = withOwnConditions(op); err != nil {
			return nil, err
		}
	}
	o := whole(step)
	r, err := o.rows(how)
	if err != nil {
		return nil, err
	}
	windowed := open(step)
	if finer, _ := windowed.rows(how); finer.extents.Size() > r.extents.Size() {
		o, r = windowed, finer
	}
	if op.Stops && len(r.extents) == 0 && hasBatch(op) {
		return nil, errRowsMeet
	}
	image, err := imageOf(o.Scan, r)
	if err != nil {
		return nil, err
	}
	row, err := oneRow(o.Scan, r)
	if err != nil {
		return nil, err
	}
	op.Unfused = "its kernels are faster one by one"
	fused := ir.FusedScan{Step: how.Describe(row), Rows: r.extents, Scan: op}
	fused.Step.States = o.Carried
	fused.Step.Sequences = o.Sliced
	for i, w := range o.inputs {
		step := 0
		if i >= o.Carried && i < o.Shared() {
			step = op.Body.In[w.tensor].Shape.Size()
		}
		fused.Ports = append(fused.Ports, r.port(o.Body.In[i], w, step))
	}
	for i, w := range o.outputs {
		step := 0
		if i >= o.Carried {
			step = op.Body.Out[w.tensor].Shape.Size()
		}
		fused.Ports = append(fused.Ports, r.port(o.Body.Out[i], w, step))
	}
	for _, p := range fused.Step.Products() {
		if !fused.Ports[p.Weights].IsDense() {
			return nil, errors.New("the weights of its rows are interleaved")
		}
	}
	if op.Stops {
		return fused, shareCondition(fused)
	}
	if image != nil {
		return ir.ImageScan{FusedScan: fused, Image: image}, nil
	}
	return fused, nil
}

func (o opened) rows(how Fusing) (rows, error) {
	return search{parallel: !how.OnCores}.rows(o.Body.In[:o.Carried], o.Body.Out)
}

// maxRowWork is the most multiplications, for one row, of a product that runs as a loop.
const maxRowWork = 1 << 18

// oneRow returns the body for one row. Only its products by shared weights stay products.
func oneRow(op ir.Scan, r rows) (row *ir.Body, err error) {
	isWeights := func(v *ir.Value) bool {
		return isShared(op, v) && (len(r.extents) == 0 || slices.Contains(r.along(unreshaped(v)), -1))
	}
	row = r.part(op.Body, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		var v *ir.Value
		var fault error
		switch op := n.Op.(type) {
		case ir.MatMul:
			v, fault = rowProduct(op, in[0], in[1], isWeights(n.In[0]), isWeights(n.In[1]))
		case ir.Cumulate:
			v, fault = runningTotals(op, in[0])
		case ir.Conv, ir.ConvDataGrad:
			return ir.Apply(onePixel(op), in...)
		default:
			return nil
		}
		err = cmp.Or(err, fault)
		return []*ir.Value{v.Reshape(r.share(n.Out[0])...)}
	})
	return row, err
}

// isShared reports whether v is one of the operands that all steps share, perhaps reshaped.
func isShared(op ir.Scan, v *ir.Value) bool {
	input, isInput := unreshaped(v).Node.Op.(ir.Input)
	return isInput && input.Index >= op.Shared()
}

// runningTotals returns each total as a reduction of its own, so that none waits for another.
func runningTotals(op ir.Cumulate, x *ir.Value) (*ir.Value, error) {
	outer, n, inner := x.Shape[0], x.Shape[1], x.Shape[2]
	terms := x.Cast(x.DType.Compute()).Reshape(outer, 1, n, inner)
	neutral := terms.Like(0)
	if op.Fn == ir.Mul {
		neutral = terms.Like(1)
	}
	// Places that differ along the outer axis too are compared where they are used, and not stored.
	places := ir.Apply(ir.Iota{DType: ir.Int32, N: outer * n})[0]
	counts := ir.LessEqual.Of(places.Reshape(outer, 1, n, 1), places.Reshape(outer, n, 1, 1))
	totals := op.Fn.Over(ir.Select.Of(counts, terms, neutral), 2).Cast(x.DType)
	if x.Shape.Size()*n > maxRowWork {
		return totals, fmt.Errorf("each row has running totals of %d terms, which are better made by their own kernel", n)
	}
	return totals, nil
}

// rowProduct returns a vector's product by weights in one form, and any other as a sum.
func rowProduct(op ir.MatMul, a, b *ir.Value, aIsWeights, bIsWeights bool) (*ir.Value, error) {
	blocks, rows, columns, depth := op.Dims(a.Shape, b.Shape)
	weigh := func(vector, weights *ir.Value, transposed bool) *ir.Value {
		matrices := weights.Reshape(slices.Concat([]int{blocks}, weights.Shape[weights.Rank()-2:])...)
		return ir.Apply(ir.MatMul{TransB: transposed}, vector.Reshape(blocks, 1, depth), matrices, nil, nil)[0]
	}
	switch {
	case bIsWeights && rows == 1 && min(depth, columns) > 1:
		return weigh(a, b, op.TransB), nil
	case aIsWeights && columns == 1 && min(depth, rows) > 1:
		return weigh(b, a, !op.TransA), nil
	}
	sum := spelled(op, a, b, ir.Shape{blocks})
	if blocks*rows*columns*depth > maxRowWork {
		return sum, fmt.Errorf("each row multiplies %d×%d by %d×%d, which is better done by a product's own kernel",
			rows, depth, depth, columns)
	}
	return sum, nil
}
