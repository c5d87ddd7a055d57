// Package padding lets one program serve many shapes.
//
// A model is traced at the shapes of a call, and once at larger ones. Where the two
// traces differ only in extents and constants, [Template.Fit] rewrites the larger so that
// it computes the smaller's results in a corner of its tensors. The true extents and the
// constants that differ become arguments, so calls of many shapes get the same graph.
//
// Padding may hold anything, NaN included. It is masked wherever an op would carry it into
// a real element. An op without a rule here refuses, and the caller compiles the exact trace.
package padding

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/volute-ml/volute/internal/ir"
)

// Template is a model's trace at padded shapes. It is safe for concurrent use.
type Template struct {
	graph  ir.Graph
	inputs int
	fits   atomic.Pointer[[]*Fit] // the latest first

	mu sync.Mutex
	// These hold the constants and the extents that have differed from an exact trace's. They stay
	// arguments where they happen to agree, which would otherwise be one more program.
	varying     map[*ir.Node]bool
	varyingAxes map[axisOf]bool
}

// axisOf is an axis of one of a template's values, or the steps of the scan that yields it.
type axisOf struct {
	value *ir.Value
	axis  int
}

const scanSteps = -1

// keptFits bounds those of a template. Most need one or two.
const keptFits = 8

// NewTemplate returns the template of a trace with so many inputs. Like the exact traces,
// it must hold no [ir.Random], and its indices must have been guarded.
func NewTemplate(padded ir.Graph, inputs int) *Template {
	t := &Template{graph: padded, inputs: inputs, varying: map[*ir.Node]bool{}, varyingAxes: map[axisOf]bool{}}
	t.fits.Store(new([]*Fit))
	return t
}

// Fit returns how the template computes exact, with the arguments for that, or else why it cannot.
// Varies marks the axes of each input that are padded for some calls, whether or not they are for
// this one. The template keeps it.
func (t *Template) Fit(exact ir.Graph, varies [][]bool) (fit *Fit, arguments []ir.Array, err error) {
	err = ir.Try(func() {
		sameVariable := func(a, b ir.Update) bool { return a.Variable == b.Variable }
		if len(exact.Outputs) != len(t.graph.Outputs) || !slices.EqualFunc(exact.Updates, t.graph.Updates, sameVariable) {
			ir.Failf("the traces have different outputs or updates")
		}
		roots := exact.Roots()
		var serves bool
		for _, fit = range *t.fits.Load() {
			if arguments, serves = fit.argumentsFor(roots, varies); serves {
				return
			}
		}
		fit = t.newFit(roots, varies)
		if arguments, serves = fit.argumentsFor(roots, varies); !serves {
			ir.Failf("a fit does not serve the trace that it was made for")
		}
	})
	if err != nil {
		return nil, nil, err
	}
	return fit, arguments, nil
}

// newFit applies the rules. It fails through [ir.Failf].
func (t *Template) newFit(exact []*ir.Value, varies [][]bool) *Fit {
	t.mu.Lock()
	defer t.mu.Unlock()
	padded := t.graph.Roots()
	f := &Fit{inputs: t.inputs, varies: varies, ledger: &ledger{places: map[entry]int{}}}
	f.outline = newOutline(exact, padded, f.ledger)
	f.graph = t.graph.WithRoots(newWalker(t, f).boxedRoots(exact, padded))
	f.finish()

	fits := append([]*Fit{f}, *t.fits.Load()...)
	fits = slices.Clone(fits[:min(len(fits), keptFits)])
	t.fits.Store(&fits)
	return f
}
