package cells

import (
	"math"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

var (
	add, sub, mul, div = ir.Add.Of, ir.Sub.Of, ir.Mul.Of, ir.Div.Of
	sigmoid, tanh, exp = ir.Sigmoid.Of, ir.Tanh.Of, ir.Exp.Of
)

// Known are cells from the literature. Hidden must be even for those with heads.
var Known = []Cell{
	{"lstm", lstm},
	{"joined-lstm", joinedLSTM},
	{"projected-lstm", projectedLSTM},
	{"norm-lstm", normLSTM},
	{"gru", gru},
	{"cornn", coRNN},
	{"slstm", sLSTM},
	{"attention", attention},
	{"additive-attention", additiveAttention},
	{"min-gru", minGRU},
	{"sru", sru},
	{"lru", lru},
	{"mamba", mamba},
	{"mlstm", mLSTM},
	{"delta-rule", deltaRule},
	{"linear-attention", linearAttention},
	{"fast-weights", fastWeights},
	{"token-shift", tokenShift},
}

// Ordered has running totals, which only a GPU's recurrent kernels hold.
var Ordered = Cell{"ordered", ordered}

// Unfused are cells that no recurrent kernel on a CPU holds. Hidden must be even.
var Unfused = []Cell{
	{"conv-lstm", convLSTM},
	Ordered,
}

func values(v ...*ir.Value) []*ir.Value { return v }

// gates cuts the last axis into equal parts.
func gates(v *ir.Value, count int) []*ir.Value {
	last := v.Rank() - 1
	width := v.Shape[last] / count
	parts := make([]*ir.Value, count)
	for i := range parts {
		parts[i] = v.Slice(last, i*width, width)
	}
	return parts
}

// blend returns keep⊙old + (1-keep)⊙fresh.
func blend(keep, old, fresh *ir.Value) *ir.Value {
	return add(mul(keep, old), mul(sub(keep.Like(1), keep), fresh))
}

// remember returns an LSTM's next c and its output gate.
func remember(sums, c *ir.Value) (next, output *ir.Value) {
	g := gates(sums, 4)
	return add(mul(sigmoid(g[1]), c), mul(sigmoid(g[0]), tanh(g[2]))), sigmoid(g[3])
}

func lstm(m *Model) (Step, []*ir.Value) {
	w, r := m.linear(m.Input, 4*m.Hidden), m.matrix(m.Hidden, 4*m.Hidden)
	return func(s []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
		c, output := remember(add(w(x), r(s[0])), s[1])
		h := mul(output, tanh(c))
		return values(h, c), h
	}, values(m.State(m.Hidden), m.State(m.Hidden))
}

// joinedLSTM multiplies x and h together, and has an output layer in its step.
func joinedLSTM(m *Model) (Step, []*ir.Value) {
	w, head := m.linear(m.Input+m.Hidden, 4*m.Hidden), m.linear(m.Hidden, 5)
	return func(s []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
		c, output := remember(w(ir.Join(1, x, s[0])), s[1])
		h := mul(output, tanh(c))
		return values(h, c), compose.Softmax(head(h), 1)
	}, values(m.State(m.Hidden), m.State(m.Hidden))
}

func projectedLSTM(m *Model) (Step, []*ir.Value) {
	width := max(m.Hidden-8, 2)
	w, r, project := m.linear(m.Input, 4*m.Hidden), m.matrix(width, 4*m.Hidden), m.matrix(m.Hidden, width)
	return func(s []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
		c, output := remember(add(w(x), r(s[0])), s[1])
		h := project(mul(output, tanh(c)))
		return values(h, c), h
	}, values(m.State(width), m.State(m.Hidden))
}

func normLSTM(m *Model) (Step, []*ir.Value) {
	w, r := m.matrix(m.Input, 4*m.Hidden), m.matrix(m.Hidden, 4*m.Hidden)
	normW, normR, normC := m.norm(4*m.Hidden), m.norm(4*m.Hidden), m.norm(m.Hidden)
	return func(s []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
		c, output := remember(add(normW(w(x)), normR(r(s[0]))), s[1])
		h := mul(output, tanh(normC(c)))
		return values(h, c), h
	}, values(m.State(m.Hidden), m.State(m.Hidden))
}

// gru resets before its product, and has weights of its own for each gate.
func gru(m *Model) (Step, []*ir.Value) {
	var w, r [3]layer
	for i := range w {
		w[i], r[i] = m.linear(m.Input, m.Hidden), m.matrix(m.Hidden, m.Hidden)
	}
	return func(s []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
		reset := sigmoid(add(w[0](x), r[0](s[0])))
		update := sigmoid(add(w[1](x), r[1](s[0])))
		h := blend(update, s[0], tanh(add(w[2](x), r[2](mul(reset, s[0])))))
		return values(h), h
	}, values(m.State(m.Hidden))
}

// coRNN is coupled oscillators, with a position and a velocity.
func coRNN(m *Model) (Step, []*ir.Value) {
	const dt = 0.2
	w, byPosition, byVelocity := m.linear(m.Input, m.Hidden), m.matrix(m.Hidden, m.Hidden), m.matrix(m.Hidden, m.Hidden)
	return func(s []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
		force := tanh(add(add(byPosition(s[0]), w(x)), byVelocity(s[1])))
		velocity := add(s[1], compose.Scale(sub(sub(force, s[0]), s[1]), dt))
		position := add(s[0], compose.Scale(velocity, dt))
		return values(position, velocity), position
	}, values(m.State(m.Hidden), m.State(m.Hidden))
}

const heads = 2

// sLSTM has exponential gates, a stabilizer, and recurrent weights for each head.
func sLSTM(m *Model) (Step, []*ir.Value) {
	width := m.Hidden / heads
	w, r := m.linear(m.Input, 4*m.Hidden), m.Noise(1/math.Sqrt(float64(width)), heads, width, 4*width)
	return func(s []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
		h, c, n, stabilizer := s[0], s[1], s[2], s[3]
		recurrent := compose.MatMul(h.Transpose(1, 0, 2), r).Transpose(1, 0, 2)
		g := gates(add(w(x).Reshape(m.Batch, heads, 4*width), recurrent), 4)
		forgetting := sub(stabilizer, compose.Softplus(ir.Neg.Of(g[1])))
		stabilizer = ir.Max.Of(forgetting, g[0])
		input, forget := exp(sub(g[0], stabilizer)), exp(sub(forgetting, stabilizer))
		c = add(mul(forget, c), mul(input, tanh(g[2])))
		n = add(mul(forget, n), input)
		h = mul(sigmoid(g[3]), div(c, compose.Shift(compose.Square(n), 1)))
		return values(h, c, n, stabilizer), h
	}, values(m.State(heads, width), m.State(heads, width), m.State(heads, width), m.State(heads, width))
}

const memories = 11

// attention is an LSTM that reads a memory by dot products.
func attention(m *Model) (Step, []*ir.Value) {
	w, memory := m.linear(m.Input+2*m.Hidden, 4*m.Hidden), m.Noise(1, m.Batch, memories, m.Hidden)
	return func(s []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
		scores := compose.MatMul(memory, compose.Unsqueeze(s[0], 2))
		read := compose.MatMul(compose.Softmax(scores, 1).Transpose(0, 2, 1), memory).Reshape(m.Batch, m.Hidden)
		c, output := remember(w(ir.Join(1, x, read, s[0])), s[1])
		h := mul(output, tanh(c))
		return values(h, c), ir.Join(1, h, read)
	}, values(m.State(m.Hidden), m.State(m.Hidden))
}

func additiveAttention(m *Model) (Step, []*ir.Value) {
	memory := m.Noise(1, m.Batch, memories, m.Hidden)
	key, query, score := m.matrix(m.Hidden, m.Hidden), m.matrix(m.Hidden, m.Hidden), m.matrix(m.Hidden, 1)
	w := m.linear(m.Input+m.Hidden, m.Hidden)
	return func(s []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
		scores := score(tanh(add(key(memory), compose.Unsqueeze(query(s[0]), 1))))
		read := ir.Add.Over(mul(compose.Softmax(scores, 1), memory), 1).Reshape(m.Batch, m.Hidden)
		h := tanh(w(ir.Join(1, x, read)))
		return values(h), h
	}, values(m.State(m.Hidden))
}

func minGRU(m *Model) (Step, []*ir.Value) {
	update, candidate := m.linear(m.Input, m.Hidden), m.linear(m.Input, m.Hidden)
	return func(s []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
		h := blend(sigmoid(update(x)), compose.Softplus(candidate(x)), s[0])
		return values(h), h
	}, values(m.State(m.Hidden))
}

// sru has gates that see the state, so it is not linear.
func sru(m *Model) (Step, []*ir.Value) {
	w, peepholes := m.linear(m.Input, 4*m.Hidden), m.Noise(1, 2*m.Hidden)
	return func(s []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
		g, p := gates(w(x), 4), gates(peepholes, 2)
		c := blend(sigmoid(add(g[0], mul(p[0], s[0]))), s[0], g[1])
		return values(c), blend(sigmoid(add(g[2], mul(p[1], s[0]))), c, g[3])
	}, values(m.State(m.Hidden))
}

// lru turns and shrinks a complex state.
func lru(m *Model) (Step, []*ir.Value) {
	w, decay, angle := m.matrix(m.Input, 2*m.Hidden), m.Noise(1, m.Hidden), m.Noise(3, m.Hidden)
	return func(s []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
		g, radius := gates(w(x), 2), exp(ir.Neg.Of(exp(compose.Shift(decay, -2))))
		cos, sin := mul(radius, ir.Cos.Of(angle)), mul(radius, ir.Sin.Of(angle))
		re := add(sub(mul(cos, s[0]), mul(sin, s[1])), g[0])
		im := add(add(mul(sin, s[0]), mul(cos, s[1])), g[1])
		return values(re, im), re
	}, values(m.State(m.Hidden), m.State(m.Hidden))
}

// mamba is a selective state space, with several numbers of state for each channel.
func mamba(m *Model) (Step, []*ir.Value) {
	const modes = 8
	w, selectors, decay := m.linear(m.Input, 2*m.Hidden), m.matrix(m.Input, 2*modes), m.Noise(1, m.Hidden, modes)
	return func(s []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
		g, selected := gates(w(x), 2), gates(compose.Unsqueeze(selectors(x), 1), 2)
		pace, u := compose.Unsqueeze(compose.Softplus(g[0]), 2), compose.Unsqueeze(g[1], 2)
		h := add(mul(exp(mul(pace, ir.Neg.Of(exp(decay)))), s[0]), mul(mul(pace, u), selected[0]))
		return values(h), ir.Add.Over(mul(h, selected[1]), 2).Reshape(m.Batch, m.Hidden)
	}, values(m.State(m.Hidden, modes))
}

// mLSTM keeps a matrix of keys by values for each head.
func mLSTM(m *Model) (Step, []*ir.Value) {
	width := min(m.Hidden/heads, 16)
	w, gate := m.matrix(m.Input, 3*heads*width), m.linear(m.Input, heads)
	return func(s []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
		g := gates(w(x).Reshape(m.Batch, heads, 1, 3*width), 3)
		query, key, value := g[0], g[1].Transpose(0, 1, 3, 2), g[2]
		forget := sigmoid(gate(x)).Reshape(m.Batch, heads, 1, 1)
		memory := add(mul(forget, s[0]), compose.MatMul(key, value))
		total := add(mul(forget, s[1]), key)
		scale := compose.Shift(compose.Square(compose.MatMul(query, total)), 1)
		return values(memory, total), div(compose.MatMul(query, memory), scale)
	}, values(m.State(heads, width, width), m.State(heads, width, 1))
}

// deltaRule corrects what a matrix for each head holds for a key.
func deltaRule(m *Model) (Step, []*ir.Value) {
	width := min(m.Hidden/heads, 40)
	w, gate := m.matrix(m.Input, 3*heads*width), m.linear(m.Input, heads)
	return func(s []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
		g := gates(w(x).Reshape(m.Batch, heads, 1, 3*width), 3)
		key := compose.Scale(g[1], 1/math.Sqrt(float64(width)))
		miss := sub(g[2].Transpose(0, 1, 3, 2), compose.MatMul(s[0], key.Transpose(0, 1, 3, 2)))
		memory := add(s[0], compose.MatMul(mul(sigmoid(gate(x)).Reshape(m.Batch, heads, 1, 1), miss), key))
		return values(memory), compose.MatMul(memory, g[0].Transpose(0, 1, 3, 2))
	}, values(m.State(heads, width, width))
}

func einsum(text string, a, b *ir.Value) *ir.Value {
	equation, err := compose.ParseEquation(text, 2)
	if err != nil {
		panic(err)
	}
	return equation.Of(a, b)
}

// linearAttention has a decay for each key, and is written with einsums.
func linearAttention(m *Model) (Step, []*ir.Value) {
	width := min(m.Hidden/heads, 20)
	w := m.linear(m.Input, 4*heads*width)
	return func(s []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
		g := gates(w(x).Reshape(m.Batch, heads, 4*width), 4)
		memory := add(mul(compose.Unsqueeze(sigmoid(g[3]), 3), s[0]), einsum("bhk,bhv->bhkv", g[1], g[2]))
		return values(memory), einsum("bhk,bhkv->bhv", g[0], memory)
	}, values(m.State(heads, width, width))
}

// fastWeights keeps the outer products of its recent states, so a vector lies along both axes.
func fastWeights(m *Model) (Step, []*ir.Value) {
	width := min(m.Hidden, 26)
	w, norm := m.linear(m.Input+width, width), m.norm(width)
	return func(s []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
		outer := mul(compose.Unsqueeze(s[0], 2), compose.Unsqueeze(s[0], 1))
		fast := add(compose.Scale(s[1], 0.5), compose.Scale(outer, 1/float64(width)))
		slow := w(ir.Join(1, x, s[0]))
		recalled := compose.MatMul(fast, compose.Unsqueeze(tanh(slow), 2)).Reshape(m.Batch, width)
		h := tanh(norm(add(slow, recalled)))
		return values(h, fast), h
	}, values(m.State(width), m.State(width, width))
}

// tokenShift weighs its two inputs before, which are states, and has no other product on a state.
func tokenShift(m *Model) (Step, []*ir.Value) {
	w := m.linear(3*m.Input, 2*m.Hidden)
	return func(s []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
		g := gates(w(ir.Join(1, x, s[0], s[2])), 2)
		h := blend(sigmoid(g[0]), s[1], g[1])
		return values(s[2], h, tanh(x)), h
	}, values(m.State(m.Input), m.State(m.Hidden), m.State(m.Input))
}

// ordered has a gate that is the running sum of a softmax, and a bias for each row.
func ordered(m *Model) (Step, []*ir.Value) {
	w, own := m.linear(m.Input+m.Hidden, 2*m.Hidden), m.Noise(1, m.Batch, 2*m.Hidden)
	return func(s []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
		g := gates(add(w(ir.Join(1, x, s[0])), own), 2)
		keep := ir.Apply(ir.Cumulate{Fn: ir.Add}, compose.Unsqueeze(compose.Softmax(g[0], 1), 2))[0]
		h := blend(keep.Reshape(m.Batch, m.Hidden), s[0], tanh(g[1]))
		return values(h), h
	}, values(m.State(m.Hidden))
}
