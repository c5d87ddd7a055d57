package opencl

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/opencl/internal/sweep"
	"github.com/volute-ml/volute/internal/ir"
)

// A work-group cannot be cut short, so a launch takes only some of a scan's steps.
const (
	maxGroupWork = 1 << 27 // multiply-adds
	maxTurns     = 1 << 12
)

// Past maxStepWork a group reads its weights for longer than a step's separate launches take.
const maxStepWork = 1 << 20

// sweeps returns the kernels that can be generated for a scan, the likeliest first.
func (d *Device) sweeps(op ir.FusedScan, call driver.Call) []*sweep.Kernel {
	const tensorBytes, otherTensors = 16, 2
	if (len(call.In)+len(call.Out)+otherTensors)*tensorBytes > d.chip.MaxParameters || !d.chip.HasFloat64 && needsFloat64(call) {
		return nil
	}
	index := indexerFor(slices.Concat(call.In, call.Out)...).dtype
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
	turns := min(maxGroupWork/k.Work(), maxTurns, steps)
	workspace := k.WeightBytes()
	if turns < steps {
		workspace += k.StateBytes()
	}
	return &kernel{workspace: workspace, record: func(r *recorder, m operands) {
		for _, w := range k.Weights() {
			pack := launch{module: code, entry: w.Entry, groups: ceilDiv(w.Elements, k.Threads), threads: k.Threads}
			r.start(pack, m.in[w.Operand], m.workspace)
		}
		var tensors []any
		for _, a := range slices.Concat(m.in, m.out, []address{m.workspace}) {
			tensors = append(tensors, a)
		}
		l := launch{module: code, entry: sweep.Entry, groups: k.Groups(), threads: k.Threads, work: turns * k.Work()}
		for first := 0; first < steps; first += turns {
			span := indexer{ir.Int32}.numbers(first, min(first+turns, steps), steps)
			r.start(l, append(slices.Clip(tensors), span)...)
		}
	}}
}
