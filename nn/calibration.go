package nn

import (
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/volute-ml/volute/ops/rnn"
)

// calibration keeps a stack's Int8 in checkpoints, as the annex of a weight.
type calibration struct{ stack *RNN }

// savedCalibration is the annex's JSON.
type savedCalibration struct {
	Int8 *rnn.Int8
}

func (c calibration) Text() string {
	quantized := c.stack.int8()
	if quantized == nil {
		return ""
	}
	text, _ := json.Marshal(savedCalibration{quantized}) // fails only for a scale that cannot run
	return string(text)
}

// Parse drops the calibration of the old weights if the new ones have none. One that
// was set by hand stays.
func (c calibration) Parse(text string) (func() bool, error) {
	var saved savedCalibration
	if text != "" {
		if err := json.Unmarshal([]byte(text), &saved); err != nil {
			return nil, fmt.Errorf("its int8 calibration is corrupt: %w", err)
		}
	}
	return func() bool {
		r := c.stack
		r.mu.Lock()
		defer r.mu.Unlock()
		if saved.Int8 == nil && r.Int8 != r.fitted {
			return false
		}
		changed := !reflect.DeepEqual(r.Int8, saved.Int8)
		r.Int8 = saved.Int8
		r.fitted = saved.Int8
		return changed
	}, nil
}

func (r *RNN) int8() *rnn.Int8 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.Int8
}

// fit sets a calibration that was made for the present weights.
func (r *RNN) fit(quantized *rnn.Int8) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Int8 = quantized
	r.fitted = quantized
}
