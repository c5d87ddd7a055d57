package cpu

import (
	"errors"
	"fmt"

	"github.com/volute-ml/volute/device/driver"
)

func (d *device) Candidates(task driver.Task) ([]driver.Candidate, error) {
	if len(task) == 0 {
		return nil, errors.New("the task has no call")
	}
	call := task[0]
	switch op := call.Op.(type) {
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
