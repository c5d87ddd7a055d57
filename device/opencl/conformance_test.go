package opencl

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/opencl/internal/cl"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/cells"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// wholeSuite skips a test that compiles hundreds of kernels, unless it is asked for.
func wholeSuite(t *testing.T) *conformance.Suite {
	if os.Getenv("VOLUTE_TEST_DEVICE") != "opencl" {
		t.Skip("VOLUTE_TEST_DEVICE is not opencl")
	}
	return conformance.New(openFirst(t))
}

func TestLargeLoops(t *testing.T) {
	s := wholeSuite(t)
	for _, d := range []ir.DType{ir.Float32, ir.Float16, ir.Float64, ir.Int8} {
		t.Run(d.String(), func(t *testing.T) { s.Check(t, conformance.LargeLoops(d)...) })
	}
	s.Check(t, conformance.ManyParameters())
}

func TestRichLoops(t *testing.T) {
	s := wholeSuite(t)
	for _, d := range []ir.DType{ir.Float32, ir.Float16, ir.Float64, ir.Int8} {
		t.Run(d.String(), func(t *testing.T) { s.Check(t, conformance.RichLoops(d)...) })
	}
}

// forced offers one design for every product, whatever its size.
type forced struct {
	*Device
	how design
}

func (f forced) Candidates(task driver.Task) ([]driver.Candidate, error) {
	build := func(b *builder) *kernel { return b.products(productsIn(task[0]), f.how) }
	return []driver.Candidate{f.candidate(f.how.String(), build)}, nil
}

// convolution2D has several tiles of every kind, none of them whole.
func convolution2D(d ir.DType, in, out, stride, groups int) conformance.Conv {
	window := conformance.Window([]int{11, 9}, []int{3, 3}, stride, 1)
	return conformance.Conv{
		Convolution: ir.Convolution{Window: window, Groups: groups},
		DType:       d, Batch: 3, In: in, Out: out,
		Bias: true, Residual: true, ReLU: true,
	}
}

func threeWays(c conformance.Conv) []conformance.Case {
	return []conformance.Case{c.Forward().Named("forward"), c.DataGrad().Named("data"), c.FilterGrad().Named("filter")}
}

func matmulCase(d ir.DType, op ir.MatMul, m, n, k int) conformance.Case {
	c := conformance.MatMul{MatMul: op, DType: d, Batch: 2, M: m, N: n, K: k, Bias: op.ReLU, Residual: op.ReLU}
	return c.Case().Named("%v-%dx%dx%d-%t-%t", d, m, n, k, op.TransA, op.TransB)
}

func asLargeGPU(chip *cl.Device) { chip.Units = 132 }

func TestEveryTile(t *testing.T) {
	wholeSuite(t)
	d := openAs(t, asLargeGPU)
	for _, tile := range tiles {
		for _, split := range []bool{false, true} {
			how := design{tile, split}
			t.Run(how.String(), func(t *testing.T) {
				if !d.fits(tile, ir.Float32) {
					t.Skip("the device is too small")
				}
				s := conformance.New(forced{d, how})
				s.Check(t, threeWays(convolution2D(ir.Float32, 20, 136, 2, 1))...)
				s.Check(t,
					matmulCase(ir.Float32, ir.MatMul{ReLU: true}, 133, 131, 301),
					matmulCase(ir.BFloat16, ir.MatMul{TransA: true, TransB: true}, 130, 134, 150))
			})
		}
	}
}

// The families' convolutions are mostly too small for the tiles to be offered.
func TestTilesOnEveryWindow(t *testing.T) {
	s := wholeSuite(t)
	s.Device = forced{openAs(t, asLargeGPU), smallestTile}
	s.Run(t, "Conv", "ConvDataGrad", "ConvFilterGrad", "MatMul")
}

// The least that OpenCL promises, or that Open takes.
func asSmallestDevice(chip *cl.Device) {
	chip.MaxThreads = minThreads
	chip.LocalMemory = 32 << 10
	chip.HasFloat64 = false
}

// manyOperands adds up more tensors than a kernel can be passed.
func manyOperands() conformance.Case {
	l := conformance.NewLoop(3)
	sum := l.Input(ir.Int32)
	for range 260 {
		sum = l.Apply(ir.Add, sum, l.Input(ir.Int32))
	}
	l.Store(sum)
	return l.Case().Named("many-operands")
}

// asSmallGPU has few enough compute units for small cases to be split and cut.
func asSmallGPU(chip *cl.Device) {
	asSmallestDevice(chip)
	chip.Units = 2
}

var smallestTile = design{tiles[len(tiles)-1], true}

// eachKernel reaches each kernel and each form of loop, with cases small enough for Oclgrind.
func eachKernel() []conformance.Case {
	pooling := ir.Pooling{Window: conformance.Window([]int{7, 6}, []int{3, 3}, 2, 1), Fn: ir.Max}
	pooled := []int{6, 4, 3, 8}
	indices := ir.TypeOf(ir.Int32, 2, 300, 1)
	return []conformance.Case{
		conformance.Normalizing(ir.Float16, 130, 64),
		conformance.Moments(ir.Float32, 2, []int{3, 9000}, 1),
		conformance.Moments(ir.Int8, 1, []int{70, 25}, 0),
		conformance.Transposing(ir.Float32, ir.BFloat16, 3, 70, 45, true),
		conformance.Masking(ir.Float32, 9, 50),
		conformance.Updating(300, 10, 7),
		conformance.RowsAndColumns(ir.Float32, 41, 70),
		conformance.Of(ir.Gather{}, ir.TypeOf(ir.Float32, 2, 9, 6), indices).Named("gather"),
		conformance.Of(ir.Scatter{N: 9, Combine: ir.Add}, ir.TypeOf(ir.Float32, 2, 300, 3), indices).Named("scatter"),
		conformance.Of(ir.ArgSort{Descending: true, Keep: 9}, ir.TypeOf(ir.Float32, 1, 300, 2)).Named("sort"),
		conformance.Of(ir.Pool{Pooling: pooling, Argmax: true}, ir.TypeOf(ir.Float32, 6, 7, 6, 8)).Named("pool"),
		conformance.Of(ir.PoolGrad{Pooling: pooling}, ir.TypeOf(ir.Float32, pooled...), ir.TypeOf(ir.Uint8, pooled...)).Named("pool-grad"),
		matmulCase(ir.Float32, ir.MatMul{TransA: true}, 3, 12, 200),
	}
}

func eachConvolution() []conformance.Case {
	c := convolution2D(ir.Float32, 4, 4, 2, 2)
	c.Batch = 5
	return threeWays(c)
}

func TestEachKernel(t *testing.T) {
	d := openAs(t, asSmallGPU)
	s := conformance.New(d)
	s.Check(t, append(eachKernel(), manyOperands())...)
	assert.Len(t, s.Ran(), 4)

	s = conformance.New(forced{d, smallestTile})
	s.Check(t, eachConvolution()...)
	assert.Equal(t, map[string]int{smallestTile.String(): 3}, s.Ran())
}

func scansOf(cell string, size cells.Size) []conformance.Case {
	known := slices.IndexFunc(cells.Known, func(c cells.Cell) bool { return c.Name == cell })
	return conformance.Scans(cells.Known[known], size, ir.Float32)
}

func TestEachKindOfScan(t *testing.T) {
	s := conformance.New(openAs(t, asSmallestDevice))
	s.Only = func(name string) bool { return name != "lanes16" }
	small := cells.Size{Steps: 3, Batch: 3, Input: 2, Hidden: 10, Reverse: true, Ragged: true}
	s.Check(t, scansOf("gru", small)[0], scansOf("attention", small)[0])
	// These steps are more than one launch takes.
	s.Check(t, scansOf("min-gru", cells.Size{Steps: maxTurns + 3, Batch: 1, Input: 1, Hidden: 2})[0])
	assert.Equal(t, map[string]int{"lanes1": 1, "lanes4": 1, "lanes64": 1}, s.Ran())
}

// The GRU's two products share the registers, which take only some of the LSTM's weights.
func TestWeightsInRegisters(t *testing.T) {
	s := conformance.New(openAs(t, func(chip *cl.Device) {
		chip.IsGPU = true
		chip.MaxThreads = 256
	}))
	s.Only = func(name string) bool { return name == "lanes256-held" }
	s.Check(t,
		scansOf("gru", cells.Size{Steps: 3, Batch: 2, Input: 2, Hidden: 45, Ragged: true})[0],
		scansOf("lstm", cells.Size{Steps: 3, Batch: 2, Input: 2, Hidden: 90})[1])
	assert.Equal(t, map[string]int{"lanes256-held": 2}, s.Ran())
}

func TestLargeScans(t *testing.T) {
	s := wholeSuite(t)
	s.Check(t, scansOf("lstm", cells.Size{Steps: 6, Batch: 5, Input: 2, Hidden: 256})...)
	s.Check(t, scansOf("projected-lstm", cells.Size{Steps: 3, Batch: 19, Input: 2, Hidden: 230, Reverse: true, Ragged: true})...)
	s.Check(t, scansOf("norm-lstm", cells.Size{Steps: 3, Batch: 2, Input: 2, Hidden: 130})...)
	s.Check(t, scansOf("gru", cells.Size{Steps: maxTurns + 1, Batch: 2, Input: 1, Hidden: 3})[0])
	assert.NotEmpty(t, s.Ran())
}
