package decompose

import (
	"math"

	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// exactDepth is the most products of a level and a weight whose sum a float32 always
// holds exactly.
const exactDepth = 1 << 24 / (math.MaxUint8 * math.MaxInt8)

// levels is the arithmetic of [ir.Int8RNN]. It multiplies whole numbers as float32,
// in runs short enough to be exact, and adds the runs as integers.
type levels struct {
	op ir.Int8RNN
	in []*ir.Value
}

func int8RNN(op ir.Int8RNN, in []*ir.Value) []*ir.Value {
	return stack{op.Recurrence, levels{op, in}, in}.run(stack.oneByOne)
}

func (l levels) product(w ir.Weight, pass int, rows ir.Slice) linear {
	q := l.op.State
	if w == ir.InputWeights && pass < l.op.Direction.Count() {
		q = l.op.Input
	}
	weights := inRuns(ir.Apply(rows, l.in[w.Operand(pass)])[0].Cast(ir.Float32))
	scales := l.in[l.op.Operands()].Slice(0, pass, 1).Slice(1, int(w), 1).Slice(2, rows.Start, rows.Count)
	units := compose.Reciprocal(compose.Scale(scales.Reshape(rows.Count), float64(q.Scale)))
	return func(x *ir.Value) *ir.Value {
		last := x.Rank() - 1
		whole := fromZero(x, q).Reshape(x.Shape[:last].Size(), x.Shape[last])
		sums := compose.Sum(multiply(ir.MatMul{TransB: true}, inRuns(whole), weights).Cast(ir.Int32), 0)
		return mul(sums.Reshape(x.Shape.With(last, rows.Count)...).Cast(ir.Float32), units)
	}
}

func (l levels) stored(h *ir.Value) *ir.Value {
	return ir.Div.Of(fromZero(h, l.op.State), h.Like(float64(l.op.State.Scale)))
}

// fromZero returns how far each number's level is from the level of 0.
func fromZero(x *ir.Value, q ir.Quantization) *ir.Value {
	return compose.Shift(compose.Levels(x, q), -float64(q.Zero))
}

// inRuns cuts the rows of a matrix into equal runs, as [runs, rows, length].
func inRuns(m *ir.Value) *ir.Value {
	rows, depth := m.Shape[0], m.Shape[1]
	runs := intmath.CeilDiv(depth, exactDepth)
	length := intmath.CeilDiv(depth, runs)
	return compose.Pad(m, 1, 0, runs*length-depth, m.Like(0)).Reshape(rows, runs, length).Transpose(1, 0, 2)
}
