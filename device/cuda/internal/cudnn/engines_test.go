package cudnn

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

func TestWinogradIsLeftToSmallFloat32Filters(t *testing.T) {
	winograd := []int32{5}
	for name, c := range map[string]struct {
		direction     Direction
		dtype         ir.DType
		kernel, index int
		notes         []int32
		want          driver.Notes
	}{
		"3×3":            {Forward, ir.Float32, 3, 12, winograd, 0},
		"5×5":            {Forward, ir.Float32, 5, 12, winograd, driver.DownConverts},
		"16 bits":        {Forward, ir.Float16, 3, 12, winograd, driver.DownConverts},
		"unmarked 3×3":   {FilterGrad, ir.Float32, 3, 17, nil, 0},
		"unmarked 5×5":   {FilterGrad, ir.Float32, 5, 17, nil, driver.DownConverts},
		"another engine": {DataGrad, ir.Float32, 5, 17, nil, 0},
	} {
		window := conformance.Window([]int{64, 64}, []int{c.kernel, c.kernel}, 1, 0)
		var e Engine
		e.interpret(c.index, c.notes, Conv{Convolution: ir.Convolution{Window: window}, Direction: c.direction, DType: c.dtype})
		assert.Equal(t, c.want, e.Notes, name)
	}
}

func TestTransformsAreLeftToImages(t *testing.T) {
	const fft, winograd = 3, 5
	image := conformance.Window([]int{64, 64}, []int{3, 3}, 1, 1)
	causal := image
	causal.Before[0] = 2
	causal.After[0] = 0
	for window, want := range map[ir.Window]bool{
		image:  true,
		causal: false,
		conformance.Window([]int{64}, []int{3}, 1, 1):        false,
		conformance.Window([]int{64, 64}, []int{1, 3}, 1, 0): false,
		conformance.Window([]int{64, 64}, []int{3, 3}, 1, 2): false,
	} {
		c := Conv{Convolution: ir.Convolution{Window: window}, DType: ir.Float32}
		for _, note := range []int32{fft, winograd} {
			var e Engine
			e.interpret(0, []int32{note}, c)
			assert.Equal(t, want, e.suits(c), "%+v with note %d", window, note)
		}
	}
}
