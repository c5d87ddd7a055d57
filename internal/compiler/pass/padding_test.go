package pass_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/internal/compiler/pass"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

func TestAConvolutionAbsorbsZeroPadding(t *testing.T) {
	joinsLeft := func(fill float64, axes ...int) int {
		return opsLeft[ir.Concat](t, pass.Options{}, func(in []*ir.Value) *ir.Value {
			x := in[0]
			for i, axis := range axes {
				x = compose.Pad(x, axis, i, 2, x.Like(fill))
			}
			image := compose.ChannelsLast(x)
			window := compose.Geometry{Stride: []int{2}, Before: []int{1}}.Window(image.Shape, []int{3})
			return compose.Conv(image, in[1], nil, window, 1)
		}, ramp(1, 2, 5, 4), ramp(3, 2, 3, 3))
	}
	assert.Zero(t, joinsLeft(0, 2, 3))
	assert.Equal(t, 1, joinsLeft(0, 0, 3), "the batch is no spatial axis")
	assert.Equal(t, 2, joinsLeft(1, 2, 3), "ones are not padding")
}

func TestAConvolutionKnowsOfAPaddingThatItCannotAbsorb(t *testing.T) {
	sequential := func(before, after int) bool {
		in := ir.Placeholders([]ir.Type{ir.TypeOf(ir.Float32, 1, 2, 9, 9), ir.TypeOf(ir.Float32, 3, 2, 3, 3)})
		x := compose.Pad(in[0], 2, before, after, in[0].Like(1))
		image := compose.ChannelsLast(compose.Pad(x, 3, 1, 1, x.Like(1)))
		y := compose.Conv(image, in[1], nil, compose.Geometry{}.Window(image.Shape, []int{3}), 1)
		return pass.Optimize([]*ir.Value{y}, pass.Options{})[0].Node.Op.(ir.Conv).Sequential()
	}
	assert.True(t, sequential(2, 0))
	assert.False(t, sequential(1, 1))
}
