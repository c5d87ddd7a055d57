package train

import (
	"github.com/volute-ml/volute/internal/ir/quantize"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// dropCalibrations undoes nn.Quantize before a step. The ranges that it measured would clip
// what the new weights yield.
func (t *Trainer) dropCalibrations() {
	now := variables.Revisions()
	if now == t.revisions {
		return
	}
	t.revisions = now
	none := map[*variables.Parameter]*quantize.Calibration{}
	for _, parameter := range t.parameters {
		if p := (*variables.Parameter)(parameter); p.Calibration() != nil {
			none[p] = nil
		}
	}
	if len(none) > 0 {
		variables.Calibrate(none)
		t.progress.say("training returns the model to float32; quantize it again afterwards")
	}
}
