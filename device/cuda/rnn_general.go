package cuda

import (
	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/rnn"
	"github.com/volute-ml/volute/device/driver"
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
				return stepwiseSweep(b, t, 1, 0, backward)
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
