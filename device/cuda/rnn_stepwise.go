package cuda

import (
	"fmt"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cublas"
	"github.com/volute-ml/volute/device/cuda/internal/rnn"
	"github.com/volute-ml/volute/device/driver"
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
			return planRNN(b, t, func(t rnnTask, backward bool) (sweep, error) { return stepwiseSweep(b, t, subBatches, rank, backward) })
		})
	}
	return candidates
}

// momentArgs mirrors Moment in general.cu.
type momentArgs struct {
	layer                  layerArgs
	direction, step, phase int32
	firstRow, rows         int32
}

// stepwise alternates cuBLASLt's products with the cells' updates, for one
// sub-batch.
type stepwise struct {
	rnnTask
	firstRow, rows int
	cells          function
	products       []product // one for each phase
}

func stepwiseSweep(b *builder, t rnnTask, subBatches, forwardRank int, backward bool) (sweep, error) {
	cells, scratch := generalKernel(b, t, backward, false)
	work := layout{size: aligned(scratch)}
	all := make([]stepwise, subBatches)
	for i := range all {
		first := t.batch * i / subBatches
		all[i] = stepwise{rnnTask: t, cells: cells, firstRow: first, rows: t.batch*(i+1)/subBatches - first}
		if err := all[i].plan(b, &work, forwardRank, backward); err != nil {
			return sweep{}, err
		}
	}
	order := stepwise.forward
	if backward {
		order = stepwise.backward
	}
	return sweep{scratch: work.size, record: func(s *stream, args layerArgs) error {
		var branches []func() error
		for d := range t.directions() {
			for _, w := range all {
				branches = append(branches, func() error {
					order(w, s, args, d)
					return nil
				})
			}
		}
		return s.parallel(branches...)
	}}, nil
}

func (w *stepwise) plan(b *builder, work *layout, rank int, backward bool) error {
	row, _ := w.RowBytes()
	for _, f := range w.Phases() {
		problem := cublas.Problem{M: w.rows, N: f.Gates * f.Rows, K: f.Columns, TransB: !backward, LDA: row / w.DType.Size(), LDC: row / 4, Out: ir.Float32}
		if backward {
			problem.N, problem.K, rank = problem.K, problem.N, 0
		}
		a, err := w.algorithm(b, problem, rank)
		if err != nil {
			return err
		}
		w.products = append(w.products, newProduct(a, work, w.directions()))
	}
	return nil
}

func (w stepwise) forward(s *stream, args layerArgs, direction int) {
	w.update(s, args, direction, -1, 0)
	phases := w.Phases()
	for step := 0; step < w.steps && s.err == nil; step++ {
		for phase, f := range phases {
			w.multiply(s, args, direction, phase, f)
			w.update(s, args, direction, step, phase)
		}
	}
}

func (w stepwise) backward(s *stream, args layerArgs, direction int) {
	phases := w.Phases()
	for step := w.steps - 1; step >= 0 && s.err == nil; step-- {
		for phase := len(phases) - 1; phase >= 0; phase-- {
			w.update(s, args, direction, step, phase)
			w.multiply(s, args, direction, phase, phases[phase])
		}
	}
	w.update(s, args, direction, -1, 0)
}

func (w stepwise) update(s *stream, args layerArgs, direction, step, phase int) {
	const threads = 128
	launch := cu.Launch{Grid: cu.Dim{X: ceilDiv(w.rows*w.Span()/2, threads)}, Block: cu.Dim{X: threads}, Early: s.device.gpu.Major >= 9}
	s.fail(s.launch(w.cells, launch, momentArgs{args, int32(direction), int32(step), int32(phase), int32(w.firstRow), int32(w.rows)}))
}

func (w stepwise) multiply(s *stream, args layerArgs, direction, phase int, f rnn.Factor) {
	row, operand := w.RowBytes()
	rows, matrix := args.scratch.Add((direction*w.batch+w.firstRow)*row), args.pass[direction].recurrent
	if f.Weight == ir.ProjectionWeights {
		matrix = args.pass[direction].projection
	}
	s.fail(w.products[phase].branch(s, direction, args.scratch, cublas.Operands{
		A: rows.Add(operand), B: matrix.Add(w.bytes(f.Offset())), Out: rows.Add(phase * w.ProductBytes()),
	})())
}
