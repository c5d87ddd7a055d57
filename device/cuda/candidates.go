package cuda

import (
	"errors"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// Supports implements [driver.Device]. The compiler runs in float32 what a card
// cannot multiply in bfloat16.
func (d *Device) Supports(call driver.Call) bool {
	switch op := call.Op.(type) {
	case ir.MatMul:
		return op.Rectifier == ir.Rectifier{} && d.multiplies(call.In[0].DType)
	case ir.StridedMatMul, ir.Conv, ir.ConvDataGrad, ir.ConvFilterGrad:
		return d.multiplies(call.In[0].DType)
	case ir.RNN, ir.RNNGrad:
		t := call.In[ir.RNNInput].DType
		return t != ir.Float64 && d.multiplies(t)
	case ir.Attention, ir.AttentionGrad:
		return d.supportsAttention(call)
	case ir.FusedScan:
		return len(d.scanCandidates(op)) > 0
	case ir.ImageScan:
		return len(d.imageScanCandidates(op)) > 0
	case ir.Joint:
		return len(d.jointCandidates(op)) > 0
	case ir.Fused, ir.Pool, ir.PoolGrad,
		ir.Gather, ir.Scatter, ir.Cumulate, ir.ArgSort, ir.CrossEntropy, ir.CTC,
		ir.External, ir.SendBucket, ir.SumBuckets:
		return true
	default:
		return false
	}
}

// Candidates implements [driver.Device].
func (d *Device) Candidates(task driver.Task) ([]driver.Candidate, error) {
	if len(task) == 0 {
		return nil, errors.New("the task has no call")
	}
	call := task[0]
	only := func(name string, build func(*builder) *kernel) ([]driver.Candidate, error) {
		return []driver.Candidate{trusted(d.single(name, 0, build))}, nil
	}
	switch op := call.Op.(type) {
	case ir.RNN, ir.RNNGrad:
		return d.rnnCandidates(task)
	case ir.Fused:
		return only("generated", func(b *builder) *kernel { return b.fused(op, call.In) })
	case ir.FusedScan:
		return d.scanCandidates(op), nil
	case ir.ImageScan:
		return d.imageScanCandidates(op), nil
	case ir.Joint:
		return d.jointCandidates(op), nil
	case ir.Attention, ir.AttentionGrad:
		return d.attentionCandidates(task), nil
	case ir.MatMul:
		return d.matmulCandidates(ir.StridedMatMul{Product: op}, call), nil
	case ir.StridedMatMul:
		return d.matmulCandidates(op, call), nil
	case ir.Conv, ir.ConvDataGrad, ir.ConvFilterGrad:
		return d.convCandidates(call)
	case ir.Pool, ir.PoolGrad, ir.Gather:
		return only("direct", func(b *builder) *kernel { return b.plain(d.plainTarget().Program(call)) })
	case ir.Scatter:
		return d.scatterCandidates(op, call), nil
	case ir.Cumulate:
		return only("scan", func(b *builder) *kernel { return b.cumulate(op, call.In[0]) })
	case ir.ArgSort:
		return only("bitonic", func(b *builder) *kernel { return b.plain(d.plainTarget().Program(call)) })
	case ir.CrossEntropy:
		return only("direct", func(b *builder) *kernel { return b.crossEntropy(call) })
	case ir.CTC:
		return only("direct", func(b *builder) *kernel { return b.ctc(op, call) })
	case ir.External:
		return d.externalCandidates(op)
	case ir.SendBucket:
		return d.sendBucket(op)
	case ir.SumBuckets:
		return d.sumBuckets(op)
	default:
		return nil, errors.ErrUnsupported
	}
}
