package decompose_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/kernelbench"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/grad"
	"github.com/volute-ml/volute/internal/runtime/devices"
	"github.com/volute-ml/volute/internal/testing/conformance"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
)

func TestAPlainDeviceConforms(t *testing.T) {
	for _, name := range []string{"cpu", testdevice.GPU()} {
		t.Run(name, func(t *testing.T) {
			s := modeltest.Suite(t, testdevice.Plain(t, name))
			s.Run(t)
			assert.Greater(t, s.Ran()[conformance.Composed], 500)
		})
	}
}

func TestEveryEpilogueIsComposed(t *testing.T) {
	d := testdevice.Plain(t, "cpu")
	s := conformance.New((*devices.Shared)(d).Driver())
	s.Compiled = func(outputs []*ir.Value, inputs []ir.Array) ([]ir.Array, error) {
		return modeltest.Run(t, d, device.F32, outputs, inputs)
	}
	matrix := ir.TypeOf(ir.Float32, 9, 9)
	rectifiers := []ir.Rectifier{{}, {Ceiling: 0.5}, {Leak: 0.1}, {HardSwish: true}}
	for _, r := range rectifiers {
		s.Check(t, conformance.Of(ir.MatMul{ReLU: true, Rectifier: r}, matrix, matrix, ir.TypeOf(ir.Float32, 9), matrix))
	}
	assert.Equal(t, len(rectifiers), s.Ran()[conformance.Composed])
}

// nodes counts those behind roots and in their bodies.
func nodes(roots []*ir.Value) int {
	count := 0
	for _, n := range ir.Sorted(roots...) {
		count++
		if op, ok := n.Op.(ir.Nested); ok {
			count += nodes(op.Bodies()[0].Out)
		}
	}
	return count
}

func TestFormsDoNotGrowWithTheirOperands(t *testing.T) {
	floats := func(shape ...int) ir.Type { return ir.TypeOf(ir.Float32, shape...) }
	ints := func(shape ...int) ir.Type { return ir.TypeOf(ir.Int32, shape...) }
	cases := func(n int) []conformance.Case {
		window := conformance.Window([]int{n}, []int{n / 10}, 2, 1)
		conv := conformance.Conv{Convolution: ir.Convolution{Window: window, Groups: 1}, DType: ir.Float32, Batch: 2, In: 3, Out: 4}
		lstm := conformance.RNN{Recurrence: ir.Recurrence{Hidden: 4}, DType: ir.Float32, Steps: n, Batch: 2, Input: 3, Lengths: true}
		training := lstm
		training.Train = true
		return []conformance.Case{
			conv.Forward(), conv.DataGrad(), conv.FilterGrad(), lstm.Case(), training.Case(),
			conformance.Of(ir.Pool{Pooling: ir.Pooling{Window: window, Fn: ir.Max}, Argmax: true}, floats(2, n, 3)),
			conformance.Of(ir.CTC{Gradient: true}, floats(n, 2, 5), ints(2, n/10), ints(2), ints(2)),
			conformance.Of(ir.Cumulate{Fn: ir.Add}, floats(2, n, 3)),
			conformance.Of(ir.ArgSort{}, floats(2, n, 3)),
		}
	}
	size := func(c conformance.Case) int {
		call := c.Task[len(c.Task)-1]
		return nodes(grad.FormOf(call.Op, ir.Placeholders(call.In)).Out)
	}
	long := cases(1_000_003)
	for i, short := range cases(103) {
		assert.LessOrEqual(t, size(long[i]), size(short), short.Name)
	}
}

// runTask returns the results of a task of one call.
func runTask(t *testing.T, d *device.Device, precision device.Precision, task driver.Task, in []ir.Array) []ir.Array {
	out, err := modeltest.Run(t, d, precision, ir.Apply(task[0].Op, ir.Placeholders(task[0].In)...), in)
	require.NoError(t, err)
	return out
}

// withoutInt8Kernel runs f on devices that compose an int8 stack.
func withoutInt8Kernel(t *testing.T, f func(t *testing.T, d *device.Device)) {
	t.Run("plain", func(t *testing.T) { f(t, testdevice.Plain(t, "cpu")) })
	t.Run(testdevice.GPU(), func(t *testing.T) { f(t, testdevice.Open(t, testdevice.GPU())) })
}

func TestInt8StacksMatchTheCPUKernel(t *testing.T) {
	cpu := testdevice.Open(t, "cpu")
	input := ir.Quantization{Scale: 90, Zero: 100} // some inputs lie beyond its levels
	state := ir.Quantization{Scale: 127, Zero: 128}
	// The gates' functions differ in their last bits, which may round a rare state to the next level.
	tolerance := kernelbench.Tolerance{Relative: 0.1 / float64(state.Scale), Floor: 1, Overall: true}
	withoutInt8Kernel(t, func(t *testing.T, d *device.Device) {
		for _, cell := range []ir.Cell{ir.LSTM, ir.GRU, ir.GRUResetBefore} {
			for _, width := range []int{7, 1100} {
				r := conformance.RNN{
					Recurrence: ir.Recurrence{Cell: cell, Direction: ir.Bidirectional, Layers: 2, Hidden: 12},
					Steps:      5, Batch: 3, Input: width, Lengths: true, State: true, Biases: 2, Peepholes: cell == ir.LSTM,
				}
				task := r.Int8(input, state).Task
				in := kernelbench.Data(rand.New(rand.NewPCG(1, uint64(width))), task)
				want := runTask(t, cpu, device.F32, task, in)
				for _, precision := range []device.Precision{device.F32, device.BF16} {
					for i, got := range runTask(t, d, precision, task, in) {
						require.NoError(t, tolerance.Compare(got, want[i]), "result %d of %v on %d inputs in %v", i, cell, width, precision)
					}
				}
			}
		}
	})
}

// The terms rise far past the whole numbers that a float32 holds, and then cancel
// but for one.
func TestInt8SumsAreExact(t *testing.T) {
	const half = 30_001
	r := conformance.RNN{Recurrence: ir.Recurrence{Cell: ir.Elman, Hidden: 1}, Steps: 1, Batch: 1, Input: 2*half + 1}
	r.Activations[0][0] = ir.Activation{Kind: ir.ActReLU}
	task := r.Int8(ir.Quantization{Scale: 1}, ir.Quantization{Scale: 1}).Task
	in := kernelbench.Data(rand.New(rand.NewPCG(1, 1)), task)
	set := func(operand int, values ...float64) { in[operand] = ir.ArrayOf(in[operand].Type, values...) }
	times := func(n int, x float64) []float64 { return slices.Repeat([]float64{x}, n) }
	set(ir.RNNInput, append(times(2*half, math.MaxUint8), 7)...)
	set(ir.InputWeights.Operand(0), slices.Concat(times(half, math.MaxInt8), times(half, -math.MaxInt8), times(1, 3))...)
	set(len(in)-1, 1, 1)
	withoutInt8Kernel(t, func(t *testing.T, d *device.Device) {
		assert.Equal(t, []float64{7 * 3}, runTask(t, d, device.F32, task, in)[0].Floats())
	})
}
