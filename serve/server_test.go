package serve_test

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"sync"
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
	"github.com/volute-ml/volute/serve"
)

const features = 4

var (
	untuned = graph.Config{Tuning: autotune.Config{Mode: autotune.Off}}
	// neverPadded compiles every shape for itself.
	neverPadded = graph.Config{Tuning: autotune.Config{Mode: autotune.Off, Deterministic: true}}
)

// queued returns a stand-in for a GPU, each of whose kernels takes so long.
func queued(t *testing.T, each time.Duration) *device.Device {
	fake := fakedevice.New(fakedevice.Spec{Name: "reference", Trusted: true, Time: each})
	fake.Queued = true
	return testdevice.Of(t, fake)
}

func eachDevice(t *testing.T, f func(t *testing.T, d *device.Device)) {
	testdevice.Each(t, f)
	t.Run("queued", func(t *testing.T) { f(t, queued(t, 0)) })
}

func open[M graph.Model](t *testing.T, d *device.Device, model M, config serve.Config) *serve.Server {
	config.Tuning = untuned.Tuning
	server, err := serve.New(d, model, config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	return server
}

func floats(seed any, shape ...int) tensor.Tensor {
	return modeltest.Tensors(modeltest.Draw(fmt.Sprint(seed), modeltest.Floats(shape...))...)[0]
}

func vector[T float32 | int32](values ...T) tensor.Tensor {
	return tensor.New(tensor.WithBacking(values))
}

func together(callers int, f func(caller int)) {
	var group sync.WaitGroup
	for caller := range callers {
		group.Go(func() { f(caller) })
	}
	group.Wait()
}

// requestModels take [steps, 1, features].
var requestModels = map[string]func(m *nn.Module) func(x *gorgonia.Node) *gorgonia.Node{
	"tagger": func(m *nn.Module) func(x *gorgonia.Node) *gorgonia.Node {
		front := m.Conv("conv", nn.ConvConfig{In: features, Out: 6, Kernel: []int{5}, Padding: conv.Same()})
		stack := m.RNN("rnn", rnn.Config{Input: 6, Hidden: 8, Layers: 2, Direction: rnn.Bidirectional})
		head := m.Linear("head", 16, 3)
		return func(x *gorgonia.Node) *gorgonia.Node {
			x = ops.Transpose(front.Forward(ops.Transpose(x, 1, 2, 0)), 2, 0, 1)
			return ops.Softmax(head.Forward(stack.Forward(x).Output), -1)
		}
	},
	"attention": func(m *nn.Module) func(x *gorgonia.Node) *gorgonia.Node {
		layer := m.MultiheadAttention("attention", nn.AttentionConfig{Width: features, Heads: 1})
		return func(x *gorgonia.Node) *gorgonia.Node {
			bias := ops.Tanh(ops.Cast(ops.Range(x.Graph(), x.Shape()[0]), tensor.Float32))
			return layer.ForwardWith(x, x, x, ops.AttentionOptions{Causal: true, Bias: bias})
		}
	},
	"statistics of the whole request": func(*nn.Module) func(x *gorgonia.Node) *gorgonia.Node {
		return func(x *gorgonia.Node) *gorgonia.Node {
			x = ops.Squeeze(ops.Div(ops.Sub(x, ops.Mean(x)), ops.Max(x)), 1)
			return ops.MatMul(ops.Softmax(ops.MatMul(x, ops.Transpose(x)), -1), ops.Flip(x, 0))
		}
	},
	"scan": func(m *nn.Module) func(x *gorgonia.Node) *gorgonia.Node {
		mix := m.Linear("mix", features, features)
		step := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
			h := ops.Tanh(ops.Add(mix.Forward(states[0]), inputs[0]))
			return []*gorgonia.Node{h}, []*gorgonia.Node{h}
		}
		return func(x *gorgonia.Node) *gorgonia.Node {
			last, outputs := ops.Scan(step, []*gorgonia.Node{ops.Full(x, 0, 1, features)}, x)
			return ops.Add(outputs[0], last[0])
		}
	},
}

func TestBatchedRequestsOfUnequalLengthMatchEachAlone(t *testing.T) {
	const callers, calls, shortest, lengths = 12, 8, 33, 8
	eachDevice(t, func(t *testing.T, d *device.Device) {
		for name, build := range requestModels {
			t.Run(name, func(t *testing.T) {
				model := build(nn.NewModule(1))
				server := open(t, d, model, serve.Config{MaxBatch: 4})
				ends := func(steps int) []tensor.Tensor { return []tensor.Tensor{floats(0, steps, 1, features)} }
				require.NoError(t, server.Warm(t.Context(), ends(shortest), ends(shortest+lengths-1)))
				warm := server.Stats().Compilations

				// No two calls that run at one time have the same length.
				input := func(caller, call int) tensor.Tensor {
					return floats(caller*calls+call, shortest+caller%lengths, 1, features)
				}
				var got [callers][calls][]tensor.Tensor
				for call := range calls {
					together(callers, func(caller int) {
						var err error
						got[caller][call], err = server.Call(t.Context(), input(caller, call))
						assert.NoError(t, err)
					})
				}
				alone := modeltest.Compile(t, testdevice.Open(t, "cpu"), model, neverPadded)
				for caller := range callers {
					for call := range calls {
						want := modeltest.Call(t, alone, modeltest.Arrays(t, input(caller, call))...)
						modeltest.Agree(t, modeltest.Arrays(t, got[caller][call]...), want, 1e-4, name)
					}
				}
				assert.Equal(t, warm, server.Stats().Compilations)
				assert.EqualValues(t, callers*calls, server.Stats().Requests)
			})
		}
	})
}

// crowd has one caller keep a slow server busy, so that the others make up the next batch.
func crowd(callers int, call func(caller int)) {
	together(callers, func(caller int) {
		if caller > 0 {
			time.Sleep(time.Millisecond)
		}
		call(caller)
	})
}

const slowKernel = time.Second

func TestRequestsOfUnequalLengthShareABatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for name, build := range requestModels {
			model := build(nn.NewModule(1))
			server := open(t, queued(t, slowKernel), model, serve.Config{MaxBatch: 4})
			ends := func(steps int) []tensor.Tensor { return []tensor.Tensor{floats(0, steps, 1, features)} }
			require.NoError(t, server.Warm(t.Context(), ends(9), ends(11)))
			var got [4][]tensor.Tensor
			input := func(caller int) tensor.Tensor { return floats(caller, 9+caller%3, 1, features) }
			crowd(len(got), func(caller int) {
				var err error
				got[caller], err = server.Call(t.Context(), input(caller))
				assert.NoError(t, err)
			})
			sizes := server.Stats().BatchSizes
			assert.Equal(t, []int64{1, 0, 1}, sizes[:3], name)
			alone := modeltest.Compile(t, queued(t, 0), model, neverPadded)
			for caller, outputs := range got {
				modeltest.Agree(t, modeltest.Arrays(t, outputs...), modeltest.Call(t, alone, modeltest.Arrays(t, input(caller))...), 1e-5, name)
			}
		}
	})
}

func TestABadRequestAffectsNoOtherInItsBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		model := func(x, at *gorgonia.Node) *gorgonia.Node {
			return ops.Add(ops.Take(x, ops.Abs(at), 0), ops.Sum(x))
		}
		server := open(t, queued(t, slowKernel), model, serve.Config{})
		const outOfRange, notANumber, misshapen, impatient = 1, 2, 3, 4
		var outputs [8][]tensor.Tensor
		var errs [8]error
		var took [8]time.Duration
		crowd(len(errs), func(caller int) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			x, at := vector(10, float32(caller)), vector[int32](1)
			switch caller {
			case outOfRange:
				at = vector[int32](-2)
			case notANumber:
				x = vector(float32(math.NaN()), 1)
			case misshapen:
				at = vector[float32](1)
			case impatient:
				ctx, cancel = context.WithTimeout(ctx, 50*time.Millisecond)
				defer cancel()
			}
			start := time.Now()
			outputs[caller], errs[caller] = server.Call(ctx, x, at)
			took[caller] = time.Since(start)
		})
		require.ErrorContains(t, errs[outOfRange], "2 is out of range")
		require.ErrorContains(t, errs[misshapen], "must be integers")
		require.ErrorIs(t, errs[impatient], context.DeadlineExceeded)
		assert.Equal(t, 50*time.Millisecond, took[impatient])
		require.NoError(t, errs[notANumber])
		assert.True(t, math.IsNaN(modeltest.Arrays(t, outputs[notANumber]...)[0].Float(0)))
		for _, caller := range []int{0, 5, 6, 7} {
			require.NoError(t, errs[caller])
			assert.Equal(t, []float64{float64(10 + 2*caller)}, modeltest.Arrays(t, outputs[caller]...)[0].Floats())
		}
		stats := server.Stats()
		assert.EqualValues(t, 2, stats.Calls)
		assert.EqualValues(t, 6, stats.Requests)
		assert.EqualValues(t, 1, stats.Abandoned)
		assert.Zero(t, stats.Pending)
		assert.Positive(t, stats.QueueTime)
	})
}

func TestAFullQueueRefusesAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := open(t, queued(t, slowKernel), ops.Tanh, serve.Config{MaxQueue: 5})
		crowd(12, func(int) {
			start := time.Now()
			if _, err := server.Call(t.Context(), vector[float32](1, 2)); err != nil {
				assert.ErrorIs(t, err, serve.ErrOverloaded)
				assert.Zero(t, time.Since(start))
			}
		})
		assert.EqualValues(t, 5, server.Stats().Requests)
		assert.EqualValues(t, 7, server.Stats().Rejected)
	})
}

func TestDeterministicRequestsRunAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, err := serve.New(queued(t, slowKernel), ops.Tanh, serve.Config{Config: neverPadded})
		require.NoError(t, err)
		crowd(4, func(int) {
			_, err := server.Call(t.Context(), vector[float32](1, 2))
			assert.NoError(t, err)
		})
		assert.EqualValues(t, 4, server.Stats().BatchSizes[0])
		require.NoError(t, server.Close())
	})
}

func TestALoneCallerWaitsForNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := open(t, queued(t, slowKernel), ops.Tanh, serve.Config{})
		for range 3 {
			start := time.Now()
			_, err := server.Call(t.Context(), vector[float32](1, 2))
			require.NoError(t, err)
			assert.Equal(t, slowKernel, time.Since(start))
		}
	})
}

func TestBriefCallersShareBatchesOnOneCore(t *testing.T) {
	const callers = 1000
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	server := open(t, testdevice.Open(t, "cpu"), ops.Neg, serve.Config{})
	ends := []tensor.Tensor{vector[float32](0)}
	require.NoError(t, server.Warm(t.Context(), ends, ends))
	_, err := server.Call(t.Context(), ends...)
	require.NoError(t, err)

	together(callers, func(caller int) {
		if outputs, err := server.Call(t.Context(), vector(float32(caller))); assert.NoError(t, err) {
			assert.Equal(t, []float64{-float64(caller)}, modeltest.Arrays(t, outputs...)[0].Floats())
		}
	})
	assert.Less(t, server.Stats().Calls, int64(callers/2))
}

func TestEachRequestDrawsItsOwnRandomNumbers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		model := func(x *gorgonia.Node) *gorgonia.Node { return ops.Add(x, ops.Uniform(x.Graph(), 2)) }
		server := open(t, queued(t, slowKernel), model, serve.Config{})
		var drawn sync.Map
		for range 2 {
			crowd(6, func(int) {
				outputs, err := server.Call(t.Context(), vector[float32](0, 0))
				if assert.NoError(t, err) {
					_, repeated := drawn.LoadOrStore(modeltest.Arrays(t, outputs...)[0].Float(0), nil)
					assert.False(t, repeated)
				}
			})
			time.Sleep(time.Second)
		}
	})
}

func TestMistakesAreNamed(t *testing.T) {
	d := testdevice.Open(t, "cpu")
	pair := func(in []*gorgonia.Node) []*gorgonia.Node { return []*gorgonia.Node{in[0], ops.Sum(in[1])} }
	state := func(input, output int) serve.Config {
		return serve.Config{States: []serve.State{{Input: input, Output: output, Initial: vector[float32](0, 0)}}}
	}
	for want, config := range map[string]serve.Config{
		"too few for a state to be input 2": state(2, 0),
		"the model has 2 outputs":           state(1, 2),
		"state 0 starts as float32[2]":      state(1, 1),
	} {
		_, err := open(t, d, pair, config).Call(t.Context(), vector[float32](1, 2))
		require.ErrorContains(t, err, want)
	}

	_, err := serve.New(d, pair, serve.Config{States: []serve.State{{}}})
	require.ErrorContains(t, err, "the tensor is nil")
	_, err = serve.New(d, pair, serve.Config{MaxBatch: -1})
	require.ErrorContains(t, err, "must not be negative")

	total := graph.NewParameter("total", vector[float32](0, 0))
	assigning := open(t, d, func(x *gorgonia.Node) *gorgonia.Node {
		total.Assign(x)
		return x
	}, serve.Config{})
	_, err = assigning.Call(t.Context(), vector[float32](1, 2))
	require.ErrorContains(t, err, "assigns to a parameter")

	require.NoError(t, assigning.Close())
	_, err = assigning.Call(t.Context(), vector[float32](1, 2))
	require.ErrorIs(t, err, graph.ErrClosed)
}

func TestEmptyRequestsAreServed(t *testing.T) {
	server := open(t, testdevice.Open(t, "cpu"), ops.Tanh, serve.Config{})
	outputs, err := server.Call(t.Context(), modeltest.Tensors(ir.NewArray(ir.TypeOf(ir.Float32, 0, 3)))...)
	require.NoError(t, err)
	assert.Equal(t, tensor.Shape{0, 3}, outputs[0].Shape())
}

func TestAGPUTunesFewSizesOfBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		measured := map[int]bool{}
		note := func(stage fakedevice.Stage, call driver.Call) error {
			mu.Lock()
			defer mu.Unlock()
			if _, isProduct := call.Op.(ir.MatMul); isProduct && stage == fakedevice.Run {
				measured[call.In[0].Shape[0]] = true
			}
			return nil
		}
		fake := fakedevice.New(
			fakedevice.Spec{Name: "fast", Trusted: true, Time: time.Millisecond},
			fakedevice.Spec{Name: "slow", Time: time.Second / 100, Fail: note},
		)
		fake.Queued = true
		d := testdevice.Of(t, fake)
		const width = 40
		weights := graph.NewParameter("weights", floats(0, width, width))
		model := func(x *gorgonia.Node) *gorgonia.Node { return ops.MatMul(x, weights.Node(x.Graph())) }
		config := graph.Config{Tuning: autotune.Config{CacheDir: t.TempDir()}}
		server, err := serve.New(d, model, serve.Config{Config: config, MaxBatch: 128})
		require.NoError(t, err)
		request := []tensor.Tensor{floats(1, 1, width)}
		require.NoError(t, server.Warm(t.Context(), request, request))
		assert.Equal(t, map[int]bool{1: true, 16: true, 128: true}, measured)
		assert.EqualValues(t, 14, server.Stats().Compilations)
		require.NoError(t, server.Close())
	})
}

func TestGradientsThatNeedAReserveAreServedToACrowd(t *testing.T) {
	attend := func(x *gorgonia.Node) *gorgonia.Node { return ops.Attention(x, x, x, ops.AttentionOptions{}) }
	step := func(states, _ []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
		next = []*gorgonia.Node{attend(states[0])}
		return next, next
	}
	layers := map[string]func(x *gorgonia.Node) *gorgonia.Node{
		"attention": attend,
		"attention in a scan": func(x *gorgonia.Node) *gorgonia.Node {
			last, _ := ops.Scan(step, []*gorgonia.Node{x}, x)
			return last[0]
		},
	}
	for name, layer := range layers {
		synctest.Test(t, func(t *testing.T) {
			model := func(x *gorgonia.Node) *gorgonia.Node { return graph.Grad(ops.Sum(ops.Sin(layer(x))), x)[0] }
			server := open(t, queued(t, slowKernel), model, serve.Config{MaxBatch: 4})
			input := func(caller int) tensor.Tensor { return floats(caller, 2, 3, features) }
			var got [4][]tensor.Tensor
			crowd(len(got), func(caller int) {
				var err error
				got[caller], err = server.Call(t.Context(), input(caller))
				assert.NoError(t, err, name)
			})
			alone := modeltest.Compile(t, queued(t, 0), model, neverPadded)
			for caller, outputs := range got {
				want := modeltest.Call(t, alone, modeltest.Arrays(t, input(caller))...)
				modeltest.Agree(t, modeltest.Arrays(t, outputs...), want, 1e-5, name)
			}
		})
	}
}
