package batch

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// Summer adds up a value of a loop's body over all steps. It moves the sum through
// linear ops, so that a product's is one large product.
type Summer struct {
	// Stacked returns a value for each step, with the steps on a new first axis.
	Stacked func(v *ir.Value) *ir.Value
	// Total returns the sum of a value that no rule here covers, or nil to have it
	// computed from Stacked.
	Total func(v *ir.Value) *ir.Value
	// Stops reports whether the sum must not move through a node.
	Stops func(n *ir.Node) bool
	// Varies reports whether a value changes from step to step, and Once returns one that
	// does not.
	Varies func(v *ir.Value) bool
	Once   func(v *ir.Value) *ir.Value
}

// Sum returns v's sum over the steps.
func (s Summer) Sum(v *ir.Value) *ir.Value {
	sum := s.sum(v)
	ir.Stamp(v.Node.Site, sum)
	return sum
}

func (s Summer) sum(v *ir.Value) *ir.Value {
	n := v.Node
	if s.Stops(n) {
		return s.whole(v)
	}
	if terms := s.linearIn(n); terms != nil && (!isMap(n) || s.leadsToHeavy(v)) {
		in := make([]*ir.Value, len(n.In))
		for i, operand := range n.In {
			if slices.Contains(terms, i) {
				in[i] = s.Sum(operand)
			} else if operand != nil {
				in[i] = s.Once(operand)
			}
		}
		return n.With(in...)[0]
	}
	switch op := n.Op.(type) {
	case ir.MatMul:
		return s.product(n, op)
	case ir.ConvFilterGrad:
		return n.With(folded(s.Stacked(n.In[0])), folded(s.Stacked(n.In[1])))[0]
	case ir.Scatter:
		if op.Combine == ir.Add && n.In[2] == nil {
			return n.With(s.alongIndices(n.In[0]), s.alongIndices(n.In[1]), nil)[0]
		}
	}
	return s.whole(v)
}

// whole adds v up as it is.
func (s Summer) whole(v *ir.Value) *ir.Value {
	if total := s.Total(v); total != nil {
		return total
	}
	return compose.Squeeze(ir.Add.Over(s.Stacked(v), 0), 0)
}

// linearIn returns the operands that n is linear in together, if the others do not change.
func (s Summer) linearIn(n *ir.Node) []int {
	var terms []int
	switch op := n.Op.(type) {
	case ir.Identity, ir.Reshape, ir.Transpose, ir.Slice, ir.Broadcast, ir.Concat:
		terms = ir.Axes(len(n.In))
	case ir.Reduce:
		if op.Fn == ir.Add {
			terms = []int{0}
		}
	case ir.MatMul, ir.Conv, ir.ConvDataGrad, ir.ConvFilterGrad:
		terms = s.changingFactor(n)
	case ir.Map:
		switch op.Fn {
		case ir.Add, ir.Sub, ir.Neg:
			terms = ir.Axes(len(n.In))
		case ir.Mul:
			terms = s.changingFactor(n)
		case ir.Div:
			terms = []int{0}
		case ir.Select:
			terms = []int{1, 2}
		}
	}
	for i, operand := range n.In {
		if operand != nil && (operand.DType.IsHalf() || !slices.Contains(terms, i) && s.Varies(operand)) {
			return nil
		}
	}
	return terms
}

func (s Summer) changingFactor(n *ir.Node) []int {
	if s.Varies(n.In[0]) {
		return []int{0}
	}
	return []int{1}
}

func isMap(n *ir.Node) bool {
	_, ok := n.Op.(ir.Map)
	return ok
}

// leadsToHeavy reports whether v is linear in the result of a heavy op. Otherwise it is
// best added up as it is.
func (s Summer) leadsToHeavy(v *ir.Value) bool {
	n := v.Node
	if !ir.IsLight(n.Op) {
		return len(n.In) > 0 && s.Varies(v)
	}
	return slices.ContainsFunc(s.linearIn(n), func(i int) bool { return s.leadsToHeavy(n.In[i]) })
}

// product joins the steps with the axis that a product sums over.
func (s Summer) product(n *ir.Node, op ir.MatMul) *ir.Value {
	batch, rows, columns, _ := op.Dims(n.In[0].Shape, n.In[1].Shape)
	a := matrices(s.Stacked(n.In[0]), n.In[0], !op.TransA) // [steps, batch, k, m]
	b := matrices(s.Stacked(n.In[1]), n.In[1], op.TransB)  // [steps, batch, k, n]
	depth := a.Shape[0] * a.Shape[2]
	a = a.Transpose(1, 0, 2, 3).Reshape(batch, depth, rows)
	b = b.Transpose(1, 0, 2, 3).Reshape(batch, depth, columns)
	return multiply(a.Transpose(0, 2, 1), b).Reshape(n.Out[0].Shape...)
}

// alongIndices joins the steps with the middle axis of a scatter's operand.
func (s Summer) alongIndices(v *ir.Value) *ir.Value {
	stacked := s.Stacked(v)
	return stacked.Transpose(1, 0, 2, 3).Reshape(v.Shape.With(1, stacked.Shape[0]*v.Shape[1])...)
}
