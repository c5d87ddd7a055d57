package cuda

import (
	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cublas"
	"github.com/volute-ml/volute/device/cuda/internal/rnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// maxUnrolled bounds the steps, over all passes, of a candidate whose graph
// grows with the sequence.
const maxUnrolled = 4096

// rnnText joins the cells' formulas and files that build on them.
func rnnText(names ...string) string {
	var paths []string
	for _, name := range append([]string{"numbers.cuh", "gates.cuh", "layer.cuh", "cell.cuh"}, names...) {
		paths = append(paths, "rnn/"+name)
	}
	return kernelText(paths...)
}

// unrollable reports whether a launch for each step makes a graph of fair size.
func (t rnnTask) unrollable() bool { return t.steps*t.Passes() <= maxUnrolled }

// generalRNN returns the candidate that runs any task. A launch for each step
// is faster, and one launch for all keeps a long sequence's graph small.
func (d *Device) generalRNN(t rnnTask) driver.Candidate {
	name := "general/loop"
	if t.unrollable() {
		name = "general/steps"
	}
	c := t.candidate(d, name, 0, func(b *builder) (driver.Plan, error) {
		return planRNN(b, t, func(t rnnTask, backward bool) (sweep, error) {
			if t.unrollable() {
				return stepwiseSweep(b, t, backward)
			}
			return loopingSweep(b, t, backward), nil
		})
	})
	c.Trusted = !t.TF32
	return c
}

func generalKernel(b *builder, t rnnTask, backward, loop bool) (f function, scratch int) {
	t.TF32 = false // only cuBLASLt's products differ
	row, _ := t.RowBytes()
	defines := t.Defines()
	defines["ROW_BYTES"], defines["LOOP"] = row, loop
	return b.function(source{rnn.Entry(backward), rnnText("general.cu"), defines}), t.directions() * t.batch * row
}

func loopingSweep(b *builder, t rnnTask, backward bool) sweep {
	f, scratch := generalKernel(b, t, backward, true)
	launch := cu.Launch{Grid: cu.Dim{X: t.batch, Y: t.directions()}, Block: cu.Dim{X: 512}}
	return sweep{scratch: scratch, record: func(s *stream, args layerArgs) error { return s.launch(f, launch, args) }}
}

// momentArgs mirrors Moment in general.cu.
type momentArgs struct {
	layer                  layerArgs
	direction, step, phase int32
}

// stepwise alternates cuBLASLt's products with the cells' updates.
type stepwise struct {
	rnnTask
	cells    function
	products []product // one for each phase
}

func stepwiseSweep(b *builder, t rnnTask, backward bool) (sweep, error) {
	w := stepwise{rnnTask: t}
	var work layout
	w.cells, work.size = generalKernel(b, t, backward, false)
	work.size = aligned(work.size)
	row, _ := t.RowBytes()
	for _, f := range t.Phases() {
		problem := cublas.Problem{M: t.batch, N: f.Gates * f.Rows, K: f.Columns, TransB: !backward, LDA: row / t.DType.Size(), LDC: row / 4, Out: ir.Float32}
		if backward {
			problem.N, problem.K = problem.K, problem.N
		}
		p, err := t.product(b, &work, problem)
		if err != nil {
			return sweep{}, err
		}
		w.products = append(w.products, p)
	}
	order := w.forward
	if backward {
		order = w.backward
	}
	return sweep{scratch: work.size, record: func(s *stream, args layerArgs) error {
		var directions []func() error
		for d := range t.directions() {
			directions = append(directions, func() error {
				order(s, args, d)
				return nil
			})
		}
		return s.parallel(directions...)
	}}, nil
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
	launch := cu.Launch{Grid: cu.Dim{X: ceilDiv(w.batch*w.Span()/2, threads)}, Block: cu.Dim{X: threads}, Early: s.device.gpu.Major >= 9}
	s.fail(s.launch(w.cells, launch, momentArgs{args, int32(direction), int32(step), int32(phase)}))
}

func (w stepwise) multiply(s *stream, args layerArgs, direction, phase int, f rnn.Factor) {
	row, operand := w.RowBytes()
	rows, matrix := args.scratch.Add(direction*w.batch*row), args.pass[direction].recurrent
	if f.Weight == ir.ProjectionWeights {
		matrix = args.pass[direction].projection
	}
	s.fail(w.products[phase].branch(s, direction, args.scratch, cublas.Operands{
		A: rows.Add(operand), B: matrix.Add(w.bytes(f.Offset())), Out: rows.Add(phase * w.ProductBytes()),
	})())
}
