package pass

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/view"
)

// folder moves the work that follows a product into its kernel: a bias, a
// residual and a ReLU, and a fixed factor for each channel, which is what batch
// norm comes to in inference.
type folder struct {
	options Options
	fixed   fixedValues
	shared  *ir.Table[bool] // the new values that have several users
}

func newFolder(options Options) folder {
	return folder{options, newFixedValues(options.Updated), new(ir.Table[bool])}
}

func foldEpilogues(roots []*ir.Value, options Options) []*ir.Value {
	nodes := ir.Sorted(roots...)
	uses := ir.Uses(nodes, roots)
	f := newFolder(options)
	return ir.RewriteSorted(nodes, roots, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		out := f.fold(n, in)
		if out == nil {
			out = n.With(in...)
		}
		for i, v := range out {
			if uses.Get(n.Out[i]) > 1 {
				f.shared.Set(v, true)
			}
		}
		return out
	})
}

func (f folder) fold(n *ir.Node, in []*ir.Value) []*ir.Value {
	if swapsMatrixAxes(n.Op) && !f.shared.Get(in[0]) {
		return transposedResult(in[0].Node)
	}
	if op, ok := n.Op.(ir.Overtaker); ok {
		return f.overtake(op, in[0])
	}
	if op, ok := n.Op.(ir.Padder); ok {
		return f.absorbPadding(op, n.In[0], in)
	}
	op, _ := n.Op.(ir.Map)
	if op.Fn != ir.ReLU && op.Fn != ir.Add && op.Fn != ir.Mul {
		return nil
	}
	for i, v := range in {
		p := f.product(v)
		if p == nil || !v.Equal(n.Out[0].Type) {
			continue
		}
		if f.absorb(p, op.Fn, in[len(in)-1-i]) && f.options.runs(p.op, p.in) {
			return one(p.build())
		}
	}
	return nil
}

// overtake returns op's result on v, if op gains by going before the product that makes v.
func (f folder) overtake(op ir.Overtaker, v *ir.Value) []*ir.Value {
	p := f.product(v)
	if p == nil || len(p.moves) > 0 {
		return nil
	}
	result := op.Overtaking(p.op, p.in)
	if result == nil {
		return nil
	}
	ir.Stamp(p.site, result)
	return one(result)
}

// absorb makes fn of the product and other a part of p, if it can.
func (f folder) absorb(p *product, fn ir.Fn, other *ir.Value) bool {
	switch fn {
	case ir.Add:
		return f.add(p, other)
	case ir.Mul:
		return f.scale(p, other)
	default:
		p.op = p.op.Rectified(ir.Rectifier{})
		return true
	}
}

// transposedResult returns n's result with its last two axes swapped, if n's op can
// yield that itself, or else nil. A linear layer's weight gradient has this form.
func transposedResult(n *ir.Node) []*ir.Value {
	op, ok := n.Op.(ir.Transposer)
	if !ok {
		return nil
	}
	transposed, order := op.YieldingTransposed(ir.Types(n.In))
	if transposed == nil {
		return nil
	}
	return ir.Apply(transposed, ir.Permute(n.In, order)...)
}

// product is a kernel that can take more work, with the shape ops that lie between
// it and its only user.
type product struct {
	op    ir.Product
	in    []*ir.Value
	site  string
	shape ir.Shape   // of the kernel's result
	moves []*ir.Node // the last first
}

// product returns the product behind v, unless a ReLU has ended its epilogue.
func (f folder) product(v *ir.Value) *product {
	if p := f.anyProduct(v); p != nil {
		if relu, _ := p.op.Ending(); !relu {
			return p
		}
	}
	return nil
}

func (f folder) anyProduct(v *ir.Value) *product {
	var moves []*ir.Node
	for ; !f.shared.Get(v); v = v.Node.In[0] {
		switch op := v.Node.Op.(type) {
		case ir.Reshape, ir.Transpose:
			moves = append(moves, v.Node)
		case ir.Product:
			if f.fixed.has(v) { // a fixed product is computed only once anyway
				return nil
			}
			return &product{op, slices.Clone(v.Node.In), v.Node.Site, v.Shape, moves}
		default:
			return nil
		}
	}
	return nil
}

func (p *product) build() *ir.Value {
	v := ir.Apply(p.op, p.in...)[0]
	ir.Stamp(p.site, v)
	for _, move := range slices.Backward(p.moves) {
		v = ir.Apply(move.Op, v)[0]
	}
	return v
}

// seen returns the shape that the product's user sees.
func (p *product) seen() ir.Shape {
	if len(p.moves) == 0 {
		return p.shape
	}
	return p.moves[0].Out[0].Shape
}

// perChannel returns v as a vector along the last axis of the kernel's result,
// if that is how it broadcasts, and otherwise nil.
func (p *product) perChannel(v *ir.Value) *ir.Value {
	at := view.Dense(v.Shape).Broadcast(v.Shape, p.seen())
	for _, move := range p.moves {
		var ok bool
		if op, transposes := move.Op.(ir.Transpose); transposes {
			at = at.Transpose(ir.Inverse(op.Perm))
		} else if at, ok = at.Reshape(move.Out[0].Shape, move.In[0].Shape); !ok {
			return nil
		}
	}
	last, size := len(p.shape)-1, v.Shape.Size()
	if size > 1 && (size != p.shape[last] || at.Strides[last] != 1 || at.Reach(p.shape) != size) {
		return nil
	}
	return v.Reshape(size).Broadcast(p.shape[last])
}

func (f folder) add(p *product, v *ir.Value) bool {
	if bias := p.perChannel(v); bias != nil {
		if before := p.in[ir.BiasOperand]; before != nil {
			bias = ir.Add.Of(before, bias)
		}
		p.in[ir.BiasOperand] = bias
		return true
	}
	if p.in[ir.ResidualOperand] != nil || !v.Shape.Equal(p.seen()) || !f.inMemory(v) {
		return false
	}
	for _, move := range p.moves {
		if op, transposes := move.Op.(ir.Transpose); transposes {
			v = v.Transpose(ir.Inverse(op.Perm)...)
		} else {
			v = v.Reshape(move.In[0].Shape...)
		}
	}
	p.in[ir.ResidualOperand] = v
	return true
}

// inMemory guesses whether v gets stored anyway. If not, adding it in the loop
// that computes it is as cheap as a residual.
func (f folder) inMemory(v *ir.Value) bool {
	for !f.shared.Get(v) {
		switch v.Node.Op.(type) {
		case ir.Reshape, ir.Transpose:
			v = v.Node.In[0]
		default:
			return isKernel(v.Node.Op) || len(v.Node.In) == 0
		}
	}
	return true
}

func (f folder) scale(p *product, v *ir.Value) bool {
	weights, bias := p.in[1], p.in[ir.BiasOperand]
	// Scaled 16-bit weights could underflow or overflow where the result does not.
	if v.DType.IsHalf() || weights.DType.IsInt() || p.in[ir.ResidualOperand] != nil || !f.fixed.has(v) || !f.fixed.has(weights) {
		return false
	}
	factor := p.perChannel(v)
	if factor == nil {
		return false
	}
	if bias != nil {
		p.in[ir.BiasOperand] = ir.Mul.Of(bias, factor)
	}
	axis := p.op.ChannelAxis(weights.Type)
	along := ir.Shape(slices.Repeat([]int{1}, weights.Rank())).With(axis, factor.Shape[0])
	p.in[1] = ir.Mul.Of(weights, factor.Reshape(along...))
	return true
}
