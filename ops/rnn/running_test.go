package rnn_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/rnn"
)

var untuned = graph.Config{Tuning: autotune.Config{Mode: autotune.Off}}

func lossOf(outputs nodes) node {
	return ops.Add(ops.Sum(ops.Sin(outputs[0])), ops.Sum(ops.Square(outputs[1])))
}

// withGradients returns [model]'s outputs and their gradients by the input and
// by the first recurrent weights.
func withGradients(c rnn.Config, in []modeltest.Input) func(nodes) nodes {
	return modeltest.Sparse(in, func(x nodes) nodes {
		outputs := model(c)(x)
		return append(outputs, graph.Grad(lossOf(outputs), x[inputX], x[inputWeights+1])...)
	})
}

// cuDNN takes 65,535 steps at most.
func TestLongSequences(t *testing.T) {
	c := rnn.Config{Input: 4, Hidden: 8, Layers: 2}
	in := inputs(t, c, 65536, 2)
	data := modeltest.Draw("long", in...)
	want := modeltest.Exact(t, withGradients(c, in), data...)
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		modeltest.Agree(t, modeltest.Call(t, modeltest.Compile(t, d, withGradients(c, in), untuned), data...), want, 2e-4, "float32")
	})
}

// candidates returns the kernels that can run a model's recurrent task, as entries of [autotune.Config.Force].
func candidates(t *testing.T, d *device.Device, model func(nodes) nodes, data []ir.Array) (names []string) {
	prepared, err := modeltest.Compile(t, d, model, graph.Config{}).Prepare(t.Context(), modeltest.Tensors(data...)...)
	require.NoError(t, err)
	defer prepared.Close()
	report, err := prepared.Report()
	require.NoError(t, err)
	op := "LSTM"
	if testdevice.IsOpenCL(d) { // which runs the composed form
		op = "FusedScan"
	}
	choice := report.Choices[slices.IndexFunc(report.Choices, func(c autotune.Choice) bool { return strings.HasPrefix(c.Op, op) })]
	for _, trial := range choice.Trials {
		assert.NotContains(t, trial.Refusal, "faulty")
		if trial.Time > 0 || trial.Name == choice.Winner {
			names = append(names, op+":"+trial.Name)
		}
	}
	return names
}

// A kernel that was chosen or captured for one set of lengths must serve all others.
func TestNewLengthsAtEveryRun(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		for _, hidden := range []int{16, 128, 129, 193} {
			c := rnn.Config{Input: 8, Hidden: hidden, Direction: rnn.Bidirectional, Bias: rnn.Bias(hidden % 3)}
			in := inputs(t, c, 4, 2)
			in[inputLengths] = lengths(4, 4)
			stack := withGradients(c, in)
			for _, name := range candidates(t, d, stack, modeltest.Draw("", in...)) {
				f := modeltest.Compile(t, d, stack, graph.Config{Tuning: autotune.Config{Force: []string{name}}})
				for _, rows := range [][]float64{{4, 4}, {4, 2}, {1, 3}, {0, 4}} {
					in[inputLengths] = lengths(rows...)
					data := modeltest.Draw(fmt.Sprint(rows), in...)
					want := modeltest.Exact(t, stack, data...)
					for i := range data[inputX].Shape.Size() {
						if row := i / c.Input; float64(row/2) >= rows[row%2] {
							data[inputX].SetFloat(i, math.NaN())
						}
					}
					modeltest.Agree(t, modeltest.Call(t, f, data...), want, 5e-5, fmt.Sprint(name, " on ", hidden, rows))
				}
			}
		}
	})
}

// Each queued run must see its own inputs, though the caller has overwritten them.
func TestQueuedRuns(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		c := rnn.Config{Cell: rnn.GRU, Input: 4, Hidden: 16}
		totals := map[bool][]ir.Array{}
		for _, wait := range []bool{true, false} {
			m := nn.NewModule(1)
			layer, total := m.RNN("", c), m.State("total", nn.Constant(0), 7, 3, c.Hidden)
			f := modeltest.Compile(t, d, func(x, lengths node) node {
				y := layer.ForwardWith(x, rnn.Options{Lengths: lengths}).Output
				total.Assign(ops.Add(total.Node(x.Graph()), y))
				return y
			}, untuned)
			batch := modeltest.Tensors(modeltest.Draw("", floats(7, 3, 4), lengths(0, 0, 0))...)
			x, rows := batch[0].Data().([]float32), batch[1].Data().([]int32)
			for run := range 200 {
				copy(rows, [][]int32{{7, 3, 1}, {2, 7, 5}}[run%2])
				x[run%len(x)] = float32(run) / 100
				require.NoError(t, f.Start(t.Context(), batch...))
				if clear(rows); wait {
					require.NoError(t, f.Wait())
				}
			}
			totals[wait] = modeltest.Values(t, total)
		}
		assert.NotZero(t, totals[true][0].Float(0))
		modeltest.Agree(t, totals[false], totals[true], 1e-6, "queued runs")
	})
}

// A gradient kernel uses up what the forward kernel saved.
func TestAskingForAGradientTwice(t *testing.T) {
	c := rnn.Config{Input: 5, Hidden: 5}
	in := inputs(t, c, 2, 1)
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		out := modeltest.Call(t, modeltest.Compile(t, d, modeltest.Sparse(in, func(x nodes) nodes {
			loss := lossOf(model(c)(x))
			return slices.Concat(graph.Grad(loss, x[inputX]), graph.Grad(loss, x[inputX]), graph.Grad(ops.Scale(loss, 2), x[inputX]))
		}), untuned), modeltest.Draw("", in...)...)
		want := modeltest.Exact(t, withGradients(c, in), modeltest.Draw("", in...)...)[3]
		for i, v := range out[2].Floats() {
			out[2].SetFloat(i, v/2)
		}
		modeltest.Agree(t, out, []ir.Array{want, want, want}, 1e-5, "the gradients")
	})
}

func training(model func(nodes) nodes) func(nodes) nodes {
	return func(x nodes) nodes {
		graph.SetTraining(x[0].Graph(), true)
		return model(x)
	}
}

func TestDropoutFollowsTheSeed(t *testing.T) {
	c := rnn.Config{Input: 3, Hidden: 8, Layers: 2, Dropout: 0.5}
	in := inputs(t, c, 4, 2)
	data, stack := modeltest.Draw("", in...), training(withGradients(c, in))
	onCPU := modeltest.Exact(t, stack, data...)
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		f := modeltest.Compile(t, d, stack, graph.Config{})
		first := modeltest.Call(t, f, data...)
		modeltest.Agree(t, first, onCPU, 5e-5, "a run with the same seed")
		saved, err := f.Random().Value()
		require.NoError(t, err)
		second := modeltest.Call(t, f, data...)
		assert.NotEqual(t, first[0], second[0])

		other := modeltest.Compile(t, d, stack, graph.Config{Seed: 1})
		assert.NotEqual(t, first[0], modeltest.Call(t, other, data...)[0])
		require.NoError(t, other.Random().Set(saved))
		modeltest.Agree(t, modeltest.Call(t, other, data...), second, 1e-6, "a resumed run")
	})
}

// At a rate of 1 each kind of dropout equals a stack without what it drops.
func TestWhatEachDropoutDrops(t *testing.T) {
	plain := rnn.Config{Input: 3, Hidden: 4, Layers: 2, Direction: rnn.Bidirectional}
	dropout, recurrent, zoneout := plain, plain, plain
	dropout.Dropout, recurrent.RecurrentDropout, zoneout.Zoneout, zoneout.CellZoneout = 1, 1, 1, 1
	for name, v := range map[string]struct {
		trained, evaluated rnn.Config
		zeroed             []int // weights, six to a pass
	}{
		"between layers": {dropout, plain, []int{12, 18}},
		"recurrent":      {recurrent, plain, []int{1, 7, 13, 19}},
		"zoneout":        {zoneout, zoneout, nil},
	} {
		in := inputs(t, plain, 3, 2)
		data := modeltest.Draw("", in...)
		got := modeltest.Exact(t, training(modeltest.Sparse(in, model(v.trained))), data...)
		for _, w := range v.zeroed {
			clear(data[inputWeights+w].Data)
		}
		modeltest.Agree(t, got, modeltest.Exact(t, modeltest.Sparse(in, model(v.evaluated)), data...), 1e-12, name)
	}
}

func TestTheGradientUsesTheSameMasks(t *testing.T) {
	for direction := range rnn.BidirectionalSum + 1 {
		c := rnn.Config{
			Input: 3, Hidden: 4, Layers: 3, Direction: direction, Independent: direction == rnn.Bidirectional,
			Dropout: 0.3, RecurrentDropout: 0.3, Zoneout: 0.3, CellZoneout: 0.3,
		}
		in := inputs(t, c, 4, 2)
		data := modeltest.Converted(ir.Float64, modeltest.Draw("", in...)...)
		stack := training(modeltest.Sparse(in, func(x nodes) nodes {
			loss := lossOf(model(c)(x))
			return append(graph.Grad(loss, x[inputX]), loss)
		}))
		const step, element = 1e-6, 7
		here := modeltest.Exact(t, stack, data...)
		data[inputX].SetFloat(element, data[inputX].Float(element)+step)
		assert.InDelta(t, (modeltest.Exact(t, stack, data...)[1].Float(0)-here[1].Float(0))/step, here[0].Float(element), 1e-5)
		assert.NotZero(t, here[0].Float(element))
	}
}

func TestStreamingEqualsOneSequence(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		m, c := nn.NewModule(1), rnn.Config{Input: 3, Hidden: 8, Layers: 2}
		layer, memory := m.RNN("rnn", c), m.Memory("memory", c, 2)
		x := modeltest.Draw("", floats(6, 2, 3))[0]
		want := modeltest.Call(t, modeltest.Compile(t, d, func(x node) node { return layer.Forward(x).Output }, untuned), x)[0]
		stream := modeltest.Compile(t, d, func(x node) node { return layer.Continue(x, nil, memory).Output }, untuned)
		for range 2 {
			got, rest := ir.Array{Type: want.Type}, x.Data
			for _, steps := range []int{1, 0, 3, 1, 1} {
				chunk := ir.NewArray(ir.TypeOf(ir.Float32, steps, 2, 3))
				rest = rest[copy(chunk.Data, rest):]
				got.Data = append(got.Data, modeltest.Call(t, stream, chunk)[0].Data...)
			}
			modeltest.Agree(t, []ir.Array{got}, []ir.Array{want}, 1e-5, "the stream")
			require.NoError(t, memory.Reset())
		}
	})
}

func TestManyLengthsShareOneDescriptor(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		layer := nn.NewModule(1).RNN("", rnn.Config{Input: 8, Hidden: 16})
		f := modeltest.Compile(t, d, func(x node) node { return layer.Forward(x).Output },
			graph.Config{MaxSignatures: 8, Tuning: autotune.Config{Force: []string{"LSTM:cudnn/standard"}}})
		var onDevice, onHeap int64
		for steps := 200; steps > 0; steps-- {
			_, err := f.Call(t.Context(), tensor.Ones(tensor.Float32, steps, 4, 8))
			require.NoError(t, err)
			if steps == 180 {
				onDevice, onHeap = modeltest.Held(d)
			}
		}
		deviceNow, heapNow := modeltest.Held(d)
		assert.LessOrEqual(t, deviceNow, onDevice)
		assert.Less(t, heapNow, onHeap+1<<20)
		if counters := d.Stats().Counters; !testdevice.IsCPU(d) && !testdevice.IsOpenCL(d) {
			assert.EqualValues(t, 1, counters["RNN descriptors built"])
			assert.LessOrEqual(t, counters["graphs alive"], int64(8))
		}
	})
}

func TestMistakes(t *testing.T) {
	good := rnn.Config{Input: 3, Hidden: 4}
	wrong := func(message string, c rnn.Config, changed map[int]modeltest.Input) modeltest.Mistake {
		in := inputs(t, good, 5, 2)
		for i, input := range changed {
			in[i] = input
		}
		return modeltest.Wrong(message, model(c), in...)
	}
	type change = map[int]modeltest.Input
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		modeltest.Refused(t, d,
			wrong("sequence length 6 is out of range: want 0 to 5", good, change{inputLengths: lengths(2, 6)}),
			wrong("sequence length -1 is out of range", good, change{inputLengths: lengths(-1, 2).As(ir.Int64)}),
			wrong("the lengths must be int32[2], not int32[3]", good, change{inputLengths: lengths(1, 2, 3)}),
			wrong("must be integers", good, change{inputLengths: floats(2)}),
			wrong("float32[5,2,4], want floats with a time axis, a batch axis and 3 features", good, change{inputX: floats(5, 2, 4)}),
			wrong("the hidden state is float32[2,4], want float32[1,2,4]", good, change{inputHidden: floats(2, 4)}),
			wrong("weight_hh_l0 is float32[4,16], want float32[16,4]", good, change{inputWeights + 1: floats(4, 16)}),
			wrong("bias_hh_l0 is none", good, change{inputWeights + 3: {}}),
			wrong("weights for 1 passes, want 2", rnn.Config{Input: 3, Hidden: 4, Layers: 2}, nil),
			wrong("must be positive", rnn.Config{Input: 3}, nil),
			wrong("only an LSTM", rnn.Config{Cell: rnn.GRU, Input: 3, Hidden: 4, Projection: 2}, nil),
			wrong("is unknown", rnn.Config{Cell: 9, Input: 3, Hidden: 4}, nil),
			wrong("must equal Hidden", rnn.Config{Input: 3, Hidden: 4, SkipInput: true}, nil),
			wrong("rate is NaN", rnn.Config{Input: 3, Hidden: 4, Dropout: math.NaN()}, nil),
			wrong("each direction takes 3", rnn.Config{Input: 3, Hidden: 4, Activations: []rnn.Activation{{Kind: rnn.ActReLU}}}, nil),
			modeltest.Wrong("sequence length 4294967298 is out of range", func(x nodes) nodes {
				x[inputLengths] = ops.Shift(x[inputLengths], 1<<32)
				return model(good)(x)
			}, slices.Replace(inputs(t, good, 5, 2), inputLengths, inputLengths+1, lengths(2, 2).As(ir.Int64))...),
		)
	})
}

func TestActivationsNeedTheirConstants(t *testing.T) {
	check := func(a rnn.Activation) error {
		return rnn.Config{Cell: rnn.Tanh, Input: 1, Hidden: 1, Activations: []rnn.Activation{a}}.Check()
	}
	for _, kind := range []rnn.ActivationKind{
		rnn.ActAffine, rnn.ActLeakyReLU, rnn.ActThresholdedReLU, rnn.ActScaledTanh, rnn.ActHardSigmoid, rnn.ActELU,
	} {
		require.ErrorContains(t, check(rnn.Activation{Kind: kind, Beta: 0.5}), "an Alpha")
		require.NoError(t, check(rnn.Activation{Kind: kind, Alpha: 0.2, Beta: 0.5}))
	}
	require.ErrorContains(t, check(rnn.Activation{Kind: rnn.ActScaledTanh, Alpha: 1}), "a Beta")
}

func TestMemoryCarriesOnWithinOneRun(t *testing.T) {
	cpu := testdevice.Open(t, "cpu")
	c := rnn.Config{Input: 3, Hidden: 4}
	m := nn.NewModule(1)
	layer := m.RNN("rnn", c)
	memory := m.Memory("memory", c, 2)
	x := modeltest.Draw("x", floats(5, 2, c.Input))
	run := func(model func(x node) node) []ir.Array {
		return modeltest.Call(t, modeltest.Compile(t, cpu, model, graph.Config{}), x...)
	}
	whole := run(func(x node) node { return layer.Forward(ops.Concat(0, x, x)).Output })
	inTwo := run(func(x node) node {
		first := layer.Continue(x, nil, memory).Output
		return ops.Concat(0, first, layer.Continue(x, nil, memory).Output)
	})
	modeltest.Agree(t, inTwo, whole, 1e-6, "two chunks")
}
