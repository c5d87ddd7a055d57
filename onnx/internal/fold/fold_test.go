package fold

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/testing/reference"
)

func filled(r *rand.Rand, d ir.DType, shape ...int) *ir.Value {
	a := ir.NewArray(ir.TypeOf(d, shape...))
	for i := range a.Shape.Size() {
		if a.SetInt(i, int64(r.IntN(9)-4)); d.IsFloat() {
			a.SetFloat(i, float64(r.IntN(17)-8)/2)
		}
	}
	return ir.Constant(a)
}

func checkAgainstReference(t *testing.T, v *ir.Value) {
	t.Helper()
	got, ok := new(Evaluator).Eval(v, 100)
	require.True(t, ok, "%v", v.Node)
	want, err := reference.Graph([]*ir.Value{v}, func(*ir.Node) (ir.Array, bool) { return ir.Array{}, false })
	require.NoError(t, err)
	assert.Equal(t, fmt.Sprint(want[0].Type, want[0].Floats()), fmt.Sprint(got.Type, got.Floats()), "%v", v.Node)
}

func TestEvalMatchesTheReference(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for d := ir.Bool; d <= ir.Float64; d++ {
		x, y := filled(r, d, 2, 3, 4), filled(r, d, 3, 1)
		for fn := ir.Neg; fn < ir.Select; fn++ {
			if knowsFn(fn) && fn.Accepts(d) {
				checkAgainstReference(t, fn.Of([]*ir.Value{x, y}[:fn.Arity()]...))
			}
		}
		indices := ir.Constant(ir.ArrayOf(ir.TypeOf(ir.Int64, 1, 3, 1), 2, 0, 2))
		for _, v := range []*ir.Value{
			ir.Select.Of(filled(r, ir.Bool, 4), x, y), x.Cast(ir.Int32), x.Cast(ir.Bool), x.Cast(ir.Float64),
			x.Transpose(2, 0, 1), y.Broadcast(2, 3, 2), compose.Flip(x, 1), ir.Join(1, x, x.Slice(1, 1, 1)), ir.Max.Over(x, 0, 2),
			ir.Apply(ir.Gather{}, x, indices)[0],
			ir.Apply(ir.Scatter{N: 3}, x, indices, nil)[0], ir.Apply(ir.Scatter{N: 3, Combine: ir.Min}, x, indices, x)[0],
		} {
			checkAgainstReference(t, v)
		}
	}
}

func TestEvalDeclines(t *testing.T) {
	steps := compose.Positions(ir.Int64, ir.Shape{200}, 0)
	for why, v := range map[string]*ir.Value{
		"an input":       ir.Placeholders([]ir.Type{ir.TypeOf(ir.Int64)})[0],
		"too much":       compose.Total(steps),
		"an inexact op":  ir.Exp.Of(ir.Float(ir.Float32, 1)),
		"an index error": compose.Take(ir.Zeros(ir.TypeOf(ir.Int64, 2)), ir.Int(ir.Int64, 2), 0, "index"),
	} {
		_, ok := new(Evaluator).Eval(v, 100)
		assert.False(t, ok, why)
	}
}
