package cell

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// This file regroups a step's products, so that few and large ones wait for the state.
// What it cuts from the weights, or joins, is computed before the loop.

// weighing is the product of a matrix that changes from step to step by weights that do not.
type weighing struct {
	input, weights *ir.Value
	transposed     bool // whether the weights are [outputs, inputs]
}

// weighingOf returns the weighing that makes v, if one does.
func weighingOf(v *ir.Value, paces map[*ir.Value]ir.Pace) (weighing, bool) {
	n := v.Node
	op, ok := n.Op.(ir.MatMul)
	if !ok || v.Rank() != 2 || op.TransA || paces[n.In[0]] == ir.Invariant || paces[n.In[1]] != ir.Invariant {
		return weighing{}, false
	}
	return weighing{input: n.In[0], weights: n.In[1], transposed: op.TransB}, true
}

func (w weighing) inputAxis() int {
	if w.transposed {
		return 1
	}
	return 0
}

func (w weighing) outputAxis() int { return 1 - w.inputAxis() }

func (w weighing) result() *ir.Value {
	return ir.Apply(ir.MatMul{TransB: w.transposed}, w.input, w.weights, nil, nil)[0]
}

// join returns the weighings' weights end to end along an axis of the first one's.
func join(axis int, all []weighing) *ir.Value {
	var parts []*ir.Value
	for _, w := range all {
		if w.transposed != all[0].transposed {
			w.weights = w.weights.Transpose(1, 0)
		}
		parts = append(parts, w.weights)
	}
	return ir.Join(axis, parts...)
}

// regrouping is one round of rewriting a step.
type regrouping struct {
	survey
	chunked bool
}

// regroup returns the scan with its products regrouped.
func regroup(op ir.Scan, how Trimming) ir.Scan {
	rules := []func(regrouping) rewriter{
		regrouping.splitInputs,
		regrouping.splitOutputs,
		regrouping.dropChannels,
		regrouping.joinSums,
		regrouping.joinSiblings,
		regrouping.spellThinProducts,
		regrouping.shortenMoves,
		regrouping.keepAxesApart,
		regrouping.shortenMoves,
	}
	if how.OnCores {
		rules = append(rules, regrouping.joinGradients, regrouping.joinSums)
	} else {
		rules = append(rules, regrouping.splitChannels)
	}
	for _, rule := range rules {
		r := regrouping{surveyOf(op), op.Chunked}
		op.Body = &ir.Body{In: op.Body.In, Out: how.Simplify(ir.Rewrite(op.Body.Out, rule(r)))}
	}
	return op
}

type rewriter func(n *ir.Node, in []*ir.Value) []*ir.Value

// splitInputs turns [x h]·W into x·W₁ + h·W₂, of which the first can leave the loop.
func (r regrouping) splitInputs() rewriter {
	return func(n *ir.Node, in []*ir.Value) []*ir.Value {
		w, ok := weighingOf(n.Out[0], r.paces)
		if !ok || w.input.Node.Op != ir.Op(ir.Concat{Axis: 1}) || r.paces[w.input] != ir.Recurrent || !r.feeds[n.Out[0]] {
			return nil
		}
		var known, awaited []weighing
		start := 0
		for i, part := range w.input.Node.In {
			piece := weighing{in[0].Node.In[i], in[1].Slice(w.inputAxis(), start, part.Shape[1]), w.transposed}
			start += part.Shape[1]
			if r.paces[part] == ir.Recurrent {
				awaited = append(awaited, piece)
			} else {
				known = append(known, piece)
			}
		}
		if len(known) == 0 {
			return nil
		}
		return []*ir.Value{ir.Add.Of(summed(known), summed(awaited))}
	}
}

// summed returns the sum of some weighings as one.
func summed(terms []weighing) *ir.Value {
	var inputs []*ir.Value
	for _, w := range terms {
		inputs = append(inputs, w.input)
	}
	return weighing{ir.Join(1, inputs...), join(terms[0].inputAxis(), terms), terms[0].transposed}.result()
}

// splitOutputs gives each slice of a product its own, if no state needs some of its columns.
// That is the gradient of [x h]·W, whose part for x can wait until after the loop, or is
// not wanted.
func (r regrouping) splitOutputs() rewriter {
	return func(n *ir.Node, in []*ir.Value) []*ir.Value {
		slice, ok := n.Op.(ir.Slice)
		if !ok || slice.Axis != 1 {
			return nil
		}
		w, ok := weighingOf(n.In[0], r.paces)
		if !ok || !r.feeds[n.In[0]] || !r.partlyFeeds(n.In[0]) {
			return nil
		}
		slice.Axis = w.outputAxis()
		w.input = in[0].Node.In[0]
		w.weights = ir.Apply(slice, in[0].Node.In[1])[0]
		return []*ir.Value{w.result()}
	}
}

// partlyFeeds reports whether v is only sliced, and no state needs some of its columns.
func (r regrouping) partlyFeeds(v *ir.Value) bool {
	idle, columns := false, 0
	for _, user := range r.users[v] {
		if user == nil {
			return false
		}
		slice, ok := user.Op.(ir.Slice)
		if !ok || slice.Axis != 1 {
			return false
		}
		idle = idle || !r.feeds[user.Out[0]]
		columns += slice.Count
	}
	return idle || columns < v.Shape[1]
}

// dropChannels has a convolution's gradient compute only the channels that are wanted of it,
// which are those of the state where the input needs no gradient.
func (r regrouping) dropChannels() rewriter {
	return func(n *ir.Node, in []*ir.Value) []*ir.Value {
		slice, ok := n.Op.(ir.Slice)
		if !ok || len(r.users[n.In[0]]) > 1 {
			return nil
		}
		transpose, ok := in[0].Node.Op.(ir.Transpose)
		if !ok || len(r.users[n.In[0].Node.In[0]]) > 1 {
			return nil
		}
		gradient := in[0].Node.In[0].Node
		slice.Axis = transpose.Perm[slice.Axis]
		op, ok := gradient.Op.(ir.ConvDataGrad)
		if !ok || op.Groups > 1 || slice.Axis != op.Rank+1 {
			return nil
		}
		filter := ir.Apply(slice, gradient.In[1])[0]
		return ir.Apply(transpose, gradient.With(gradient.In[0], filter)...)
	}
}

// joinSums turns a·U + b·V into [a b]·[U; V]. If no state needs the sum, [a b] must be there anyway.
func (r regrouping) joinSums() rewriter {
	return func(n *ir.Node, in []*ir.Value) []*ir.Value {
		sum := n.Out[0]
		if !isSum(sum) || r.isPartialSum(sum) {
			return nil
		}
		var products []weighing
		var others []*ir.Value
		var collect func(old, now []*ir.Value)
		collect = func(old, now []*ir.Value) {
			for i, term := range old {
				w, weighs := weighingOf(term, r.paces)
				switch {
				case isSum(term) && r.isPartialSum(term):
					collect(term.Node.In, now[i].Node.In)
				case weighs && r.paces[term] == ir.Recurrent && len(r.users[term]) == 1 && term.Equal(sum.Type):
					products = append(products, weighing{now[i].Node.In[0], now[i].Node.In[1], w.transposed})
				default:
					others = append(others, now[i])
				}
			}
		}
		collect(n.In, in)
		if len(products) < 2 || !r.feeds[sum] && !r.inJoinedOrder(products) {
			return nil
		}
		total := summed(products)
		for _, term := range others {
			total = ir.Add.Of(total, term)
		}
		return []*ir.Value{total}
	}
}

func (r regrouping) isPartialSum(v *ir.Value) bool {
	users := r.users[v]
	return len(users) == 1 && users[0] != nil && isSum(users[0].Out[0])
}

// joinSiblings turns h·U and h·V into slices of h·[U V].
func (r regrouping) joinSiblings() rewriter {
	joined := map[*ir.Node]*ir.Value{}
	return func(n *ir.Node, in []*ir.Value) []*ir.Value {
		if v := joined[n]; v != nil {
			return []*ir.Value{v}
		}
		first, ok := weighingOf(n.Out[0], r.paces)
		if !ok || !r.feeds[n.Out[0]] {
			return nil
		}
		var siblings []*ir.Node
		for _, user := range r.users[first.input] {
			if user == nil {
				continue
			}
			if _, ok := weighingOf(user.Out[0], r.paces); ok && r.feeds[user.Out[0]] {
				siblings = append(siblings, user)
			}
		}
		if len(siblings) < 2 {
			return nil
		}
		if r.chunked { // its gradient computes the product again, which merges if the order is the same
			slices.SortStableFunc(siblings, func(a, b *ir.Node) int { return firstInput(a.In[1]) - firstInput(b.In[1]) })
		}
		var all []weighing
		for _, sibling := range siblings {
			w, _ := weighingOf(sibling.Out[0], r.paces)
			all = append(all, w)
		}
		whole := weighing{in[0], join(all[0].outputAxis(), all), all[0].transposed}.result()
		start := 0
		for _, sibling := range siblings {
			joined[sibling] = whole.Slice(1, start, sibling.Out[0].Shape[1])
			start += sibling.Out[0].Shape[1]
		}
		return []*ir.Value{joined[n]}
	}
}

// firstInput returns the number of the body's input that v's first operands lead to, or 0.
func firstInput(v *ir.Value) int {
	for len(v.Node.In) > 0 {
		v = v.Node.In[0]
	}
	input, _ := v.Node.Op.(ir.Input)
	return input.Index
}

// spellThinProducts writes as sums the products in which each row has two factors of its
// own, one of them a vector, as in a state that is a matrix. Those that are only added up
// over the steps stay, to become one large product.
func (r regrouping) spellThinProducts() rewriter {
	return func(n *ir.Node, in []*ir.Value) []*ir.Value {
		op, ok := n.Op.(ir.MatMul)
		if !ok || min(r.paces[n.In[0]], r.paces[n.In[1]]) == ir.Invariant || r.isOnlyAddedUp(n) {
			return nil
		}
		batch, rows, columns, depth := op.Dims(in[0].Shape, in[1].Shape)
		if min(rows, columns, depth) > 1 {
			return nil
		}
		outer := ir.Shape{batch}
		for axes := 2; axes < len(r.state); axes++ {
			if r.state[:axes].Size() == batch {
				outer = r.state[:axes]
			}
		}
		for _, factor := range in[:2] {
			if source := unreshaped(factor); source.Rank() > factor.Rank() && source.Shape[:source.Rank()-2].Size() == batch {
				outer = source.Shape[:source.Rank()-2]
			}
		}
		return []*ir.Value{spelled(op, in[0], in[1], outer).Reshape(n.Out[0].Shape...)}
	}
}

func (r regrouping) isOnlyAddedUp(n *ir.Node) bool {
	return !r.feeds[n.Out[0]] && !r.shown[n]
}

// spelled returns a product as a sum, with its batch in the given shape.
func spelled(op ir.MatMul, a, b *ir.Value, outer ir.Shape) *ir.Value {
	_, rows, columns, depth := op.Dims(a.Shape, b.Shape)
	shaped := func(v *ir.Value, inner ...int) *ir.Value { return v.Reshape(slices.Concat(outer, inner)...) }
	byDepth := func(v *ir.Value, free int, depthFirst bool) *ir.Value {
		v = v.Cast(v.DType.Compute())
		if !depthFirst {
			return v
		}
		return shaped(v, depth, free).Transpose(append(ir.Axes(len(outer)), len(outer)+1, len(outer))...)
	}
	left := shaped(byDepth(a, rows, op.TransA), rows, 1, depth)
	right := shaped(byDepth(b, columns, !op.TransB), 1, columns, depth)
	return ir.Add.Over(ir.Mul.Of(left, right), len(outer)+2).Cast(a.DType)
}

func unreshaped(v *ir.Value) *ir.Value {
	if _, ok := v.Node.Op.(ir.Reshape); ok {
		return v.Node.In[0]
	}
	return v
}

// shortenMoves makes one reshape and one transposition of a longer run of them, such as an einsum
// leaves. Its detours merge axes, which hides that they are independent.
func (regrouping) shortenMoves() rewriter {
	return func(n *ir.Node, in []*ir.Value) []*ir.Value {
		if !rearranges(n.Op) {
			return nil
		}
		source := n.With(in...)[0]
		var moves []*ir.Node
		for rearranges(source.Node.Op) {
			moves = append(moves, source.Node)
			source = source.Node.In[0]
		}
		const shortest = 2
		if len(moves) <= shortest {
			return nil
		}
		at, ok := viewAfter(source.Shape, moves)
		if !ok {
			return nil
		}
		shape := n.Out[0].Shape
		order := slices.DeleteFunc(ir.Axes(len(shape)), func(axis int) bool { return shape[axis] == 1 })
		slices.SortStableFunc(order, func(a, b int) int { return at.Strides[b] - at.Strides[a] })
		for axis, extent := range shape {
			if extent == 1 {
				order = slices.Insert(order, axis, axis)
			}
		}
		return []*ir.Value{source.Reshape(ir.Permute(shape, order)...).Transpose(ir.Inverse(order)...)}
	}
}

func rearranges(op ir.Op) bool {
	switch op.(type) {
	case ir.Reshape, ir.Transpose:
		return true
	}
	return false
}

// keepAxesApart does elementwise work before axes are merged, as a batch's and the heads'
// are for a product. Only the outermost of merged axes can be told to be independent.
func (r regrouping) keepAxesApart() rewriter {
	return func(n *ir.Node, in []*ir.Value) []*ir.Value {
		if _, ok := n.Op.(ir.Map); !ok || r.paces[n.Out[0]] != ir.Recurrent || r.isOnlyAddedUp(n) {
			return nil
		}
		shape := n.Out[0].Shape
		apart := shape
		for _, v := range in {
			if v.Rank() > 0 && !v.Shape.Equal(shape) {
				return nil
			}
			if source := unreshaped(v); v.Rank() > 0 && source.Rank() > len(apart) {
				apart = source.Shape
			}
		}
		for i, v := range in {
			if v.Rank() > 0 {
				in[i] = v.Reshape(apart...)
			}
		}
		return []*ir.Value{n.With(in...)[0].Reshape(shape...)}
	}
}
