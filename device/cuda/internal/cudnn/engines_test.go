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
		got, _ := interpret(c.index, c.notes, Conv{Convolution: ir.Convolution{Window: window}, Direction: c.direction, DType: c.dtype})
		assert.Equal(t, c.want, got, name)
	}
}
