package fakedevice

import (
	"errors"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// Plain is a device with the least that one must have: fused loops, gathers, scatters
// and a matrix product without an epilogue. It borrows them from another.
type Plain struct{ driver.Device }

// Info implements driver.Device.
func (p Plain) Info() driver.Info {
	info := p.Device.Info()
	info.RoundsFactors = false
	info.StridedProducts = false
	return info
}

// Supports implements driver.Device.
func (p Plain) Supports(call driver.Call) bool {
	switch op := call.Op.(type) {
	case ir.Fused, ir.Gather, ir.Scatter:
		return p.Device.Supports(call)
	case ir.MatMul:
		bare := !op.ReLU && !call.In[ir.BiasOperand].Present() && !call.In[ir.ResidualOperand].Present()
		return bare && p.Device.Supports(call)
	default:
		return false
	}
}

// Candidates implements driver.Device.
func (p Plain) Candidates(task driver.Task) ([]driver.Candidate, error) {
	if !p.Supports(task[0]) {
		return nil, errors.ErrUnsupported
	}
	return p.Device.Candidates(task)
}
