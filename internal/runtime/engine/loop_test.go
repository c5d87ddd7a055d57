package engine_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/runtime/engine"
	"github.com/volute-ml/volute/internal/testing/testdevice"
)

func compiled(t *testing.T, d *device.Device, outputs ...*ir.Value) *engine.Program {
	e, err := engine.New(d, engine.Config{})
	require.NoError(t, err)
	p, err := e.Program(nil, func() ir.Graph { return ir.Graph{Outputs: outputs} })
	require.NoError(t, err)
	t.Cleanup(func() {
		p.Release()
		assert.NoError(t, e.Close())
		oldCUDA := slices.Contains(d.Info().Details, "the host drives loops before CUDA 12.4")
		assert.True(t, oldCUDA || d.Stats().Counters["programs with host loops"] == 0, "the host drove a loop")
	})
	return p
}

func TestScansTooLongToUnroll(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		for _, reverse := range []bool{false, true} {
			t.Run(fmt.Sprint("reverse=", reverse), func(t *testing.T) {
				g := &generator{Rand: rand.New(rand.NewPCG(1, 0)), dtype: ir.Float32}
				for _, shape := range []ir.Shape{{1, 3}, {driver.MaxUnrolled/2 + 1, 1, 3}, {3, 3}} {
					g.inputs = append(g.inputs, g.noise(ir.Type{DType: g.dtype, Shape: shape}))
				}
				in := ir.Placeholders([]ir.Type{g.inputs[0].Type, g.inputs[1].Type, g.inputs[2].Type})
				body := ir.Trace([]ir.Type{in[0].Type, in[0].Type, in[2].Type}, func(in []*ir.Value) []*ir.Value {
					h := ir.Tanh.Of(ir.Add.Of(compose.Scale(compose.MatMul(in[0], in[2]), 0.3), in[1]))
					return []*ir.Value{h, ir.Mul.Of(h, in[1])}
				})
				out := ir.Apply(ir.Scan{Body: body, Carried: 1, Sliced: 1, Steps: in[1].Shape[0], Reverse: reverse}, in...)
				got, err := compiled(t, d, out...).Run(t.Context(), g.inputs)
				require.NoError(t, err)

				h, xs, w := g.inputs[0].Floats(), g.inputs[1].Floats(), g.inputs[2].Floats()
				for step := range in[1].Shape[0] {
					if reverse {
						step = in[1].Shape[0] - 1 - step
					}
					next := make([]float64, 3)
					for j := range next {
						next[j] = math.Tanh(0.3*(h[0]*w[j]+h[1]*w[3+j]+h[2]*w[6+j]) + xs[3*step+j])
						require.InDelta(t, next[j]*xs[3*step+j], got[1].Float(3*step+j), 1e-5)
					}
					h = next
				}
				assert.InDeltaSlice(t, h, got[0].Floats(), 1e-5)
			})
		}
	})
}

// power returns x·aⁿ by a While.
func power(x, a, n *ir.Value) *ir.Value {
	positive := func(n *ir.Value) *ir.Value { return ir.Less.Of(n.Like(0), n) }
	operands := []*ir.Value{positive(n), n, x, a}
	body := ir.Trace(ir.Types(operands), func(in []*ir.Value) []*ir.Value {
		left := ir.Sub.Of(in[1], in[1].Like(1))
		return []*ir.Value{positive(left), left, ir.Mul.Of(in[2], in[3])}
	})
	return ir.Apply(ir.While{Body: body, Carried: 3}, operands...)[2]
}

func TestAWhileHasItsGradientAfterAnyNumberOfSteps(t *testing.T) {
	const x, a = 2, 1.0001
	scalar, count := ir.TypeOf(ir.Float64), ir.TypeOf(ir.Int64)
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		in := ir.Placeholders([]ir.Type{scalar, scalar, count})
		y := power(in[0], in[1], in[2])
		p := compiled(t, d, append((&generator{}).gradients(y, in[:2]), y)...)
		for _, n := range []float64{0, 1, 2, 63, 64, 65, 4095, 4096, 4097, 9000} {
			got, err := p.Run(t.Context(), []ir.Array{ir.ArrayOf(scalar, x), ir.ArrayOf(scalar, a), ir.ArrayOf(count, n)})
			require.NoError(t, err)
			want := []float64{math.Pow(a, n), n * x * math.Pow(a, n-1), x * math.Pow(a, n)}
			assert.InDeltaSlice(t, want, []float64{got[0].Float(0), got[1].Float(0), got[2].Float(0)}, 1e-6, "%g steps", n)
		}
	})
}

func TestAContextEndsAnEndlessLoop(t *testing.T) {
	scalar, count := ir.TypeOf(ir.Float32), ir.TypeOf(ir.Int64)
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		in := ir.Placeholders([]ir.Type{scalar, scalar, count})
		p := compiled(t, d, power(in[0], in[1], in[2]))
		run := func(ctx context.Context, n float64) ([]ir.Array, error) {
			return p.Run(ctx, []ir.Array{ir.ArrayOf(scalar, 3), ir.ArrayOf(scalar, -1), ir.ArrayOf(count, n)})
		}
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		_, err := run(ctx, 1<<60)
		require.ErrorIs(t, err, context.DeadlineExceeded)

		got, err := run(t.Context(), 201)
		require.NoError(t, err)
		assert.Equal(t, []float64{-3}, got[0].Floats())
	})
}

func TestAnIndexIsCheckedOnlyInTheBranchThatRuns(t *testing.T) {
	types := []ir.Type{ir.TypeOf(ir.Bool), ir.TypeOf(ir.Float32, 3), ir.TypeOf(ir.Int64, 1)}
	take := ir.Trace(types, func(in []*ir.Value) []*ir.Value { return []*ir.Value{compose.Take(in[1], in[2], 0, "row")} })
	skip := ir.Trace(types, func(in []*ir.Value) []*ir.Value { return []*ir.Value{in[1].Slice(0, 0, 1)} })
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		p := compiled(t, d, ir.Apply(ir.If{Then: take, Else: skip}, ir.Placeholders(types)...)...)
		run := func(taken, index float64) ([]ir.Array, error) {
			return p.Run(t.Context(), []ir.Array{ir.ArrayOf(types[0], taken), ir.ArrayOf(types[1], 5, 6, 7), ir.ArrayOf(types[2], index)})
		}
		_, err := run(1, 3)
		require.ErrorContains(t, err, "row 3 is out of range")
		got, err := run(0, 3)
		require.NoError(t, err)
		assert.Equal(t, []float64{5}, got[0].Floats())
		got, err = run(1, 2)
		require.NoError(t, err)
		assert.Equal(t, []float64{7}, got[0].Floats())
	})
}
