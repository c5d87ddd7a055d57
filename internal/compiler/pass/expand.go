package pass

import (
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/cell"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/ir/grad"
)

// expand replaces what the device cannot run with what it can. A call that it does
// not support is made in float32 if that helps, and otherwise gives way to the op's
// composed form, which is then expanded in its turn.
func expand(roots []*ir.Value, options Options) []*ir.Value {
	optimized := map[*ir.Body]bool{}
	for {
		roots = optimizeBodies(roots, options, optimized)
		nodes := ir.Sorted(roots...)
		e := expander{
			options: options,
			uses:    ir.Uses(nodes, roots),
			forms:   map[*ir.Node]*grad.Form{},
		}
		roots = ir.RewriteSorted(nodes, roots, e.node)
		if !e.again {
			return roots
		}
		roots = trimScans(prune(simplify(roots, true)), options)
		options.Half = 0 // a composed form has chosen its own types
	}
}

// optimizeBodies optimizes the bodies that are not yet in done, and adds them.
func optimizeBodies(roots []*ir.Value, options Options, done map[*ir.Body]bool) []*ir.Value {
	if !ir.NestedOps.Under(roots...) {
		return roots
	}
	fixed := newFixedValues(options.Updated)
	optimized := func(op ir.Nested, in []*ir.Value) []*ir.Value {
		return enter(op, in, func(roots []*ir.Value) []*ir.Value { return Optimize(roots, options) }, fixed)
	}
	roots = ir.Rewrite(roots, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		op, ok := n.Op.(ir.Nested)
		if !ok || done[op.Bodies()[0]] {
			return nil
		}
		scan, ok := op.(ir.Scan)
		if !ok || scan.Unfused != "" {
			return optimized(op, in)
		}
		fusedOrStepwise := func(op ir.Nested, in []*ir.Value) []*ir.Value {
			scan := op.(ir.Scan)
			fused, obstacle := fuseScan(scan, in, options, fixed)
			if fused != nil {
				return fused
			}
			scan.Unfused = obstacle
			return inKernelOrder(scan, in, optimized)
		}
		if !options.OnCores && cell.Convolves(scan) {
			return inKernelOrder(scan, in, fusedOrStepwise)
		}
		return fusedOrStepwise(scan, in)
	})
	for _, n := range ir.Sorted(roots...) {
		if op, ok := n.Op.(ir.Nested); ok {
			done[op.Bodies()[0]] = true
		}
	}
	return roots
}

type expander struct {
	options Options
	uses    *ir.Table[int]
	forms   map[*ir.Node]*grad.Form // of the nodes that have given way to one
	again   bool                    // whether a form has brought in kernels or bodies
}

func (e *expander) node(n *ir.Node, in []*ir.Value) []*ir.Value {
	if _, heavy := n.Op.(ir.Narrower); !heavy {
		return nil
	}
	op, changed := e.savingOnlyWhatIsUsed(n)
	// A gradient goes the way of its forward op, and shares that one's work.
	if forward := e.forms[reserveSource(n)]; forward != nil {
		return forward.Adjoint(op.(ir.Adjoint), in)
	}
	if kernel, ok := op.(ir.Kernel); ok {
		if e.options.supports(kernel, in) {
			if !changed { // a new node would have all that follows it made anew
				return nil
			}
			return ir.Apply(op, in...)
		}
		if wide := compose.Widened(in); e.options.supports(kernel, wide) {
			return castLike(ir.Apply(op, wide...), n.Out)
		}
	}
	form := grad.FormOf(op, in)
	if form == nil {
		ir.Failf("%s: %v: the device has no kernel for %s", n.Site, n, op.Name())
	}
	e.forms[n] = form
	e.again = e.again || slices.ContainsFunc(ir.SortedAfter(in, form.Out), func(n *ir.Node) bool { return isKernel(n.Op) })
	return form.Out
}

// savingOnlyWhatIsUsed returns n's op, without its saved results if nothing reads them.
func (e *expander) savingOnlyWhatIsUsed(n *ir.Node) (op ir.Op, changed bool) {
	saver, ok := n.Op.(ir.Saver)
	if !ok {
		return n.Op, false
	}
	bare := saver.Saving(false)
	saved := n.Out[len(ir.Apply(bare, n.In...)):]
	if slices.ContainsFunc(saved, func(v *ir.Value) bool { return e.uses.Get(v) > 0 }) {
		return saver, false
	}
	return bare, true
}

// reserveSource returns the node whose reserve n reads, or nil.
func reserveSource(n *ir.Node) *ir.Node {
	for _, v := range n.In {
		if v != nil && v.DType == ir.Opaque {
			return v.Node
		}
	}
	return nil
}

func castLike(values, like []*ir.Value) []*ir.Value {
	out := make([]*ir.Value, len(values))
	for i, v := range values {
		out[i] = v.Cast(like[i].DType)
	}
	return out
}

// supports reports whether the device runs op on in as it is.
func (o Options) supports(op ir.Kernel, in []*ir.Value) bool {
	if o.Supports == nil {
		return true
	}
	return o.Supports(driver.Call{Op: op, In: ir.Types(in), Out: ir.Types(ir.Apply(op, in...))})
}

// runs reports whether the device has a kernel for op on in, in float32 if need be.
func (o Options) runs(op ir.Kernel, in []*ir.Value) bool {
	return o.supports(op, in) || o.supports(op, compose.Widened(in))
}
