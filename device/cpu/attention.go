package cpu

import (
	"github.com/volute-ml/volute/device/cpu/internal/attention"
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

func (d *device) attentionCandidates(task driver.Task) []driver.Candidate {
	host := attention.Host{Level: d.isa, Pool: d.pool}
	if task[0].Out[0].DType == ir.Float64 {
		return []driver.Candidate{attentionCandidate[float64](host, task)}
	}
	exact := attentionCandidate[float32](host, task)
	// With fewer queries or keys than this, the products are the lesser part of the work.
	const worthRounding = 16
	dims := task[0].Op.(ir.Attention).Dims(task[0].In)
	if !d.isa.MultipliesBFloats() || min(dims.Queries, dims.Keys) < worthRounding {
		return []driver.Candidate{exact}
	}
	host.BFloats = true
	return append(inBFloats(attentionCandidate[float32](host, task)), exact)
}

func attentionCandidate[T gemm.Float](host attention.Host, task driver.Task) driver.Candidate {
	return driver.Candidate{Name: "tiles", Trusted: true, Build: func() (driver.Plan, error) {
		var plan driver.Plan
		for _, call := range task {
			var k attention.Kernel
			switch op := call.Op.(type) {
			case ir.Attention:
				k = attention.Forward[T](host, op, call.In)
				plan.Reserve = k.Reserve
			case ir.AttentionGrad:
				k = attention.Gradient[T](host, op, call.In)
			}
			plan.Kernels = append(plan.Kernels, &kernel{workspace: k.Workspace, bind: func(m *memory) (func(), error) {
				return k.Bind(attention.Memory{In: m.in, Out: m.out, Work: m.work}), nil
			}})
		}
		return plan, nil
	}}
}
