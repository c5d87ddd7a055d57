package rnn

import (
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

const (
	// spanRows is about how many rows of input are multiplied at once: enough for a
	// fast product, and few enough that the sums are in the cache when their steps
	// come.
	spanRows = 384
	minSpan  = 4 // steps
)

// Forward binds a call of [ir.RNN].
func Forward[T gemm.Float](host Host, split Split, call driver.Call, mem Memory) (Kernel, error) {
	op := call.Op.(ir.RNN)
	return newStack(newBinding[T](host, split, call, mem), op.Recurrence, op.Train).forward()
}

func (s *stack[T]) forward() (Kernel, error) {
	train := s.layer.Train
	window := gemm.EvenStep(s.steps, max(spanRows/s.batch, 1), 1)
	if s.Wavefront {
		window = min(window, max(s.steps/(4*s.Layers), minSpan))
	}

	var sequences []rows[T] // each layer's input, and then the last one's output
	var tapes []tape[T]
	if train {
		sequences, tapes = s.record(rowsOf[byte](s.mem.Out, len(s.call.Out)-1, 0, 0).data)
	} else {
		sequences = s.passingInputs()
	}
	outputs := s.inputOf(1)
	y := s.result(0, 0, outputs)
	var before, after func()
	if s.ragged {
		padded := y
		y = newRows[T](s.work, s.steps*s.batch, outputs)
		before = compactor(&s.schedule, s.host.Pool, sequences[0], s.operand(ir.RNNInput, 0, s.input), s.input)
		after = padder(&s.schedule, s.host.Pool, padded, y, outputs)
	}
	sequences = append(sequences, y)

	together := s.directions
	if s.Wavefront {
		together = s.Passes()
	}
	var bands []*band[T]
	for first, mark := 0, s.work.used; first < s.Passes(); first += together {
		s.work.used = mark
		var passes []*forwardPass[T]
		for i := first; i < first+together; i++ {
			if !train {
				tapes = append(tapes, s.newTape(window*s.batch))
			}
			passes = append(passes, s.newForwardPass(i, tapes[i], sequences[i/s.directions], sequences[i/s.directions+1]))
		}
		bands = append(bands, newBand(s, passes, window))
	}
	return s.kernel(func() {
		if s.ragged {
			s.update()
			before()
		}
		for _, b := range bands {
			b.run()
		}
		if s.ragged {
			after()
		}
	})
}

// passingInputs returns each layer's input where none need be kept. Two sequences
// take turns, which serves a wavefront too, since layers two apart are never at
// the same step.
func (s *stack[T]) passingInputs() []rows[T] {
	inputs := []rows[T]{s.operand(ir.RNNInput, 0, s.input)}
	if s.ragged {
		inputs[0] = newRows[T](s.work, s.steps*s.batch, s.input)
	}
	for layer := 1; layer < s.Layers; layer++ {
		if layer <= 2 {
			inputs = append(inputs, newRows[T](s.work, s.steps*s.batch, s.inputOf(layer)))
		} else {
			inputs = append(inputs, inputs[layer-2])
		}
	}
	return inputs
}

// band is passes that run side by side, a span of steps at a time.
type band[T gemm.Float] struct {
	*stack[T]
	passes   []*forwardPass[T]
	window   int // steps
	sweep    func(steps int)
	parts    int // of each pass's input product
	multiply func(worker, item int)
}

func newBand[T gemm.Float](s *stack[T], passes []*forwardPass[T], window int) *band[T] {
	b := &band[T]{stack: s, passes: passes, window: window}
	b.sweep = s.newSweeper(len(passes), func(pass, k, phase int, part *part) {
		if p := passes[pass]; k < p.window.len() {
			p.step(p.window.lo+k, phase, part)
		}
	})
	b.multiply = func(worker, item int) { passes[item/b.parts].multiplyInput(worker, item%b.parts) }
	return b
}

func (b *band[T]) run() {
	for _, p := range b.passes {
		p.begin()
	}
	lag := 0
	if b.Wavefront {
		lag = b.window
	}
	for first := 0; first < b.longest+lag*(len(b.passes)-1); first += b.window {
		steps, work := 0, 0
		for i, p := range b.passes {
			lo := first - i*lag
			p.open(span{min(max(lo, 0), b.longest), min(max(lo+b.window, 0), b.longest)})
			steps = max(steps, p.window.len())
			work += b.engine.Nanoseconds((p.rows.len() + fewRows) * p.inputs * b.gates)
		}
		team := b.host.Pool.Workers(work)
		b.parts = 1
		for _, p := range b.passes {
			if p.rows.len() > 0 {
				p.job = b.engine.Split(p.rows.len(), b.gates, p.inputs, intmath.CeilDiv(team, len(b.passes)))
				b.parts = max(b.parts, p.job.Parts())
			}
		}
		b.host.Pool.For(len(b.passes)*b.parts, team, b.multiply)
		b.sweep(steps)
	}
	for _, p := range b.passes {
		p.end()
	}
}
