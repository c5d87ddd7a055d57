package opencl

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/device/opencl/internal/sweep"
	"github.com/volute-ml/volute/internal/ir"
)

// maxTurns bounds the steps in one launch, which wait for one another however little they do.
const maxTurns = 1 << 12

// Past maxStepWork a group reads its weights for longer than a step's separate launches take.
const maxStepWork = 1 << 20

// sweeps returns the kernels that can be generated for a scan, the likeliest first.
func (d *Device) sweeps(op ir.FusedScan, call driver.Call) []*sweep.Kernel {
	const tensorBytes, otherTensors = 16, 2
	if (len(call.In)+len(call.Out)+otherTensors)*tensorBytes > d.chip.MaxParameters || !d.chip.HasFloat64 && needsFloat64(call) {
		return nil
	}
	index := csource.IndexerFor(slices.Concat(call.In, call.Out)...).I
	kernels := sweep.Kernels(op, index, sweep.Limits{Threads: floorPow2(d.chip.MaxThreads), LocalMemory: d.chip.LocalMemory})
	return slices.DeleteFunc(kernels, func(k *sweep.Kernel) bool { return k.Work() > maxStepWork })
}

func (d *Device) scanCandidates(op ir.FusedScan, call driver.Call) []driver.Candidate {
	var candidates []driver.Candidate
	for _, k := range d.sweeps(op, call) {
		candidates = append(candidates, d.candidate(fmt.Sprint("lanes", k.Lanes), func(b *builder) *kernel { return b.scan(k, call) }))
	}
	return candidates
}

func (b *builder) scan(k *sweep.Kernel, call driver.Call) *kernel {
	code := b.module(kernelText("sweep.cl") + k.Source(len(call.In), len(call.Out)))
	steps := k.Scan.Steps
	turns := min(max(b.bounds.group/k.Work(), 1), maxTurns, steps)
	workspace := k.WeightBytes()
	if turns < steps {
		workspace += k.StateBytes()
	}
	return &kernel{workspace: workspace, record: func(r *recorder, m operands) {
		for _, w := range k.Weights() {
			r.start(code.items(w.Entry, w.Elements, k.Threads, accessWork), m.in[w.Operand], m.workspace)
		}
		var tensors []any
		for _, a := range slices.Concat(m.in, m.out, []address{m.workspace}) {
			tensors = append(tensors, a)
		}
		l := code.groups(sweep.Entry, k.Groups(), k.Threads, turns*k.Work())
		for first := 0; first < steps; first += turns {
			span := csource.Indexer{I: ir.Int32}.Numbers(first, min(first+turns, steps), steps)
			r.start(l, append(slices.Clip(tensors), span)...)
		}
	}}
}
