package nn_test

import (
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops/rnn"
)

type int8Model = func([]*gorgonia.Node) []*gorgonia.Node

func spread(low, high float64, shape ...int) *tensor.Dense {
	r, values := rand.New(rand.NewPCG(1, 2)), make([]float32, tensor.Shape(shape).TotalSize())
	for i := range values {
		values[i] = float32(low + (high-low)*r.Float64())
	}
	return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(values))
}

func samples(batches ...[]tensor.Tensor) iter.Seq2[[]tensor.Tensor, error] {
	return func(yield func([]tensor.Tensor, error) bool) {
		for _, b := range batches {
			if !yield(b, nil) {
				return
			}
		}
	}
}

func callOnce(t *testing.T, dev *device.Device, model int8Model, in ...tensor.Tensor) ([]tensor.Tensor, error) {
	f, err := graph.Compile(dev, model, graph.Config{})
	require.NoError(t, err)
	defer f.Close()
	return f.Call(t.Context(), in...)
}

func outputOf(stack *nn.RNN) int8Model {
	return func(in []*gorgonia.Node) []*gorgonia.Node {
		in = append(in, nil)
		return []*gorgonia.Node{stack.ForwardWith(in[0], rnn.Options{Lengths: in[1]}).Output}
	}
}

func TestCalibratedStackFollowsItsFloats(t *testing.T) {
	dev := testdevice.Open(t, "cpu")
	for i, c := range []rnn.Config{
		{Layers: 2, Dropout: 0.5},
		{Cell: rnn.GRU, Layers: 3, Direction: rnn.Bidirectional, BatchMajor: true},
		{Cell: rnn.GRUResetBefore, Layers: 2, Direction: rnn.BidirectionalSum, Independent: true, Bias: rnn.SingleBias},
		{Direction: rnn.Reverse, Peepholes: true, Bias: rnn.NoBias},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			c.Input, c.Hidden = 12, 40
			stack, x := nn.NewModule(1).RNN("rnn", c), spread(-1, 3, 6, 6, 12)
			x.Float32s()[x.Size()-1] = float32(math.NaN()) // in the padding
			batch := []tensor.Tensor{x, tensor.New(tensor.WithBacking([]int32{6, 0, 3, 6, 1, 5}))}
			want, err := callOnce(t, dev, outputOf(stack), batch...)
			require.NoError(t, err)

			narrower := []tensor.Tensor{spread(0, 1, 2, 2, 12), tensor.New(tensor.WithBacking([]int32{2, 2}))}
			require.NoError(t, nn.Calibrate(t.Context(), dev, outputOf(stack), samples(batch, narrower), stack))
			assert.InEpsilon(t, 255.0/4, stack.Int8.Input.Scale, 0.02)
			assert.InDelta(t, 64, stack.Int8.Input.Zero, 2)
			got, err := callOnce(t, dev, outputOf(stack), batch...)
			require.NoError(t, err)
			assert.InDeltaSlice(t, want[0].Data(), got[0].Data(), 0.03)
			assert.NotEqual(t, want[0].Data(), got[0].Data())
		})
	}
}

func TestInt8FollowsChangedWeights(t *testing.T) {
	dev, x := testdevice.Open(t, "cpu"), spread(-1, 1, 4, 2, 8)
	stack := nn.NewModule(1).RNN("rnn", rnn.Config{Input: 8, Hidden: 8})
	stack.Int8 = &rnn.Int8{Input: rnn.Quantization{Scale: 127, Zero: 128}, State: rnn.Quantization{Scale: 127, Zero: 128}}
	f, err := graph.Compile(dev, outputOf(stack), graph.Config{})
	require.NoError(t, err)
	defer f.Close()
	_, err = f.Call(t.Context(), x)
	require.NoError(t, err)

	require.NoError(t, stack.Weights[0].Input.Set(spread(-1, 1, 32, 8)))
	require.NoError(t, stack.Weights[0].Recurrent.Set(spread(0, 0, 32, 8)))
	got, err := f.Call(t.Context(), x)
	require.NoError(t, err)
	stack.Int8 = nil
	want, err := callOnce(t, dev, outputOf(stack), x)
	require.NoError(t, err)
	assert.InDeltaSlice(t, want[0].Data(), got[0].Data(), 0.02)
}

// TestInt8Configurations checks that bytes and floats at either end are the same
// levels, and that those follow oneDNN's formula.
func TestInt8Configurations(t *testing.T) { testdevice.Each(t, checkInt8Configurations) }

func checkInt8Configurations(t *testing.T, dev *device.Device) {
	const steps, hidden = 3, 5
	shared := rnn.Quantization{Scale: 100, Zero: 120}
	stack := nn.NewModule(1).RNN("rnn", rnn.Config{Input: hidden, Hidden: hidden, Bias: rnn.SingleBias})
	x := []uint8{0, 255, 7, 120, 200, 31, 99, 180, 255, 0, 140, 141, 60, 13, 222}
	h := []uint8{20, 220, 120, 150, 90}
	want := oneDNNLevels(t, stack.Weights[0], shared, x, h)
	for _, q := range []rnn.Int8{{}, {ByteStates: true}, {ByteOutput: true}, {ByteStates: true, ByteOutput: true}} {
		q.Input, q.State, q.SharedScales = shared, shared, true
		stack.Int8 = &q
		out, err := callOnce(t, dev, func(in []*gorgonia.Node) []*gorgonia.Node {
			if !q.ByteStates {
				in[1] = shared.Dequantize(in[1])
			}
			r := stack.ForwardWith(in[0], rnn.Options{State: rnn.State{Hidden: in[1]}})
			return []*gorgonia.Node{r.Output, r.State.Hidden}
		}, tensor.New(tensor.WithShape(steps, 1, hidden), tensor.WithBacking(x)), tensor.New(tensor.WithShape(1, 1, hidden), tensor.WithBacking(h)))
		require.NoError(t, err)
		as := func(bytes bool, levels []uint8) any {
			if bytes {
				return levels
			}
			floats := make([]float32, len(levels))
			for i, level := range levels {
				floats[i] = (float32(level) - 120) / 100
			}
			return floats
		}
		assert.Equal(t, as(q.ByteOutput, want), out[0].Data())
		assert.Equal(t, as(q.ByteStates, want[(steps-1)*hidden:]), out[1].Data())
	}
}

// oneDNNLevels runs one row through an LSTM whose input is as wide as its state.
func oneDNNLevels(t *testing.T, pass rnn.Pass[*graph.Parameter], q rnn.Quantization, x, h []uint8) (y []uint8) {
	values := func(p *graph.Parameter) []float32 {
		v, err := p.Value()
		require.NoError(t, err)
		return v.Float32s()
	}
	w, r, bias, n := values(pass.Input), values(pass.Recurrent), values(pass.InputBias), len(h)
	sigmoid, c := func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }, make([]float64, n)
	for step := range slices.Chunk(x, n) {
		levels := slices.Concat(step, h)
		gate := func(row int) float64 {
			weights := slices.Concat(w[row*n:][:n], r[row*n:][:n])
			scale := 127 / float64(max(slices.Max(weights), -slices.Min(weights)))
			var sum, compensation int
			for k, weight := range weights {
				rounded := int(math.Round(scale * float64(weight)))
				sum, compensation = sum+rounded*int(levels[k]), compensation+rounded
			}
			return float64(sum-int(q.Zero)*compensation)/(float64(q.Scale)*scale) + float64(bias[row])
		}
		for j := range n {
			c[j] = sigmoid(gate(n+j))*c[j] + sigmoid(gate(j))*math.Tanh(gate(2*n+j))
			y = append(y, uint8(math.Round(float64(q.Scale)*sigmoid(gate(3*n+j))*math.Tanh(c[j])+float64(q.Zero))))
		}
		h = y[len(y)-n:]
	}
	return y
}

func TestInt8Mistakes(t *testing.T) {
	dev, m, x := testdevice.Open(t, "cpu"), nn.NewModule(1), spread(-1, 1, 2, 2, 4)
	stack, unused := m.RNN("used", rnn.Config{Input: 4, Hidden: 4}), m.RNN("unused", rnn.Config{Input: 4, Hidden: 4})
	calibrate := func(batches iter.Seq2[[]tensor.Tensor, error], stacks ...*nn.RNN) error {
		return nn.Calibrate(t.Context(), dev, outputOf(stack), batches, stacks...)
	}
	require.ErrorContains(t, calibrate(samples(), stack), "no batch")
	require.ErrorContains(t, calibrate(samples([]tensor.Tensor{x})), "no stack")
	require.ErrorContains(t, calibrate(samples([]tensor.Tensor{x}), stack, unused), "does not use stack 1")
	require.ErrorContains(t, calibrate(samples([]tensor.Tensor{spread(0, math.NaN(), 2, 2, 4)}), stack), "not a range of finite numbers")
	require.ErrorContains(t, calibrate(samples([]tensor.Tensor{spread(0, 1, 2, 2, 5)}), stack), "4 features")
	assert.Nil(t, stack.Int8)

	stack.Int8 = &rnn.Int8{}
	_, err := callOnce(t, dev, outputOf(stack), x)
	require.ErrorContains(t, err, "scale 0")
	stack = m.RNN("projected", rnn.Config{Input: 4, Hidden: 4, Projection: 2})
	require.ErrorContains(t, calibrate(samples([]tensor.Tensor{x}), stack), "no Projection")
}

func TestInt8RunsWithoutAKernel(t *testing.T) {
	cpu := testdevice.Open(t, "cpu")
	x := spread(-1, 1, 5, 2, 4)
	stack := nn.NewModule(1).RNN("rnn", rnn.Config{Input: 4, Hidden: 4})
	require.NoError(t, nn.Calibrate(t.Context(), cpu, outputOf(stack), samples([]tensor.Tensor{x}), stack))
	want, err := callOnce(t, cpu, outputOf(stack), x)
	require.NoError(t, err)
	check := func(t *testing.T, d *device.Device) {
		got, err := callOnce(t, d, outputOf(stack), x)
		require.NoError(t, err)
		assert.InDeltaSlice(t, want[0].Data(), got[0].Data(), 1e-6)
	}
	t.Run("plain", func(t *testing.T) { check(t, testdevice.Plain(t, "cpu")) })
	t.Run(testdevice.GPU(), func(t *testing.T) { check(t, testdevice.Open(t, testdevice.GPU())) })
}
