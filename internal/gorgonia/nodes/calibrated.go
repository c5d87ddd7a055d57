package nodes

import (
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/quantize"
)

// calibrated returns g with the layers whose weights have a calibration in int8.
func calibrated(g ir.Graph, parameters []Parameter) ir.Graph {
	calibrations := map[ir.Storage]quantize.Calibration{}
	for _, p := range parameters {
		if c := p.Calibration(); c != nil {
			calibrations[p.Storage()] = *c
		}
	}
	if len(calibrations) == 0 {
		return g
	}
	return g.WithRoots(quantize.Apply(g.Roots(), calibrations))
}
