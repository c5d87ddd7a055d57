//go:build gorgoniacu

package gorgoniacu_test

import (
	_ "embed"
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/cu"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/device/gorgoniacu"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
)

//go:embed testdata/axpy.ptx
var axpyPTX string

// program is the side of a program that uses gorgonia.org/cu.
type program struct {
	*gorgoniacu.Device
	stream cu.Stream
	axpy   cu.Function
}

// start makes a context that is current on the test's thread, and shares it.
func start(t *testing.T, ownStream bool) *program {
	testdevice.Open(t, "cpu") // for its temporary cache
	runtime.LockOSThread()
	context, err := cu.Device(0).MakeContext(cu.SchedAuto)
	require.NoError(t, err)
	p := &program{}
	if ownStream {
		p.stream, err = cu.MakeStream(cu.NonBlocking)
		require.NoError(t, err)
	}
	module, err := cu.LoadData(axpyPTX)
	require.NoError(t, err)
	p.axpy, err = module.Function("axpy")
	require.NoError(t, err)
	p.Device, err = gorgoniacu.Open(context, p.stream)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, p.Close())
		assert.NoError(t, p.stream.Synchronize(), "the stream did not outlive the device")
		assert.NoError(t, context.Destroy())
	})
	return p
}

func (p *program) upload(t *testing.T, values []float32) cu.DevicePtr {
	ptr, err := cu.MemAlloc(int64(4 * len(values)))
	require.NoError(t, err)
	require.NoError(t, cu.MemcpyHtoD(ptr, unsafe.Pointer(&values[0]), int64(4*len(values))))
	require.NoError(t, cu.Synchronize())
	return ptr
}

func (p *program) download(t *testing.T, ptr cu.DevicePtr, n int) []float32 {
	values := make([]float32, n)
	require.NoError(t, p.stream.Synchronize())
	require.NoError(t, cu.MemcpyDtoH(unsafe.Pointer(&values[0]), ptr, int64(4*n)))
	return values
}

func (p *program) borrow(t *testing.T, ptr cu.DevicePtr, shape ...int) *graph.Parameter {
	parameter, err := p.Borrow("memory", ptr, tensor.Float32, shape...)
	require.NoError(t, err)
	return parameter
}

const block = 128

// add queues y += x on the stream, without Volute.
func (p *program) add(t *testing.T, x, y cu.DevicePtr, n int) {
	a, count := [2]float32{1}, uint64(n) // cu reads eight bytes of each
	arguments := []unsafe.Pointer{unsafe.Pointer(&x), unsafe.Pointer(&y), unsafe.Pointer(&y), unsafe.Pointer(&a), unsafe.Pointer(&count)}
	require.NoError(t, p.axpy.Launch(n/block+1, 1, 1, block, 1, 1, 0, p.stream, arguments))
}

func (p *program) kernel(a float32, n int) gorgoniacu.Kernel {
	return gorgoniacu.Kernel{Name: "axpy", Function: p.axpy, Grid: [3]int{n/block + 1}, Block: [3]int{block}, Arguments: []any{a, uint32(n)}}
}

func TestRunsTakeTheirTurnOnTheStreamAndUseItsMemory(t *testing.T) {
	for name, ownStream := range map[string]bool{"own stream": true, "default stream": false} {
		t.Run(name, func(t *testing.T) {
			const n, steps = 1 << 20, 50
			p, values := start(t, ownStream), make([]float32, n)
			x, y, sum := p.upload(t, values), p.upload(t, values), p.upload(t, values)
			for i := range values {
				values[i] = float32(i % 7)
			}
			increment := p.upload(t, values)
			in, out := p.borrow(t, x, n), p.borrow(t, y, n)
			f := modeltest.Compile(t, p.Device.Device, func(g *gorgonia.ExprGraph, _ []*gorgonia.Node) []*gorgonia.Node {
				out.Assign(ops.Mul(in.Node(g), in.Node(g)))
				return nil
			}, graph.Config{})
			require.NoError(t, f.Start(t.Context()))

			before := p.Stats()
			for range steps {
				p.add(t, increment, x, n)
				require.NoError(t, f.Start(t.Context()))
				p.add(t, y, sum, n)
			}
			assert.Equal(t, before.Syncs, p.Stats().Syncs)
			assert.Less(t, p.Stats().PeakBytes, int64(4*n), "Volute has room for a copy")
			for i, got := range p.download(t, sum, n) {
				if want := values[i] * values[i] * steps * (steps + 1) * (2*steps + 1) / 6; got != want {
					require.InDelta(t, want, got, 1, "element %d", i)
				}
			}
		})
	}
}

func TestBorrowedMemoryFeedsLibraryKernels(t *testing.T) {
	p := start(t, true)
	in := modeltest.Draw("images", modeltest.Floats(2, 8, 6, 6), modeltest.Floats(8, 8, 3, 3), modeltest.Floats(16, 128))
	model := func(images, filters, weights *gorgonia.Node) *gorgonia.Node {
		return ops.Linear(ops.Flatten(conv.Apply(images, filters, nil, conv.Config{})), weights, nil)
	}
	images := p.borrow(t, p.upload(t, make([]float32, 2*8*6*6)), 2, 8, 6, 6)
	results := p.upload(t, make([]float32, 2*16))
	out := p.borrow(t, results, 2, 16)
	f := modeltest.Compile(t, p.Device.Device, func(g *gorgonia.ExprGraph, x []*gorgonia.Node) []*gorgonia.Node {
		out.Assign(model(images.Node(g), x[0], x[1]))
		return nil
	}, graph.Config{})
	modeltest.Call(t, f, in[1:]...)
	require.NoError(t, images.Set(modeltest.Tensors(in[0])[0]))
	modeltest.Call(t, f, in[1:]...)

	got := modeltest.Values(t, out)
	modeltest.Agree(t, got, modeltest.Exact(t, model, in...), 1e-5, "the CPU in float64")
	require.NoError(t, f.Close())
	assert.Equal(t, ir.As[float32](got[0].Data), p.download(t, results, 2*16), "the memory did not outlive the function")
}

func TestAFunctionIsAnOpWithAGradientOfTheUsers(t *testing.T) {
	const rows, columns = 20, 15
	p := start(t, true)
	withAxpy := func(axpy func(x, y *gorgonia.Node) *gorgonia.Node) func([]*gorgonia.Node) []*gorgonia.Node {
		return func(in []*gorgonia.Node) []*gorgonia.Node {
			y := ops.Tanh(axpy(ops.Transpose(in[0]), ops.Sigmoid(in[1])))
			return append(graph.Grad(ops.Sum(y), in...), y)
		}
	}
	launched := withAxpy(func(x, y *gorgonia.Node) *gorgonia.Node {
		backward := func(_ []*gorgonia.Node, _, dy *gorgonia.Node) []*gorgonia.Node {
			return []*gorgonia.Node{p.Launch(p.kernel(2, rows*columns), dy, dy)[0], dy}
		}
		return ops.WithGradient(p.Launch(p.kernel(3, rows*columns), x, y)[0], backward, x, y)
	})
	composed := withAxpy(func(x, y *gorgonia.Node) *gorgonia.Node { return ops.Add(ops.Scale(x, 3), y) })
	f := modeltest.Compile(t, p.Device.Device, launched, graph.Config{})
	for _, seed := range []string{"first", "replayed"} {
		in := modeltest.Draw(seed, modeltest.Floats(columns, rows), modeltest.Floats(rows, columns))
		modeltest.Agree(t, modeltest.Call(t, f, in...), modeltest.Exact(t, composed, in...), 1e-5, "the CPU in float64")
	}
}

func TestMistakesAreRefused(t *testing.T) {
	p := start(t, true)
	_, err := gorgoniacu.Open(cu.CUContext{}, cu.Stream{})
	assert.ErrorContains(t, err, "the context is not usable") //nolint:testifylint // each refusal stands alone

	memory := p.upload(t, make([]float32, 128))
	for message, ptr := range map[string]cu.DevicePtr{"is not device memory": 0, "not a multiple of 256": memory + 4, "the allocation has 256": memory + 256} {
		_, err := p.Borrow("x", ptr, tensor.Float32, 100)
		assert.ErrorContains(t, err, message) //nolint:testifylint // likewise
	}

	launch := func(change func(*gorgoniacu.Kernel)) func(x *gorgonia.Node) *gorgonia.Node {
		k := p.kernel(1, 4)
		change(&k)
		return func(x *gorgonia.Node) *gorgonia.Node { return p.Launch(k, x, x)[0] }
	}
	good, borrowed, shared := launch(func(*gorgoniacu.Kernel) {}), p.borrow(t, memory, 4), p.Device.Device
	for _, c := range []struct {
		message string
		device  *device.Device
		model   func(x *gorgonia.Node) *gorgonia.Node
	}{
		{"the function is nil", shared, launch(func(k *gorgoniacu.Kernel) { k.Function = cu.Function{} })},
		{"have [8 8 8 4 4] bytes, but the inputs, results and arguments [8 8 8]", shared, launch(func(k *gorgoniacu.Kernel) { k.Arguments = nil })},
		{"argument 1 is a int", shared, launch(func(k *gorgoniacu.Kernel) { k.Arguments[1] = 4 })},
		{"is empty", shared, launch(func(k *gorgoniacu.Kernel) {
			k.Results = []gorgoniacu.Result{{Dtype: tensor.Float32, Shape: tensor.Shape{0}}}
		})},
		{"cannot be differentiated", shared, func(x *gorgonia.Node) *gorgonia.Node { return graph.Grad(ops.Sum(good(x)), x)[0] }},
		{"axpy was loaded for another device", testdevice.Open(t, "cuda"), good},
		{"no kernel for axpy", testdevice.Open(t, "cpu"), good},
		{"only compiled functions on its own device", testdevice.Open(t, "cpu"), func(x *gorgonia.Node) *gorgonia.Node { return ops.Add(x, borrowed.Node(x.Graph())) }},
		{"launching axpy", shared, launch(func(k *gorgoniacu.Kernel) { k.Block[0] = 4096 })},
	} {
		_, err := modeltest.Compile(t, c.device, c.model, graph.Config{}).Call(t.Context(), tensor.Ones(tensor.Float32, 4))
		assert.ErrorContains(t, err, c.message)
	}
}
