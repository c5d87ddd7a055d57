package bench

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/serve"
	"github.com/volute-ml/volute/train"
)

// These benchmarks make a fixed number of calls, and report their own figures. Run them with
// -benchtime 1x.

func onEachDevice(b *testing.B, f func(b *testing.B, s *setup)) {
	for _, name := range []string{"cpu", "cuda"} {
		b.Run(name, func(b *testing.B) { on(b, testdevice.Open(b, name), f) })
	}
}

// onEachDeviceAndHost also times the host's share of a GPU's calls, which needs no GPU.
func onEachDeviceAndHost(b *testing.B, f func(b *testing.B, s *setup)) {
	onEachDevice(b, f)
	b.Run("host", func(b *testing.B) { on(b, testdevice.Hollow(b), f) })
}

func on(b *testing.B, d *device.Device, f func(b *testing.B, s *setup)) {
	f(b, &setup{ctx: context.Background(), device: d, module: nn.NewModule(0), random: rand.New(rand.NewPCG(0, 0))})
	b.ReportMetric(0, "ns/op")
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// meanTime returns the milliseconds that a step takes, of so many. Wait waits for them all.
func meanTime(b *testing.B, count int, step func(i int) error, wait func() error) float64 {
	start := time.Now()
	for i := range count {
		require.NoError(b, step(i))
	}
	require.NoError(b, wait())
	return milliseconds(time.Since(start)) / float64(count)
}

// compareSizes times a call at each size from least to most in a random order: the first half
// from cold, and then the second half, all new too. So that all see the machine alike, each part of
// that is followed by the same sizes again, and by as many calls at the mean size.
func compareSizes(b *testing.B, s *setup, least, most int, call func(size int) error, wait func() error, stats func() graph.Stats) {
	mean := (least + most) / 2
	require.NoError(b, call(mean))
	// Each size goes with its mirror image, so that each half has the mean.
	var sizes []int
	for _, i := range s.random.Perm(mean - least) {
		sizes = append(sizes, least+i, 2*mean-least-i)
	}
	half := len(sizes) / 4 * 2
	over := func(sizes []int) float64 {
		return meanTime(b, len(sizes), func(i int) error { return call(sizes[i]) }, wait)
	}
	b.ReportMetric(over(sizes[:half]), "cold-ms")
	const parts = 4
	rest := sizes[half:]
	var fresh, known, fixed float64
	for part := range slices.Chunk(rest, (len(rest)/2+parts-1)/parts*2) {
		share := float64(len(part)) / float64(len(rest))
		fresh += share * over(part)
		known += share * over(part)
		over([]int{mean})
		fixed += share * over(slices.Repeat([]int{mean}, len(part)))
	}
	b.ReportMetric(fresh, "new-ms")
	b.ReportMetric(known, "known-ms")
	b.ReportMetric(fixed, "fixed-ms")
	b.ReportMetric(float64(stats().Compilations), "compilations")
}

// shaped returns a function that views some random numbers in any shape.
func (s *setup) shaped(elements int) func(shape ...int) tensor.Tensor {
	data := s.normal(elements).Data().([]float32)
	return func(shape ...int) tensor.Tensor {
		return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(data[:tensor.Shape(shape).TotalSize()]))
	}
}

func compiled[M graph.Model](b *testing.B, s *setup, model M) *graph.Function {
	f, err := graph.Compile(s.device, model, s.config)
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, f.Close()) })
	return f
}

func BenchmarkVariedTagger(b *testing.B) {
	onEachDeviceAndHost(b, func(b *testing.B, s *setup) {
		f := compiled(b, s, speechTagger(s.module))
		input := s.shaped(2 * meanSteps * taggerFeatures)
		call := func(steps int) error {
			_, err := f.Call(s.ctx, input(1, steps, taggerFeatures))
			return err
		}
		compareSizes(b, s, fewestSteps, 2*meanSteps-fewestSteps, call, f.Wait, f.Stats)
	})
}

// BenchmarkVariedBatches has its peer in torch_serving.py, as tagger-mixed.
func BenchmarkVariedBatches(b *testing.B) {
	const mostRows, mostSteps = 32, 2000
	onEachDeviceAndHost(b, func(b *testing.B, s *setup) {
		f := compiled(b, s, speechTagger(s.module))
		input := s.shaped(mostRows * mostSteps * taggerFeatures)
		call := func(int) error {
			_, err := f.Call(s.ctx, input(1+s.random.IntN(mostRows), fewestSteps+s.random.IntN(mostSteps-fewestSteps+1), taggerFeatures))
			return err
		}
		calls := 300
		if testdevice.IsCPU(s.device) {
			calls = 60
		}
		b.ReportMetric(meanTime(b, calls, call, f.Wait), "cold-ms")
		b.ReportMetric(meanTime(b, calls, call, f.Wait), "new-ms")
		b.ReportMetric(float64(f.Stats().Compilations), "compilations")
	})
}

func BenchmarkVariedTraining(b *testing.B) {
	compareTraining(b, 64, 256, 64, 192)
}

func BenchmarkVariedSmallTraining(b *testing.B) {
	compareTraining(b, 8, 64, 10, 190)
}

// compareTraining trains a language model of some width at lengths from least to most.
func compareTraining(b *testing.B, batch, width, least, most int) {
	const vocabulary = 96
	onEachDeviceAndHost(b, func(b *testing.B, s *setup) {
		model := languageModel(s.module, vocabulary, width/2, width, 0)
		loss := func(x, labels *gorgonia.Node) *gorgonia.Node { return ops.CrossEntropy(model(x), labels) }
		var config train.Config
		if !testdevice.IsCPU(s.device) {
			config.Precision = device.BF16
		}
		trainer, err := train.New(s.device, s.module.Parameters(), loss, config)
		require.NoError(b, err)
		text := s.integers(vocabulary, most*batch).Data().([]int32)
		step := func(steps int) error {
			tokens := tensor.New(tensor.WithShape(steps, batch), tensor.WithBacking(text[:steps*batch]))
			return trainer.Step(s.ctx, tokens, tokens)
		}
		wait := func() error {
			_, err := trainer.Metrics()
			return err
		}
		compareSizes(b, s, least, most, step, wait, trainer.Stats)
		require.NoError(b, trainer.Close())
	})
}

func published(b *testing.B, name string, cuts ...onnx.Cut) *onnx.Model {
	shared := os.Getenv("VOLUTE_SHARED")
	if shared == "" {
		b.Skip("VOLUTE_SHARED is not set")
	}
	model, err := onnx.Load(filepath.Join(shared, "onnx", "models", name, "model.onnx"), cuts...)
	require.NoError(b, err)
	return model
}

func comparePublished(b *testing.B, s *setup, name string, least, most int, inputs func(size int) []tensor.Tensor) {
	model := published(b, name)
	session, err := model.Open(s.device, s.config)
	require.NoError(b, err)
	values := model.Inputs()
	call := func(size int) error {
		named := onnx.Tensors{}
		for i, t := range inputs(size) {
			named[values[i].Name] = t
		}
		_, err := session.Run(s.ctx, named)
		return err
	}
	compareSizes(b, s, least, most, call, func() error { return nil }, session.Stats)
	require.NoError(b, session.Close())
}

func BenchmarkVariedCRNN(b *testing.B) {
	const channels, height, least, most = 3, 32, 64, 576
	onEachDeviceAndHost(b, func(b *testing.B, s *setup) {
		input := s.shaped(channels * height * most)
		comparePublished(b, s, "ppocr_crnn_en", least, most, func(width int) []tensor.Tensor {
			return []tensor.Tensor{input(1, channels, height, width)}
		})
	})
}

func BenchmarkVariedEncoder(b *testing.B) {
	const letters, least, most = 80, 10, 290
	onEachDeviceAndHost(b, func(b *testing.B, s *setup) {
		comparePublished(b, s, "thai2rom_encoder", least, most, func(steps int) []tensor.Tensor {
			tokens := filled([]int{1, steps}, func(i int) int64 { return int64(1 + i%letters) })
			return []tensor.Tensor{tokens, filled([]int{1}, func(int) int32 { return int32(steps) })}
		})
	})
}

func served[M graph.Model](b *testing.B, s *setup, model M, states []serve.State, frame tensor.Tensor) *serve.Server {
	server, err := serve.New(s.device, model, serve.Config{Config: s.config, States: states})
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, server.Close()) })
	require.NoError(b, server.Warm(s.ctx, []tensor.Tensor{frame}, []tensor.Tensor{frame}))
	return server
}

// load has so many streams each make so many steps, one in each period or else as fast as they
// can. It returns the steps' latencies, in order. A step that starts late counts from when it was due.
func load(b *testing.B, server *serve.Server, frame tensor.Tensor, streams, steps int, period time.Duration) []time.Duration {
	latencies := make([]time.Duration, streams*steps)
	start := time.Now().Add(period)
	var group sync.WaitGroup
	for i := range streams {
		group.Go(func() {
			stream := server.NewStream()
			defer stream.Close()
			for step := range steps {
				due := time.Now()
				if period > 0 {
					due = start.Add(period*time.Duration(step) + period*time.Duration(i)/time.Duration(streams))
					time.Sleep(time.Until(due))
				}
				if _, err := stream.Step(context.Background(), frame); err != nil {
					b.Error(err)
					return
				}
				latencies[i*steps+step] = time.Since(due)
			}
		})
	}
	group.Wait()
	slices.Sort(latencies)
	return latencies
}

func percentile(sorted []time.Duration, share int) time.Duration {
	return sorted[len(sorted)*share/100]
}

func BenchmarkGRUStreams(b *testing.B) {
	const steps, loneSteps = 100, 1000
	onEachDevice(b, func(b *testing.B, s *setup) {
		model := gruStep(s.module)
		frame, state := s.normal(1, 1, frameFeatures), s.normal(streamLayers, 1, streamWidth)
		server := served(b, s, model, []serve.State{{Input: 1, Output: 1, Initial: state}}, frame)
		f := compiled(b, s, model)
		byHand := func(int) error {
			outputs, err := f.Call(s.ctx, frame, state)
			if err == nil {
				state = outputs[1]
			}
			return err
		}
		stream := server.NewStream()
		lone := func(int) error {
			_, err := stream.Step(s.ctx, frame)
			return err
		}
		var times [2][]float64
		for range 5 {
			times[0] = append(times[0], meanTime(b, loneSteps/5, byHand, f.Wait))
			times[1] = append(times[1], meanTime(b, loneSteps/5, lone, f.Wait))
		}
		stream.Close()
		b.ReportMetric(slices.Min(times[0]), "lone-function-ms")
		b.ReportMetric(slices.Min(times[1]), "lone-stream-ms")

		load(b, server, frame, streams, steps/10, 0)
		before := server.Stats()
		latencies := load(b, server, frame, streams, steps, 0)
		after := server.Stats()
		b.ReportMetric(milliseconds(percentile(latencies, 50)), "p50-ms")
		b.ReportMetric(milliseconds(percentile(latencies, 99)), "p99-ms")
		b.ReportMetric(float64(after.Requests-before.Requests)/float64(after.Calls-before.Calls), "rows/batch")
	})
}

// BenchmarkBriefCallers gives each request a goroutine of its own, as net/http does each
// connection. Run it with GOMAXPROCS=1 too.
func BenchmarkBriefCallers(b *testing.B) {
	const bursts = 40
	onEachDevice(b, func(b *testing.B, s *setup) {
		frame, state := s.normal(1, 1, frameFeatures), s.normal(streamLayers, 1, streamWidth)
		server := served(b, s, gruStep(s.module), []serve.State{{Input: 1, Output: 1, Initial: state}}, frame)
		burst := func(int) error {
			load(b, server, frame, streams, 1, 0)
			return nil
		}
		b.ReportMetric(meanTime(b, bursts, burst, func() error { return nil }), "burst-ms")
		stats := server.Stats()
		b.ReportMetric(float64(stats.Requests)/float64(stats.Calls), "rows/batch")
	})
}

// BenchmarkSileroStreams finds how many streams get a frame's result, 99 times in 100, before
// their next frame is due. Its peer is ort_streams.py.
func BenchmarkSileroStreams(b *testing.B) {
	const period, window, steps = 32 * time.Millisecond, 576, 16
	onEachDevice(b, func(b *testing.B, s *setup) {
		model := published(b, "silero_vad_v6", onnx.With("sr", tensor.New(tensor.FromScalar(int64(16000)))))
		states, err := model.States(onnx.State{Input: "state", Output: "stateN"})
		require.NoError(b, err)
		frame := s.normal(1, window)
		if testing.Short() { // a GPU takes long to tune for every size of batch
			s.config.Tuning.Mode = autotune.CacheOnly
		}
		server := served(b, s, model.Apply, states, frame)

		start := time.Now()
		frames := len(load(b, server, frame, streams, 10*steps, 0))
		most := float64(frames) * period.Seconds() / time.Since(start).Seconds()
		b.ReportMetric(most, "streams-by-rate")
		// The tables for so many states are made, and their programs compiled, first.
		load(b, server, frame, int(most), steps, period)
		for count := most; count > 1; count *= 0.85 {
			if worst := percentile(load(b, server, frame, int(count), steps, period), 99); worst < period {
				b.ReportMetric(float64(int(count)), "streams")
				b.ReportMetric(milliseconds(worst), "p99-ms")
				return
			}
		}
	})
}
