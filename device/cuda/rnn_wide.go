package cuda

import (
	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/rnn"
	"github.com/volute-ml/volute/device/driver"
)

const wideName = "persistent/wide"

// isWide reports whether a sweep has enough work in a step for the kernel of wide.cu to be worth a trial.
func isWide(s *rnn.Sweep, batch int) bool {
	const fewestUnits, fewestCells = 512, 1 << 16
	return s.Span() >= fewestUnits && s.Groups*batch*s.Span() > fewestCells
}

// wideRNNs lists that kernel, if it can take all of a task's sweeps.
func (d *Device) wideRNNs(t rnnTask) []driver.Candidate {
	var kernels []rnn.Wide
	for _, s := range t.padded().Sweeps().All {
		k, ok := rnn.NewWide(s, t.batch, d.chip())
		if !ok {
			return nil
		}
		kernels = append(kernels, k)
	}
	return []driver.Candidate{t.candidate(d, wideName, 0, func(b *builder) (driver.Plan, error) {
		return planRNN(b, t, func(_ rnnTask, pass int) (sweep, error) { return wideSweep(b, kernels[pass]), nil })
	})}
}

func (d *Device) wideScans(rows *rnn.Rows, s rnn.ScanSweep) []driver.Candidate {
	k, ok := rnn.NewWide(s.Sweep, s.Batch, d.chip())
	if !ok {
		return nil
	}
	return []driver.Candidate{d.single(wideName, 0, func(b *builder) *kernel { return sweepKernel(rows.Scan.Steps, s, wideSweep(b, k)) })}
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
	scratch, cleared := k.Scratch()
	return sweep{scratch: scratch, alone: true, record: func(s *stream, args sweepArgs) error {
		if err := checkResident(f, launch); err != nil {
			return err
		}
		s.fail(s.zero(args.scratch, cleared))
		return s.launch(f, launch, args.bytes())
	}}
}
