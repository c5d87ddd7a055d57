package onnx_test

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// listener is a GRU that keeps its state, followed by a stage whose size depends
// on the data.
func listener(r *rand.Rand) *pb.Graph {
	return graphOf("x state", "loud next", constant("w", random(r, 1, 24, 4)), constant("r", random(r, 1, 24, 8)), constant("zero", floats(0)),
		node("y,next = GRU x,w,r,,,state", intAttr("hidden_size", 8)), constant("flat", ints(-1)), node("all = Reshape y,flat"),
		node("positive = Greater all,zero"), node("kept = Compress all,positive"), node("loud = Sqrt kept"))
}

func TestManyStreamsMatchOneWithFlatMemory(t *testing.T) {
	const callers, kinds, steps, rounds = 64, 4, 10, 100
	r := rand.New(rand.NewPCG(5, 6))
	model := parse(t, listener(r))
	var frames [kinds][steps]onnx.Tensors
	for kind := range kinds {
		for step := range steps {
			frames[kind][step] = onnx.Tensors{"x": random(r, 1+step%3, 1+kind, 4)}
		}
	}
	testdevice.Each(t, func(t *testing.T, dev *device.Device) {
		session := open(t, dev, model)
		listen := func(kind int) (heard []float32) {
			zeros := tensorOf(ir.Float32, []int{1, 1 + kind, 8})
			stream, err := session.NewStream(onnx.State{Input: "state", Output: "next", Initial: zeros})
			for step := 0; step < steps && err == nil; step++ {
				var out onnx.Tensors
				if out, err = stream.Step(t.Context(), frames[kind][step]); err == nil {
					heard = append(heard, ir.As[float32](array(t, out["loud"]).Data)...)
				}
			}
			assert.NoError(t, err)
			return heard
		}
		var alone [kinds][]float32
		for kind := range alone {
			alone[kind] = listen(kind)
			require.NotEmpty(t, alone[kind])
		}
		crowd := func(rounds int) {
			var group sync.WaitGroup
			for caller := range callers {
				group.Go(func() {
					for round := 0; round < rounds && !t.Failed(); round++ {
						kind := (caller + round) % kinds
						assert.True(t, slices.Equal(alone[kind], listen(kind)), "caller %d, round %d", caller, round)
					}
				})
			}
			group.Wait()
		}
		// One caller's working memory is all that a further caller can add.
		single := dev.Stats().LiveBytes
		crowd(rounds / 10)
		_, before := modeltest.Held(dev)
		crowd(rounds)
		onDevice, onHeap := modeltest.Held(dev)
		seats := int64(max(runtime.GOMAXPROCS(0), 2))
		assert.LessOrEqual(t, onDevice, seats*single)
		assert.Less(t, onHeap-before, int64(1<<20))
		require.NoError(t, session.Close())
		assert.Zero(t, dev.Stats().LiveBytes)
	})
}

func TestSignaturesShareTheWeights(t *testing.T) {
	const width, weightBytes = 512, 512 * 512 * 4
	r := rand.New(rand.NewPCG(7, 8))
	// The transposed and scaled weights are computed, and then packed.
	model := parse(t, graphOf("x", "y", constant("w", random(r, width, width)),
		node("turned = Transpose w"), node("doubled = Add turned,turned"), node("y = MatMul x,doubled")))
	dev := testdevice.Open(t, "cpu")
	session := open(t, dev, model)
	held := func(from, to int) int64 {
		for batch := from; batch < to; batch++ {
			_, err := session.Run(t.Context(), onnx.Tensors{"x": random(r, batch, width)})
			require.NoError(t, err)
		}
		onDevice, onHeap := modeltest.Held(dev)
		return onDevice + onHeap
	}
	first := held(8, 9)
	assert.Less(t, held(9, 30)-first, int64(weightBytes))
}
