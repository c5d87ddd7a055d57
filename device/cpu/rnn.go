package cpu

import (
	"github.com/volute-ml/volute/device/cpu/internal/rnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// rnnBinder binds one call of a recurrent task.
type rnnBinder func(rnn.Host, rnn.Split, driver.Call, rnn.Memory) (rnn.Kernel, error)

// rnnCandidates offers each way of dividing a stack among the cores. They share
// their arithmetic, so the first is as fit to be trusted as any.
func (d *device) rnnCandidates(r ir.Recurrence, task driver.Task, binders ...rnnBinder) []driver.Candidate {
	var candidates []driver.Candidate
	for i, split := range rnn.Splits(d.rnnHost(), r, task[0].In) {
		candidates = append(candidates, d.rnnCandidate(split, i == 0, task, binders))
	}
	return candidates
}

// scanCandidates has none that is trusted: that is the scan's composed form.
func (d *device) scanCandidates(op ir.FusedScan, task driver.Task) []driver.Candidate {
	scan := rnn.NewScan(op)
	var candidates []driver.Candidate
	for _, split := range scan.Splits(d.rnnHost()) {
		candidates = append(candidates, d.rnnCandidate(split, false, task, []rnnBinder{scan.Bind}))
	}
	return candidates
}

func (d *device) rnnHost() rnn.Host { return rnn.Host{Level: d.isa, Pool: d.pool} }

func floatRNN(call driver.Call) []rnnBinder {
	return byFloat(call,
		[]rnnBinder{rnn.Forward[float32], rnn.Gradient[float32]},
		[]rnnBinder{rnn.Forward[float64], rnn.Gradient[float64]})
}

func (d *device) rnnCandidate(split rnn.Split, trusted bool, task driver.Task, binders []rnnBinder) driver.Candidate {
	return driver.Candidate{Name: split.String(), Trusted: trusted, Build: func() (plan driver.Plan, err error) {
		for i, call := range task {
			sizes, err := binders[i](d.rnnHost(), split, call, rnn.Memory{})
			if err != nil {
				return driver.Plan{}, err
			}
			plan.Reserve = sizes.Reserve
			plan.Kernels = append(plan.Kernels, &kernel{workspace: sizes.Workspace, bind: func(m *memory) (func(), error) {
				k, err := binders[i](d.rnnHost(), split, call, rnn.Memory{In: m.in, Out: m.out, Work: m.work, Packed: m.packed})
				return k.Run, err
			}})
		}
		return plan, nil
	}}
}
