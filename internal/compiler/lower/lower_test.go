package lower_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/lower"
	"github.com/volute-ml/volute/internal/compiler/pass"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/ir/grad"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// These tests hold the shape of schedules, which speed depends on. Package engine
// tests their values.

func input(index int, shape ...int) *ir.Value {
	return ir.Apply(ir.Input{Index: index, Type: ir.TypeOf(ir.Float32, shape...)})[0]
}

func weights(shape ...int) *ir.Value { return variables.Zeros(ir.TypeOf(ir.Float32, shape...)).Value() }

// kernels compiles outputs as the engine does, and names each step.
func kernels(outputs ...*ir.Value) []string {
	outputs = pass.Hoist(pass.Optimize(outputs, pass.Options{}), nil, func(_ pass.Digest, v *ir.Value) *ir.Value {
		return variables.Zeros(v.Type).Value()
	})
	return names(lower.Lower(outputs, nil, driver.Info{Queued: true}))
}

func names(s *lower.Schedule) (names []string) {
	for _, step := range s.Steps {
		op := s.Tasks[step.Task].Calls[step.Call].Op
		name := op.Name()
		if fused, ok := op.(ir.Fused); ok {
			name = ""
			for _, loop := range fused.Loops {
				name += fmt.Sprintf("%s×%d ", map[bool]string{false: "store", true: "reduce"}[loop.Reduced != nil], len(loop.Stores))
			}
			name = name[:len(name)-1]
		}
		names = append(names, name)
	}
	return names
}

// convolve is a channels-first 3×3 convolution of 8 channels.
func convolve(x *ir.Value) *ir.Value {
	image := compose.ChannelsLast(x)
	window := compose.Geometry{Before: []int{1}, After: []int{1}}.Window(image.Shape, []int{3})
	return compose.ChannelsFirst(compose.Conv(image, weights(8, 8, 3, 3), nil, window, 1))
}

func channel() *ir.Value { return weights(8).Reshape(8, 1, 1) }

func TestAResidualBlockIsTwoKernelsInInference(t *testing.T) {
	norm := func(x *ir.Value) *ir.Value {
		return compose.NormalizeWith(x, channel(), channel(), channel(), channel(), 1e-5)
	}
	x := compose.ChannelsFirst(input(0, 2, 32, 32, 8))
	y := ir.ReLU.Of(ir.Add.Of(norm(convolve(ir.ReLU.Of(norm(convolve(x))))), x))
	assert.Equal(t, []string{"Conv", "Conv"}, kernels(compose.ChannelsLast(y)))
}

func TestBatchNormAndReLUTakeTwoPassesBackwards(t *testing.T) {
	x, scale, bias := input(0, 2, 32, 32, 8), weights(8), weights(8)
	y, _, _ := compose.Normalize(x, scale, bias, 1e-5, 0, 1, 2)
	gradients := grad.Of([]*ir.Value{ir.ReLU.Of(y)}, []*ir.Value{input(1, 2, 32, 32, 8)}, []*ir.Value{x, bias})
	// The first two are the mean and the variance.
	assert.Equal(t, []string{"reduce×1", "reduce×1", "reduce×2", "store×1"}, kernels(gradients...))
}

func TestALinearLayerTransposesNothing(t *testing.T) {
	x, weight := input(0, 5, 7, 64), input(1, 32, 64)
	y := compose.Linear(x, weight, weights(32))
	gradients := grad.Of([]*ir.Value{y}, []*ir.Value{input(2, 5, 7, 32)}, []*ir.Value{x, weight})
	assert.Equal(t, []string{"MatMul", "MatMul", "MatMul"}, kernels(append(gradients, y)...))
}

func TestAChainOfShapeOpsAndMapsIsOneLoop(t *testing.T) {
	x := ir.Tanh.Of(input(0, 60, 80, 4)).Transpose(2, 0, 1).Slice(1, 10, 40)
	assert.Equal(t, []string{"reduce×1"}, kernels(compose.Total(ir.Mul.Of(x, compose.Flip(x, 2)))))
}

func TestTheGradientOfCuttingIntoStepsIsOneCopy(t *testing.T) {
	x := input(0, 50, 300)
	var steps, seeds []*ir.Value
	for i := range 50 {
		steps, seeds = append(steps, x.Slice(0, i, 1)), append(seeds, input(1+i, 1, 300))
	}
	assert.Len(t, kernels(grad.Of(steps, seeds, []*ir.Value{x})...), 1)
}

func TestAllUpdatesShareOneKernelAndEachParameterOneLoop(t *testing.T) {
	var updates []ir.Update
	for i, size := range []int{5000, 5000, 7} {
		weight, momentum := weights(size), weights(size)
		next := ir.Add.Of(compose.Scale(momentum, 0.9), input(i, size))
		updates = append(updates,
			ir.Update{Variable: variables.Of(momentum.Node), Value: next},
			ir.Update{Variable: variables.Of(weight.Node), Value: ir.Sub.Of(weight, next)})
	}
	assert.Equal(t, []string{"store×2 store×2 store×2"}, names(lower.Lower(nil, updates, driver.Info{Queued: true})))
}

func TestAScanHasTheSameTasksAtAnyLength(t *testing.T) {
	schedule := func(steps int) *lower.Schedule {
		in := []*ir.Value{input(0, 4, 16), input(1, steps, 4, 16), weights(16, 16)}
		body := ir.Trace([]ir.Type{in[0].Type, in[0].Type, in[2].Type}, func(in []*ir.Value) []*ir.Value {
			return []*ir.Value{ir.Tanh.Of(ir.Add.Of(compose.MatMul(in[0], in[2]), in[1]))}
		})
		out := ir.Apply(ir.Scan{Body: body, Carried: 1, Sliced: 1, Steps: steps}, in...)
		unfused := func(call driver.Call) bool {
			_, fused := call.Op.(ir.FusedScan)
			return !fused
		}
		return lower.Lower(pass.Optimize(out, pass.Options{Supports: unfused}), nil, driver.Info{})
	}
	assert.Len(t, schedule(1000).Tasks, 3, "the first state's copy, and two for a step")
	assert.Len(t, slices.Collect(schedule(1000).Kernels()), 3)
}

func TestABatchedProductReadsTransposedSequencesInPlace(t *testing.T) {
	steps := func(width int, device driver.Info) []string {
		a := input(0, 9, 3, width).Transpose(1, 0, 2)
		b := input(1, 9, 3, width).Transpose(1, 2, 0)
		return names(lower.Lower(pass.Optimize([]*ir.Value{compose.MatMul(a, b)}, pass.Options{}), nil, device))
	}
	assert.Equal(t, []string{"MatMul"}, steps(16, driver.Info{StridedProducts: true}))
	assert.Greater(t, len(steps(15, driver.Info{StridedProducts: true})), 1, "rows that are not aligned")
	assert.Greater(t, len(steps(16, driver.Info{})), 1, "on another device")
}
