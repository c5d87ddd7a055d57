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

	"github.com/volute-ml/volute/internal/ir"
)

// Template is a model's trace at padded shapes. It is safe for concurrent use.
type Template struct {
	graph  ir.Graph
	inputs int
	nodes  int

	mu sync.Mutex
	// varying holds the constants that have differed from an exact trace's. They stay
	// arguments where they happen to agree, which would otherwise be one more program.
	varying map[*ir.Node]bool
}

// NewTemplate returns the template of a trace with so many inputs. Like the exact traces,
// it must hold no [ir.Random], and its indices must have been guarded.
func NewTemplate(padded ir.Graph, inputs int) *Template {
	return &Template{graph: padded, inputs: inputs, nodes: len(ir.Sorted(padded.Roots()...)), varying: map[*ir.Node]bool{}}
}

// Fit is a graph that computes an exact trace at a template's shapes. Its inputs are the
// model's, with zeros after the real elements on each axis, and then the arguments. Its
// outputs hold the real elements first on each axis.
type Fit struct {
	graph     ir.Graph // with an input for each argument
	inputs    int
	arguments []argument
}

// argument is a constant of the exact trace.
type argument struct {
	placeholder *ir.Value
	value       ir.Array
}

// Fit returns how the template computes exact, or why it cannot. Varies marks the axes of
// each input that are padded for some calls, whether or not they are for this one.
func (t *Template) Fit(exact ir.Graph, varies [][]bool) (*Fit, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fit := &Fit{inputs: t.inputs}
	w := newWalker(t, fit)
	w.varies = varies
	w.done = make(map[pair][]tensor, t.nodes)
	err := ir.Try(func() {
		sameVariable := func(a, b ir.Update) bool { return a.Variable == b.Variable }
		if len(exact.Outputs) != len(t.graph.Outputs) || !slices.EqualFunc(exact.Updates, t.graph.Updates, sameVariable) {
			ir.Failf("the traces have different outputs or updates")
		}
		fit.graph = t.graph.WithRoots(w.boxedRoots(exact.Roots(), t.graph.Roots()))
	})
	if err != nil {
		return nil, err
	}
	return fit, nil
}

// packed groups the arguments into inputs: the scalars of each type make one vector.
func (f *Fit) packed() [][]argument {
	var inputs [][]argument
	vectors := map[ir.DType]int{}
	for _, a := range f.arguments {
		at, known := vectors[a.value.DType]
		if !known || a.value.Rank() > 0 {
			at = len(inputs)
			inputs = append(inputs, nil)
		}
		if a.value.Rank() == 0 {
			vectors[a.value.DType] = at
		}
		inputs[at] = append(inputs[at], a)
	}
	return inputs
}

func packedType(group []argument) ir.Type {
	if first := group[0].value; first.Rank() > 0 {
		return first.Type
	}
	return ir.TypeOf(group[0].value.DType, len(group))
}

// Arguments returns the inputs that follow the model's.
func (f *Fit) Arguments() []ir.Array {
	var arrays []ir.Array
	for _, group := range f.packed() {
		packed := ir.NewArray(packedType(group))
		for i, a := range group {
			copy(packed.Data[i*len(a.value.Data):], a.value.Data)
		}
		arrays = append(arrays, packed)
	}
	return arrays
}

// Graph returns the graph to compile.
func (f *Fit) Graph() ir.Graph {
	var placeholders, parts []*ir.Value
	for index, group := range f.packed() {
		input := ir.Apply(ir.Input{Index: f.inputs + index, Type: packedType(group)})[0]
		for i, a := range group {
			part := input
			if a.value.Rank() == 0 {
				part = input.Slice(0, i, 1).Reshape()
			}
			placeholders = append(placeholders, a.placeholder)
			parts = append(parts, part)
		}
	}
	return f.graph.WithRoots(ir.Substitute(f.graph.Roots(), placeholders, parts))
}

// argument returns a value that the caller of the program gives.
func (f *Fit) argument(value ir.Array) *ir.Value {
	placeholder := ir.Apply(ir.Input{Index: f.inputs + len(f.arguments), Type: value.Type})[0]
	f.arguments = append(f.arguments, argument{placeholder, value})
	return placeholder
}

// number returns an extent or a position as an Int32 argument.
func (f *Fit) number(n int) *ir.Value {
	if int(int32(n)) != n {
		ir.Failf("an extent of %d is too large to pad", n)
	}
	return f.argument(ir.Array{Type: ir.TypeOf(ir.Int32), Data: ir.AsBytes([]int32{int32(n)})})
}
