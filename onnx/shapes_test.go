package onnx_test

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/fakedevice"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/serve"
)

var notTuned = graph.Config{Tuning: autotune.Config{Mode: autotune.Off}}

// exactSession compiles every shape for itself, on the CPU.
func exactSession(t *testing.T, model *onnx.Model) *onnx.Session {
	config := notTuned
	config.Tuning.Deterministic = true
	return sessionOn(t, testdevice.Open(t, "cpu"), model, config)
}

func sessionOn(t *testing.T, dev *device.Device, model *onnx.Model, config graph.Config) *onnx.Session {
	session, err := model.Open(dev, config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, session.Close()) })
	return session
}

func resultsOf(t *testing.T, model *onnx.Model, session *onnx.Session, inputs onnx.Tensors) []ir.Array {
	outputs, err := session.Run(t.Context(), inputs)
	require.NoError(t, err)
	var arrays []ir.Array
	for _, v := range model.Outputs() {
		arrays = append(arrays, array(t, outputs[v.Name]))
	}
	return arrays
}

func publishedModel(t *testing.T, name string, cuts ...onnx.Cut) *onnx.Model {
	shared := os.Getenv("VOLUTE_SHARED")
	if shared == "" {
		t.Skip("VOLUTE_SHARED is not set")
	}
	model, err := onnx.Load(filepath.Join(shared, "onnx", "models", name, "model.onnx"), cuts...)
	require.NoError(t, err)
	return model
}

// averagedGRU yields the mean of a recurrent layer's output, and its shape.
func averagedGRU(t *testing.T, r *rand.Rand) *onnx.Model {
	return parse(t, graphOf("x", "mean shape", constant("w", random(r, 2, 24, 4)), constant("r", random(r, 2, 24, 8)),
		node("y = GRU x,w,r", intAttr("hidden_size", 8), textAttr("direction", "bidirectional")),
		node("mean = ReduceMean y"), node("shape = Shape y")))
}

func TestStagesTracedAheadGiveTheExactResults(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	model := averagedGRU(t, r)
	fake := fakedevice.New()
	fake.Queued = true
	dev := testdevice.Of(t, fake)
	session, exact := sessionOn(t, dev, model, notTuned), exactSession(t, model)
	for _, steps := range r.Perm(60) {
		inputs := onnx.Tensors{"x": random(r, 9+steps, 2, 4)}
		modeltest.Agree(t, resultsOf(t, model, session, inputs), resultsOf(t, model, exact, inputs), 1e-5, "the outputs")
	}
	assert.EqualValues(t, 56, session.Stats().PaddedCalls)
}

func TestTracesShareWeightsAtOnceAndAtAnyRank(t *testing.T) {
	const channels, callers = 2, 6
	vector := func(values ...float32) tensor.Tensor { return tensor.New(tensor.WithBacking(values)) }
	// It is 3·(x - 1)/2 + 5 on the first channel, and 4·(x - 2)/4 + 9 on the second.
	model := parse(t, graphOf("x", "y",
		constant("scale", vector(3, 4)), constant("bias", vector(5, 9)),
		constant("mean", vector(1, 2)), constant("deviation", vector(2, 4)),
		node("variance = Mul deviation,deviation"), node("y = BatchNormalization x,scale,bias,mean,variance")))
	session := sessionOn(t, testdevice.Open(t, "cpu"), model, notTuned)
	var group sync.WaitGroup
	for caller := range callers {
		group.Go(func() {
			for length := 2 + caller; length < 60; length += callers {
				shape := [][]int{{1, channels, length}, {1, channels, 1, length}}[caller%2]
				outputs, err := session.Run(t.Context(), onnx.Tensors{"x": tensor.Ones(tensor.Float32, shape...)})
				if assert.NoError(t, err) {
					want := slices.Concat(slices.Repeat([]float32{5}, length), slices.Repeat([]float32{8}, length))
					assert.InDeltaSlice(t, want, outputs["y"].Data(), 1e-4)
				}
			}
		})
	}
	group.Wait()
	assert.Positive(t, session.Stats().PaddedCalls)
}

func TestAWarmSessionCompilesNothing(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	model := averagedGRU(t, r)
	session, exact := sessionOn(t, testdevice.Open(t, "cpu"), model, notTuned), exactSession(t, model)
	require.NoError(t, session.Warm(t.Context(), onnx.Tensors{"x": random(r, 33, 2, 4)}, onnx.Tensors{"x": random(r, 64, 2, 4)}))
	warm := session.Stats().Compilations
	assert.Less(t, warm, int64(20))
	for steps := 33; steps <= 64; steps++ {
		inputs := onnx.Tensors{"x": random(r, steps, 2, 4)}
		modeltest.Agree(t, resultsOf(t, model, session, inputs), resultsOf(t, model, exact, inputs), 1e-5, "the outputs")
	}
	assert.Equal(t, warm, session.Stats().Compilations)
}

func TestPublishedModelsShareProgramsAcrossSizes(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	inputs := map[string]func(size int) []tensor.Tensor{
		"ppocr_crnn_en": func(size int) []tensor.Tensor { return []tensor.Tensor{random(r, 1, 3, 32, size)} },
		"swift_f0":      func(size int) []tensor.Tensor { return []tensor.Tensor{random(r, 1, 37*size)} },
		"thai2rom_encoder": func(size int) []tensor.Tensor {
			return modeltest.Tensors(modeltest.Draw("tokens", modeltest.Ints(80, 1, size).As(ir.Int64), modeltest.Lengths(float64(size)))...)
		},
	}
	testdevice.Each(t, func(t *testing.T, dev *device.Device) {
		for name, at := range inputs {
			t.Run(name, func(t *testing.T) {
				model := publishedModel(t, name)
				session, exact := sessionOn(t, dev, model, notTuned), exactSession(t, model)
				for size := 129; size < 140; size++ {
					named := onnx.Tensors{}
					for i, input := range at(size) {
						named[model.Inputs()[i].Name] = input
					}
					modeltest.Agree(t, resultsOf(t, model, session, named), resultsOf(t, model, exact, named), 1e-3, name)
				}
				assert.EqualValues(t, 7, session.Stats().PaddedCalls)
			})
		}
	})
}

func TestPublishedModelsStreamInBatches(t *testing.T) {
	const streams, steps = 8, 4
	models := map[string]struct {
		cuts   []onnx.Cut
		frame  []int
		states []onnx.State
	}{
		"silero_vad_v6": {
			cuts:   []onnx.Cut{onnx.With("sr", tensor.New(tensor.FromScalar(int64(16000))))},
			frame:  []int{1, 576},
			states: []onnx.State{{Input: "state", Output: "stateN"}},
		},
		// Its file fixes the batch at one.
		"gtcrn_stream": {frame: []int{1, 257, 1, 2}, states: []onnx.State{
			{Input: "conv_cache", Output: "conv_cache_out"},
			{Input: "tra_cache", Output: "tra_cache_out"},
			{Input: "inter_cache", Output: "inter_cache_out"},
		}},
	}
	for name, m := range models {
		t.Run(name, func(t *testing.T) {
			model := publishedModel(t, name, m.cuts...)
			states, err := model.States(m.states...)
			require.NoError(t, err)
			server, err := serve.New(testdevice.Open(t, "cpu"), model.Apply, serve.Config{Config: notTuned, States: states})
			require.NoError(t, err)
			defer server.Close()

			r := rand.New(rand.NewPCG(5, 6))
			var frames, got [streams][steps]tensor.Tensor
			var group sync.WaitGroup
			for i := range streams {
				for step := range steps {
					frames[i][step] = random(r, m.frame...)
				}
			}
			// Quick callers may happen never to meet.
			for round := 0; round < 1000 && server.Stats().Calls == server.Stats().Requests; round++ {
				for i := range streams {
					group.Go(func() {
						stream := server.NewStream()
						defer stream.Close()
						for step, frame := range frames[i] {
							if outputs, err := stream.Step(t.Context(), frame); assert.NoError(t, err) {
								got[i][step] = outputs[0]
							}
						}
					})
				}
				group.Wait()
			}
			require.Less(t, server.Stats().Calls, server.Stats().Requests)

			session := exactSession(t, model)
			for i := range streams {
				alone, err := session.NewStream(m.states...)
				require.NoError(t, err)
				for step, frame := range frames[i] {
					want, err := alone.Step(t.Context(), onnx.Tensors{model.Inputs()[0].Name: frame})
					require.NoError(t, err)
					modeltest.Agree(t, modeltest.Arrays(t, got[i][step]), modeltest.Arrays(t, want[model.Outputs()[0].Name]), 1e-3, name)
				}
			}
		})
	}
}
