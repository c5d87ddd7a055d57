package cuda

import (
	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/rnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// How many designs of each kind the tuner gets to compile and time for a user's cell.
const (
	shortlistedSweeps = 3
	shortlistedBlocks = 2
)

// scanCandidates returns the kernels that can be generated for a scan, the likeliest first.
func (d *Device) scanCandidates(op ir.FusedScan) []driver.Candidate {
	rows, err := rnn.NewRows(op)
	if err != nil {
		return nil
	}
	products := op.Step.Products()
	if len(products) == 0 {
		return d.unweightedScans(rows)
	}
	var candidates []driver.Candidate
	if op.Step.Buffers[products[0].Weights].DType == ir.Float32 && d.gpu.Major >= 8 {
		candidates = d.weightedScans(rows, true)
		for i := range candidates {
			candidates[i].Name += "-tf32"
			candidates[i].Notes |= driver.TF32
		}
	}
	return append(candidates, d.weightedScans(rows, false)...)
}

func (d *Device) unweightedScans(rows *rnn.Rows) (candidates []driver.Candidate) {
	threads, _ := rnn.ThreadKernels(rows, d.chip())
	for _, k := range threads {
		candidates = append(candidates, d.threadScan(k))
	}
	const fewStates = 32 // which leave most of a block idle
	if len(threads) > 0 && rows.Step.Buffers[0].Shape.Size() < fewStates {
		return candidates
	}
	return append(candidates, d.blockScans(rows, false)...)
}

func (d *Device) weightedScans(rows *rnn.Rows, tf32 bool) (candidates []driver.Candidate) {
	s, err := rnn.NewScanSweep(rows.FusedScan, tf32)
	if err != nil {
		return d.blockScans(rows, tf32)
	}
	steps, sweeps := rows.Scan.Steps, []*rnn.Sweep{s.Sweep}
	stepwiseCycles := rnn.StepwiseCycles(sweeps, steps, s.Batch, d.chip())
	faster, slower := rankAgainst(stepwiseCycles, rnn.Designs(sweeps, steps, s.Batch, d.chip()), shortlistedSweeps)
	for _, design := range faster {
		candidates = append(candidates, d.persistentScan(rows, s, design))
	}
	if s.IsStepwise() && d.multiplies(s.DType) && steps*s.Groups*len(s.Phases) <= maxUnrolled {
		candidates = append(candidates, d.stepwiseScan(rows, s))
	}
	for _, design := range slower {
		candidates = append(candidates, d.persistentScan(rows, s, design))
	}
	return candidates
}

func (d *Device) persistentScan(rows *rnn.Rows, s rnn.ScanSweep, design rnn.Design) driver.Candidate {
	return d.single("persistent/"+design.String(), 0, func(b *builder) *kernel {
		return sweepKernel(rows, s, persistentSweep(b, design.Kernels[0], s.Batch, 1))
	})
}

func (d *Device) stepwiseScan(rows *rnn.Rows, s rnn.ScanSweep) driver.Candidate {
	return d.fallible("general/steps", 0, func(b *builder) (*kernel, error) {
		sweep, err := stepwiseSweep(b, s.Sweep, s.Batch, 1, 0)
		return sweepKernel(rows, s, sweep), err
	})
}

func sweepKernel(rows *rnn.Rows, s rnn.ScanSweep, sweep sweep) *kernel {
	return &kernel{workspace: sweep.scratch, alone: sweep.alone, record: func(to *stream, m operands) error {
		var args sweepArgs
		args.scratch = m.workspace
		args.steps = int32(rows.Scan.Steps)
		args.batch = int32(s.Batch)
		for i, source := range s.Sources {
			size := source.DType.Size()
			args.streams = append(args.streams, streamArgs{
				base:  m.of(source),
				group: int64(s.GroupStrides[i] * size),
				step:  uint32(source.Step * size),
			})
		}
		return sweep.record(to, args)
	}}
}

func (m operands) of(s rnn.Source) cu.Ptr {
	if s.IsResult {
		return m.out[s.Tensor]
	}
	return m.in[s.Tensor]
}

// scanArgs mirrors Scan in rows.cuh.
func scanArgs(rows *rnn.Rows, m operands) []byte {
	numbers := []int64{int64(rows.Scan.Steps), int64(rows.Batch)}
	// There is always one axis.
	along := func(values []int, scale, otherwise int) {
		for _, value := range ir.Permute(values, rows.Axes) {
			numbers = append(numbers, int64(value*scale))
		}
		if len(rows.Axes) == 0 {
			numbers = append(numbers, int64(otherwise))
		}
	}
	along(rows.Rows, 1, 1)
	for _, source := range rows.Sources {
		numbers = append(numbers, int64(m.of(source)), int64(source.Step*source.DType.Size()))
		along(source.Rows, source.DType.Size(), 0)
	}
	return ir.AsBytes(numbers)
}

func (d *Device) threadScan(k rnn.Threads) driver.Candidate {
	return d.single(k.String(), 0, func(b *builder) *kernel {
		f := b.function(source{rnn.Entry, rnnText("rows.cuh") + generated(k.Source()) + rnnFiles("threads.cu"), k.Defines()})
		launch := cu.Launch{Grid: cu.Dim{X: ceilDiv(k.Batch, k.RowsInBlock())}, Block: cu.Dim{X: k.RowsInBlock(), Y: k.Chunks}}
		return &kernel{record: func(s *stream, m operands) error { return s.startAs(f, launch, scanArgs(k.Rows, m)) }}
	})
}

func (d *Device) blockScans(rows *rnn.Rows, tf32 bool) (candidates []driver.Candidate) {
	kernels, _ := rnn.BlockKernels(rows, tf32, d.chip())
	for _, k := range kernels[:min(len(kernels), shortlistedBlocks)] {
		candidates = append(candidates, d.blockScan(k))
	}
	return candidates
}

func (d *Device) blockScan(k rnn.Blocks) driver.Candidate {
	return d.single(k.String(), 0, func(b *builder) *kernel {
		f := b.function(source{rnn.Entry, rnnText("rows.cuh") + rnnFiles(k.Files()...) + generated(k.Source()), k.Defines()})
		launch := cu.Launch{Grid: cu.Dim{X: k.Launched(), Y: k.Groups}, Block: cu.Dim{X: rnn.BlockThreads}, Shared: k.Shared()}
		if k.Team > 1 {
			launch.Cluster = cu.Dim{X: k.Team}
		}
		return &kernel{record: func(s *stream, m operands) error {
			if err := checkResident(f, launch); err != nil {
				return err
			}
			return s.launch(f, launch, scanArgs(k.Rows, m))
		}}
	})
}
