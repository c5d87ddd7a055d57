package cell

import (
	"errors"
	"fmt"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// Fuse returns a scan as one kernel on the same operands, or why it cannot be one. The body
// has been optimized, but its products have no epilogues. Describe lowers a body for one row.
func Fuse(op ir.Scan, describe func(row *ir.Body) *ir.RowStep) (ir.FusedScan, error) {
	switch {
	case op.Carried == 0:
		return ir.FusedScan{}, errors.New("it has no state")
	case slices.ContainsFunc(slices.Concat(op.Body.In, op.Body.Out), isEmpty):
		return ir.FusedScan{}, errors.New("a state or sequence is empty")
	}
	step := op
	if op.Stops {
		var err error
		if step, err = withOwnConditions(op); err != nil {
			return ir.FusedScan{}, err
		}
	}
	o := whole(step)
	r, err := o.rows()
	if err != nil {
		return ir.FusedScan{}, err
	}
	windowed := open(step)
	if finer, _ := windowed.rows(); finer.extents.Size() > r.extents.Size() {
		o, r = windowed, finer
	}
	if op.Stops && len(r.extents) == 0 && hasBatch(op) {
		return ir.FusedScan{}, errRowsMeet
	}
	row, err := oneRow(o.Scan, r)
	if err != nil {
		return ir.FusedScan{}, err
	}
	op.Unfused = "its kernels are faster one by one"
	fused := ir.FusedScan{Step: describe(row), Rows: r.extents, Scan: op}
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
			return ir.FusedScan{}, errors.New("the weights of its rows are interleaved")
		}
	}
	if op.Stops {
		return fused, shareCondition(fused)
	}
	return fused, nil
}

func (o opened) rows() (rows, error) {
	return search{}.rows(o.Body.In[:o.Carried], o.Body.Out)
}

// maxRowWork is the most multiplications, for one row, of a product that runs as a loop.
const maxRowWork = 1 << 18

// oneRow returns the body for one row. Only its products by shared weights stay products.
func oneRow(op ir.Scan, r rows) (row *ir.Body, err error) {
	isWeights := func(v *ir.Value) bool {
		v = unreshaped(v)
		input, isInput := v.Node.Op.(ir.Input)
		isShared := len(r.extents) == 0 || slices.Contains(r.along(v), -1)
		return isInput && input.Index >= op.Shared() && isShared
	}
	row = r.part(op.Body, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		op, ok := n.Op.(ir.MatMul)
		if !ok {
			return nil
		}
		product, fault := rowProduct(op, in[0], in[1], isWeights(n.In[0]), isWeights(n.In[1]))
		if fault != nil {
			err = fault
		}
		return []*ir.Value{product.Reshape(r.share(n.Out[0])...)}
	})
	return row, err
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
