package padding_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/ir/padding"
	"github.com/volute-ml/volute/internal/testing/reference"
)

const room = 24

// counting returns the vector 1, 2, …, length.
func counting(length int) ir.Array {
	a := ir.NewArray(ir.TypeOf(ir.Float32, length))
	for i := range length {
		a.SetFloat(i, float64(i+1))
	}
	return a
}

// fitted checks a model of a vector at some lengths, and returns how many fits they took.
func fitted(t *testing.T, model func(x *ir.Value, length int) *ir.Value, lengths ...int) int {
	trace := func(length int) ir.Graph {
		x := ir.Placeholders([]ir.Type{ir.TypeOf(ir.Float32, length)})[0]
		return ir.Graph{Outputs: []*ir.Value{compose.Total(model(x, length))}}
	}
	template := padding.NewTemplate(trace(room), 1)
	fits := map[*padding.Fit]bool{}
	for _, length := range lengths {
		exact := trace(length)
		want, err := reference.Graph(exact.Outputs, reference.Inputs(counting(length)))
		require.NoError(t, err)
		fit, arguments, err := template.Fit(exact, [][]bool{{true}})
		if err != nil {
			continue
		}
		fits[fit] = true
		x := ir.NewArray(ir.TypeOf(ir.Float32, room))
		padding.Embed(x, counting(length))
		got, err := reference.Graph(fit.Graph().Outputs, reference.Inputs(append([]ir.Array{x}, arguments...)...))
		require.NoError(t, err)
		assert.InEpsilon(t, want[0].Float(0), got[0].Float(0), 1e-6, "length %d", length)
	}
	return len(fits)
}

func TestTheRulesAreAppliedOnceForLengthsThatLeadThemAlike(t *testing.T) {
	model := func(x *ir.Value, length int) *ir.Value {
		twice := ir.Join(0, x, ir.Mul.Of(x, ir.Constant(counting(length))))
		return compose.Scale(twice.Slice(0, 3, length), 1/float64(length))
	}
	assert.Equal(t, 1, fitted(t, model, 17, 18, 19, 20, 21, 22, 23))
}

func TestAFitServesNoTraceThatDiffersAtOneLength(t *testing.T) {
	const odd = 20
	// Each is given 1 at the odd length, and else 0.
	models := map[string]func(x *ir.Value, one int) *ir.Value{
		"a scalar": func(x *ir.Value, one int) *ir.Value { return compose.Scale(x, float64(2+one)) },
		"a start":  func(x *ir.Value, one int) *ir.Value { return x.Slice(0, 2+one, 5) },
		"a count":  func(x *ir.Value, one int) *ir.Value { return x.Slice(0, 2, 5-one) },
		"a step": func(x *ir.Value, one int) *ir.Value {
			return ir.Apply(ir.Slice{Count: 5, Step: 2 + one}, x)[0]
		},
		"a table": func(x *ir.Value, one int) *ir.Value {
			table := ir.ArrayOf(ir.TypeOf(ir.Float32, 2), 3, float64(4+one))
			return ir.Mul.Of(x.Slice(0, 0, 2), ir.Constant(table))
		},
		"an op": func(x *ir.Value, one int) *ir.Value { return []ir.Fn{ir.Add, ir.Mul}[one].Of(x, x) },
		"an operand": func(x *ir.Value, one int) *ir.Value {
			both := []*ir.Value{x, ir.Sqrt.Of(x)}
			return ir.Add.Of(both[1], both[one])
		},
		"a border": func(x *ir.Value, one int) *ir.Value {
			w := ir.Window{Rank: 1}
			w.Input[0] = x.Shape[0]
			w.Kernel[0] = 3
			w.Stride[0] = 1
			w.Dilation[0] = 1
			w.Before[0] = 1 + one
			w.After[0] = 1 - one
			return ir.Apply(ir.Pool{Pooling: ir.Pooling{Window: w, Fn: ir.Add}}, x.Reshape(1, x.Shape[0], 1))[0]
		},
	}
	for name, model := range models {
		t.Run(name, func(t *testing.T) {
			special := func(x *ir.Value, length int) *ir.Value {
				if length == odd {
					return model(x, 1)
				}
				return model(x, 0)
			}
			assert.Positive(t, fitted(t, special, 18, 19, odd, 21, room, 22))
			assert.Positive(t, fitted(t, special, odd, room, 19, 21))
		})
	}
}
