package bench

import (
	"math"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
)

// further are more published cells, at odd sizes. Their peers are in torch_further.py.
var further = []Workload{
	labeller{layer: peepholeLSTM, steps: 150, batch: 40, input: 40, hidden: 200}.named("peephole-lstm"),
	labeller{layer: twice(indRNN), steps: 784, batch: 128, input: 8, hidden: 128}.named("indrnn"),
	labeller{layer: rwkv, steps: 384, batch: 24, input: 160, hidden: 160}.named("rwkv"),
	labeller{layer: gatedLRU, steps: 600, batch: 20, input: 144, hidden: 144}.named("rg-lru"),
	labeller{layer: highway, steps: 100, batch: 80, input: 64, hidden: 176}.named("highway"),
	labeller{layer: closedForm, steps: 300, batch: 64, input: 17, hidden: 64}.named("cfc"),
	labeller{layer: deltaRule, steps: 256, batch: 16, input: 192, hidden: 192}.named("delta-rule"),
	labeller{layer: orderedNeurons, steps: 70, batch: 40, input: 100, hidden: 240}.named("on-lstm"),
	labeller{layer: fastWeights, steps: 60, batch: 128, input: 37, hidden: 50}.named("fast-weights"),
	video{layer: convGRU, steps: 16, batch: 24, channels: 4, side: 12, hidden: 24}.named("conv-gru"),
}

// peepholeLSTM lets its gates see the cell state. It is from Gers, Schraudolph and Schmidhuber,
// "Learning Precise Timing with LSTM Recurrent Networks", 2002.
func peepholeLSTM(m *nn.Module, input, hidden int) forward {
	arguments := m.Linear("gates", input+hidden, 4*hidden)
	peepholes := m.Parameter("peepholes", nn.Uniform(0.1), 3, hidden)
	step := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
		h, c := states[0], states[1]
		parts := ops.Split(arguments.Forward(ops.Concat(1, inputs[0], h)), 1, 4)
		gate := func(i int) *gorgonia.Node {
			return ops.Sigmoid(ops.Add(parts[i], ops.Mul(ops.Index(peepholes.Node(h.Graph()), 0, i), c)))
		}
		c = ops.Add(ops.Mul(gate(0), c), ops.Mul(gate(1), ops.Tanh(parts[3])))
		h = ops.Mul(gate(2), ops.Tanh(c))
		return []*gorgonia.Node{h, c}, []*gorgonia.Node{h}
	}
	return fromZeros(step, 2, hidden)
}

// indRNN is from Li and others, "Independently Recurrent Neural Network", 2018.
func indRNN(m *nn.Module, input, hidden int) forward {
	fromInput := m.Linear("input", input, hidden)
	decay := m.Parameter("decay", nn.Uniform(1), hidden)
	step := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
		x := inputs[0]
		h := ops.ReLU(ops.Add(fromInput.Forward(x), ops.Mul(decay.Node(x.Graph()), states[0])))
		return []*gorgonia.Node{h}, []*gorgonia.Node{h}
	}
	return fromZeros(step, 1, hidden)
}

// rwkv is the time mixing of Peng and others, "RWKV", 2023. Its last input is one of its states.
func rwkv(m *nn.Module, width, _ int) forward {
	mixes := m.Parameter("mixes", nn.Uniform(1), 3, width)
	key := m.LinearWithoutBias("key", width, width)
	value := m.LinearWithoutBias("value", width, width)
	receptance := m.LinearWithoutBias("receptance", width, width)
	logDecay := m.Parameter("log_decay", nn.Uniform(1), width)
	bonus := m.Parameter("bonus", nn.Uniform(1), width)
	step := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
		x, g := inputs[0], inputs[0].Graph()
		before, numerator, denominator, exponent := states[0], states[1], states[2], states[3]
		mixed := func(i int) *gorgonia.Node { return blend(before, x, ops.Index(mixes.Node(g), 0, i)) }
		k := key.Forward(mixed(0))
		v := value.Forward(mixed(1))
		weigh := func(past, present *gorgonia.Node) (above, below, largest *gorgonia.Node) {
			largest = ops.Maximum(past, present)
			keep := ops.Exp(ops.Sub(past, largest))
			write := ops.Exp(ops.Sub(present, largest))
			return ops.Add(ops.Mul(keep, numerator), ops.Mul(write, v)), ops.Add(ops.Mul(keep, denominator), write), largest
		}
		above, below, _ := weigh(exponent, ops.Add(bonus.Node(g), k))
		y := ops.Mul(ops.Sigmoid(receptance.Forward(mixed(2))), ops.Div(above, below))
		above, below, exponent = weigh(ops.Sub(exponent, ops.Exp(logDecay.Node(g))), k)
		return []*gorgonia.Node{x, above, below, exponent}, []*gorgonia.Node{y}
	}
	return fromZeros(step, 4, width)
}

// gatedLRU is the RG-LRU of De and others, "Griffin", 2024.
func gatedLRU(m *nn.Module, width, _ int) forward {
	const sharpness = 8
	recurrenceGate := m.Linear("recurrence", width, width)
	inputGate := m.Linear("input", width, width)
	rate := m.Parameter("rate", nn.Uniform(1), width)
	step := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
		x := inputs[0]
		logDecay := ops.Mul(ops.Scale(ops.Softplus(rate.Node(x.Graph())), -sharpness), ops.Sigmoid(recurrenceGate.Forward(x)))
		// A slow decay rounds to 1, where the root of 1 - decay² has no gradient.
		gain := ops.Sqrt(ops.Neg(ops.Expm1(ops.Scale(logDecay, 2))))
		h := ops.Add(ops.Mul(ops.Exp(logDecay), states[0]), ops.Mul(gain, ops.Mul(ops.Sigmoid(inputGate.Forward(x)), x)))
		return []*gorgonia.Node{h}, []*gorgonia.Node{h}
	}
	return fromZeros(step, 1, width)
}

// highway has three layers within a step. It is from Zilly and others, "Recurrent Highway
// Networks", 2017.
func highway(m *nn.Module, input, hidden int) forward {
	fromInput := m.LinearWithoutBias("input", input, 2*hidden)
	layers := []*nn.Linear{m.Linear("first", hidden, 2*hidden), m.Linear("second", hidden, 2*hidden), m.Linear("third", hidden, 2*hidden)}
	step := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
		s := states[0]
		for depth, layer := range layers {
			arguments := layer.Forward(s)
			if depth == 0 {
				arguments = ops.Add(arguments, fromInput.Forward(inputs[0]))
			}
			parts := ops.Split(arguments, 1, 2)
			s = blend(s, ops.Tanh(parts[0]), ops.Sigmoid(parts[1]))
		}
		return []*gorgonia.Node{s}, []*gorgonia.Node{s}
	}
	return fromZeros(step, 1, hidden)
}

// closedForm takes its first feature for the time that has passed. It is from Hasani and others,
// "Closed-form continuous-time neural networks", 2022.
func closedForm(m *nn.Module, input, hidden int) forward {
	backbone := m.Linear("backbone", input+hidden, 2*hidden)
	early := m.Linear("early", 2*hidden, hidden)
	late := m.Linear("late", 2*hidden, hidden)
	rate := m.Linear("rate", 2*hidden, hidden)
	offset := m.Linear("offset", 2*hidden, hidden)
	step := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
		x := inputs[0]
		features := ops.SiLU(backbone.Forward(ops.Concat(1, x, states[0])))
		progress := ops.Sigmoid(ops.Add(ops.Mul(rate.Forward(features), ops.Slice(x, 1, 0, 1)), offset.Forward(features)))
		h := blend(ops.Tanh(early.Forward(features)), ops.Tanh(late.Forward(features)), progress)
		return []*gorgonia.Node{h}, []*gorgonia.Node{h}
	}
	return fromZeros(step, 1, hidden)
}

// deltaRule corrects what a matrix of memory holds for a key. It is from Schlag, Irie and
// Schmidhuber, "Linear Transformers Are Secretly Fast Weight Programmers", 2021.
func deltaRule(m *nn.Module, input, hidden int) forward {
	width := hidden / heads
	vectors := m.LinearWithoutBias("vectors", input, 3*hidden)
	strength := m.Linear("strength", input, heads)
	step := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
		memory := states[0]
		parts := ops.Split(ops.Reshape(vectors.Forward(inputs[0]), -1, heads, 3*width, 1), 2, 3)
		query, value := parts[0], parts[2]
		key := ops.Div(parts[1], ops.Sqrt(ops.Unsqueeze(ops.Sum(ops.Square(parts[1]), 2), 2)))
		rate := ops.Reshape(ops.Sigmoid(strength.Forward(inputs[0])), -1, heads, 1, 1)
		correction := ops.Mul(rate, ops.Sub(value, ops.MatMul(memory, key)))
		memory = ops.Add(memory, ops.MatMul(correction, ops.Transpose(key, 0, 1, 3, 2)))
		return []*gorgonia.Node{memory}, []*gorgonia.Node{ops.Flatten(ops.MatMul(memory, query))}
	}
	return fromZeros(step, 1, heads, width, width)
}

// orderedNeurons has master gates that are running sums of a softmax. It is from Shen and
// others, "Ordered Neurons", 2019.
func orderedNeurons(m *nn.Module, input, hidden int) forward {
	const chunk = 4
	levels := hidden / chunk
	gates := joined(m.Sub("gates"), input, hidden, 4*hidden)
	masters := joined(m.Sub("masters"), input, hidden, 2*levels)
	step := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
		x, h := inputs[0], states[0]
		rising := ops.Split(ops.CumSum(ops.Softmax(ops.Reshape(masters(x, h), -1, 2, levels), 2), 2), 1, 2)
		mayKeep := ops.Reshape(rising[0], -1, levels, 1)
		mayWrite := ops.Shift(ops.Neg(ops.Reshape(rising[1], -1, levels, 1)), 1)
		both := ops.Mul(mayKeep, mayWrite)
		parts := ops.Split(ops.Reshape(gates(x, h), -1, 4*levels, chunk), 1, 4)
		write := ops.Add(ops.Mul(ops.Sigmoid(parts[0]), both), ops.Sub(mayWrite, both))
		keep := ops.Add(ops.Mul(ops.Sigmoid(parts[1]), both), ops.Sub(mayKeep, both))
		c := ops.Add(ops.Mul(keep, ops.Reshape(states[1], -1, levels, chunk)), ops.Mul(write, ops.Tanh(parts[2])))
		h = ops.Flatten(ops.Mul(ops.Sigmoid(parts[3]), ops.Tanh(c)))
		return []*gorgonia.Node{h, ops.Flatten(c)}, []*gorgonia.Node{h}
	}
	return fromZeros(step, 2, hidden)
}

// fastWeights attends to its recent states through a matrix. It is from Ba and others, "Using
// Fast Weights to Attend to the Recent Past", 2016.
func fastWeights(m *nn.Module, input, hidden int) forward {
	const decay = 0.9
	rate := 1 / math.Sqrt(float64(hidden))
	slow := joined(m.Sub("slow"), input, hidden, hidden)
	norm := m.LayerNorm("norm", hidden)
	step := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
		h := states[0]
		fast := ops.Add(ops.Scale(states[1], decay), ops.Scale(ops.Einsum("bi,bj->bij", h, h), rate))
		boundary := slow(inputs[0], h)
		h = ops.Tanh(norm.Forward(ops.Add(boundary, ops.Einsum("bij,bj->bi", fast, ops.Tanh(boundary)))))
		return []*gorgonia.Node{h, fast}, []*gorgonia.Node{h}
	}
	return func(x *gorgonia.Node) *gorgonia.Node {
		_, outputs := ops.Scan(step, []*gorgonia.Node{zeros(x, hidden), zeros(x, hidden, hidden)}, x)
		return outputs[0]
	}
}

// convGRU is from Ballas and others, "Delving Deeper into Convolutional Networks for Learning
// Video Representations", 2016.
func convGRU(m *nn.Module, channels, hidden int) forward {
	gates := m.Conv("gates", nn.ConvConfig{In: channels + hidden, Out: 2 * hidden, Kernel: []int{3, 3}, Padding: conv.Pad(1)})
	candidate := m.Conv("candidate", nn.ConvConfig{In: channels + hidden, Out: hidden, Kernel: []int{3, 3}, Padding: conv.Pad(1)})
	step := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
		x, h := inputs[0], states[0]
		parts := ops.Split(ops.Sigmoid(gates.Forward(ops.Concat(1, x, h))), 1, 2)
		h = blend(h, ops.Tanh(candidate.Forward(ops.Concat(1, x, ops.Mul(parts[0], h)))), parts[1])
		return []*gorgonia.Node{h}, []*gorgonia.Node{conv.GlobalAvgPool(h)}
	}
	return overFrames(m, step, 1, hidden)
}
