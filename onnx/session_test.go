package onnx_test

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// accumulator yields y = x + state, and the same as the next state.
func accumulator() *pb.Graph {
	g := graphOf("", "y next", node("y = Add x,state"), node("next = Identity y"))
	g.Inputs = []*pb.ValueInfo{typed("x", -1), typed("state", -1)}
	return g
}

func TestWrongInputsSayWhatWasExpected(t *testing.T) {
	g := graphOf("", "y", node("y = Gather x,i"))
	g.Inputs, g.Nodes[0].Name = []*pb.ValueInfo{typed("x", -1, 2), {Name: "i"}}, "lookup"
	session, x := openOnCPU(t, g), tensorOf(ir.Float32, []int{3, 2})
	for want, inputs := range map[string]onnx.Tensors{
		`there is no input "X"; the model takes "x" float32[n,2], "i" tensor[…]`: {"X": x, "i": ints(0)},
		`input "i" is missing`:                           {"x": x},
		`input "x": the tensor is nil`:                   {"x": nil, "i": ints(0)},
		`input "x" is float64[3,2], want float32[n,2]`:   {"x": tensorOf(ir.Float64, []int{3, 2}), "i": ints(0)},
		`input "x" is float32[2,3], want float32[n,2]`:   {"x": tensorOf(ir.Float32, []int{2, 3}), "i": ints(0)},
		`input "x" is float32[2], want float32[n,2]`:     {"x": floats(1, 2), "i": ints(0)},
		`Gather node "lookup": indices must be integers`: {"x": x, "i": floats(0)},
		`Gather node "lookup"`:                           {"x": x, "i": ints(3)},
		`index`:                                          {"x": x, "i": ints(-4)},
	} {
		_, err := session.Run(t.Context(), inputs)
		require.ErrorContains(t, err, want)
	}
	expect(t, session, onnx.Tensors{"x": x, "i": ints(-3)}, onnx.Tensors{"y": tensorOf(ir.Float32, []int{1, 2})})
}

func TestDefaultsMayBeOverridden(t *testing.T) {
	g := adding(&pb.Tensor{Dims: []int64{2}, Floats: []float32{1, 2}})
	g.Inputs = append(g.Inputs, typed("w", 2))
	session := openOnCPU(t, g)
	for range 2 {
		expect(t, session, onnx.Tensors{"x": floats(10, 20)}, onnx.Tensors{"y": floats(11, 22)})
		expect(t, session, onnx.Tensors{"x": floats(10, 20), "w": floats(5, 5)}, onnx.Tensors{"y": floats(15, 25)})
	}
}

func TestCuts(t *testing.T) {
	model := parse(t, graphOf("a b", "y", node("h = Neg a"), node("sum = Add h,b"), node("y = Relu sum")))
	middle, err := model.Cut(onnx.From("h"), onnx.Until("sum"), onnx.With("b", floats(10)))
	require.NoError(t, err)
	assert.Equal(t, []onnx.Value{{Name: "h"}}, middle.Inputs())
	expect(t, open(t, testdevice.Open(t, "cpu"), middle), onnx.Tensors{"h": floats(-30)}, onnx.Tensors{"sum": floats(-20)})

	_, err = model.Cut(onnx.Until("z"))
	require.ErrorContains(t, err, `no value named "z"`)
	_, err = parse(t, accumulator()).Cut(onnx.With("x", ints(1)))
	require.ErrorContains(t, err, `input "x" is int64[1], want float32`)
}

func TestHalfModelsRoundOnlyWhereItShows(t *testing.T) {
	toHalf, toFloat := intAttr("to", 10), intAttr("to", 1)
	g := graphOf("x", "rounded overflows computed back", node("half = Cast x", toHalf), node("rounded = Cast half", toFloat),
		node("overflows = IsInf half"), node("square = Mul half,half"), node("back = Sqrt square"), node("computed = Cast back", toFloat))
	expect(t, openOnCPU(t, g), onnx.Tensors{"x": floats(1e5, 300)}, onnx.Tensors{
		"rounded": floats(math.Inf(1), 300), "overflows": tensorOf(ir.Bool, []int{2}, 1, 0),
		"computed": floats(1e5, 300), "back": tensorOf(ir.Float16, []int{2}, math.Inf(1), 300),
	})
}

func TestStreamsKeepTheirOwnState(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, dev *device.Device) {
		config := untuned
		config.MaxSignatures = 2 // so that programs are evicted while they run
		session, err := parse(t, accumulator()).Open(dev, config)
		require.NoError(t, err)
		var group sync.WaitGroup
		for id := range 8 {
			group.Go(func() {
				stream, err := session.NewStream(onnx.State{Input: "state", Output: "next"})
				for step := 0; step < 20 && assert.NoError(t, err); step++ {
					if step == 10 {
						stream.Reset()
					}
					var out onnx.Tensors
					if out, err = stream.Step(t.Context(), onnx.Tensors{"x": floats(slices.Repeat([]float64{float64(id)}, id+2)...)}); err == nil {
						assert.Equal(t, slices.Repeat([]float32{float32(id * (step%10 + 1))}, id+2), out["y"].(*tensor.Dense).Float32s())
					}
				}
			})
		}
		group.Wait()
		require.NoError(t, session.Close())
		assert.Zero(t, dev.Stats().LiveBytes)
	})
}

func TestAFailedStepKeepsTheState(t *testing.T) {
	session := openOnCPU(t, accumulator())
	_, err := session.NewStream(onnx.State{Input: "state", Output: "later"})
	require.ErrorContains(t, err, `there is no output "later"`)
	stream, err := session.NewStream(onnx.State{Input: "state", Output: "next", Initial: floats(5, 6)})
	require.NoError(t, err)

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = stream.Step(cancelled, onnx.Tensors{"x": floats(1, 1)})
	require.ErrorIs(t, err, context.Canceled)
	_, err = stream.Step(t.Context(), onnx.Tensors{"x": floats(1, 1, 1)})
	require.ErrorContains(t, err, "do not broadcast")
	out, err := stream.Step(t.Context(), onnx.Tensors{"x": floats(1, 1)})
	require.NoError(t, err)
	assert.Equal(t, []float32{6, 7}, out["y"].Data())

	require.NoError(t, session.Close())
	_, err = stream.Step(t.Context(), onnx.Tensors{"x": floats(1, 1)})
	assert.ErrorIs(t, err, graph.ErrClosed)
}

func TestFourierTransformsOfAnyLength(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	forward := openOnCPU(t, graphOf("x", "y", node("y = DFT x")))
	there, back := node("half = DFT x", intAttr("onesided", 1)), node("y = DFT half,n", intAttr("onesided", 1), intAttr("inverse", 1))
	roundTrip := openOnCPU(t, graphOf("x n", "y", there, back))
	for _, n := range []int{1, 7, 400, 263, 2 * 263} {
		x := random(r, 1, n, 2)
		signal, want := array(t, x).Floats(), make([]float64, 2*n)
		for k := range n {
			for j := range n {
				sin, cos := math.Sincos(-2 * math.Pi * float64(j*k) / float64(n))
				term := complex(signal[2*j], signal[2*j+1]) * complex(cos, sin)
				want[2*k], want[2*k+1] = want[2*k]+real(term), want[2*k+1]+imag(term)
			}
		}
		expect(t, forward, onnx.Tensors{"x": x}, onnx.Tensors{"y": tensorOf(ir.Float32, []int{1, n, 2}, want...)})
		x = random(r, 2, n, 1)
		expect(t, roundTrip, onnx.Tensors{"x": x, "n": scalar(ir.Int64, float64(n))}, onnx.Tensors{"y": x})
	}
}
