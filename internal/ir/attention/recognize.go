// Package attention finds attention that is written out, in products, scales, masks and a
// softmax, and puts a bare [ir.Attention] in its place. That changes no result but in its
// rounding, NaN and dropout's numbers included, except that the values' gradient stays finite
// where -Inf masks every key of a query.
//
// It does not enter the body of a loop, whose products and softmax may be fused into a cell.
package attention

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// Supports reports whether a device has a kernel for op on in.
type Supports func(op ir.Kernel, in []*ir.Value) bool

// Recognize returns the roots of a graph that is complete, with any gradients in it.
func Recognize(roots []*ir.Value, supports Supports) []*ir.Value {
	if len(newFinder(roots, nil).replacements(supports)) == 0 {
		return roots
	}
	own := ir.Rewrite(roots, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		if len(in) == 0 {
			return nil
		}
		return ir.Apply(n.Op, in...)
	})
	replace(own, newFinder(own, nil).replacements(supports))
	return own
}

// RecognizeBeforeGradient changes the nodes behind y, which must be the caller's own, so
// that all their users gain. Afterwards y may be differentiated, but only by wrt.
func RecognizeBeforeGradient(y *ir.Value, wrt []*ir.Value, supports Supports) {
	for _, v := range wrt {
		if _, fixed := constant(v); fixed { // it could become one of the op's attributes
			return
		}
	}
	roots := []*ir.Value{y}
	f := newFinder(roots, wrt)
	f.differentiated = true
	replace(roots, f.replacements(supports))
}

// replacement is the last product of some attention, and a value that equals it.
type replacement struct {
	product *ir.Node
	by      *ir.Value
}

// replace leaves the graph as it is if its random streams would be numbered differently.
func replace(roots []*ir.Value, replacements []replacement) {
	if len(replacements) == 0 {
		return
	}
	streams := streamsOf(roots)
	before := make([]ir.Node, len(replacements))
	for i, r := range replacements {
		before[i] = *r.product
		r.product.Op = ir.Identity{}
		r.product.In = []*ir.Value{r.by}
	}
	if slices.Equal(streams, streamsOf(roots)) {
		return
	}
	for i, r := range replacements {
		*r.product = before[i]
	}
}

func streamsOf(roots []*ir.Value) []*ir.Node {
	return slices.DeleteFunc(ir.Sorted(roots...), func(n *ir.Node) bool {
		_, draws := n.Op.(ir.Random)
		return !draws
	})
}

// finder looks through one graph.
type finder struct {
	roots []*ir.Value
	nodes []*ir.Node
	// kept holds the values that results must go on depending on.
	kept           ir.Table[bool]
	differentiated bool
}

func newFinder(roots, kept []*ir.Value) *finder {
	f := &finder{roots: roots, nodes: ir.Products.Sorted(roots...)}
	for _, v := range kept {
		f.kept.Set(v, true)
	}
	return f
}

func (f *finder) replacements(supports Supports) []replacement {
	var found []replacement
	var uses *ir.Table[int]
	for _, n := range f.nodes {
		p, ok := f.match(n)
		if !ok {
			continue
		}
		if uses == nil {
			uses = ir.Uses(ir.Sorted(f.roots...), f.roots)
		}
		if !p.isPrivate(uses) {
			continue
		}
		if by := f.build(p, supports); by != nil {
			ir.Stamp(n.Site, by)
			found = append(found, replacement{product: n, by: by})
		}
	}
	return found
}

// isPrivate reports whether nothing else reads the scores or the weights, which would then
// be computed all the same.
func (p *pattern) isPrivate(uses *ir.Table[int]) bool {
	own := ir.Uses(append(slices.Clone(p.inner), p.last), nil)
	return !slices.ContainsFunc(p.inner, func(n *ir.Node) bool { return uses.Get(n.Out[0]) != own.Get(n.Out[0]) })
}
