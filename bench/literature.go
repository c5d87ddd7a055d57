package bench

import (
	"math"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
	"github.com/volute-ml/volute/train"
)

// Literature lists further published cells, which run only when they are named. Each has
// a structure that the others lack.
var Literature = append([]Workload{
	labeller{layer: gatewiseGRU, steps: 200, batch: 32, input: 96, hidden: 192}.named("gatewise-gru"),
	labeller{layer: sLSTM, steps: 256, batch: 32, input: 192, hidden: 384}.named("slstm"),
	labeller{layer: lem, steps: 500, batch: 48, input: 32, hidden: 128}.named("lem"),
	labeller{layer: twice(sru), steps: 256, batch: 32, input: 512, hidden: 512}.named("sru"),
	labeller{layer: selectiveScan, steps: 512, batch: 16, input: 192, hidden: 192}.named("selective-scan"),
	labeller{layer: mLSTM, steps: 192, batch: 32, input: 128, hidden: 128}.named("mlstm"),
	video{layer: convLSTM, steps: 20, batch: 16, channels: 8, side: 16, hidden: 32}.named("conv-lstm"),
}, further...)

// heads is how many parts the xLSTM cells divide their state into.
const heads = 4

// gatewiseGRU has weights for each gate, and resets the state before its product, as in
// Cho and others, "Learning Phrase Representations using RNN Encoder-Decoder", 2014.
func gatewiseGRU(m *nn.Module, input, hidden int) forward {
	reset := joined(m.Sub("reset"), input, hidden, hidden)
	update := joined(m.Sub("update"), input, hidden, hidden)
	candidate := joined(m.Sub("candidate"), input, hidden, hidden)
	step := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
		x, h := inputs[0], states[0]
		proposed := ops.Tanh(candidate(x, ops.Mul(ops.Sigmoid(reset(x, h)), h)))
		h = blend(h, proposed, ops.Sigmoid(update(x, h)))
		return []*gorgonia.Node{h}, []*gorgonia.Node{h}
	}
	return fromZeros(step, 1, hidden)
}

// joined makes the function W·x + U·h + b.
func joined(m *nn.Module, input, hidden, outputs int) func(x, h *gorgonia.Node) *gorgonia.Node {
	fromInput := m.Linear("input", input, outputs)
	fromState := m.LinearWithoutBias("state", hidden, outputs)
	return func(x, h *gorgonia.Node) *gorgonia.Node { return ops.Add(fromInput.Forward(x), fromState.Forward(h)) }
}

// exponentialGates returns the xLSTM's input and forget gates, divided by the exponential
// of a stabilizer that keeps both at most 1, and that stabilizer.
func exponentialGates(input, forget, stabilizer *gorgonia.Node) (inputGate, forgetGate, next *gorgonia.Node) {
	kept := ops.Sub(stabilizer, ops.Softplus(ops.Neg(forget)))
	next = ops.Maximum(kept, input)
	return ops.Exp(ops.Sub(input, next)), ops.Exp(ops.Sub(kept, next)), next
}

// sLSTM has a recurrent matrix for each head, as in Beck and others, "xLSTM", 2024.
func sLSTM(m *nn.Module, input, hidden int) forward {
	width := hidden / heads
	fromInput := m.Linear("input", input, 4*hidden)
	fromState := m.Parameter("state", nn.Uniform(1/math.Sqrt(float64(width))), heads, width, 4*width)
	step := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
		h, c, normalizer, stabilizer := states[0], states[1], states[2], states[3]
		recurrent := ops.Transpose(ops.MatMul(ops.Transpose(h, 1, 0, 2), fromState.Node(h.Graph())), 1, 0, 2)
		gates := ops.Split(ops.Add(ops.Reshape(fromInput.Forward(inputs[0]), -1, heads, 4*width), recurrent), 2, 4)
		write, keep, stabilizer := exponentialGates(gates[0], gates[1], stabilizer)
		c = ops.Add(ops.Mul(keep, c), ops.Mul(write, ops.Tanh(gates[2])))
		normalizer = ops.Add(ops.Mul(keep, normalizer), write)
		h = ops.Mul(ops.Sigmoid(gates[3]), ops.Div(c, normalizer))
		return []*gorgonia.Node{h, c, normalizer, stabilizer}, []*gorgonia.Node{ops.Flatten(h)}
	}
	return fromZeros(step, 4, heads, width)
}

// mLSTM has a matrix of memory for each head. It is from the same paper as [sLSTM].
func mLSTM(m *nn.Module, input, hidden int) forward {
	width := hidden / heads
	vectors := m.Linear("vectors", input, 4*hidden)
	scalars := m.Linear("scalars", input, 2*heads)
	step := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
		memory, normalizer, stabilizer := states[0], states[1], states[2]
		parts := ops.Split(ops.Reshape(vectors.Forward(inputs[0]), -1, heads, 4*width), 2, 4)
		query, value, gate := parts[0], parts[2], parts[3]
		key := ops.Scale(parts[1], 1/math.Sqrt(float64(width)))
		gates := ops.Split(ops.Reshape(scalars.Forward(inputs[0]), -1, heads, 2), 2, 2)
		write, keep, stabilizer := exponentialGates(gates[0], gates[1], stabilizer)

		written := ops.Mul(ops.Unsqueeze(ops.Mul(write, value), 3), ops.Unsqueeze(key, 2))
		memory = ops.Add(ops.Mul(ops.Unsqueeze(keep, 3), memory), written)
		normalizer = ops.Add(ops.Mul(keep, normalizer), ops.Mul(write, key))
		read := ops.Squeeze(ops.MatMul(memory, ops.Unsqueeze(query, 3)), 3)
		weight := ops.Abs(ops.Unsqueeze(ops.Sum(ops.Mul(normalizer, query), 2), 2))
		h := ops.Mul(ops.Sigmoid(gate), ops.Div(read, ops.Maximum(weight, ops.Exp(ops.Neg(stabilizer)))))
		return []*gorgonia.Node{memory, normalizer, stabilizer}, []*gorgonia.Node{ops.Flatten(h)}
	}
	return func(x *gorgonia.Node) *gorgonia.Node {
		states := []*gorgonia.Node{zeros(x, heads, width, width), zeros(x, heads, width), zeros(x, heads, 1)}
		_, outputs := ops.Scan(step, states, x)
		return outputs[0]
	}
}

// lem has two states, of which the second takes a product of the first's new value. It is
// from Rusch and others, "Long Expressive Memory for Sequence Modeling", 2022.
func lem(m *nn.Module, input, hidden int) forward {
	fromInput := m.Linear("input", input, 4*hidden)
	fromY := m.LinearWithoutBias("y", hidden, 3*hidden)
	fromZ := m.LinearWithoutBias("z", hidden, hidden)
	step := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
		y, z := states[0], states[1]
		driven := ops.Split(fromInput.Forward(inputs[0]), 1, 4)
		recurrent := ops.Split(fromY.Forward(y), 1, 3)
		z = blend(z, ops.Tanh(ops.Add(driven[2], recurrent[2])), ops.Sigmoid(ops.Add(driven[0], recurrent[0])))
		y = blend(y, ops.Tanh(ops.Add(driven[3], fromZ.Forward(z))), ops.Sigmoid(ops.Add(driven[1], recurrent[1])))
		return []*gorgonia.Node{y, z}, []*gorgonia.Node{y}
	}
	return fromZeros(step, 2, hidden)
}

// sru has no product on its state, but is not linear in it. It is from Lei and others,
// "Simple Recurrent Units for Highly Parallelizable Recurrence", 2018.
func sru(m *nn.Module, input, hidden int) forward {
	fromInput := m.Linear("input", input, 3*hidden)
	forgetPeephole := m.Parameter("forget", nn.Uniform(0.5), hidden)
	resetPeephole := m.Parameter("reset", nn.Uniform(0.5), hidden)
	step := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
		x, c := inputs[0], states[0]
		parts := ops.Split(fromInput.Forward(x), 1, 3)
		forget := ops.Sigmoid(ops.Add(parts[1], ops.Mul(forgetPeephole.Node(x.Graph()), c)))
		reset := ops.Sigmoid(ops.Add(parts[2], ops.Mul(resetPeephole.Node(x.Graph()), c)))
		c = blend(parts[0], c, forget)
		return []*gorgonia.Node{c}, []*gorgonia.Node{blend(x, c, reset)}
	}
	return fromZeros(step, 1, hidden)
}

// selectiveScan expands each channel into several states. It is the recurrence of Gu and
// Dao, "Mamba", 2023.
func selectiveScan(m *nn.Module, channels, _ int) forward {
	const expansion = 16
	interval := m.Linear("interval", channels, channels)
	writer := m.LinearWithoutBias("writer", channels, expansion)
	reader := m.LinearWithoutBias("reader", channels, expansion)
	logRate := m.Parameter("log_rate", nn.Uniform(1), channels, expansion)
	skip := m.Parameter("skip", nn.Constant(1), channels)
	step := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
		x := inputs[0]
		delta := ops.Softplus(interval.Forward(x))
		decay := ops.Exp(ops.Mul(ops.Unsqueeze(delta, 2), ops.Neg(ops.Exp(logRate.Node(x.Graph())))))
		written := ops.Mul(ops.Unsqueeze(ops.Mul(delta, x), 2), ops.Unsqueeze(writer.Forward(x), 1))
		h := ops.Add(ops.Mul(decay, states[0]), written)
		read := ops.Sum(ops.Mul(h, ops.Unsqueeze(reader.Forward(x), 1)), 2)
		return []*gorgonia.Node{h}, []*gorgonia.Node{ops.Add(read, ops.Mul(skip.Node(x.Graph()), x))}
	}
	return fromZeros(step, 1, channels, expansion)
}

// video is a model that learns to give each square frame a class.
type video struct {
	layer                  layer
	steps, batch           int // the batch is a GPU's
	channels, side, hidden int
}

func (v video) named(name string) Workload { return Workload{Name: name, start: v.start} }

func (v video) start(s *setup) (*Session, error) {
	batch := s.batch(v.batch)
	frames := s.normal(v.steps, batch, v.channels, v.side, v.side)
	return s.classify(v.layer(s.module, v.channels, v.hidden), train.Config{}, frames, s.integers(classes, v.steps, batch))
}

// overFrames runs a step from count states of a frame's size, and gives each of its outputs a class.
func overFrames(m *nn.Module, step ops.Step, count, hidden int) forward {
	head := m.Linear("head", hidden, classes)
	return func(x *gorgonia.Node) *gorgonia.Node {
		height, width := x.Shape()[3], x.Shape()[4]
		recurrent := fromZeros(step, count, hidden, height, width)
		return head.Forward(recurrent(x))
	}
}

// convLSTM labels each frame of a video. It convolves its state.
// It is from Shi and others, "Convolutional LSTM Network", 2015.
func convLSTM(m *nn.Module, channels, hidden int) forward {
	gates := m.Conv("gates", nn.ConvConfig{In: channels + hidden, Out: 4 * hidden, Kernel: []int{3, 3}, Padding: conv.Pad(1)})
	step := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
		c, gate := lstmGates(gates.Forward(ops.Concat(1, inputs[0], states[0])), states[1])
		h := ops.Mul(gate, ops.Tanh(c))
		return []*gorgonia.Node{h, c}, []*gorgonia.Node{conv.GlobalAvgPool(h)}
	}
	return overFrames(m, step, 2, hidden)
}
