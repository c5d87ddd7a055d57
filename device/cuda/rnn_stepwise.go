package cuda

import (
	"fmt"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cublas"
	"github.com/volute-ml/volute/device/cuda/internal/rnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// halvedRNNs returns, for a large batch, the candidates that cut it into two
// sub-batches. One's product fills the time that the other's cells leave idle; four
// would make the products too small. They differ in the forward product, since
// cuBLASLt ranks its algorithms as if each had the GPU to itself.
func (d *Device) halvedRNNs(t rnnTask) []driver.Candidate {
	const subBatches, fewestRows, ranks = 2, 32, 5
	if t.batch < subBatches*fewestRows || subBatches*t.steps*t.Passes() > maxUnrolled {
		return nil
	}
	candidates := make([]driver.Candidate, ranks)
	for rank := range candidates {
		candidates[rank] = t.candidate(d, fmt.Sprintf("general/steps-x2/%d", rank), 0, func(b *builder) (driver.Plan, error) {
			return planRNN(b, t, func(t rnnTask, pass int) (sweep, error) {
				return stepwiseSweep(b, t.Sweeps().All[pass], t.batch, subBatches, []int{rank, 0}[pass])
			})
		})
	}
	return candidates
}

// turnArgs mirrors Turn in general.cu.
type turnArgs struct {
	group, turn, phase int32
	firstRow, rows     int32
}

// stepwise alternates cuBLASLt's products with the cells' updates, for one
// sub-batch.
type stepwise struct {
	*rnn.Sweep
	firstRow, rows int
	cells          function
	products       []product // one for each phase
}

func stepwiseSweep(b *builder, s *rnn.Sweep, batch, subBatches, rank int) (sweep, error) {
	cells, scratch := generalKernel(b, s, batch, false)
	work := layout{size: driver.Aligned(scratch)}
	all := make([]stepwise, subBatches)
	for i := range all {
		first := batch * i / subBatches
		all[i] = stepwise{Sweep: s, cells: cells, firstRow: first, rows: batch*(i+1)/subBatches - first}
		if err := all[i].plan(b, &work, rank); err != nil {
			return sweep{}, err
		}
	}
	return sweep{scratch: work.size, record: func(to *stream, args sweepArgs) error {
		var branches []func() error
		for group := range s.Groups {
			for _, w := range all {
				branches = append(branches, func() error { return w.record(to, args, group) })
			}
		}
		return to.parallel(branches...)
	}}, nil
}

func (w *stepwise) plan(b *builder, work *layout, rank int) error {
	row, _ := w.RowLayout()
	for _, p := range w.Phases {
		inputs, outputs := w.Extents(p)
		problem := cublas.Problem{
			M: w.rows, N: outputs, K: inputs, TransB: p.InputStride == 1,
			LDA: row / w.DType.Size(), LDC: row / ir.Float32.Size(),
			In: w.DType, Out: ir.Float32, TF32: w.TF32,
		}
		a, err := b.rankedAlgorithm(problem, rank)
		if err != nil {
			return err
		}
		w.products = append(w.products, newProduct(a, work, w.Groups))
	}
	return nil
}

func (w stepwise) record(s *stream, args sweepArgs, group int) error {
	const threads = 128
	launch := cu.Launch{Grid: cu.Dim{X: intmath.CeilDiv(w.rows*w.Span()/2, threads)}, Block: cu.Dim{X: threads}}
	shared := args.bytes()
	update := func(turn, phase int) {
		s.fail(s.startAs(w.cells, launch, shared, turnArgs{int32(group), int32(turn), int32(phase), int32(w.firstRow), int32(w.rows)}))
	}
	update(-1, len(w.Phases)-1)
	for turn := 0; turn < int(args.steps) && s.err == nil; turn++ {
		for phase := range w.Phases {
			s.fail(w.multiply(s, args, group, phase))
			update(turn, phase)
		}
	}
	return s.err
}

func (w stepwise) multiply(s *stream, args sweepArgs, group, phase int) error {
	row, operands := w.RowLayout()
	rows := args.scratch.Add((group*int(args.batch) + w.firstRow) * row)
	p := w.Phases[phase]
	at := w.Bindings[p.Weights]
	weights := args.streams[at.Stream]
	matrix := weights.base.Add(group*int(weights.group) + (at.Offset+p.Offset)*w.DType.Size())
	return w.products[phase].branch(s, group, args.scratch, cublas.Operands{A: rows.Add(operands), B: matrix, Out: rows})()
}
