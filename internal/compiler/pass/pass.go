// Package pass rewrites a graph, after its gradients have been taken, into one
// that computes the same and lowers well. Each pass takes the graph's roots and
// returns their new values; none changes a node.
package pass

import (
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/quantize"
	"github.com/volute-ml/volute/internal/ir/shuffle"
)

// Options describe the program and its device.
type Options struct {
	// Half, unless zero, is the 16-bit type of mixed precision.
	Half ir.DType
	// Supports is the device's method of that name, or nil if it supports every call.
	Supports func(driver.Call) bool
	// Arranger is the device, if it is one.
	Arranger driver.Arranger
	// OnCores says that the device is a CPU, with few cores and no queue.
	OnCores bool
	// Updated holds the variables that the program writes.
	Updated map[ir.Storage]bool

	withoutEpilogues bool
}

// Optimize applies the passes that every graph goes through. It leaves maps,
// reductions, shape ops, nested ops and kernels, none of them empty.
func Optimize(roots []*ir.Value, options Options) []*ir.Value {
	roots = trimScans(prune(simplify(roots, false)), options)
	if quantize.Present(roots) {
		target := quantize.Target{Fixed: newFixedValues(options.Updated).has, Supports: options.supports}
		roots = simplify(quantize.KeepInBytes(roots, target), false)
	}
	if !options.withoutEpilogues {
		roots = foldRectifiers(foldEpilogues(roots, options), options)
	}
	roots = shuffle.Gather(roots, shuffle.Target{Fixed: newFixedValues(options.Updated).has, Supports: options.supports})
	if options.Half != 0 {
		roots = narrow(roots, options.Half)
	}
	if options.Arranger != nil {
		roots = arrange(roots, options.Arranger)
	}
	return prune(simplify(expand(roots, options), true))
}

// isKernel reports whether op needs its operands dense in memory.
func isKernel(op ir.Op) bool {
	_, kernel := op.(ir.Kernel)
	_, nested := op.(ir.Nested)
	return kernel || nested
}

// fixedValues tracks which values are the same at every run of a program, as
// long as nobody else changes a variable.
type fixedValues struct {
	updated map[ir.Storage]bool
	known   *ir.Table[fixedness] // by a node's first result
}

type fixedness struct{ judged, fixed bool }

func newFixedValues(updated map[ir.Storage]bool) fixedValues {
	return fixedValues{updated, new(ir.Table[fixedness])}
}

func (f fixedValues) has(v *ir.Value) bool {
	if v == nil {
		return true
	}
	known := f.known.At(v.Node.Out[0])
	if known.judged {
		return known.fixed
	}
	fixed := false
	switch op := v.Node.Op.(type) {
	case ir.Input, ir.Random, ir.SendBucket:
	case ir.Variable:
		fixed = !f.updated[op.Storage]
	default:
		// A reserve goes from a forward kernel to its gradient within one run.
		fixed = !v.Node.HasReserve()
		for _, operand := range v.Node.In {
			fixed = fixed && f.has(operand)
		}
	}
	*known = fixedness{judged: true, fixed: fixed}
	return fixed
}

func one(v *ir.Value) []*ir.Value { return []*ir.Value{v} }
