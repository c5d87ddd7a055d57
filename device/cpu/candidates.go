package cpu

import (
	"errors"

	"github.com/volute-ml/volute/device/cpu/internal/rnn"
	"github.com/volute-ml/volute/device/cpu/internal/workers"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

func (d *device) Supports(call driver.Call) bool {
	switch op := call.Op.(type) {
	case ir.FusedScan:
		return rnn.TakesScan(op)
	case ir.Fused, ir.Gather:
		return true
	case ir.Pick:
		return call.Out[0].DType == ir.Float32 || call.Out[0].DType == ir.Uint8
	case ir.IntConv, ir.MaxLevels, ir.Lookup:
		return d.worksOnBytes()
	case ir.MatMul, ir.Conv, ir.ConvDataGrad, ir.ConvFilterGrad, ir.Pool, ir.PoolGrad,
		ir.RNN, ir.RNNGrad, ir.Int8RNN, ir.Scatter, ir.Cumulate, ir.ArgSort, ir.CrossEntropy, ir.CTC,
		ir.Attention, ir.AttentionGrad, ir.SendBucket, ir.SumBuckets:
		return !call.HasHalves() && !drifts(call)
	default:
		return false
	}
}

func (d *device) Candidates(task driver.Task) ([]driver.Candidate, error) {
	if len(task) == 0 {
		return nil, errors.New("the task has no call")
	}
	call := task[0]
	if call.Loop.Alone {
		d = &device{isa: d.isa, vec: d.vec, pool: workers.New(1)}
	}
	switch op := call.Op.(type) {
	case ir.MatMul:
		return withSteadyWeights(call, func(call driver.Call) []driver.Candidate { return d.matMulCandidates(op, call) }), nil
	case ir.Conv, ir.ConvDataGrad:
		return withSteadyWeights(call, d.convCandidates), nil
	case ir.ConvFilterGrad:
		return d.convCandidates(call), nil
	case ir.IntConv:
		return only("direct", func() *kernel { return d.intConv(op, call) })
	case ir.MaxLevels:
		return only("direct", func() *kernel { return d.maxLevels(op, call.In[0]) })
	case ir.Pick:
		return only("rows", func() *kernel { return d.pick(op, call) })
	case ir.Lookup:
		return only("rows", func() *kernel { return d.lookup(call) })
	case ir.Pool:
		return d.poolCandidates(op.Pooling, false, call), nil
	case ir.PoolGrad:
		return d.poolCandidates(op.Pooling, true, call), nil
	case ir.Fused:
		return only("tiles", func() *kernel { return d.fused(op, call) })
	case ir.RNN:
		return d.rnnCandidates(op.Recurrence, task, floatRNN(call)...), nil
	case ir.Attention:
		return d.attentionCandidates(task), nil
	case ir.FusedScan:
		return d.scanCandidates(op, task), nil
	case ir.Int8RNN:
		return d.rnnCandidates(op.Recurrence, task, rnn.Int8), nil
	case ir.Gather:
		return only("rows", func() *kernel { return d.gather(call) })
	case ir.Scatter:
		return only("rows", func() *kernel { return d.scatter(op, call) })
	case ir.Cumulate:
		return only("rows", func() *kernel { return d.cumulate(op, call.In[0]) })
	case ir.ArgSort:
		return only("rows", func() *kernel { return d.argSort(op, call.In[0]) })
	case ir.CrossEntropy:
		return only("rows", func() *kernel { return byFloat(call, crossEntropy[float32], crossEntropy[float64])(d, call) })
	case ir.CTC:
		return only("rows", func() *kernel { return byFloat(call, ctc[float32], ctc[float64])(d, op, call) })
	case ir.SendBucket:
		return sendBucket(op)
	case ir.SumBuckets:
		return sumBuckets(op)
	default:
		return nil, errors.ErrUnsupported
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

// only offers the one kernel that an op has.
func only(name string, build func() *kernel) ([]driver.Candidate, error) {
	return []driver.Candidate{candidate(name, true, func() (*kernel, error) { return build(), nil })}, nil
}

// byFloat chooses by the type of a call's first operand.
func byFloat[F any](call driver.Call, single, double F) F {
	if call.In[0].DType == ir.Float64 {
		return double
	}
	return single
}
