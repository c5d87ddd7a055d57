// Package modeltest checks models through the public API: against PyTorch,
// against finite differences, and one device against another.
package modeltest

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/compiler/kernelbench"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/hostmem"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/testdevice"
)

// Compile returns a function that is closed when the test ends.
func Compile[M graph.Model](t testing.TB, d *device.Device, model M, config graph.Config) *graph.Function {
	t.Helper()
	f, err := graph.Compile(d, model, config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, f.Close()) })
	return f
}

// Call returns a function's outputs for the inputs that are present.
func Call(t testing.TB, f *graph.Function, in ...ir.Array) []ir.Array {
	t.Helper()
	out, err := f.Call(t.Context(), Tensors(in...)...)
	require.NoError(t, err)
	return Arrays(t, out...)
}

// Arrays returns the elements of tensors.
func Arrays(t testing.TB, given ...tensor.Tensor) []ir.Array {
	t.Helper()
	arrays, err := tensors.Arrays(nil, given)
	require.NoError(t, err)
	return arrays
}

// Values returns the values of parameters.
func Values(t testing.TB, parameters ...*graph.Parameter) []ir.Array {
	t.Helper()
	var arrays []ir.Array
	for _, p := range parameters {
		value, err := p.Value()
		require.NoError(t, err)
		arrays = append(arrays, Arrays(t, value)...)
	}
	return arrays
}

// Agree requires arrays to have the same shapes, and values that differ by at
// most tolerance times their size or their array's usual size. Element types
// may differ.
func Agree(t testing.TB, got, want []ir.Array, tolerance float64, what string) {
	t.Helper()
	require.Len(t, got, len(want), what)
	for i, w := range want {
		g := ir.ArrayOf(ir.Type{DType: ir.Float64, Shape: got[i].Shape}, got[i].Floats()...)
		w = ir.ArrayOf(ir.Type{DType: ir.Float64, Shape: w.Shape}, w.Floats()...)
		require.NoError(t, kernelbench.Tolerance{Relative: tolerance, Floor: 0.25, Summed: true}.Compare(g, w), "result %d of %s", i, what)
	}
}

// Exact returns a model's outputs in float64 on the CPU, which the tests of each
// op hold to PyTorch's.
func Exact[M graph.Model](t testing.TB, model M, in ...ir.Array) []ir.Array {
	t.Helper()
	return Call(t, Compile(t, testdevice.Open(t, "cpu"), model, graph.Config{}), Converted(ir.Float64, in...)...)
}

// Sparse returns a model that takes only the inputs that are present, as a
// function is given them.
func Sparse(inputs []Input, model func([]*gorgonia.Node) []*gorgonia.Node) func([]*gorgonia.Node) []*gorgonia.Node {
	return func(given []*gorgonia.Node) []*gorgonia.Node {
		in, _ := spread(inputs, given)
		return model(in)
	}
}

// Held returns the bytes in use on a device, and in Go's heap.
func Held(d *device.Device) (onDevice, onHeap int64) {
	var stats runtime.MemStats
	hostmem.Collect()
	runtime.ReadMemStats(&stats)
	return d.Stats().LiveBytes, int64(stats.HeapAlloc)
}

// Mistake is a wrong use of the API, with the message that it should give.
type Mistake struct {
	Case
	Message string
}

// Wrong returns the mistake of running a model on inputs.
func Wrong[M graph.Model](message string, model M, in ...Input) Mistake {
	return Mistake{New(message, model, "", in...), message}
}

// Refused requires each mistake to give an error that has its message and a
// line of source, and that is not a recovered panic.
func Refused(t *testing.T, d *device.Device, mistakes ...Mistake) {
	for _, m := range mistakes {
		t.Run(m.Message, func(t *testing.T) {
			f := Compile(t, d, m.outputs, graph.Config{})
			_, err := f.Call(t.Context(), Tensors(Draw(m.Message, m.In...)...)...)
			require.ErrorContains(t, err, m.Message)
			assert.Regexp(t, `\.go:\d+: `, err.Error())
			assert.NotContains(t, err.Error(), "panic")
		})
	}
}

// spread returns given in the places of the inputs that are present, and the rest.
func spread(inputs []Input, given []*gorgonia.Node) (placed, rest []*gorgonia.Node) {
	placed = make([]*gorgonia.Node, len(inputs))
	for i, in := range inputs {
		if in.typ.Present() {
			placed[i], given = given[0], given[1:]
		}
	}
	return placed, given
}
