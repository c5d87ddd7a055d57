package opencl

import (
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/device/opencl/internal/stepwise"
	"github.com/volute-ml/volute/device/opencl/internal/sweep"
	"github.com/volute-ml/volute/internal/ir"
)

// maxTurns bounds the steps in one launch, which wait for one another however little they do.
const maxTurns = 1 << 12

// A work-group that keeps a row reads all its weights at each step. These numbers of weights
// say how that compares with a launch for each step.
const (
	fewWeights     = 1 << 15 // up to here it is taken to be faster
	manyWeights    = 1 << 17 // past here it is likely to be slower
	tooManyWeights = 1 << 20
)

// A step of many rows and much work for each compute unit is better left to the products' own
// kernels, beside which launches cost little.
const (
	manyRows = 128
	muchWork = 1 << 22
)

// shortlistedTiles is how many stepwise kernels the tuner gets to compile and time.
const shortlistedTiles = 2

func (d *Device) scanCandidates(op ir.FusedScan, call driver.Call) []driver.Candidate {
	const tensorBytes, otherTensors = 16, 2
	if (len(call.In)+len(call.Out)+otherTensors)*tensorBytes > d.chip.MaxParameters || !d.chip.HasFloat64 && needsFloat64(call) {
		return nil
	}
	weights := sweep.CountWeights(op.Step)
	sweeps := d.sweepCandidates(op, call)
	rows := op.Rows.Size()
	if weights <= fewWeights || rows >= manyRows && rows*weights > muchWork*d.chip.Units {
		return sweeps
	}
	steps := d.stepwiseCandidates(op, call)
	steps = steps[:min(len(steps), shortlistedTiles)]
	if weights <= manyWeights {
		return slices.Concat(sweeps, steps)
	}
	return slices.Concat(steps, sweeps)
}

func indexOf(call driver.Call) ir.DType {
	return csource.IndexerFor(slices.Concat(call.In, call.Out)...).I
}

func (d *Device) sweepCandidates(op ir.FusedScan, call driver.Call) (candidates []driver.Candidate) {
	limits := sweep.Limits{Threads: floorPow2(d.chip.MaxThreads), LocalMemory: d.chip.LocalMemory, HasRegisters: d.chip.IsGPU}
	for _, k := range sweep.Kernels(op, indexOf(call), limits) {
		if k.Work() <= tooManyWeights {
			candidates = append(candidates, d.candidate(k.String(), func(b *builder) *kernel { return b.sweep(k, call) }))
		}
	}
	return candidates
}

func (d *Device) stepwiseCandidates(op ir.FusedScan, call driver.Call) (candidates []driver.Candidate) {
	limits := stepwise.Limits{Units: d.chip.Units, Threads: floorPow2(d.chip.MaxThreads), LocalMemory: d.chip.LocalMemory}
	for _, k := range stepwise.Kernels(op, indexOf(call), limits) {
		if k.Work() <= d.bounds.group {
			candidates = append(candidates, d.candidate(k.Tile.String(), func(b *builder) *kernel { return b.stepwise(k) }))
		}
	}
	return candidates
}

func (b *builder) stepwise(k *stepwise.Kernel) *kernel {
	code := k.Code()
	module := b.module(kernelText("stepwise.cl") + code.Source)
	return &kernel{workspace: k.Workspace, record: func(r *recorder, m operands) {
		bind := func(f stepwise.Function) bound {
			return r.bind(module.groups(f.Entry, k.Groups(), k.Threads, k.Work()), stepArguments(f, m, k.Scan.Steps)...)
		}
		var rounds []bound
		for _, f := range code.Step {
			rounds = append(rounds, bind(f))
		}
		r.startTurn(bind(code.Begin), 0)
		for turn := range k.Scan.Steps {
			for _, round := range rounds {
				r.startTurn(round, turn)
			}
		}
		r.startTurn(bind(code.End), 0)
	}}
}

func stepArguments(f stepwise.Function, m operands, steps int) (args []any) {
	var offsets []int
	for _, t := range f.Tensors {
		tensors := m.in
		if t.IsResult {
			tensors = m.out
		}
		at := tensors[t.Index]
		if at.memory == m.workspace.memory {
			at.memory = 0
		}
		args = append(args, at.memory)
		offsets = append(offsets, at.offset)
	}
	numbers := csource.Indexer{I: ir.Int64}.Numbers(append(offsets, m.workspace.offset, steps)...)
	return append(args, m.workspace.memory, numbers)
}

func (b *builder) sweep(k *sweep.Kernel, call driver.Call) *kernel {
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
