package pass_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/internal/compiler/pass"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

func TestOnlyLinearPointwiseWorkMovesBehindASumPool(t *testing.T) {
	same := func(x *ir.Value) *ir.Value { return x }
	type change func(conv *ir.Conv, pool *ir.Pooling)
	for name, c := range map[string]struct {
		change  change
		between activation
		moves   bool
	}{
		"plain":               {func(*ir.Conv, *ir.Pooling) {}, same, true},
		"after ReLU":          {func(*ir.Conv, *ir.Pooling) {}, func(x *ir.Value) *ir.Value { return ir.ReLU.Of(x) }, false},
		"maxima":              {func(_ *ir.Conv, p *ir.Pooling) { p.Fn = ir.Max }, same, false},
		"padded windows":      {func(_ *ir.Conv, p *ir.Pooling) { p.After[0] = 1 }, same, false},
		"overlapping windows": {func(_ *ir.Conv, p *ir.Pooling) { p.Stride[0] = 1 }, same, false},
		"a strided filter":    {func(c *ir.Conv, _ *ir.Pooling) { c.Stride[0] = 2 }, same, false},
		"a wide filter":       {func(c *ir.Conv, _ *ir.Pooling) { c.Kernel[0] = 2 }, same, false},
	} {
		x := ramp(1, 13, 2)
		conv := ir.Conv{Convolution: ir.Convolution{Window: compose.Geometry{}.Window(x.Shape, []int{1}), Groups: 1}}
		pool := ir.Pooling{Window: compose.Geometry{Stride: []int{2}}.Window(x.Shape, []int{2}), Fn: ir.Add}
		c.change(&conv, &pool)
		pool.Input = conv.Output()
		model := func(in []*ir.Value) *ir.Value {
			y := ir.Add.Of(ir.Apply(conv, in[0], in[1], nil, nil)[0], in[2])
			return ir.Apply(ir.Pool{Pooling: pool}, c.between(y))[0]
		}
		inputs := []ir.Array{x, ramp(3, conv.Kernel[0], 2), ramp(3)}
		assert.Equal(t, 1, opsLeft[ir.Pool](t, pass.Options{}, model, inputs...), name)

		in := ir.Placeholders([]ir.Type{inputs[0].Type, inputs[1].Type, inputs[2].Type})
		_, endsInConv := pass.Optimize([]*ir.Value{model(in)}, pass.Options{})[0].Node.Op.(ir.Conv)
		assert.Equal(t, c.moves, endsInConv, name)
	}
}
