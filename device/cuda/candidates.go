package cuda

import (
	"errors"
	"fmt"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// Candidates implements [driver.Device].
func (d *Device) Candidates(task driver.Task) ([]driver.Candidate, error) {
	if len(task) == 0 {
		return nil, errors.New("the task has no call")
	}
	call := task[0]
	switch op := call.Op.(type) {
	case ir.RNN, ir.RNNGrad:
		return d.rnnCandidates(task)
	default:
		return nil, fmt.Errorf("the GPU has no kernel for %s", op.Name())
	}
}
