package conv_test

import (
	"fmt"
	"testing"

	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
)

func TestGridSample(t *testing.T) {
	image, grid := modeltest.Floats(2, 3, 5, 7), modeltest.Floats(2, 4, 3, 2).Within(-1.6, 1.6)
	sample := func(name string, c conv.SampleConfig, arguments string) modeltest.Case {
		model := func(x, grid node) node { return conv.GridSample(x, grid, c) }
		return modeltest.New(name, model, fmt.Sprintf("F.grid_sample(*x, %s)", arguments), image, grid)
	}
	pytorch.Check(t,
		sample("Linear", conv.SampleConfig{}, "'bilinear', 'zeros', False"),
		sample("Edge", conv.SampleConfig{Border: ops.Edge, AlignCorners: true}, "'bilinear', 'border', True"),
		sample("Nearest", conv.SampleConfig{Interpolation: conv.Nearest, Border: ops.Reflect}, "'nearest', 'reflection', False"),
		sample("Cubic", conv.SampleConfig{Interpolation: conv.Cubic, Border: ops.Reflect}, "'bicubic', 'reflection', False"),
		modeltest.New("AffineGrid", func(x node) node { return conv.AffineGrid(x, []int{4, 5}, conv.SampleConfig{}) },
			"F.affine_grid(x[0], (2, 1, 4, 5), False)", modeltest.Floats(2, 2, 3)),
	)
}
