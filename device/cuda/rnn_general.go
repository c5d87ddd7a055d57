package cuda

import (
	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/rnn"
	"github.com/volute-ml/volute/device/driver"
)

// maxUnrolled bounds the steps, over all passes, of a candidate whose graph
// grows with the sequence.
const maxUnrolled = 4096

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
		return planRNN(b, t, func(t rnnTask, pass int) (sweep, error) {
			s := t.Sweeps().All[pass]
			if t.unrollable() {
				return stepwiseSweep(b, s, t.batch, 1, 0)
			}
			return loopingSweep(b, s, t.batch), nil
		})
	})
	c.Trusted = !t.TF32
	return c
}

func generalKernel(b *builder, s *rnn.Sweep, batch int, loop bool) (f function, scratch int) {
	row, _ := s.RowLayout()
	return b.function(sweepSource(s, s.GeneralDefines(loop), "update.cuh", "general.cu")), s.Groups * batch * row
}

func loopingSweep(b *builder, s *rnn.Sweep, batch int) sweep {
	f, scratch := generalKernel(b, s, batch, true)
	launch := cu.Launch{Grid: cu.Dim{X: batch, Y: s.Groups}, Block: cu.Dim{X: 512}}
	return sweep{scratch: scratch, record: func(s *stream, args sweepArgs) error { return s.launch(f, launch, args.bytes()) }}
}
