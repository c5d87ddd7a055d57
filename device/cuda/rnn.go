package cuda

import (
	"errors"
	"fmt"
	"math"

	"github.com/volute-ml/volute/device/cuda/internal/rnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/cell"
)

// rnnTask is a recurrent stack, perhaps with its gradient.
type rnnTask struct {
	rnn.Layer
	steps, batch, input int
	calls               driver.Task
}

func newRNNTask(task driver.Task) (rnnTask, error) {
	op, ok := task[0].Op.(ir.RNN)
	if !ok {
		return rnnTask{}, errors.New("a recurrent gradient must follow its forward call")
	}
	in := task[0].In
	x := in[ir.RNNInput]
	if x.Shape[0]*x.Shape[1] > math.MaxInt32 {
		return rnnTask{}, fmt.Errorf("%d steps of %d rows are past the GPU's limit of 2^31 in all", x.Shape[0], x.Shape[1])
	}
	return rnnTask{
		Layer: rnn.Layer{
			Layer: cell.Layer{
				Recurrence: op.Recurrence,
				Train:      op.Train,
				Peepholes:  in[ir.Peepholes.Operand(0)].Present(),
				Masked:     in[ir.RNNRecurrentMask].Present(),
				KeepHidden: in[ir.RNNKeepHidden].Present(),
				KeepCell:   in[ir.RNNKeepCell].Present(),
			},
			DType:   x.DType,
			Lengths: in[ir.RNNLengths].Present(),
		},
		steps: x.Shape[0], batch: x.Shape[1], input: x.Shape[2], calls: task,
	}, nil
}

// has reports whether the forward call has an operand.
func (t rnnTask) has(operand int) bool { return t.calls[0].In[operand].Present() }

func (t rnnTask) tokens() int { return t.steps * t.batch }

func (t rnnTask) directions() int { return t.Direction.Count() }

// inputOf returns the width of what a layer reads.
func (t rnnTask) inputOf(layer int) int {
	if layer == 0 {
		return t.input
	}
	return t.directions() * t.Width()
}

func (t rnnTask) bytes(elements int) int { return elements * t.DType.Size() }

// reserveResult returns the reserve's place among the forward call's results.
func (t rnnTask) reserveResult() int { return len(t.calls[0].Out) - 1 }

// gradOperand returns the place of one of [ir.RNNGrad]'s own operands.
func (t rnnTask) gradOperand(operand int) int { return t.Operands() + operand }

// precisions returns the task in each arithmetic that could serve it, the
// fastest first.
func (t rnnTask) precisions(tensorCores bool) []rnnTask {
	if t.DType != ir.Float32 || !tensorCores {
		return []rnnTask{t}
	}
	fast := t
	fast.TF32 = true
	return []rnnTask{fast, t}
}

// candidate names a way to run the task in its arithmetic.
func (t rnnTask) candidate(d *Device, name string, notes driver.Notes, build func(*builder) (driver.Plan, error)) driver.Candidate {
	if t.TF32 {
		name, notes = name+"-tf32", notes|driver.TF32
	}
	return d.candidate(name, notes, build)
}

func (d *Device) rnnCandidates(task driver.Task) ([]driver.Candidate, error) {
	exact, err := newRNNTask(task)
	if err != nil {
		return nil, err
	}
	// cuDNN's come last: they seldom win, and some are slow to build and to run.
	var own, library []driver.Candidate
	for _, t := range exact.precisions(d.gpu.Major >= 8) {
		own, library = append(own, d.ownRNNs(t)...), append(library, d.cudnnRNNs(t)...)
	}
	return append(own, library...), nil
}
