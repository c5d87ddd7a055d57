package cpu

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// layer describes a float32 convolution whose padding keeps the image's size.
func layer(batch int, image []int, in, out, kernel, stride, groups int) conformance.Conv {
	kernels := []int{kernel, kernel, kernel}[:len(image)]
	window := conformance.Window(image, kernels, stride, kernel/2)
	return conformance.Conv{
		Convolution: ir.Convolution{Window: window, Groups: groups},
		DType:       ir.Float32, Batch: batch, In: in, Out: out, Bias: true, ReLU: true,
	}
}

func checkAllThree(t *testing.T, s *conformance.Suite, c conformance.Conv) {
	s.Check(t, c.Forward().Stable(1), c.DataGrad(), c.FilterGrad())
}

// eachLevel runs a test for each instruction set, with as many threads as make it
// divide the work differently.
func eachLevel(t *testing.T, test func(*testing.T, *conformance.Suite)) {
	for i, level := range isa.Supported() {
		t.Run(level.String(), func(t *testing.T) {
			s := conformance.New(openWith(t, level, []int{2, 7, 3}[i]))
			s.Seed += uint64(i)
			test(t, s)
		})
	}
}

func TestProductFamilies(t *testing.T) {
	eachLevel(t, func(t *testing.T, s *conformance.Suite) {
		s.Run(t, "MatMul", "Conv", "ConvDataGrad", "ConvFilterGrad", "Windows", "Pool")
	})
}

func TestWinogradOnAnyImage(t *testing.T) {
	eachLevel(t, func(t *testing.T, s *conformance.Suite) {
		r := rand.New(rand.NewPCG(s.Seed, 0))
		for i := range 12 {
			image := []int{5 + r.IntN(12), 5 + r.IntN(12)}[i%2:]
			c := layer(1+r.IntN(3), image, 8+r.IntN(30), 8+r.IntN(75), []int{3, 3, 5}[i%3], 1, 1)
			for axis := range image {
				c.Before[axis], c.After[axis] = r.IntN(4), r.IntN(4)
			}
			if i%6 == 0 || i == 4 { // only a plain image gets tiles of 4×4
				pad := r.IntN(2)
				c.Before = [3]int{pad, pad}
				c.After = c.Before
			}
			c.Bias, c.Residual, c.ReLU = r.IntN(2) == 0, r.IntN(2) == 0, r.IntN(2) == 0
			checkAllThree(t, s, c)
		}
		for _, name := range []string{"winograd-4x4", "winograd-2x2", "winograd-2"} {
			assert.GreaterOrEqual(t, s.Ran()[name], 4, name)
		}
	})
}

func TestSlidingOnAnyImage(t *testing.T) {
	eachLevel(t, func(t *testing.T, s *conformance.Suite) {
		r := rand.New(rand.NewPCG(s.Seed, 1))
		for i := range 72 {
			kernel, stride, channels := 3+i%3*2, 1+i/3%2, 2+r.IntN(40)
			image := []int{1 + r.IntN(9), 1 + r.IntN(30)}[i/6%2:]
			if i%35 == 0 {
				image[0], channels = 40, 90 // enough for several cores
			}
			c := layer(1+r.IntN(2), image, channels, channels, kernel, stride, channels)
			for axis := range image {
				c.Dilation[axis] = 1 + i/12%3*(2-stride)
				reach := (kernel - 1) * c.Dilation[axis]
				c.Before[axis] = r.IntN(reach + 1)
				c.After[axis] = max(r.IntN(reach+3), reach+1-image[axis]-c.Before[axis])
			}
			c.Bias, c.Residual, c.ReLU = r.IntN(2) == 0, r.IntN(2) == 0, r.IntN(2) == 0
			s.Check(t, c.Forward().Stable(1), c.DataGrad())
		}
		assert.GreaterOrEqual(t, s.Ran()["sliding"], 90)
	})
}

func TestSpreadOverAnyGroups(t *testing.T) {
	eachLevel(t, func(t *testing.T, s *conformance.Suite) {
		r := rand.New(rand.NewPCG(s.Seed, 3))
		for i := range 60 {
			groups, depth, width := 2+r.IntN(4+i%2*36), 1+i%3, 2+i/3%3
			image := []int{1 + r.IntN(9), 1 + r.IntN(20)}[i/9%2:]
			if i%29 == 0 {
				image, groups = []int{40, 33}, 37 // enough for several blocks
			}
			c := layer(1+r.IntN(2), image, groups*depth, groups*width, 1+2*r.IntN(3), 1+r.IntN(3), groups)
			c.Dilation[0] = 1 + r.IntN(2)
			c.Before[0], c.After[0] = c.Dilation[0]*c.Before[0], c.Dilation[0]*c.After[0]
			c.Bias, c.Residual, c.ReLU = r.IntN(2) == 0, r.IntN(2) == 0, r.IntN(2) == 0
			s.Check(t, c.Forward().Stable(1), c.DataGrad())
		}
		assert.GreaterOrEqual(t, s.Ran()["spread"], 30)
	})
}

func TestPhasesOfAnyStride(t *testing.T) {
	eachLevel(t, func(t *testing.T, s *conformance.Suite) {
		r := rand.New(rand.NewPCG(s.Seed, 2))
		for range 20 {
			stride := 2 + r.IntN(20)
			kernel := stride * (1 + r.IntN(4))
			c := layer(1+r.IntN(3), []int{kernel + r.IntN(200)}, 1+r.IntN(3), 1+r.IntN(40), kernel, stride, 1)
			c.Before[0], c.After[0] = r.IntN(2*kernel), r.IntN(2*kernel)
			s.Check(t, c.DataGrad(), c.DataGrad().Stable(1))
		}
		assert.Equal(t, 40, s.Ran()["phases"])
	})
}

func TestPoolsOfFewChannels(t *testing.T) {
	eachLevel(t, func(t *testing.T, s *conformance.Suite) {
		for channels := 1; channels < 8; channels++ {
			for i, fn := range []ir.Fn{ir.Max, ir.Add, ir.Max, ir.Add} {
				op := ir.Pooling{Window: conformance.Window([]int{6, 41}, []int{3, 5}, 1+i/2, 1), Fn: fn}
				s.Check(t, conformance.Of(ir.Pool{Pooling: op, Argmax: fn == ir.Max}, ir.TypeOf(ir.Float32, 2, 6, 41, channels)))
			}
		}
	})
}

func TestRectifiers(t *testing.T) {
	eachLevel(t, func(t *testing.T, s *conformance.Suite) {
		for i, r := range []ir.Rectifier{{Ceiling: 6}, {Leak: 0.1}, {HardSwish: true}} {
			for _, c := range []conformance.Conv{
				layer(1, []int{7, 6}, 9, 75, 3, 1, 1), layer(2, []int{9}, 70, 3, 1, 1, 1), layer(1, []int{5, 5}, 19, 19, 3, 1, 19),
			} {
				for _, c.DType = range []ir.DType{ir.Float32, ir.Float64} {
					c.Rectifier, c.Residual = r, i > 0
					// Large inputs reach each piece of the function.
					s.Check(t, c.Forward().With(func(_ *rand.Rand, in []ir.Array) {
						for j, x := range in[0].Floats() {
							in[0].SetFloat(j, 8*x)
						}
					}))
				}
			}
		}
	})
}

// The shared cases fit in one block. These need several, or several segments of
// the filter, or a gathered copy of the input.
func TestConvolutionsOfManyBlocks(t *testing.T) {
	dilated := layer(1, []int{2500}, 6, 5, 3, 1, 1)
	dilated.Dilation[0], dilated.Before[0], dilated.After[0] = 900, 1800, 0
	deep := layer(1, []int{4, 3}, 600, 70, 3, 1, 1)
	deep.Residual = true
	eachLevel(t, func(t *testing.T, s *conformance.Suite) {
		for _, c := range []conformance.Conv{
			dilated, deep,
			layer(2, []int{37, 41}, 16, 16, 3, 1, 1),
			layer(1, []int{9, 10}, 136, 144, 3, 1, 1),
			layer(3, []int{50, 47}, 3, 9, 5, 2, 1),
			layer(2, []int{30, 29}, 70, 70, 3, 1, 70),
			layer(1, []int{31, 30}, 80, 80, 5, 2, 80),
			layer(2, []int{2, 40}, 20, 20, 5, 1, 20),
			layer(1, []int{9, 12, 13}, 6, 8, 3, 2, 2),
			layer(2, []int{33, 33}, 24, 40, 1, 2, 1),
		} {
			checkAllThree(t, s, c)
		}
	})
}

// The filters are heavy and the images small, so that leaving out the padding pays.
func TestZonesOfAnyPadding(t *testing.T) {
	eachLevel(t, func(t *testing.T, s *conformance.Suite) {
		r := rand.New(rand.NewPCG(s.Seed, 0))
		for _, image := range [][]int{{90}, {70}, {9, 11}, {10, 8}, {8, 8}, {4, 5, 6}} {
			c := layer(2, image, 128, 96, 3, 1, 1+r.IntN(2))
			c.Residual = r.IntN(2) == 0
			for i, extent := range image {
				c.Stride[i] = 1 + r.IntN(2)
				c.Dilation[i] = extent/3 + r.IntN(extent/2)
				c.Before[i] = c.Dilation[i] + r.IntN(2*c.Dilation[i])
				c.After[i] = c.Dilation[i]
			}
			checkAllThree(t, s, c)
		}
	})
}

func BenchmarkConv(b *testing.B) {
	d := openForBenchmark(b)
	square := func(side int) []int { return []int{side, side} }
	for _, l := range []struct {
		name string
		conformance.Conv
	}{
		{"fashion1", layer(128, square(28), 1, 32, 3, 1, 1)},
		{"fashion2", layer(128, square(14), 32, 64, 3, 1, 1)},
		{"train56", layer(16, square(56), 64, 64, 3, 1, 1)},
		{"train28down", layer(16, square(28), 128, 256, 3, 2, 1)},
		{"train14", layer(32, square(14), 256, 256, 3, 1, 1)},
		{"train7", layer(64, square(7), 512, 512, 3, 1, 1)},
		{"trainDepthwise", layer(16, square(28), 192, 192, 3, 1, 192)},
		{"trainPointwise", layer(16, square(28), 192, 32, 1, 1, 1)},
		{"stem", layer(1, square(224), 3, 64, 7, 2, 1)},
		{"resnet56", layer(1, square(56), 64, 64, 3, 1, 1)},
		{"resnet28", layer(1, square(28), 128, 128, 3, 1, 1)},
		{"resnet14", layer(1, square(14), 256, 256, 3, 1, 1)},
		{"resnet7", layer(1, square(7), 512, 512, 3, 1, 1)},
		{"resnet14down", layer(1, square(14), 256, 512, 3, 2, 1)},
		{"mobileStem", layer(1, square(224), 3, 16, 3, 2, 1)},
		{"expand", layer(1, square(56), 24, 144, 1, 1, 1)},
		{"project", layer(1, square(56), 144, 24, 1, 1, 1)},
		{"depthwise112", layer(1, square(112), 16, 16, 3, 1, 16)},
		{"depthwise56", layer(1, square(56), 144, 144, 3, 1, 144)},
		{"depthwise56down", layer(1, square(56), 144, 144, 3, 2, 144)},
		{"depthwise14", layer(1, square(14), 576, 576, 5, 1, 576)},
		{"grouped", layer(1, square(56), 128, 128, 3, 1, 32)},
		{"groupsOf8", layer(1, square(28), 256, 256, 3, 1, 32)},
		{"groupsOf8down", layer(1, square(56), 256, 256, 3, 2, 32)},
		{"multiplier", layer(1, square(112), 32, 64, 3, 1, 32)},
		{"speech", layer(1, []int{1000}, 256, 256, 5, 1, 1)},
		{"toMask", layer(1, square(96), 64, 1, 5, 1, 1)},
		{"eight", layer(1, square(96), 8, 8, 7, 1, 1)},
		{"lowPass", layer(1, []int{44100}, 1, 1, 255, 2, 1)},
		{"five", layer(1, square(96), 32, 64, 5, 1, 1)},
		{"fiveNarrow", layer(1, square(96), 8, 16, 5, 1, 1)},
		{"toImage", layer(1, square(128), 32, 3, 3, 1, 1)},
	} {
		if l.Batch == 1 {
			conformance.Bench(b, d, l.Forward().Stable(1).Named("%s/infer", l.name))
			continue
		}
		conformance.Bench(b, d, l.Forward().Named("%s/forward", l.name))
		conformance.Bench(b, d, l.DataGrad().Named("%s/data", l.name))
		conformance.Bench(b, d, l.FilterGrad().Named("%s/filter", l.name))
	}
}

func BenchmarkPool(b *testing.B) {
	d := openForBenchmark(b)
	for _, s := range []struct{ batch, side, channels, kernel, pad int }{{128, 28, 32, 2, 0}, {1, 112, 64, 3, 1}} {
		op := ir.Pooling{Window: conformance.Window([]int{s.side, s.side}, []int{s.kernel, s.kernel}, 2, s.pad), Fn: ir.Max}
		forward := conformance.Of(ir.Pool{Pooling: op, Argmax: s.batch > 1}, ir.TypeOf(ir.Float32, s.batch, s.side, s.side, s.channels))
		conformance.Bench(b, d, forward)
		if s.batch > 1 {
			conformance.Bench(b, d, conformance.Of(ir.PoolGrad{Pooling: op}, forward.Task[0].Out...))
		}
	}
}
