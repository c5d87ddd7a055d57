package ops_test

import (
	"testing"

	"gorgonia.org/tensor"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/ops"
)

func TestMistakesInBuilding(t *testing.T) {
	x := floats(2, 3)
	modeltest.Refused(t, testdevice.Open(t, "cpu"),
		modeltest.Wrong("Add(float32[2,3], float32[2]): shapes do not broadcast", ops.Add, x, floats(2)),
		modeltest.Wrong("float32 and int32 differ", ops.Mul, x, ints(3, 3)),
		modeltest.Wrong("operand 1 is nil", func(x node) node { return ops.Sub(x, nil) }, x),
		modeltest.Wrong("operand 0 is nil", func(node) node { return ops.Tanh(nil) }, x),
		modeltest.Wrong("not defined on int32", ops.Sigmoid, ints(3, 3)),
		modeltest.Wrong("want bool", ops.Where, x, x, x),
		modeltest.Wrong("int32 cannot hold 0.5", func(x node) node { return ops.Scale(x, 0.5) }, ints(3, 3)),
		modeltest.Wrong("takes floats", func(x node) node { return ops.Mean(x) }, ints(3, 3)),
		modeltest.Wrong("from 2 to 1 is empty", func(x node) node { return ops.Clamp(x, 2, 1) }, x),
		modeltest.Wrong("complex64 are not supported", func(x node) node { return ops.Cast(x, tensor.Complex64) }, x),
		modeltest.Wrong("inner extents 3 and 2 differ", func(x node) node { return ops.Sum(ops.ReLU(ops.MatMul(x, x))) }, x),
		modeltest.Wrong("a scalar is no matrix", ops.MatMul, x, floats()),
		modeltest.Wrong("the bias has shape [3], want [4]", ops.Linear, x, floats(4, 3), floats(3)),
		modeltest.Wrong("axis 2 is out of range", func(x node) node { return ops.Softmax(x, 2) }, x),
		modeltest.Wrong("axis 0 is out of range", ops.Flatten, floats()),
		modeltest.Wrong("given twice", func(x node) node { return ops.Sum(x, 1, -1) }, x),
		modeltest.Wrong("cannot reshape [2,3] to [4,-1]", func(x node) node { return ops.Reshape(x, 4, -1) }, x),
		modeltest.Wrong("cannot reshape [2,3] to [-1,-1]", func(x node) node { return ops.Reshape(x, -1, -1) }, x),
		modeltest.Wrong("not an order", func(x node) node { return ops.Transpose(x, 0, 0) }, x),
		modeltest.Wrong("extent is not 1", func(x node) node { return ops.Squeeze(x, 0) }, x),
		modeltest.Wrong("[1:4] is outside axis 1", func(x node) node { return ops.Slice(x, 1, 1, 4) }, x),
		modeltest.Wrong("outside axis 0", func(x node) node { return ops.Index(x, 0, -3) }, x),
		modeltest.Wrong("into 2 equal parts", func(x node) node { return ops.Split(x, 1, 2)[1] }, x),
		modeltest.Wrong("into 0 equal parts", func(x node) node { return ops.Split(x, 1, 0)[0] }, x),
		modeltest.Wrong("differs from the first", func(x node) node { return ops.Concat(0, x, ops.Transpose(x)) }, x),
		modeltest.Wrong("Concat", func(node) node { return ops.Concat(0) }, x),
		modeltest.Wrong("Pad", func(x node) node { return ops.Pad(x, 1, -2, -2) }, x),
		modeltest.Wrong("past the limit", func(x node) node { return ops.Broadcast(x, 1<<30, 1<<30, 2, 3) }, x),
		modeltest.Wrong("negative extent", func(x node) node { return ops.Range(x.Graph(), -1) }, x),
		modeltest.Wrong("OneHot", func(x node) node { return ops.OneHot(x, -1) }, ints(3, 3)),
		modeltest.Wrong("the tensor is nil", func(x node) node { return ops.Constant(x.Graph(), nil) }, x),
		modeltest.Wrong("is empty", func(x node) node { return ops.ArgMax(x, 0) }, floats(0, 2)),
		modeltest.Wrong("indices must be integers", ops.Embedding, x, x),
		modeltest.Wrong("rate is 1.5", func(x node) node { return ops.Dropout(x, 1.5) }, x),
		modeltest.Wrong("epsilon", func(x node) node { return ops.LayerNorm(x, nil, nil, -1) }, x),
		modeltest.Wrong("without its last axis", ops.CrossEntropy, x, ints(3, 2, 1)),
		modeltest.Wrong("the same type and shape", ops.SquaredError, floats(3, 1), floats(3)),
		modeltest.Wrong("want one float", func(x node) node { return graph.Grad(x, x)[0] }, x),
		modeltest.Wrong("all need time, of one length", func(x node) node {
			_, outputs := ops.Scan(func(_, in nodes) (_, _ nodes) { return nil, in }, nil, x, ops.Transpose(x))
			return outputs[0]
		}, x),
		modeltest.Wrong("state 0 after a step", func(x node) node {
			last, _ := ops.Scan(func(_, in nodes) (_, _ nodes) { return in, nil }, nodes{x}, x)
			return last[0]
		}, x),
	)
}

func TestIndicesOutOfRange(t *testing.T) {
	table := floats(5, 3)
	computed := func(op func(x, i node) node) func(x, i node) node {
		return func(x, i node) node { return op(x, ops.Shift(i, 1)) }
	}
	ctc := func(x, targets, inputs, outputs node) node {
		return ops.CTC(x, targets, inputs, outputs, ops.CTCConfig{})
	}
	frames, targets := floats(4, 1, 3), ints(3, 1, 2).Holding(1, 2)
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		modeltest.Refused(t, d,
			modeltest.Wrong("token 5 is out of range: want 0 to 4", ops.Embedding, table, lengths(0, 5)),
			modeltest.Wrong("token -1 is out of range", ops.Embedding, table, lengths(-1)),
			modeltest.Wrong("token 4294967297 is out of range", ops.Embedding, table, vector(1<<32+1).As(ir.Int64)),
			modeltest.Wrong("token 7 is out of range", computed(ops.Embedding), table, lengths(0, 6)),
			modeltest.Wrong("label 3 is out of range: want 0 to 2", ops.CrossEntropy, table, lengths(0, 1, 2, 3, ops.Ignore)),
			modeltest.Wrong("label -99 is out of range", computed(ops.CrossEntropy), table, lengths(0, 0, 0, 0, ops.Ignore)),
			modeltest.Wrong("index 3 is out of range", func(x, i node) node { return ops.Take(x, i, 1) }, table, lengths(3)),
			modeltest.Wrong("index 9 is out of range", func(x, i node) node {
				_, outputs := ops.Scan(func(_, in nodes) (_, _ nodes) { return nil, nodes{ops.Take(x, in[0], 0)} }, nil, i)
				return outputs[0]
			}, table, lengths(1, 9, 2)),
			modeltest.Wrong("input length 5 is out of range", ctc, frames, targets, lengths(5), lengths(2)),
			modeltest.Wrong("target length 3 is out of range", ctc, frames, targets, lengths(4), lengths(3)),
			modeltest.Wrong("target 3 is out of range", ctc, frames, targets.Holding(1, 3), lengths(4), lengths(2)),
			modeltest.Wrong("is out of range: want 0 to 2", ctc, frames, targets.As(ir.Int64).Holding(1, 1<<32+1), lengths(4), lengths(2)),
		)
	})
}

func TestOneHotRefusesAnIndexThatIsNoClass(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		f := modeltest.Compile(t, d, func(i node) node { return ops.OneHot(i, 2) }, graph.Config{})
		hot := modeltest.Call(t, f, modeltest.Draw("labels", modeltest.Lengths(1, ops.Ignore, 0))...)
		assert.Equal(t, []float64{0, 1, 0, 0, 1, 0}, hot[0].Floats())
		for _, label := range []float64{-1, 2} {
			_, err := f.Call(t.Context(), modeltest.Tensors(modeltest.Draw("labels", modeltest.Lengths(1, label, 0))...)...)
			assert.ErrorContains(t, err, "class")
		}
	})
}
