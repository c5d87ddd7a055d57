package cuda

import (
	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/rnn"
	"github.com/volute-ml/volute/device/driver"
)

// wideDesigns returns a kernel of wide.cu for each of some sweeps, in each size of cluster that all can have.
func (d *Device) wideDesigns(sweeps []*rnn.Sweep, batch int) (designs [][]rnn.Wide) {
	for _, cluster := range []int{2, 1} {
		var kernels []rnn.Wide
		for _, s := range sweeps {
			if k, ok := rnn.NewWide(s, batch, cluster, d.chip()); ok {
				kernels = append(kernels, k)
			}
		}
		if len(kernels) == len(sweeps) {
			designs = append(designs, kernels)
		}
	}
	return designs
}

// isWide reports whether a sweep has enough work in a step for those kernels to be worth a trial.
func isWide(s *rnn.Sweep, batch int) bool {
	const fewestUnits, fewestCells = 512, 1 << 16
	return s.Span() >= fewestUnits && s.Groups*batch*s.Span() > fewestCells
}

func (d *Device) wideRNNs(t rnnTask) (candidates []driver.Candidate) {
	for _, kernels := range d.wideDesigns(t.padded().Sweeps().All, t.batch) {
		candidates = append(candidates, t.candidate(d, "persistent/"+kernels[0].String(), 0, func(b *builder) (driver.Plan, error) {
			return planRNN(b, t, func(_ rnnTask, pass int) (sweep, error) { return wideSweep(b, kernels[pass]), nil })
		}))
	}
	return candidates
}

func (d *Device) wideScans(rows *rnn.Rows, s rnn.ScanSweep) (candidates []driver.Candidate) {
	for _, kernels := range d.wideDesigns([]*rnn.Sweep{s.Sweep}, s.Batch) {
		candidates = append(candidates, d.single("persistent/"+kernels[0].String(), 0, func(b *builder) *kernel {
			return sweepKernel(rows.Scan.Steps, s, wideSweep(b, kernels[0]))
		}))
	}
	return candidates
}

func wideSweep(b *builder, k rnn.Wide) sweep {
	code := sweepSource(k.Sweep, k.Defines(), "ptx.cuh", "update.cuh")
	product := wgmma{dtype: k.DType, columns: rnn.WideRows, transposedA: k.IsTransposed()}
	code.text += kernelText("wgmma.cuh") + product.code() + rnnFiles("wide.cu")
	f := b.function(code)
	launch := cu.Launch{
		Grid:  cu.Dim{X: k.Blocks(), Y: k.Teams(), Z: k.Groups},
		Block: cu.Dim{X: k.Threads()}, Shared: k.Shared(), Cooperative: true,
	}
	if k.Cluster > 1 {
		launch.Cluster = cu.Dim{X: k.Cluster}
	}
	scratch, cleared := k.Scratch()
	return sweep{scratch: scratch, alone: true, record: func(s *stream, args sweepArgs) error {
		if err := checkResident(f, launch); err != nil {
			return err
		}
		s.fail(s.zero(args.scratch, cleared))
		return s.launch(f, launch, args.bytes())
	}}
}
