package bench

import (
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/rnn"
	"github.com/volute-ml/volute/train"
)

// cells are written with [ops.Scan] as a paper gives them: all of a cell's work is in its
// step, and what can leave the loop is for the compiler to find. Their peers are in
// torch_cells.py and jax_peer.py.
var cells = []Workload{
	labeller{layer: builtInLSTM, steps: 128, batch: 64, input: 128, hidden: 256}.named("builtin-lstm"),
	labeller{layer: scanLSTM, steps: 128, batch: 64, input: 128, hidden: 256}.named("scan-lstm"),
	labeller{layer: layerNormLSTM, steps: 128, batch: 64, input: 128, hidden: 256}.named("ln-lstm"),
	labeller{layer: twice(minGRU), steps: 1024, batch: 16, input: 256, hidden: 256}.named("min-gru"),
	{"seq2seq", (*setup).seq2seq},
}

// classes is how many labels a step of a sequence can have.
const classes = 96

// layer makes a recurrent layer from [steps, batch, input] to [steps, batch, hidden].
type layer func(m *nn.Module, input, hidden int) forward

// labeller is a recurrent layer that learns to give each step a class.
type labeller struct {
	layer         layer
	steps, batch  int // the batch is a GPU's
	input, hidden int
}

func (l labeller) named(name string) Workload { return Workload{Name: name, start: l.start} }

func (l labeller) start(s *setup) (*Session, error) {
	recurrent := l.layer(s.module.Sub("cell"), l.input, l.hidden)
	head := s.module.Linear("head", l.hidden, classes)
	model := func(x *gorgonia.Node) *gorgonia.Node { return head.Forward(recurrent(x)) }
	batch := s.batch(l.batch)
	return s.classify(model, train.Config{}, s.normal(l.steps, batch, l.input), s.integers(classes, l.steps, batch))
}

// batch returns the rows of a batch on the device: a CPU takes a quarter of a GPU's.
func (s *setup) batch(onGPU int) int {
	if s.device.Info().Name == "cpu" {
		return onGPU / 4
	}
	return onGPU
}

// twice stacks two layers of one kind.
func twice(kind layer) layer {
	return func(m *nn.Module, input, hidden int) forward {
		lower := kind(m.Sub("0"), input, hidden)
		upper := kind(m.Sub("1"), hidden, hidden)
		return func(x *gorgonia.Node) *gorgonia.Node { return upper(lower(x)) }
	}
}

// zeros returns a state for each row of x [steps, batch, …].
func zeros(x *gorgonia.Node, shape ...int) *gorgonia.Node {
	return ops.Full(x, 0, append([]int{x.Shape()[1]}, shape...)...)
}

// fromZeros runs a step with one output over a sequence, from count states of one shape.
func fromZeros(step ops.Step, count int, shape ...int) forward {
	return func(x *gorgonia.Node) *gorgonia.Node {
		states := make([]*gorgonia.Node, count)
		for i := range states {
			states[i] = zeros(x, shape...)
		}
		_, outputs := ops.Scan(step, states, x)
		return outputs[0]
	}
}

// blend returns (1-gate)·from + gate·to.
func blend(from, to, gate *gorgonia.Node) *gorgonia.Node {
	return ops.Add(ops.Mul(ops.Shift(ops.Neg(gate), 1), from), ops.Mul(gate, to))
}

// lstmGates returns an LSTM's next cell state and its output gate, from the four gates'
// arguments side by side on axis 1.
func lstmGates(arguments, c *gorgonia.Node) (next, outputGate *gorgonia.Node) {
	gates := ops.Split(arguments, 1, 4)
	written := ops.Mul(ops.Sigmoid(gates[0]), ops.Tanh(gates[2]))
	kept := ops.Mul(ops.Sigmoid(gates[1]), c)
	return ops.Add(kept, written), ops.Sigmoid(gates[3])
}

func builtInLSTM(m *nn.Module, input, hidden int) forward {
	lstm := m.RNN("rnn", rnn.Config{Input: input, Hidden: hidden})
	return func(x *gorgonia.Node) *gorgonia.Node { return lstm.Forward(x).Output }
}

func scanLSTM(m *nn.Module, input, hidden int) forward {
	fromInput := m.Linear("input", input, 4*hidden)
	fromState := m.LinearWithoutBias("state", hidden, 4*hidden)
	step := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
		c, gate := lstmGates(ops.Add(fromInput.Forward(inputs[0]), fromState.Forward(states[0])), states[1])
		h := ops.Mul(gate, ops.Tanh(c))
		return []*gorgonia.Node{h, c}, []*gorgonia.Node{h}
	}
	return fromZeros(step, 2, hidden)
}

// layerNormLSTM is from Ba, Kiros and Hinton, "Layer Normalization", 2016.
func layerNormLSTM(m *nn.Module, input, hidden int) forward {
	fromInput := m.LinearWithoutBias("input", input, 4*hidden)
	fromState := m.LinearWithoutBias("state", hidden, 4*hidden)
	inputNorm := m.LayerNorm("input_norm", 4*hidden)
	stateNorm := m.LayerNorm("state_norm", 4*hidden)
	cellNorm := m.LayerNorm("cell_norm", hidden)
	step := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
		arguments := ops.Add(inputNorm.Forward(fromInput.Forward(inputs[0])), stateNorm.Forward(fromState.Forward(states[0])))
		c, gate := lstmGates(arguments, states[1])
		h := ops.Mul(gate, ops.Tanh(cellNorm.Forward(c)))
		return []*gorgonia.Node{h, c}, []*gorgonia.Node{h}
	}
	return fromZeros(step, 2, hidden)
}

// minGRU is from Feng and others, "Were RNNs All We Needed?", 2024.
func minGRU(m *nn.Module, input, hidden int) forward {
	gate := m.Linear("gate", input, hidden)
	candidate := m.Linear("candidate", input, hidden)
	step := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
		x := inputs[0]
		h := blend(states[0], ops.Softplus(candidate.Forward(x)), ops.Sigmoid(gate.Forward(x)))
		return []*gorgonia.Node{h}, []*gorgonia.Node{h}
	}
	return fromZeros(step, 1, hidden)
}

func (s *setup) seq2seq() (*Session, error) {
	const steps, vocabulary = 40, 4000
	model := translator(s.module, vocabulary, 128, 256)
	loss := func(in []*gorgonia.Node) []*gorgonia.Node {
		return []*gorgonia.Node{ops.CrossEntropy(model(in[0], in[1]), in[2])}
	}
	tokens := func() tensor.Tensor { return s.integers(vocabulary, steps, s.batch(64)) }
	return s.fit(loss, train.Config{}, tokens(), tokens(), tokens())
}

// translator decodes with an LSTM that attends to a bidirectional GRU's outputs at each step.
func translator(m *nn.Module, vocabulary, width, hidden int) func(source, target *gorgonia.Node) *gorgonia.Node {
	embedSource := m.Embedding("source", vocabulary, width)
	embedTarget := m.Embedding("target", vocabulary, width)
	encoder := m.RNN("encoder", rnn.Config{Cell: rnn.GRU, Input: width, Hidden: hidden / 2, Direction: rnn.Bidirectional})
	fromInput := m.Linear("input", width+hidden, 4*hidden)
	fromState := m.LinearWithoutBias("state", hidden, 4*hidden)
	head := m.Linear("head", hidden, vocabulary)
	return func(source, target *gorgonia.Node) *gorgonia.Node {
		memory := ops.Transpose(encoder.Forward(embedSource.Forward(source)).Output, 1, 0, 2) // [batch, steps, hidden]
		step := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
			scores := ops.Squeeze(ops.MatMul(memory, ops.Unsqueeze(states[0], 2)), 2)
			context := ops.Squeeze(ops.MatMul(ops.Unsqueeze(ops.Softmax(scores, 1), 1), memory), 1)
			arguments := ops.Add(fromInput.Forward(ops.Concat(1, inputs[0], context)), fromState.Forward(states[0]))
			c, gate := lstmGates(arguments, states[1])
			h := ops.Mul(gate, ops.Tanh(c))
			return []*gorgonia.Node{h, c}, []*gorgonia.Node{h}
		}
		decoder := fromZeros(step, 2, hidden)
		return head.Forward(decoder(embedTarget.Forward(target)))
	}
}
