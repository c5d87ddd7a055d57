package cuda

import (
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/rnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// How many designs of each kind the tuner gets to compile and time for a user's cell.
const (
	shortlistedSweeps = 3
	shortlistedBlocks = 2
	shortlistedTiles  = 3
	shortlistedBands  = 3
)

// scanCandidates returns the kernels that can be generated for a scan, the likeliest first.
func (d *Device) scanCandidates(op ir.FusedScan) []driver.Candidate {
	rows, err := rnn.NewRows(op)
	if err != nil {
		return nil
	}
	if len(op.Step.Products()) == 0 && op.Scan.Stops {
		return d.blockScans(rows, false)
	}
	if len(op.Step.Products()) == 0 {
		return d.unweightedScans(rows)
	}
	return d.withAndWithoutTF32(op.Step, func(tf32 bool) []driver.Candidate { return d.weightedScans(rows, tf32) })
}

func (d *Device) withAndWithoutTF32(step *ir.RowStep, offer func(tf32 bool) []driver.Candidate) (candidates []driver.Candidate) {
	if step.Buffers[step.Products()[0].Weights].DType == ir.Float32 && d.gpu.Major >= 8 {
		candidates = offer(true)
		for i := range candidates {
			candidates[i].Name += "-tf32"
			candidates[i].Notes |= driver.TF32
		}
	}
	return append(candidates, offer(false)...)
}

func (d *Device) unweightedScans(rows *rnn.Rows) (candidates []driver.Candidate) {
	threads, _ := rnn.ThreadKernels(rows, d.chip())
	for _, k := range threads {
		candidates = append(candidates, d.threadScan(k))
	}
	const fewStates = 8 // which are not worth sharing out
	if len(threads) > 0 && rows.LargestState() < fewStates {
		return candidates
	}
	tiles := d.tileScans(rows)
	return slices.Concat(tiles, candidates, d.blockScans(rows, false))
}

func (d *Device) weightedScans(rows *rnn.Rows, tf32 bool) (candidates []driver.Candidate) {
	s, err := rnn.NewScanSweep(rows.FusedScan, tf32)
	switch {
	case rows.Scan.Stops, err != nil && tf32:
		return d.blockScans(rows, tf32)
	case err != nil:
		return append(d.blockScans(rows, tf32), d.tileScans(rows)...)
	}
	steps, sweeps := rows.Scan.Steps, []*rnn.Sweep{s.Sweep}
	stepwiseCycles := rnn.StepwiseCycles(sweeps, steps, s.Batch, d.chip())
	faster, slower := rankAgainst(stepwiseCycles, rnn.Designs(sweeps, steps, s.Batch, d.chip()), shortlistedSweeps)
	if isWide(s.Sweep, s.Batch) {
		candidates = d.wideScans(rows, s)
	}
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
		return sweepKernel(rows.Scan.Steps, s, persistentSweep(b, design.Kernels[0], s.Batch, 1))
	})
}

func (d *Device) stepwiseScan(rows *rnn.Rows, s rnn.ScanSweep) driver.Candidate {
	return d.fallible("general/steps", 0, func(b *builder) (*kernel, error) {
		sweep, err := stepwiseSweep(b, s.Sweep, s.Batch, 1, 0)
		return sweepKernel(rows.Scan.Steps, s, sweep), err
	})
}

func sweepKernel(steps int, s rnn.ScanSweep, sweep sweep) *kernel {
	return &kernel{workspace: sweep.scratch, alone: sweep.alone, record: func(to *stream, m operands) error {
		var args sweepArgs
		args.scratch = m.workspace
		args.steps = int32(steps)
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
		launch := cu.Launch{Grid: cu.Dim{X: intmath.CeilDiv(k.Batch, k.RowsInBlock())}, Block: cu.Dim{X: k.RowsInBlock(), Y: k.Chunks}}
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
		launch.Cooperative = k.Scan.Stops
		return &kernel{workspace: k.Workspace(), alone: launch.Cooperative, record: func(s *stream, m operands) error {
			if err := checkResident(f, launch); err != nil {
				return err
			}
			if k.Scan.Stops {
				s.fail(s.zero(m.workspace, k.Workspace()))
				return s.launch(f, launch, scanArgs(k.Rows, m), m.workspace)
			}
			return s.startAs(f, launch, scanArgs(k.Rows, m))
		}}
	})
}

func (d *Device) tileScans(rows *rnn.Rows) (candidates []driver.Candidate) {
	kernels, _ := rnn.TileKernels(rows, d.chip())
	for _, k := range kernels[:min(len(kernels), shortlistedTiles)] {
		candidates = append(candidates, d.tileScan(k))
	}
	return candidates
}

func (d *Device) tileScan(k rnn.Tiles) driver.Candidate {
	return d.fallible(k.String(), 0, func(b *builder) (*kernel, error) {
		code, err := k.Generate()
		if err != nil {
			return nil, declined("%v", err)
		}
		f := b.function(tileSource(code))
		launch := cu.Launch{Grid: cu.Dim{X: k.Launched(), Y: k.Groups}, Block: cu.Dim{X: k.Threads()}, Shared: code.Shared}
		return &kernel{record: func(s *stream, m operands) error { return s.startAs(f, launch, scanArgs(k.Rows, m)) }}, nil
	})
}

func tileSource(code rnn.TileCode) source {
	headers := rnnText("rows.cuh", "numbers.cuh", "ptx.cuh", "lanes.cuh", "tiles.cuh")
	return source{rnn.Entry, headers + generated(code.Source) + rnnFiles("tiles.cu"), code.Defines}
}

func (d *Device) imageScanCandidates(op ir.ImageScan) []driver.Candidate {
	return d.withAndWithoutTF32(op.Step, func(tf32 bool) (candidates []driver.Candidate) {
		kernels, _ := rnn.BandKernels(op, tf32, d.chip())
		for _, k := range kernels[:min(len(kernels), shortlistedBands)] {
			candidates = append(candidates, d.bandScan(op.Scan.Steps, k))
		}
		return candidates
	})
}

func (d *Device) bandScan(steps int, k rnn.Bands) driver.Candidate {
	return d.single(k.String(), 0, func(b *builder) *kernel {
		f := b.function(bandSource(k))
		launch := cu.Launch{Grid: cu.Dim{X: k.Blocks, Y: k.Groups}, Block: cu.Dim{X: rnn.BlockThreads}, Shared: k.Shared()}
		if k.Blocks > 1 {
			launch.Cluster = cu.Dim{X: k.Blocks}
		}
		return sweepKernel(steps, k.ScanSweep, sweep{record: func(s *stream, args sweepArgs) error {
			if err := checkResident(f, launch); err != nil {
				return err
			}
			return s.startAs(f, launch, args.bytes())
		}})
	})
}

func bandSource(k rnn.Bands) source {
	s := sweepSource(k.Sweep, k.Defines(), "ptx.cuh", "matrix.cuh", "bands.cuh")
	s.text += generated(k.Convolutions()) + rnnFiles("bands.cu")
	return s
}
