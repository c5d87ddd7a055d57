package padding

import (
	"bytes"
	"crypto/sha256"
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// Fit is a graph that computes exact traces at a template's shapes. Its inputs are the
// model's, with zeros after the real elements on each axis, and then the arguments. Its
// outputs hold the real elements first on each axis.
type Fit struct {
	graph     ir.Graph // with an input for each argument
	inputs    int
	arguments []argument
	packed    [][]argument // by input: the scalars of each type make one vector
	digest    [sha256.Size]byte

	// It serves the traces that have these in common with the one that it was made for.
	varies    [][]bool
	outline   *outline
	ledger    *ledger
	constants []int32 // the places in the outline of those that the graph holds
}

// argument is an extent or a constant of the exact trace.
type argument struct {
	placeholder *ir.Value
	isExtent    bool
	place       int // in the ledger, or else in the outline
}

func (f *Fit) add(t ir.Type, a argument) *ir.Value {
	a.placeholder = ir.Apply(ir.Input{Index: f.inputs + len(f.arguments), Type: t})[0]
	f.arguments = append(f.arguments, a)
	return a.placeholder
}

// constant returns an argument that holds the exact node's elements, and zeros after them.
func (f *Fit) constant(n pair) *ir.Value {
	return f.add(n.padded.Out[0].Type, argument{place: int(f.outline.places[n])})
}

// keep limits the fit to the traces in which a constant is the template's.
func (f *Fit) keep(n pair) { f.constants = append(f.constants, f.outline.places[n]) }

// numberAs returns an extent as an argument.
func (f *Fit) numberAs(d ir.DType, n extent) *ir.Value {
	return f.add(ir.TypeOf(d), argument{isExtent: true, place: f.ledger.entryOf(n)})
}

// number returns an extent or a position as an Int32 argument.
func (f *Fit) number(n extent) *ir.Value {
	if n.exceeds(fixed(math.MaxInt32)) || fixed(math.MinInt32).exceeds(n) {
		ir.Failf("an extent of %d is too large to pad", n.value)
	}
	return f.numberAs(ir.Int32, n)
}

// finish follows the rules.
func (f *Fit) finish() {
	f.outline.places = nil
	f.ledger.places = nil
	f.digest = f.hash()
	vectors := map[ir.DType]int{}
	for _, a := range f.arguments {
		t := a.placeholder.Type
		at, known := vectors[t.DType]
		if !known || t.Rank() > 0 {
			at = len(f.packed)
			f.packed = append(f.packed, nil)
		}
		if t.Rank() == 0 {
			vectors[t.DType] = at
		}
		f.packed[at] = append(f.packed[at], a)
	}
}

func packedType(group []argument) ir.Type {
	first := group[0].placeholder.Type
	if first.Rank() > 0 {
		return first
	}
	return ir.TypeOf(first.DType, len(group))
}

// Digest is equal for two fits of a template only if their graphs are.
func (f *Fit) Digest() [sha256.Size]byte { return f.digest }

// argumentsFor returns the inputs that follow the model's, if the fit serves an exact trace.
func (f *Fit) argumentsFor(roots []*ir.Value, varies [][]bool) (arrays []ir.Array, serves bool) {
	if !slices.EqualFunc(varies, f.varies, slices.Equal) {
		return nil, false
	}
	values := make([]int, len(f.ledger.entries))
	nodes := f.outline.match(roots, values)
	if nodes == nil || !f.ledger.complete(values) {
		return nil, false
	}
	for _, at := range f.constants {
		if !(pair{nodes[at], f.outline.padded[at]}).sameConstant() {
			return nil, false
		}
	}
	for _, group := range f.packed {
		packed := ir.NewArray(packedType(group))
		for i, a := range group {
			if a.isExtent {
				packed.SetFloat(i, float64(values[a.place]))
			} else if scalar, ok := nodes[a.place].Op.(ir.Scalar); ok {
				copy(packed.Data[i*packed.DType.Size():], scalar.Array().Data)
			} else if table := ir.LiteralOf(nodes[a.place]); table != nil {
				Embed(packed, table.Array())
			} else {
				return nil, false
			}
		}
		arrays = append(arrays, packed)
	}
	return arrays, true
}

// sameConstant reports whether two scalars or variables hold the same at all times.
func (n pair) sameConstant() bool {
	if n.exact.Op == n.padded.Op {
		return true
	}
	exact, padded := ir.LiteralOf(n.exact), ir.LiteralOf(n.padded)
	return exact != nil && padded != nil && exact.Type().Equal(padded.Type()) && bytes.Equal(exact.Array().Data, padded.Array().Data)
}

// Graph returns the graph to compile.
func (f *Fit) Graph() ir.Graph {
	var placeholders, parts []*ir.Value
	for index, group := range f.packed {
		input := ir.Apply(ir.Input{Index: f.inputs + index, Type: packedType(group)})[0]
		for i, a := range group {
			part := input
			if a.placeholder.Rank() == 0 {
				part = input.Slice(0, i, 1).Reshape()
			}
			placeholders = append(placeholders, a.placeholder)
			parts = append(parts, part)
		}
	}
	return f.graph.WithRoots(ir.Substitute(f.graph.Roots(), placeholders, parts))
}
