package graph_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/fakedevice"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
	"github.com/volute-ml/volute/ops/rnn"
	"github.com/volute-ml/volute/train"
)

const features = 4

var (
	untuned = graph.Config{Tuning: autotune.Config{Mode: autotune.Off}}
	// neverPadded compiles every shape for itself.
	neverPadded = graph.Config{Tuning: autotune.Config{Mode: autotune.Off, Deterministic: true}}
)

type layer = func(x *gorgonia.Node) *gorgonia.Node

// sequenceModels take [steps, batch, features]. Most begin with an op that makes NaN of
// the zeros that they are padded with.
var sequenceModels = map[string]func(m *nn.Module) layer{
	"bidirectional": func(m *nn.Module) layer {
		stack := m.RNN("rnn", rnn.Config{Input: features, Hidden: 8, Layers: 2, Direction: rnn.Bidirectional, Dropout: 0.3})
		head := m.Linear("head", 16, 3)
		return func(x *gorgonia.Node) *gorgonia.Node {
			graph.SetTraining(x.Graph(), true)
			return ops.Softmax(head.Forward(stack.Forward(poisoned(x)).Output), -1)
		}
	},
	"states and lengths": func(m *nn.Module) layer {
		stack := m.RNN("rnn", rnn.Config{Cell: rnn.GRU, Input: features, Hidden: features})
		return func(x *gorgonia.Node) *gorgonia.Node {
			x = poisoned(x)
			lengths := ops.Cast(ops.Sum(ops.Cast(ops.Less(ops.Index(x, 2, 0), ops.Full(x, 0)), tensor.Float32), 0), tensor.Int32)
			options := rnn.Options{Lengths: ops.Reshape(lengths, -1), State: rnn.State{Hidden: ops.Slice(x, 0, 0, 1)}}
			return stack.ForwardWith(x, options).State.Hidden
		}
	},
	"convolutions": func(m *nn.Module) layer {
		same := m.Conv("same", nn.ConvConfig{In: features, Out: 6, Kernel: []int{5}, Padding: conv.Same()})
		strided := m.Conv("strided", nn.ConvConfig{In: 6, Out: 6, Kernel: []int{3}, Stride: []int{2}, Padding: conv.Pad(1)})
		up := m.Conv("up", nn.ConvConfig{In: 6, Out: 2, Kernel: []int{3}, Stride: []int{2}, Transposed: true})
		return func(x *gorgonia.Node) *gorgonia.Node {
			x = ops.Tanh(strided.Forward(same.Forward(ops.Transpose(poisoned(x), 1, 2, 0))))
			pool := conv.PoolConfig{Kernel: []int{3}, Stride: []int{1}, Padding: conv.Pad(1)}
			return up.Forward(conv.AvgPool(conv.MaxPool(x, pool), pool))
		}
	},
	"norms": func(m *nn.Module) layer {
		group := m.GroupNorm("group", 2, features)
		layer := m.LayerNorm("layer", features)
		return func(x *gorgonia.Node) *gorgonia.Node {
			x = ops.Transpose(layer.Forward(poisoned(x)), 1, 2, 0)
			y, _, variance := conv.BatchNorm(group.Forward(x), nil, nil, conv.NormConfig{})
			return ops.Add(ops.Mul(y, x), ops.Mean(variance))
		}
	},
	"attention": func(m *nn.Module) layer {
		query := m.Linear("query", features, features)
		return func(x *gorgonia.Node) *gorgonia.Node {
			x = ops.Transpose(poisoned(x), 1, 0, 2)
			scores := ops.Softmax(ops.MatMul(query.Forward(x), ops.Transpose(x, 0, 2, 1)), -1)
			return ops.MatMul(ops.Dropout(scores, 0.2), x)
		}
	},
	"masked attention": func(m *nn.Module) layer {
		query := m.Linear("query", features, features)
		return func(x *gorgonia.Node) *gorgonia.Node {
			x = ops.Transpose(poisoned(x), 1, 0, 2)
			steps := ops.Range(x.Graph(), x.Shape()[1])
			scores := ops.Add(ops.MatMul(query.Forward(x), ops.Transpose(x, 0, 2, 1)), ops.Slice(x, 2, 0, 1))
			scores = ops.Where(ops.LessEqual(steps, ops.Reshape(steps, -1, 1)), scores, ops.Full(x, math.Inf(-1)))
			return ops.MatMul(ops.Softmax(scores, -1), x)
		}
	},
	"multi-head attention": func(m *nn.Module) layer {
		attention := m.MultiheadAttention("attention", nn.AttentionConfig{Width: features, Heads: 2, Dropout: 0.2})
		slope := m.Parameter("slope", nn.Normal(1), 2, 1, 1)
		return func(x *gorgonia.Node) *gorgonia.Node {
			x = poisoned(x)
			steps := ops.Cast(ops.Range(x.Graph(), x.Shape()[0]), tensor.Float32)
			bias := ops.Mul(slope.Node(x.Graph()), ops.Tanh(ops.Sub(steps, ops.Reshape(steps, -1, 1))))
			return attention.ForwardWith(x, x, x, ops.AttentionOptions{Causal: true, Bias: bias})
		}
	},
	"reductions": func(*nn.Module) layer {
		return func(x *gorgonia.Node) *gorgonia.Node {
			x = poisoned(x)
			best := ops.Cast(ops.ArgMax(x, 0), tensor.Float32)
			sums := ops.Add(ops.Add(ops.Mean(x, 0), ops.Max(x, 0)), ops.Add(ops.Min(x, 0, 1), ops.LogSumExp(x, 0)))
			return ops.Add(ops.Mul(sums, best), ops.CumSum(x, 0))
		}
	},
	"movement": func(*nn.Module) layer {
		return func(x *gorgonia.Node) *gorgonia.Node {
			x = poisoned(x)
			steps := x.Shape()[0]
			joined := ops.Concat(0, ops.Flip(x, 0), ops.Pad(ops.Slice(x, 0, 1, steps), 0, 2, 1))
			rows := ops.Reshape(ops.Mul(joined, ops.Index(x, 0, steps-1)), -1, features)
			return ops.Add(rows, ops.Uniform(x.Graph(), rows.Shape()...))
		}
	},
	"a table of positions": func(*nn.Module) layer {
		return func(x *gorgonia.Node) *gorgonia.Node {
			steps := x.Shape()[0]
			table := make([]float32, steps)
			for i := range table {
				table[i] = float32(i) / float32(steps)
			}
			return ops.Mul(x, ops.Constant(x.Graph(), tensor.New(tensor.WithShape(steps, 1, 1), tensor.WithBacking(table))))
		}
	},
	"tokens": func(m *nn.Module) layer {
		embed := m.Embedding("embed", features, 5)
		return func(x *gorgonia.Node) *gorgonia.Node {
			tokens := ops.ArgMax(poisoned(x), -1)
			return ops.CrossEntropy(ops.Add(embed.Forward(tokens), ops.Slice(x, 2, 0, 1)), tokens)
		}
	},
	"scan": func(m *nn.Module) layer {
		mix := m.Linear("mix", features, features)
		return func(x *gorgonia.Node) *gorgonia.Node {
			step := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
				h := ops.Tanh(ops.Add(mix.Forward(states[0]), inputs[0]))
				return []*gorgonia.Node{h}, []*gorgonia.Node{h}
			}
			last, outputs := ops.Scan(step, []*gorgonia.Node{ops.Full(x, 0, x.Shape()[1], features)}, poisoned(x))
			return ops.Add(outputs[0], last[0])
		}
	},
}

// poisoned is x where that is not zero, and NaN elsewhere.
func poisoned(x *gorgonia.Node) *gorgonia.Node {
	size := ops.Detach(ops.Abs(x))
	return ops.Mul(x, ops.Div(size, size))
}

// withGradients returns a layer's output and the gradients of a loss of it.
func withGradients(f layer) func([]*gorgonia.Node) []*gorgonia.Node {
	return func(in []*gorgonia.Node) []*gorgonia.Node {
		y := f(in[0])
		gradients := graph.Grad(ops.Sum(ops.Sin(y)), append(graph.Learnables(y.Graph()), in[0])...)
		return append(gradients, y)
	}
}

func sequence(steps, batch int) ir.Array {
	return modeltest.Draw("sequence", modeltest.Floats(steps, batch, features))[0]
}

func queuedDevice(t *testing.T, specs ...fakedevice.Spec) *device.Device {
	fake := fakedevice.New(specs...)
	fake.Queued = true
	return testdevice.Of(t, fake)
}

func TestPaddedCallsGiveTheExactResults(t *testing.T) {
	// The first four are compiled for themselves. Of the rest, neighbours share a program.
	shapes := [][2]int{{5, 2}, {6, 2}, {7, 3}, {8, 3}, {37, 17}, {39, 17}, {40, 18}, {43, 1}, {41, 1}}
	check := func(t *testing.T, d *device.Device) {
		cpu := testdevice.Open(t, "cpu")
		for name, build := range sequenceModels {
			t.Run(name, func(t *testing.T) {
				model := withGradients(build(nn.NewModule(1)))
				f := modeltest.Compile(t, d, model, untuned)
				exact := modeltest.Compile(t, cpu, model, neverPadded)
				for _, s := range shapes {
					x := sequence(s[0], s[1])
					modeltest.Agree(t, modeltest.Call(t, f, x), modeltest.Call(t, exact, x), 2e-4, x.String())
				}
				assert.EqualValues(t, 5, f.Stats().PaddedCalls)
				assert.LessOrEqual(t, f.Stats().Compilations, int64(7))
				assert.Zero(t, exact.Stats().PaddedCalls)
			})
		}
	}
	testdevice.Each(t, check)
	t.Run("queued", func(t *testing.T) { check(t, queuedDevice(t)) })
}

func TestAModelThatBranchesOnItsShapeIsNotPaddedAcrossTheBranch(t *testing.T) {
	model := func(x *gorgonia.Node) *gorgonia.Node {
		switch steps := x.Shape()[0]; steps % 3 {
		case 0:
			return ops.Exp(x)
		case 1:
			return ops.Scale(x, float64(steps))
		default:
			sorted, _ := ops.Sort(x, 0)
			return sorted
		}
	}
	d := queuedDevice(t)
	f := modeltest.Compile(t, d, model, untuned)
	exact := modeltest.Compile(t, d, model, neverPadded)
	for steps := 1; steps < 70; steps++ {
		x := sequence(steps, 2)
		modeltest.Agree(t, modeltest.Call(t, f, x), modeltest.Call(t, exact, x), 0, x.String())
	}
	assert.Positive(t, f.Stats().PaddedCalls)
}

func TestAPaddedGraphThatCannotRunLeavesTheExactOne(t *testing.T) {
	noLengths := func(_ fakedevice.Stage, call driver.Call) error {
		if _, isLayer := call.Op.(ir.RNN); isLayer && slices.ContainsFunc(call.In, func(t ir.Type) bool { return t.DType == ir.Int32 }) {
			return fmt.Errorf("%w: it takes no lengths", driver.ErrDeclined)
		}
		return nil
	}
	layer := nn.NewModule(1).RNN("", rnn.Config{Input: 2, Hidden: 3})
	d := queuedDevice(t, fakedevice.Spec{Name: "plain", Trusted: true, Fail: noLengths})
	f := modeltest.Compile(t, d, func(x *gorgonia.Node) *gorgonia.Node { return layer.Forward(x).Output }, untuned)
	for steps := 17; steps < 29; steps++ {
		out, err := f.Call(t.Context(), tensor.Ones(tensor.Float32, steps, 1, 2))
		require.NoError(t, err)
		assert.Equal(t, tensor.Shape{steps, 1, 3}, out[0].Shape())
	}
}

func TestPaddingRefusesWhatTheExactShapeDoes(t *testing.T) {
	models := map[string]func(x, at *gorgonia.Node) *gorgonia.Node{
		"given":    func(x, at *gorgonia.Node) *gorgonia.Node { return ops.Take(x, at, 0) },
		"computed": func(x, at *gorgonia.Node) *gorgonia.Node { return ops.Take(x, ops.Abs(at), 0) },
	}
	for name, model := range models {
		t.Run(name, func(t *testing.T) {
			f := modeltest.Compile(t, queuedDevice(t), model, untuned)
			for steps := 33; steps < 45; steps++ {
				x := modeltest.Tensors(sequence(steps, 1))[0]
				_, err := f.Call(t.Context(), x, vectorOf(0, int32(steps-1)))
				require.NoError(t, err)
				_, err = f.Call(t.Context(), x, vectorOf(0, int32(steps)))
				require.ErrorContains(t, err, "out of range")
			}
			assert.Positive(t, f.Stats().PaddedCalls)
		})
	}
}

func TestTrainingAtNewLengthsSharesPrograms(t *testing.T) {
	weightsAfter := func(d *device.Device, config graph.Config) ([]ir.Array, graph.Stats) {
		m := nn.NewModule(1)
		embed := m.Embedding("embed", 7, features)
		stack := m.RNN("rnn", rnn.Config{Input: features, Hidden: 8, Layers: 2})
		head := m.Linear("head", 8, 7)
		loss := func(tokens, labels *gorgonia.Node) *gorgonia.Node {
			return ops.CrossEntropy(head.Forward(ops.Dropout(stack.Forward(embed.Forward(tokens)).Output, 0.2)), labels)
		}
		trainer, err := train.New(d, m.Parameters(), loss, train.Config{Config: config, Optimizer: train.SGD{Rate: 0.3}, ClipNorm: 1})
		require.NoError(t, err)
		for steps := 33; steps <= 48; steps++ {
			batch := modeltest.Draw("tokens", modeltest.Ints(7, steps, 3), modeltest.Ints(7, steps, 3))
			require.NoError(t, trainer.Step(t.Context(), modeltest.Tensors(batch...)...))
		}
		stats := trainer.Stats()
		require.NoError(t, trainer.Close())
		return modeltest.Values(t, m.Parameters()...), stats
	}
	repeatable := untuned
	repeatable.Tuning.Deterministic = true
	want, stats := weightsAfter(testdevice.Open(t, "cpu"), repeatable)
	assert.Zero(t, stats.PaddedCalls, "a deterministic run must resume bit for bit")
	check := func(t *testing.T, d *device.Device) {
		got, stats := weightsAfter(d, untuned)
		modeltest.Agree(t, got, want, 1e-4, "weights")
		assert.EqualValues(t, 12, stats.PaddedCalls)
		assert.EqualValues(t, 4+2, stats.Compilations)
	}
	testdevice.Each(t, check)
	t.Run("queued", func(t *testing.T) { check(t, queuedDevice(t)) })
}

func TestACPUComesToTrainOnTheExactShapesThatRecur(t *testing.T) {
	const lengths, rounds = 20, 70
	m := nn.NewModule(1)
	head := m.Linear("head", features, 1)
	loss := func(x *gorgonia.Node) *gorgonia.Node { return ops.Mean(ops.Square(head.Forward(x))) }
	trainer, err := train.New(testdevice.Open(t, "cpu"), m.Parameters(), loss, train.Config{Config: untuned})
	require.NoError(t, err)
	var padded []int64
	for range rounds {
		for steps := 33; steps < 33+lengths; steps++ {
			require.NoError(t, trainer.Step(t.Context(), tensor.Ones(tensor.Float32, steps, 2, features)))
		}
		padded = append(padded, trainer.Stats().PaddedCalls)
	}
	assert.Greater(t, padded[1], padded[0])
	assert.Equal(t, padded[rounds-2], padded[rounds-1])
	require.NoError(t, trainer.Close())
}

func TestAWarmTrainerTracesNothing(t *testing.T) {
	m := nn.NewModule(1)
	head := m.Linear("head", features, 1)
	traces := 0
	loss := func(x *gorgonia.Node) *gorgonia.Node {
		traces++
		return ops.Mean(ops.Square(head.Forward(x)))
	}
	trainer, err := train.New(queuedDevice(t), m.Parameters(), loss, train.Config{Config: untuned})
	require.NoError(t, err)
	before := modeltest.Values(t, m.Parameters()...)
	require.NoError(t, trainer.Warm(t.Context(), modeltest.Tensors(sequence(20, 2)), modeltest.Tensors(sequence(40, 2))))
	assert.Equal(t, before, modeltest.Values(t, m.Parameters()...))
	warm := traces
	for steps := 20; steps <= 40; steps++ {
		require.NoError(t, trainer.Step(t.Context(), modeltest.Tensors(sequence(steps, 2))...))
	}
	assert.Equal(t, warm, traces)
	require.NoError(t, trainer.Close())
}

func TestWarmingLeavesNothingToCompile(t *testing.T) {
	for name, d := range map[string]*device.Device{"cpu": testdevice.Open(t, "cpu"), "queued": queuedDevice(t)} {
		t.Run(name, func(t *testing.T) {
			f := modeltest.Compile(t, d, sequenceModels["convolutions"](nn.NewModule(1)), untuned)
			require.NoError(t, f.Warm(t.Context(), modeltest.Tensors(sequence(20, 1)), modeltest.Tensors(sequence(70, 3))))
			warm := f.Stats()
			assert.Zero(t, warm.Calls)
			random := rand.New(rand.NewPCG(1, 2))
			for range 60 {
				modeltest.Call(t, f, sequence(20+random.IntN(51), 1+random.IntN(3)))
			}
			assert.Equal(t, warm.Compilations, f.Stats().Compilations)

			err := f.Warm(t.Context(), modeltest.Tensors(sequence(9, 1)), modeltest.Tensors(sequence(8, 1)))
			assert.ErrorContains(t, err, "is not a smaller")
		})
	}
}

func TestAFrequentShapeGetsItsOwnProgram(t *testing.T) {
	f := modeltest.Compile(t, queuedDevice(t), ops.Tanh, untuned)
	for steps := 33; steps < 40; steps++ {
		modeltest.Call(t, f, sequence(steps, 1))
	}
	x := modeltest.Tensors(sequence(41, 1))
	for range 200 {
		require.NoError(t, f.Start(t.Context(), x...))
	}
	assert.InDelta(t, 68, f.Stats().PaddedCalls, 2)
}

func TestProgramsStayBoundedOverManyShapes(t *testing.T) {
	config := untuned
	config.MaxSignatures = 8
	f := modeltest.Compile(t, testdevice.Open(t, "cpu"), ops.Tanh, config)
	for steps := 1; steps < 400; steps++ {
		modeltest.Call(t, f, sequence(steps, 1+steps%5))
	}
	assert.EqualValues(t, 8, f.Stats().Programs)
}

// slowToTune is a device on which tuning a product takes seconds.
func slowToTune(t *testing.T) (*device.Device, graph.Config) {
	plain := fakedevice.Spec{Name: "plain", Trusted: true, Time: 25 * time.Millisecond}
	d := queuedDevice(t, plain, fakedevice.Spec{Name: "slow", Time: 50 * time.Millisecond, BuildTime: 4 * time.Second})
	return d, graph.Config{Tuning: autotune.Config{CacheDir: t.TempDir()}}
}

func TestADeadlineHoldsWhileTuning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, config := slowToTune(t)
		f := modeltest.Compile(t, d, ops.Tanh, config)
		x := modeltest.Tensors(sequence(512, 1))
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		start := time.Now()
		_, err := f.Call(ctx, x...)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, 50*time.Millisecond, time.Since(start))

		// Another model tunes meanwhile, and takes only its own time.
		other := modeltest.Compile(t, d, ops.Exp, config)
		start = time.Now()
		_, err = other.Call(t.Context(), x...)
		require.NoError(t, err)
		assert.Less(t, time.Since(start), 5*time.Second)

		_, err = f.Call(t.Context(), x...)
		require.NoError(t, err)
		assert.EqualValues(t, 1, f.Stats().Compilations, "the abandoned one served")
	})
}

func TestADeadlineHoldsDuringALongRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := modeltest.Compile(t, queuedDevice(t, fakedevice.Spec{Name: "slow", Trusted: true, Time: time.Second}), ops.Tanh, untuned)
		x := sequence(3, 1)
		want := modeltest.Call(t, f, x)
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		start := time.Now()
		_, err := f.Call(ctx, modeltest.Tensors(ir.NewArray(x.Type))...)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, 50*time.Millisecond, time.Since(start))
		assert.Equal(t, want, modeltest.Call(t, f, x))
	})
}

func TestPassingShapesTakeASimilarShapesKernels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, config := slowToTune(t)
		f := modeltest.Compile(t, d, func(x *gorgonia.Node) *gorgonia.Node { return ops.CumSum(x, 0) }, config)
		timeOf := func(steps ...int) time.Duration {
			start := time.Now()
			for _, n := range steps {
				modeltest.Call(t, f, sequence(n, 1))
			}
			return time.Since(start)
		}
		assert.Greater(t, timeOf(500, 501, 502, 503), 4*time.Second)
		assert.Less(t, timeOf(600, 1100, 200), time.Second)
		assert.Greater(t, timeOf(9000), 4*time.Second, "which is like no other")
	})
}

func TestWorkingMemoryGoesBackAfterALargeCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := modeltest.Compile(t, queuedDevice(t), func(x *gorgonia.Node) *gorgonia.Node { return ops.Slice(x, 0, 0, 1) }, untuned)
		small := sequence(4, 1)
		modeltest.Call(t, f, ir.NewArray(ir.TypeOf(ir.Float32, 1<<20, 1, features)))
		var held []int64
		for range 30 {
			modeltest.Call(t, f, small)
			held = append(held, f.Stats().WorkingBytes)
			time.Sleep(100 * time.Millisecond)
		}
		assert.GreaterOrEqual(t, held[0], int64(16<<20))
		assert.Less(t, slices.Max(held[25:]), int64(1<<20))
	})
}
