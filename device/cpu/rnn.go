package cpu

import (
	"slices"

	"github.com/volute-ml/volute/device/cpu/internal/rnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// rnnBinder binds one call of a recurrent task.
type rnnBinder func(rnn.Host, rnn.Split, driver.Call, rnn.Memory) (rnn.Kernel, error)

// rnnCandidates offers each way of dividing a stack among the cores. They share
// their arithmetic, so the first is as fit to be trusted as any.
func (d *device) rnnCandidates(r ir.Recurrence, task driver.Task, binders ...rnnBinder) []driver.Candidate {
	splits := rnn.Splits(d.rnnHost(), r, task[0].In)
	roundable := task[0].In[ir.RecurrentWeights.Operand(0)].DType == ir.Float32
	return d.splitCandidates(splits, true, roundable, task, binders)
}

// scanCandidates has none that is trusted: that is the scan's composed form.
func (d *device) scanCandidates(op ir.FusedScan, task driver.Task) []driver.Candidate {
	scan := rnn.NewScan(op)
	doubles := slices.ContainsFunc(task[0].In, func(t ir.Type) bool { return t.DType == ir.Float64 })
	roundable := len(op.Step.Products()) > 0 && !doubles
	return d.splitCandidates(scan.Splits(d.rnnHost()), false, roundable, task, []rnnBinder{scan.Bind})
}

// splitCandidates offers each split, and before those each in bfloat16 if the products
// are roundable.
func (d *device) splitCandidates(splits []rnn.Split, trustFirst, roundable bool, task driver.Task, binders []rnnBinder) []driver.Candidate {
	var rounded, exact []driver.Candidate
	for i, split := range splits {
		exact = append(exact, d.rnnCandidate(split, trustFirst && i == 0, task, binders))
		if roundable && d.isa.MultipliesBFloats() {
			split.BFloats = true
			rounded = append(rounded, d.rnnCandidate(split, false, task, binders))
		}
	}
	return append(inBFloats(rounded...), exact...)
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
