package ops_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/ops"
)

// attending is a model of a query, a key, a value, and then a bias, a mask and lengths.
func attending(options ops.AttentionOptions) func([]*gorgonia.Node) []*gorgonia.Node {
	return func(x []*gorgonia.Node) []*gorgonia.Node {
		x = append(x, nil, nil, nil)
		o := options
		o.Bias, o.Visible, o.Lengths = x[3], x[4], x[5]
		return []*gorgonia.Node{ops.Attention(x[0], x[1], x[2], o)}
	}
}

func TestAttentionIsPyTorchs(t *testing.T) {
	const attend = "F.scaled_dot_product_attention(x[0], x[1], x[2], "
	var none modeltest.Input
	query, key, value := floats(2, 4, 3, 5), floats(2, 4, 6, 5), floats(2, 4, 6, 2)
	plain, causal := attending(ops.AttentionOptions{}), attending(ops.AttentionOptions{Causal: true})
	packed := func(x []*gorgonia.Node) []*gorgonia.Node {
		heads := ops.Transpose(ops.Reshape(x[0], 7, 2, 3, 2, 4), 2, 1, 3, 0, 4)
		return plain([]*gorgonia.Node{ops.Index(heads, 0, 0), ops.Index(heads, 0, 1), ops.Index(heads, 0, 2)})
	}
	pytorch.Check(t,
		modeltest.New("Plain", plain, attend+")", query, key, value).AlsoMixed(),
		modeltest.New("Scale", attending(ops.AttentionOptions{Scale: 2}), attend+"scale=2)", query, key, value),
		modeltest.New("Grouped", plain, attend+"enable_gqa=True)", query, floats(2, 2, 6, 5), floats(2, 2, 6, 2)),
		modeltest.New("Causal", causal, attend+"is_causal=True)", key, key, value).AlsoMixed(),
		modeltest.New("CausalWithACache", causal, attend+"torch.ones(3, 6).tril(3).bool())", query, key, value),
		modeltest.New("CausalStep", causal, attend+")", floats(2, 4, 1, 5), key, value),
		modeltest.New("Bias", plain, attend+"x[3])", query, key, value, floats(4, 3, 6)).AlsoMixed(),
		modeltest.New("BiasOfQueries", plain, attend+"x[3])", query, key, value, floats(3, 1)),
		modeltest.New("Visible", plain, attend+"x[4])", query, key, value, none, modeltest.Bools(2, 1, 3, 6)),
		modeltest.New("Lengths", plain, attend+"(torch.arange(6) < x[5][:, None])[:, None, None])",
			query, key, value, none, none, modeltest.Lengths(4, 0)),
		modeltest.New("OneHead", plain, attend+"x[3].masked_fill(~x[4], -torch.inf))",
			floats(2, 3, 5), floats(2, 6, 5), floats(2, 6, 2), floats(2, 3, 6), modeltest.Bools(6)),
		modeltest.New("Packed", packed, "F.scaled_dot_product_attention(*x[0].reshape(7, 2, 3, 2, 4).permute(2, 1, 3, 0, 4))", floats(7, 2, 24)),
		modeltest.New("NoKeys", plain, "x[0] @ x[1].mT @ x[2]", query, floats(2, 4, 0, 5), floats(2, 4, 0, 2)),
	)
}

// eachForm runs a test on the devices, and on one that has only the composed form.
func eachForm(t *testing.T, test func(t *testing.T, d *device.Device)) {
	testdevice.Each(t, test)
	t.Run("composed", func(t *testing.T) { test(t, testdevice.Plain(t, "cpu")) })
}

// With an identity for values the output is the weights, and their gradient is its transpose.
func TestAttentionDropsTheSameWeightsBothWays(t *testing.T) {
	const steps, rate = 80, 0.25
	in := modeltest.Draw("dropout", floats(1, steps, 4), floats(1, steps, 4), floats(1, steps, steps))
	clear(in[2].Data)
	for i := range steps {
		in[2].SetFloat(i*steps+i, 1)
	}
	model := func(x []*gorgonia.Node) []*gorgonia.Node {
		attend := attending(ops.AttentionOptions{Dropout: rate})
		whole := attend(x)[0]
		graph.SetTraining(x[0].Graph(), true)
		weights := attend(x)[0]
		dValue := graph.Grad(ops.Sum(ops.Mul(weights, ops.Detach(x[2]))), x[2])[0]
		return []*gorgonia.Node{whole, weights, ops.Transpose(dValue, 0, 2, 1)}
	}
	var first []ir.Array
	eachForm(t, func(t *testing.T, d *device.Device) {
		f := modeltest.Compile(t, d, model, graph.Config{})
		got := modeltest.Call(t, f, in...)
		dropped := 0.0
		for i, weight := range got[1].Floats() {
			if weight == 0 {
				dropped++
			} else {
				require.InEpsilon(t, got[0].Float(i)/(1-rate), weight, 1e-5)
			}
		}
		assert.InDelta(t, rate, dropped/steps/steps, 0.02)
		modeltest.Agree(t, got[2:], got[1:2], 1e-5, "the forward pass")
		assert.NotEqual(t, got[1], modeltest.Call(t, f, in...)[1], "the next call drops others")
		if first == nil {
			first = got
		}
		modeltest.Agree(t, got, first, 1e-5, "the first device")
	})
}

// As one number, the log-sum-exp of such a row would be the penalty alone.
func TestAttentionsGradientUnderALargePenalty(t *testing.T) {
	in := modeltest.Draw("penalty", floats(1, 1, 3), floats(1, 4, 3), floats(1, 4, 1), floats(4).Within(-math.MaxFloat32, -math.MaxFloat32))
	eachForm(t, func(t *testing.T, d *device.Device) {
		f := modeltest.Compile(t, d, func(x []*gorgonia.Node) []*gorgonia.Node {
			return graph.Grad(ops.Sum(attending(ops.AttentionOptions{})(x)[0]), x[2])
		}, graph.Config{})
		assert.InDeltaSlice(t, []float64{0.25, 0.25, 0.25, 0.25}, modeltest.Call(t, f, in...)[0].Floats(), 1e-6)
	})
}

// Both sides get the same rounded operands, so they differ by the roundings within.
func TestAttentionOfSixteenBitOperands(t *testing.T) {
	in := modeltest.Draw("halves", floats(2, 2, 70, 32), floats(2, 2, 70, 32), floats(2, 2, 70, 32))
	through := func(half, computed tensor.Dtype) func([]*gorgonia.Node) []*gorgonia.Node {
		return func(x []*gorgonia.Node) (out []*gorgonia.Node) {
			var operands []*gorgonia.Node
			for _, operand := range x {
				operands = append(operands, ops.Cast(ops.Cast(operand, half), computed))
			}
			y := attending(ops.AttentionOptions{Causal: true})(operands)[0]
			for _, result := range append(graph.Grad(ops.Sum(ops.Mul(y, ops.Detach(operands[0]))), operands...), y) {
				out = append(out, ops.Cast(result, tensor.Float64))
			}
			return out
		}
	}
	reference := testdevice.Plain(t, "cpu")
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		for half, epsilon := range map[tensor.Dtype]float64{ops.Float16: 0x1p-10, ops.BFloat16: 0x1p-7} {
			want := modeltest.Call(t, modeltest.Compile(t, reference, through(half, tensor.Float64), graph.Config{}), in...)
			got := modeltest.Call(t, modeltest.Compile(t, d, through(half, half), graph.Config{}), in...)
			for i := range want {
				largest := max(slices.Max(want[i].Floats()), -slices.Min(want[i].Floats()))
				assert.InDeltaSlice(t, want[i].Floats(), got[i].Floats(), 2*epsilon*largest, "%v, result %d", half, i)
			}
		}
	})
}

func TestAttentionInAScan(t *testing.T) {
	scanning := func(x []*gorgonia.Node) []*gorgonia.Node {
		step := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
			found := ops.Attention(ops.Add(states[0], inputs[0]), x[1], x[2], ops.AttentionOptions{Lengths: x[3]})
			return []*gorgonia.Node{found}, []*gorgonia.Node{found}
		}
		_, outputs := ops.Scan(step, []*gorgonia.Node{ops.Full(x[0], 0, x[0].Shape()[1:]...)}, x[0])
		return outputs
	}
	const torch = `
found, visible = [0], (torch.arange(6) < x[3][:, None])[:, None, None]
for query in x[0]:
 found.append(F.scaled_dot_product_attention(found[-1] + query, x[1], x[2], visible))
return [torch.stack(found[1:])]`
	memory, lengths := floats(2, 2, 6, 4), modeltest.Lengths(6, 3)
	pytorch.Check(t,
		modeltest.New("OneQuery", scanning, torch, floats(5, 2, 2, 1, 4), memory, memory, lengths),
		modeltest.New("Several", scanning, torch, floats(5, 2, 2, 3, 4), memory, memory, lengths),
	)

	training := func(x []*gorgonia.Node) []*gorgonia.Node { return graph.Grad(ops.Sum(scanning(x)[0]), x[:3]...) }
	in := modeltest.Draw("fused", floats(5, 2, 2, 1, 4), memory, memory, lengths)
	f := modeltest.Compile(t, testdevice.Open(t, "cpu"), training, graph.Config{})
	prepared, err := f.Prepare(t.Context(), modeltest.Tensors(in...)...)
	require.NoError(t, err)
	defer prepared.Close()
	report, err := prepared.Report()
	require.NoError(t, err)
	assert.Empty(t, report.Unfused, "one query is part of the cell")
}

func TestMistakesInAttention(t *testing.T) {
	var none modeltest.Input
	x := floats(2, 4, 3, 5)
	plain := attending(ops.AttentionOptions{})
	modeltest.Refused(t, testdevice.Open(t, "cpu"),
		modeltest.Wrong("must all be [batch, heads, steps, width]", plain, x, floats(2, 3, 5), x),
		modeltest.Wrong("are 5 and 6 wide", plain, x, floats(2, 4, 3, 6), x),
		modeltest.Wrong("a batch of 2, and the key of 1", plain, x, floats(1, 4, 3, 5), floats(1, 4, 3, 5)),
		modeltest.Wrong("differ in more than their widths", plain, x, x, floats(2, 4, 7, 5)),
		modeltest.Wrong("4 heads do not share the key's 3", plain, x, floats(2, 3, 3, 5), floats(2, 3, 3, 5)),
		modeltest.Wrong("does not fit the scores' [2,4,3,3]", plain, x, x, x, floats(2, 3, 3)),
		modeltest.Wrong("the bias is bool", plain, x, x, x, modeltest.Bools(3, 3)),
		modeltest.Wrong("numbers to add go in Bias", plain, x, x, x, none, floats(3, 3)),
		modeltest.Wrong("sequence length 4 is out of range", plain, x, x, x, none, none, modeltest.Lengths(3, 4)),
		modeltest.Wrong("7 queries, but only 3 keys", attending(ops.AttentionOptions{Causal: true}), floats(2, 4, 7, 5), x, x),
		modeltest.Wrong("the dropout rate is -1", attending(ops.AttentionOptions{Dropout: -1}), x, x, x),
	)
}
