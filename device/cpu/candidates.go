package cpu

import (
	"errors"
	"fmt"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

func (d *device) Candidates(task driver.Task) ([]driver.Candidate, error) {
	if len(task) == 0 {
		return nil, errors.New("the task has no call")
	}
	call := task[0]
	switch op := call.Op.(type) {
	case ir.MatMul:
		return d.matMulCandidates(op, call), nil
	case ir.Conv, ir.ConvDataGrad, ir.ConvFilterGrad:
		return d.convCandidates(call), nil
	case ir.Pool:
		return d.poolCandidates(op.Pooling, false, call), nil
	case ir.PoolGrad:
		return d.poolCandidates(op.Pooling, true, call), nil
	default:
		return nil, fmt.Errorf("the CPU has no kernel for %s", op.Name())
	}
}

// candidate offers a kernel for a task of one call.
func candidate(name string, trusted bool, build func() (*kernel, error)) driver.Candidate {
	return driver.Candidate{Name: name, Trusted: trusted, Build: func() (driver.Plan, error) {
		k, err := build()
		if err != nil {
			return driver.Plan{}, err
		}
		return driver.Plan{Kernels: []driver.Kernel{k}}, nil
	}}
}
