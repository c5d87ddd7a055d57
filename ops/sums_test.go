package ops_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
)

func TestLongSumsNeitherDriftNorOverflow(t *testing.T) {
	const million = 1_000_000
	type node = *gorgonia.Node
	along := func(op func(node, ...int) node, axes ...int) func(node) node {
		return func(x node) node { return op(x, axes...) }
	}
	cumSum := func(x node) node { return ops.CumSum(x, 0) }
	maskedMean := func(x node) node { return ops.MaskedMean(x, ops.Less(ops.Full(x, 0), x)) }
	weightNorm := func(x node) node { return ops.WeightNorm(x, ops.Full(x, 1, 1, 1)) }
	normalize := nn.NewModule(0).LayerNorm("norm", million).Forward
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		for name, c := range map[string]struct {
			op      func(node) node
			shape   ir.Shape
			pattern []float32 // repeated to fill the input
			last    float64   // of the result
		}{
			"running sum":                 {cumSum, ir.Shape{million}, []float32{0.1}, 100_000},
			"longer running sum":          {cumSum, ir.Shape{40 * million}, []float32{0.1}, 4 * million},
			"running sum of columns":      {cumSum, ir.Shape{million, 3}, []float32{0.1}, 100_000},
			"sum":                         {along(ops.Sum), ir.Shape{40 * million}, []float32{0.1}, 4 * million},
			"sum of columns":              {along(ops.Sum, 0), ir.Shape{5 * million, 3}, []float32{0.1}, 500_000},
			"sum of rows":                 {along(ops.Sum, 1), ir.Shape{3, 5 * million}, []float32{0.1}, 500_000},
			"mean of wide columns":        {along(ops.Mean, 0), ir.Shape{50_000, 300}, []float32{0.1}, 0.1},
			"mean of the middle":          {along(ops.Mean, 1), ir.Shape{2, million, 5}, []float32{0.1}, 0.1},
			"mean of both ends":           {along(ops.Mean, 0, 2), ir.Shape{3000, 2, 1000}, []float32{0.1}, 0.1},
			"mean of huge numbers":        {along(ops.Mean), ir.Shape{1000}, []float32{3e38}, 3e38},
			"masked mean of huge numbers": {maskedMean, ir.Shape{1000}, []float32{-1, 3e38}, 3e38},
			"global pool of huge numbers": {conv.GlobalAvgPool, ir.Shape{1, 2, 7, 7}, []float32{3e38}, 3e38},
			"mean of tiny numbers":        {along(ops.Mean), ir.Shape{million}, []float32{2e-38}, 2e-38},
			"log-sum-exp":                 {along(ops.LogSumExp), ir.Shape{10 * million}, []float32{0, -0.1}, math.Log(5 * million * (1 + math.Exp(-0.1)))},
			"huge log-sum-exp":            {along(ops.LogSumExp), ir.Shape{1000}, []float32{3e38}, 3e38},
			"variance":                    {normalize, ir.Shape{1, million}, []float32{90.1, 110.1}, 1},
			"huge weight norm":            {weightNorm, ir.Shape{1, 4}, []float32{1e20}, 0.5},
			"tiny weight norm":            {weightNorm, ir.Shape{1, 4}, []float32{1e-25}, 0.5},
			"huge variance":               {normalize, ir.Shape{1, million}, []float32{-1e18, 1e18}, 1},
		} {
			t.Run(name, func(t *testing.T) {
				elements := slices.Repeat(c.pattern, c.shape.Size()/len(c.pattern))
				x := ir.Array{Type: ir.TypeOf(ir.Float32, c.shape...), Data: ir.AsBytes(elements)}
				y := modeltest.Call(t, modeltest.Compile(t, d, c.op, graph.Config{}), x)[0]
				assert.InEpsilon(t, c.last, y.Float(y.Shape.Size()-1), 1e-5)
			})
		}
	})
}

func TestDeepProductsAndWideWindowsDoNotDriftOnTheCPU(t *testing.T) {
	type node = *gorgonia.Node
	timesOnes := func(x node) node { return ops.MatMul(x, ops.Full(x, 1, x.Shape()[x.Dims()-1], 16)) }
	gram := func(x node) node { return ops.MatMul(ops.Transpose(x, 1, 0), x) }
	linear := func(x node) node { return ops.Linear(x, ops.Full(x, 1, 3, x.Shape()[1]), ops.Full(x, 1000, 3)) }
	halves := func(x node) node { return conv.AvgPool(x, conv.Tiles(x.Shape()[2]/2)) }
	sliding := func(stride int, kernel ...int) func(node) node {
		return func(x node) node { return conv.AvgPool(x, conv.PoolConfig{Kernel: kernel, Stride: []int{stride}}) }
	}
	d := testdevice.Open(t, "cpu")
	for name, c := range map[string]struct {
		op    func(node) node
		shape ir.Shape
		want  float64
	}{
		"row":                 {timesOnes, ir.Shape{1, 500_000}, 50_000},
		"rows":                {timesOnes, ir.Shape{2, 3, 1 << 16}, 6553.6},
		"transposed":          {gram, ir.Shape{3_000_000, 2}, 30_000},
		"linear":              {linear, ir.Shape{2, 500_000}, 51_000},
		"pool":                {halves, ir.Shape{1, 2, 200_000}, 0.1},
		"overlapping pool":    {sliding(1000, 100_000), ir.Shape{1, 2, 200_000}, 0.1},
		"overlapping squares": {sliding(30, 300, 300), ir.Shape{1, 2, 600, 600}, 0.1},
	} {
		x := ir.Array{Type: ir.TypeOf(ir.Float32, c.shape...), Data: ir.AsBytes(slices.Repeat([]float32{0.1}, c.shape.Size()))}
		for _, y := range modeltest.Call(t, modeltest.Compile(t, d, c.op, graph.Config{}), x)[0].Floats() {
			assert.InEpsilon(t, c.want, y, 2e-5, name)
		}
	}
}

func TestADeepProductPairsItsFactorsRightly(t *testing.T) {
	const depth = ir.DeepProduct + 1500
	random := rand.New(rand.NewPCG(1, 2))
	x := ir.NewArray(ir.TypeOf(ir.Float32, 2, 3, depth))
	for i := range x.Shape.Size() {
		x.SetFloat(i, float64(random.IntN(5)-2))
	}
	gram := func(x *gorgonia.Node) *gorgonia.Node { return ops.MatMul(x, ops.Transpose(x, 0, 2, 1)) }
	got := modeltest.Call(t, modeltest.Compile(t, testdevice.Open(t, "cpu"), gram, graph.Config{}), x)[0]
	rows := slices.Collect(slices.Chunk(x.Floats(), depth))
	for at, sum := range got.Floats() {
		left, right := rows[at/3], rows[at/9*3+at%3]
		want := 0.0
		for k := range depth {
			want += left[k] * right[k]
		}
		assert.InDelta(t, want, sum, 0, at)
	}
}

func TestAWideWindowTakesEachTapOnce(t *testing.T) {
	const height, width, channels = 40, 1300, 3
	x := ir.NewArray(ir.TypeOf(ir.Float32, 1, height, width, channels))
	random := rand.New(rand.NewPCG(1, 2))
	for i := range x.Shape.Size() {
		x.SetFloat(i, float64(random.IntN(9)))
	}
	for _, kernel := range [][]int{{2, 600}, {30, 70}} {
		c := conv.PoolConfig{Kernel: kernel, Stride: []int{9, 50}, Dilation: []int{1, 2}, Padding: conv.Pad(1, 20), ChannelsLast: true}
		pool := func(x *gorgonia.Node) *gorgonia.Node { return conv.AvgPool(x, c) }
		got := modeltest.Call(t, modeltest.Compile(t, testdevice.Open(t, "cpu"), pool, graph.Config{}), x)[0]
		for at, mean := range got.Floats() {
			window := at / channels
			sum := 0.0
			for tap := range kernel[0] * kernel[1] {
				row := window/got.Shape[2]*9 - 1 + tap/kernel[1]
				column := window%got.Shape[2]*50 - 20 + tap%kernel[1]*2
				if 0 <= row && row < height && 0 <= column && column < width {
					sum += x.Float((row*width+column)*channels + at%channels)
				}
			}
			assert.InEpsilon(t, sum/float64(kernel[0]*kernel[1]), mean, 1e-6)
		}
	}
}

func TestSumsOfBytesAreRefused(t *testing.T) {
	type node = *gorgonia.Node
	for _, op := range []func(node) node{
		func(x node) node { return ops.Sum(x) },
		func(x node) node { return ops.Product(x) },
		func(x node) node { return ops.CumSum(x, 0) },
	} {
		f := modeltest.Compile(t, testdevice.Open(t, "cpu"), op, graph.Config{})
		_, err := f.Call(t.Context(), modeltest.Tensors(ir.ArrayOf(ir.TypeOf(ir.Uint8, 2), 200, 200))...)
		assert.ErrorContains(t, err, "uint8 may not hold the result")
	}
}

func TestAVarianceThatOverflowsDoesNotPassForAResult(t *testing.T) {
	normalize := func(x *gorgonia.Node) *gorgonia.Node { return ops.LayerNorm(x, nil, nil, 1e-5) }
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		x := ir.ArrayOf(ir.TypeOf(ir.Float32, 2, 2), -1e20, 1e20, -1e19, 1e19)
		y := modeltest.Call(t, modeltest.Compile(t, d, normalize, graph.Config{}), x)[0].Floats()
		assert.True(t, math.IsNaN(y[0]))
		assert.InDeltaSlice(t, []float64{-1, 1}, y[2:], 1e-6)
	})
}
