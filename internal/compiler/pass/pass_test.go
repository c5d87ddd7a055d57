package pass_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/compiler/pass"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/reference"
)

// ramp returns an array whose elements rise evenly from -3 to 3.
func ramp(shape ...int) ir.Array {
	a, n := ir.NewArray(ir.TypeOf(ir.Float32, shape...)), ir.Shape(shape).Size()
	for i := range n {
		a.SetFloat(i, 6*float64(i)/float64(n-1)-3)
	}
	return a
}

// opsLeft optimizes a function of some inputs, checks that its value is the same, and
// counts the ops of one type that remain.
func opsLeft[Op ir.Op](t *testing.T, options pass.Options, f func([]*ir.Value) *ir.Value, inputs ...ir.Array) (count int) {
	var in []*ir.Value
	for i, a := range inputs {
		in = append(in, ir.Apply(ir.Input{Index: i, Type: a.Type})[0])
	}
	values := func(roots []*ir.Value) []float64 {
		out, err := reference.Graph(roots, func(n *ir.Node) (ir.Array, bool) {
			input, ok := n.Op.(ir.Input)
			return inputs[input.Index], ok
		})
		require.NoError(t, err)
		return out[0].Floats()
	}
	before := []*ir.Value{f(in)}
	after := pass.Optimize(before, options)
	assert.InDeltaSlice(t, values(before), values(after), 2e-6)
	for _, n := range ir.Sorted(after...) {
		if _, ok := n.Op.(Op); ok {
			count++
		}
	}
	return count
}

func TestRandomNumbersWithinABodyAreRefused(t *testing.T) {
	condition := ir.Int(ir.Bool, 1)
	branch := func(build func(in []*ir.Value) []*ir.Value) ir.If {
		body := ir.Trace([]ir.Type{condition.Type}, build)
		return ir.If{Then: body, Else: body}
	}
	inner := branch(func([]*ir.Value) []*ir.Value { return ir.Apply(ir.Random{}) })
	outer := branch(func(in []*ir.Value) []*ir.Value { return ir.Apply(inner, in...) })
	err := ir.Try(func() { pass.Seed(ir.Apply(outer, condition), ir.Int(ir.Uint64, 0)) })
	assert.ErrorContains(t, err, "If draws random numbers")
}
