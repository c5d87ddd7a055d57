package lower

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/view"
)

// This file has a device with rich loops gather by constant tables as it loads. Resizing and
// pooling thus join the loops before and after them.

// form is a node's results from gathers, reshapes and maps.
type form struct {
	nodes   []*ir.Node
	results []*ir.Value
	gathers int
}

// formOf returns that of a node whose gathers pick runs of neighbours, or nil.
func (p *program) formOf(n *ir.Node) *form {
	const shortestRun = 4
	_, gathers := n.Op.(ir.Gather)
	op, regathers := n.Op.(ir.Regatherer)
	if !p.richLoops || !gathers && !regathers {
		return nil
	}
	if data := n.In[0].Shape; data[len(data)-1] < shortestRun || data[1] > math.MaxInt32 {
		return nil
	}
	f := &form{nodes: []*ir.Node{n}, results: n.Out}
	if regathers {
		f.results = op.AsGathers(n.In)
		f.nodes = ir.SortedAfter(n.In, f.results)
	}
	for _, n := range f.nodes {
		if _, gathers := n.Op.(ir.Gather); !gathers {
			continue
		}
		if _, tabled := ir.TableOf(n.In[1]); !tabled {
			return nil
		}
		f.gathers++
	}
	if f.gathers == 0 {
		return nil
	}
	return f
}

// inline lowers a node in its form, unless there is no loop for that to join.
func (l *lowerer) inline(n *ir.Node, f *form) {
	joins := !l.demands.At(n.Out[0]).needed && len(n.Out) == 1
	for _, v := range n.In {
		if v == nil {
			continue
		}
		if !l.tensors.Get(v).bearsGathers(f.gathers) {
			l.operand(v)
		}
		joins = joins || !l.tensors.Get(v).stored()
	}
	if !joins {
		l.kernel(n, n.Op.(ir.Kernel))
		return
	}
	for _, n := range f.nodes {
		if _, gathers := n.Op.(ir.Gather); gathers {
			l.tensors.Set(n.Out[0], l.gathered(n))
		} else {
			l.tensors.Set(n.Out[0], l.lazy(n))
		}
	}
	if len(n.Out) == 1 {
		l.settle(n.Out[0], l.tensors.Get(f.results[0]))
		return
	}
	// Several results share most of their work.
	sweeps := make([]*sweep, len(n.Out))
	for i, v := range n.Out {
		out := load(v.Type, newBuffer(v.Type), view.Dense(v.Shape))
		sweeps[i] = newSweep(l.tensors.Get(f.results[i]), ir.Axes(v.Rank()), out.buffer, out.view)
		l.tensors.Set(v, out)
	}
	l.addLoops(sweeps...).chained = true
}

// bearsGathers reports whether so many should each compute t, instead of loading it.
func (t tensor) bearsGathers(gathers int) bool {
	const mostWork, mostLoads = 48, 12
	if !t.loadsRuns() {
		return false
	}
	c := t.cost()
	return gathers*c.work <= mostWork && gathers*c.bytes <= mostLoads*t.Bytes()
}

// gathered returns the result of a gather in a form.
func (l *lowerer) gathered(n *ir.Node) tensor {
	result := n.Out[0].Type
	data := l.tensors.Get(n.In[0])
	extent := data.Shape[1]
	index := l.tensors.Get(n.In[1]).stretched(result.Shape).expr
	integer := func(n int) *expr { return &expr{fn: ir.Const, dtype: index.dtype, bits: uint64(n)} }
	clamped := applied(ir.Min, index.dtype, applied(ir.Max, index.dtype, index, integer(0)), integer(extent-1))
	position := applied(ir.Cast, ir.Int32, clamped)
	picked := data.withLeaves(func(leaf *expr) {
		stride := leaf.view.Strides[1]
		if stride == 0 {
			return
		}
		leaf.view = view.View{Offset: leaf.view.Offset, Strides: ir.Shape(leaf.view.Strides).With(1, 0)}
		leaf.args = []*expr{position}
		leaf.lookups = []ir.Indirection{{Extent: extent, Stride: stride}}
	})

	table, _ := ir.TableOf(n.In[1])
	if slices.ContainsFunc(table, func(at int) bool { return at < 0 || at >= extent }) {
		inside := applied(ir.Equal, ir.Bool, index, clamped)
		picked = applied(ir.Select, result.DType.Compute(), inside, picked, zeros(result).expr)
	}
	return tensor{result, picked}
}

func applied(fn ir.Fn, d ir.DType, args ...*expr) *expr { return &expr{fn: fn, dtype: d, args: args} }

// loadsRuns reports whether t has no leaves but constants and plain loads, and those find the
// elements of its last axis side by side.
func (t tensor) loadsRuns() bool {
	runs := true
	t.walk(func(e *expr) {
		if e.isIndexed() {
			runs = runs && e.fn == ir.Load && e.isLeaf() && isUnit(e.view.Strides[t.Rank()-1])
		}
	})
	return runs
}

// isUnit reports whether a stride stays, or goes to the next element.
func isUnit(stride int) bool { return stride == 0 || stride == 1 }

// roughView returns a load's view as if each of its tables counted up.
func (e *expr) roughView() view.View {
	strides := slices.Clone(e.view.Strides)
	for i, lookup := range e.lookups {
		for _, table := range e.args[i].loads() {
			for axis, stride := range table.view.Strides {
				strides[axis] += stride * lookup.Stride
			}
		}
	}
	return view.View{Strides: strides}
}
