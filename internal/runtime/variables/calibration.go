package variables

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"

	"github.com/volute-ml/volute/internal/ir/quantize"
)

// calibration is a parameter's [Annex], unless its layer gives it another.
type calibration struct {
	atomic.Pointer[quantize.Calibration]
}

// savedCalibration is that annex's JSON.
type savedCalibration struct {
	Quantized *quantize.Calibration
}

func (c *calibration) Text() string {
	present := c.Load()
	if present == nil {
		return ""
	}
	text, _ := json.Marshal(savedCalibration{present}) // fails only for a scale that cannot run
	return string(text)
}

// Parse drops the calibration of the old weights if the new ones have none.
func (c *calibration) Parse(text string) (func() bool, error) {
	var saved savedCalibration
	if text != "" {
		err := json.Unmarshal([]byte(text), &saved)
		if err == nil && (saved.Quantized == nil || !(saved.Quantized.Input.Scale > 0)) {
			err = errors.New("it has no positive scale")
		}
		if err != nil {
			return nil, fmt.Errorf("its int8 calibration is corrupt: %w", err)
		}
	}
	return func() bool { return c.replace(saved.Quantized) }, nil
}

func (c *calibration) replace(with *quantize.Calibration) (changed bool) {
	return !reflect.DeepEqual(c.Swap(with), with)
}

// Calibration returns how the layers that multiply by p run in int8, or nil if they do not.
func (p *Parameter) Calibration() *quantize.Calibration { return p.calibration.Load() }

// Calibrate gives parameters their calibrations, or nil for none, at one moment between
// the runs that use them.
func Calibrate(calibrations map[*Parameter]*quantize.Calibration) {
	var all []*Variable
	for p := range calibrations {
		all = append(all, p.variable)
	}
	claim := NewClaim(nil, all)
	defer claim.Drop(claim.Hold())
	for p, c := range calibrations {
		if p.calibration.replace(c) {
			p.variable.Revise()
		}
	}
}
