package quantize_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/internal/compiler/pass"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/runtime/engine"
	"github.com/volute-ml/volute/internal/testing/reference"
	"github.com/volute-ml/volute/internal/testing/testdevice"
)

// network builds channels-first graphs as quantizers write them. Its scales are powers of
// two, so that floats and integers must agree exactly.
type network struct{ *rand.Rand }

func (n network) integers(d ir.DType, low, high int, shape ...int) ir.Array {
	a := ir.NewArray(ir.TypeOf(d, shape...))
	for i := range a.Shape.Size() {
		a.SetInt(i, int64(low+n.IntN(high-low+1)))
	}
	return a
}

func (n network) scales(exponent int, shape ...int) *ir.Value {
	a := ir.NewArray(ir.TypeOf(ir.Float32, shape...))
	for i := range a.Shape.Size() {
		a.SetFloat(i, math.Ldexp(1, exponent-n.IntN(2)))
	}
	return ir.Constant(a)
}

func (n network) rounded(x *ir.Value) *ir.Value {
	scale, zero := n.scales(-3), ir.Int(ir.Uint8, int64(n.IntN(200)))
	return compose.Dequantize(compose.Quantize(x, scale, zero), scale, zero)
}

func (n network) weights(shape ...int) *ir.Value {
	d := []ir.DType{ir.Int8, ir.Uint8}[n.IntN(2)]
	each := []int{shape[0], 1, 1, 1}[:len(shape)*n.IntN(2)]
	levels := ir.Constant(n.integers(d, 0, 15, shape...))
	return compose.Dequantize(levels, n.scales(-4, each...), ir.Constant(n.integers(d, 7, 8, each...)))
}

func (n network) conv(x *ir.Value, filters, groups int) *ir.Value {
	side := 1 + 2*n.IntN(2)
	image := compose.ChannelsLast(x)
	w := compose.Same(compose.Geometry{}.Window(image.Shape, []int{side}), false)
	bias := compose.Dequantize(ir.Constant(n.integers(ir.Int32, -99, 99, filters)), n.scales(-7), ir.Int(ir.Int32, 0))
	return compose.ChannelsFirst(compose.Conv(image, n.weights(filters, x.Shape[1]/groups, side, side), bias, w, groups))
}

func (n network) maxPool(x *ir.Value) *ir.Value {
	image := compose.ChannelsLast(x)
	return compose.ChannelsFirst(compose.MaxPool(image, compose.Same(compose.Geometry{}.Window(image.Shape, []int{3}), false)))
}

func relu6(x *ir.Value) *ir.Value { return ir.Min.Of(ir.ReLU.Of(x), x.Like(6)) }

// step returns a function of x, and perhaps of another tensor of its shape, in that shape.
func (n network) step(x, other *ir.Value) *ir.Value {
	channels := x.Shape[1]
	switch n.IntN(11) {
	case 0:
		return n.conv(n.rounded(x), channels, 1)
	case 1:
		return n.conv(n.rounded(x), channels, channels)
	case 2:
		return ir.Add.Of(x, other)
	case 3:
		return relu6(x)
	case 4:
		return n.maxPool(x)
	case 5:
		return ir.Add.Of(ir.Mul.Of(x, n.scales(0, channels, 1, 1)), ir.Neg.Of(n.scales(1, channels, 1, 1)))
	case 6:
		return n.rounded(ir.Join(1, other, x)).Slice(1, channels/2, channels)
	case 7:
		return ir.Sub.Of(ir.Abs.Of(x), x.Like(2))
	case 8:
		return compose.Linear(n.rounded(x), n.weights(x.Shape[3], x.Shape[3]), nil)
	case 9:
		return ir.Mul.Of(ir.Neg.Of(n.scales(0, x.Shape[3])), x) // along another axis than the channels
	default:
		return n.rounded(ir.Add.Of(x, compose.Scale(compose.Sum(n.rounded(other), 2), 0.125)))
	}
}

func (n network) input(shape ...int) *ir.Value {
	return compose.Dequantize(ir.Placeholders([]ir.Type{ir.TypeOf(ir.Uint8, shape...)})[0], n.scales(-4), ir.Int(ir.Uint8, 120))
}

func TestRandomGraphsKeepTheirValues(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, dev *device.Device) {
		e, err := engine.New(dev, engine.Config{Tuning: autotune.Config{Mode: autotune.Off}})
		require.NoError(t, err)
		defer e.Close()
		graphs := 200
		if dev.Info().Name != "cpu" {
			graphs = 4 // each has kernels of its own to compile
		}
		for seed := range graphs {
			n := network{rand.New(rand.NewPCG(uint64(seed), 0))}
			shape := []int{1 + n.IntN(2), 2 + 2*n.IntN(3), 1 + n.IntN(4), 4}
			values := []*ir.Value{n.input(shape...)}
			for range 8 {
				x := n.step(values[len(values)-1], values[n.IntN(len(values))])
				if n.IntN(2) == 0 {
					x = n.rounded(x)
				}
				values = append(values, x)
			}
			outputs := []*ir.Value{values[len(values)-1], values[1+n.IntN(len(values)-1)]}
			in := n.integers(ir.Uint8, 0, 255, shape...)
			want, err := reference.Graph(outputs, reference.Inputs(in))
			require.NoError(t, err)
			p, err := e.Program([]byte{byte(seed)}, func() ir.Graph { return ir.Graph{Outputs: outputs} })
			require.NoError(t, err, "seed %d", seed)
			got, err := p.Run(t.Context(), []ir.Array{in})
			p.Release()
			require.NoError(t, err)
			for i := range want {
				require.InDeltaSlice(t, want[i].Floats(), got[i].Floats(), 0, "seed %d, output %d", seed, i)
			}
		}
	})
}

func TestABlockStaysInBytes(t *testing.T) {
	n := network{rand.New(rand.NewPCG(1, 2))}
	x := n.rounded(n.maxPool(n.rounded(relu6(n.conv(n.input(1, 4, 8, 8), 8, 1)))))
	y := n.rounded(n.conv(x, 8, 8))
	y = n.rounded(ir.Add.Of(x, n.rounded(compose.SiLU(y))))
	out := compose.Quantize(n.conv(n.rounded(ir.Join(1, x, y)), 3, 1), n.scales(0), ir.Int(ir.Uint8, 0))

	kernels := map[string]int{}
	for _, node := range ir.Sorted(pass.Optimize([]*ir.Value{out}, pass.Options{})...) {
		if v := node.Out[0]; v.Shape.Size() > ir.TableSize {
			assert.NotEqual(t, ir.Float32, v.DType, "%v", node)
		}
		if _, ok := node.Op.(ir.Kernel); ok {
			kernels[node.Op.Name()]++
		}
	}
	assert.Equal(t, 4, kernels["IntConv"])
	assert.Equal(t, 1, kernels["MaxLevels"])
}
