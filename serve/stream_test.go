package serve_test

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/rnn"
	"github.com/volute-ml/volute/serve"
)

const hidden = 4

// listener takes h, a frame [steps, 1, features] and c, and returns y, c and h.
func listener() (func([]*gorgonia.Node) []*gorgonia.Node, serve.Config) {
	stack := nn.NewModule(1).RNN("rnn", rnn.Config{Input: features, Hidden: hidden})
	model := func(in []*gorgonia.Node) []*gorgonia.Node {
		r := stack.ForwardWith(in[1], rnn.Options{State: rnn.State{Hidden: in[0], Cell: in[2]}})
		return []*gorgonia.Node{r.Output, r.State.Cell, r.State.Hidden}
	}
	return model, serve.Config{States: []serve.State{
		{Input: 0, Output: 2, Initial: floats("h", 1, 1, hidden)},
		{Input: 2, Output: 1, Initial: floats("c", 1, 1, hidden)},
	}}
}

// call is what one stream hears, and what it gives when it runs alone.
type call struct {
	frames []tensor.Tensor
	want   [][]float32
}

func callsAlone(t *testing.T, kinds, frames int) []call {
	model, config := listener()
	alone := modeltest.Compile(t, testdevice.Open(t, "cpu"), model, neverPadded)
	calls := make([]call, kinds)
	for kind := range calls {
		h, c := config.States[0].Initial, config.States[1].Initial
		for i := range frames {
			frame := floats(kind*frames+i, 1+(kind+i)%2, 1, features)
			if kind == 0 && i == 1 { // from here on its state is NaN
				frame.Data().([]float32)[0] = float32(math.NaN())
			}
			out, err := alone.Call(t.Context(), h, frame, c)
			require.NoError(t, err)
			c, h = out[1], out[2]
			calls[kind].frames = append(calls[kind].frames, frame)
			calls[kind].want = append(calls[kind].want, out[0].Data().([]float32))
		}
	}
	return calls
}

func agree(got tensor.Tensor, want []float32) bool {
	values, err := graph.Values[float32](got)
	if err != nil || len(values) != len(want) {
		return false
	}
	for i, v := range values {
		if math.IsNaN(float64(v)) != math.IsNaN(float64(want[i])) || math.Abs(float64(v-want[i])) > 1e-5 {
			return false
		}
	}
	return true
}

// chaos runs a call through a server, with all that may happen to a stream on the way.
type chaos struct {
	server    *serve.Server
	random    *rand.Rand
	cancelled *atomic.Int64
}

func (c chaos) play(ctx context.Context, call call) error {
	stream := c.server.NewStream()
	defer func() { stream.Close() }()
	for next := 0; next < len(call.frames); {
		stepContext, cancel := context.WithCancel(ctx)
		switch c.random.IntN(24) {
		case 0: // it hangs up in the middle of a step
			go cancel()
			_, _ = stream.Step(stepContext, call.frames[next])
			return nil
		case 1:
			stream.Reset()
			next = 0
		case 2: // it moves
			states, err := stream.State(ctx)
			stream.Close()
			stream = c.server.NewStream()
			if err = errors.Join(err, stream.SetState(ctx, states...)); err != nil {
				cancel()
				return err
			}
		case 3, 4, 5:
			go cancel()
		case 6:
			time.AfterFunc(time.Duration(c.random.IntN(3000))*time.Microsecond, cancel)
		}
		outputs, err := stream.Step(stepContext, call.frames[next])
		cancel()
		switch {
		case errors.Is(err, context.Canceled):
			c.cancelled.Add(1)
		case err != nil:
			return err
		case len(outputs) != 1 || !agree(outputs[0], call.want[next]):
			return errors.New("a step differs from that of the stream alone")
		default:
			next++
		}
	}
	return nil
}

func TestAThousandStreamsMatchEachAloneWithFlatMemory(t *testing.T) {
	const streams, kinds, frames = 1000, 37, 6
	const rounds, maxRounds = 3, 100
	calls := callsAlone(t, kinds, frames)
	eachDevice(t, func(t *testing.T, d *device.Device) {
		model, config := listener()
		var links, cancelled atomic.Int64
		server := open(t, testdevice.CountingLinks(t, d, &links), model, config)
		round := func(number int) {
			together(streams, func(stream int) {
				c := chaos{server, rand.New(rand.NewPCG(uint64(number), uint64(stream))), &cancelled}
				assert.NoError(t, c.play(t.Context(), calls[stream%kinds]), "stream %d of round %d", stream, number)
			})
			require.Eventually(t, func() bool { return server.Stats().Pending == 0 }, time.Minute, time.Millisecond)
		}
		// All streams at once take all the room for states that any round can.
		var all []*serve.Stream
		for range streams {
			all = append(all, server.NewStream())
			_, err := all[len(all)-1].Step(t.Context(), calls[1].frames[0])
			require.NoError(t, err)
		}
		for _, stream := range all {
			stream.Close()
		}

		// A size of batch takes a program for each working memory that it runs in, and may enlarge
		// that. Both are few, so rounds that link no program must come, and they must take nothing.
		var steady int
		var grownOnDevice, grownOnHeap int64
		goroutines := runtime.NumGoroutine()
		for number := 0; steady < rounds; number++ {
			require.Less(t, number, maxRounds, "programs or working memory keep growing")
			linked := links.Load()
			onDevice, onHeap := modeltest.Held(d)
			round(number)
			nowOnDevice, nowOnHeap := modeltest.Held(d)
			if links.Load() == linked {
				steady++
				grownOnDevice += nowOnDevice - onDevice
				grownOnHeap += nowOnHeap - onHeap
			}
		}
		stats := server.Stats()
		assert.LessOrEqual(t, grownOnDevice, int64(0))
		assert.Less(t, grownOnHeap, int64(1<<20))
		assert.LessOrEqual(t, runtime.NumGoroutine(), goroutines+streams/100)
		assert.Zero(t, stats.Streams)
		assert.Positive(t, cancelled.Load())
		assert.Less(t, stats.Calls, stats.Requests, "they were batched")
	})
}

// summer adds its input, times a weight, to its state.
func summer(weight *graph.Parameter) (func([]*gorgonia.Node) []*gorgonia.Node, serve.Config) {
	model := func(in []*gorgonia.Node) []*gorgonia.Node {
		sum := ops.Add(in[1], ops.Mul(in[0], weight.Node(in[0].Graph())))
		return []*gorgonia.Node{sum, sum}
	}
	return model, serve.Config{States: []serve.State{{Input: 1, Output: 1, Initial: vector[float32](0, 100)}}}
}

func stepOf(t *testing.T, stream *serve.Stream, x float32) []float32 {
	outputs, err := stream.Step(t.Context(), vector(x, x))
	require.NoError(t, err)
	values, err := graph.Values[float32](outputs[0])
	require.NoError(t, err)
	return values
}

func TestAStepAbandonedWhileItRunsLeavesTheState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		model, config := summer(graph.NewParameter("weight", vector[float32](1, 1)))
		server := open(t, queued(t, slowKernel), model, config)
		stream := server.NewStream()
		defer stream.Close()
		stepOf(t, stream, 1)

		ctx, cancel := context.WithTimeout(t.Context(), slowKernel/2)
		defer cancel()
		start := time.Now()
		_, err := stream.Step(ctx, vector[float32](50, 50))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, slowKernel/2, time.Since(start))
		assert.Equal(t, []float32{3, 103}, stepOf(t, stream, 2))
		assert.EqualValues(t, 3, server.Stats().Calls)
	})
}

func TestWeightsChangeUnderOpenStreams(t *testing.T) {
	eachDevice(t, func(t *testing.T, d *device.Device) {
		weight := graph.NewParameter("weight", vector[float32](1, 1))
		model, config := summer(weight)
		server := open(t, d, model, config)
		stream := server.NewStream()
		defer stream.Close()
		assert.Equal(t, []float32{1, 101}, stepOf(t, stream, 1))

		require.NoError(t, weight.Set(vector[float32](10, 10)))
		assert.Equal(t, []float32{11, 111}, stepOf(t, stream, 1))

		other, _ := summer(graph.NewParameter("weight", vector[float32](-1, -2)))
		require.NoError(t, serve.Replace(t.Context(), server, other))
		assert.Equal(t, []float32{10, 109}, stepOf(t, stream, 1))

		unfit, _ := summer(graph.NewParameter("weight", vector[float32](1, 2, 3)))
		require.Error(t, serve.Replace(t.Context(), server, unfit))
		assert.Equal(t, []float32{9, 107}, stepOf(t, stream, 1))
	})
}

func TestAStreamMovesToAnotherDevice(t *testing.T) {
	eachDevice(t, func(t *testing.T, d *device.Device) {
		model, config := summer(graph.NewParameter("weight", vector[float32](1, 1)))
		here := open(t, d, model, config).NewStream()
		there := open(t, testdevice.Open(t, "cpu"), model, config).NewStream()
		stepOf(t, here, 5)
		states, err := here.State(t.Context())
		require.NoError(t, err)
		require.NoError(t, there.SetState(t.Context(), states...))
		assert.Equal(t, []float32{6, 106}, stepOf(t, there, 1))

		require.ErrorContains(t, here.SetState(t.Context()), "given 0 states")
		wrong := modeltest.Tensors(ir.NewArray(ir.TypeOf(ir.Float32, 3)))
		require.ErrorContains(t, here.SetState(t.Context(), wrong...), "want float32[2]")
		assert.Equal(t, []float32{7, 107}, stepOf(t, here, 2))

		here.Close()
		there.Close()
		_, err = here.Step(t.Context(), vector[float32](1, 1))
		require.ErrorIs(t, err, graph.ErrClosed)
	})
}
