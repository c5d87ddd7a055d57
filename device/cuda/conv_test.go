package cuda

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// The first tests in this file are the ways that other frameworks' convolutions have
// been reported to fail.

// convStep returns a step of a convolution without an epilogue.
func convStep(t testing.TB, d *Device, k driver.Kernel, x, filter, y driver.Region) driver.Step {
	return driver.Step{Kernel: k, In: []driver.Region{x, filter, {}, {}}, Out: []driver.Region{y}, Workspace: region(t, d, k.Workspace())}
}

// pattern returns the value at an index of a tensor of small integers, which
// has no period that an overflow could hide in.
func pattern(i int) float64 { return float64(i % 251 % 7) }

func fillWithPattern(t *testing.T, d *Device, of ir.Type) driver.Region {
	l := conformance.NewLoop(of.Shape.Size())
	i := l.Apply(ir.Rem, l.Apply(ir.Rem, l.Index(ir.Int64, 0, 1), l.Const(ir.Int64, 251)), l.Const(ir.Int64, 7))
	l.StoreAs(of.DType, l.Cast(of.DType, i))
	r := region(t, d, of.Bytes())
	require.NoError(t, link(t, d, driver.Step{Kernel: firstKernel(t, d, l.Case()), Out: []driver.Region{r}}).Run())
	return r
}

func TestConvPastTwoBillionElements(t *testing.T) {
	const depth, height, width, channels = 146, 1282, 722, 16
	d := openGPU(t)
	if d.gpu.Memory < 32<<30 {
		t.Skip("needs a GPU with 32 GiB")
	}
	window := conformance.Window([]int{depth, height, width}, []int{1, 3, 3}, 1, 0)
	c := conformance.Conv{Convolution: ir.Convolution{Window: window}, DType: ir.BFloat16, Batch: 1, In: channels, Out: channels}.Forward()
	in, out := c.Task[0].In, c.Task[0].Out[0]
	require.Greater(t, out.Shape.Size(), 1<<31)
	x, filter, y := fillWithPattern(t, d, in[0]), fillWithPattern(t, d, in[1]), region(t, d, out.Bytes())

	sum := func(pixel, k int) (sum float64) {
		corner := (pixel/(width-2)/(height-2)*height+pixel/(width-2)%(height-2))*width + pixel%(width-2)
		for i := range 9 * channels {
			tap := i / channels
			sum += pattern((corner+tap/3*width+tap%3)*channels+i%channels) * pattern(k*9*channels+i)
		}
		return sum
	}
	last := out.Shape.Size()/channels - 1
	pixels := []int{0, last / 3, 1<<30/channels + 1, 1<<31/channels + 1, last - width, last}
	eachCandidate(t, d, c, func(t *testing.T, _ driver.Candidate, k driver.Kernel) {
		got := ir.NewArray(ir.TypeOf(ir.BFloat16, channels))
		for _, pixel := range pixels {
			require.NoError(t, y.Buffer.Write(pixel*got.Bytes(), got.Data))
		}
		require.NoError(t, link(t, d, convStep(t, d, k, x, filter, y)).Run())
		for _, pixel := range pixels {
			require.NoError(t, y.Buffer.Read(pixel*got.Bytes(), got.Data))
			for k := range channels {
				require.InEpsilon(t, sum(pixel, k), got.Float(k), 1.0/256, "pixel %d, channel %d", pixel, k)
			}
		}
	})
}

// eachCandidate runs a subtest for each candidate of a case that builds.
func eachCandidate(t *testing.T, d *Device, c conformance.Case, test func(*testing.T, driver.Candidate, driver.Kernel)) {
	candidates, err := d.Candidates(c.Task)
	require.NoError(t, err)
	for _, candidate := range candidates {
		t.Run(candidate.Name, func(t *testing.T) {
			plan, err := candidate.Build()
			if errors.Is(err, driver.ErrDeclined) && !candidate.Trusted {
				t.Skip(err)
			}
			require.NoError(t, err)
			t.Cleanup(plan.Close)
			test(t, candidate, plan.Kernels[0])
		})
	}
}

func TestFilterGradStaysWithinItsMemory(t *testing.T) {
	window := conformance.Window([]int{64, 64}, []int{5, 5}, 1, 0)
	c := conformance.Conv{Convolution: ir.Convolution{Window: window}, DType: ir.Float32, Batch: 155, In: 2, Out: 64}.FilterGrad()
	conformance.New(openGPU(t)).Check(t, c)
}

func TestGoroutinesShareAConvPlan(t *testing.T) {
	d, c := openGPU(t), square(ir.Float32, 1, 16, 8, 8, 3, 1).Forward()
	call, k := c.Task[0], firstKernel(t, d, c)
	x, filter := fillWithPattern(t, d, call.In[0]), fillWithPattern(t, d, call.In[1])
	steps := make([]driver.Step, 9)
	for i := range steps {
		steps[i] = convStep(t, d, k, x, filter, region(t, d, call.Out[0].Bytes()))
	}
	require.NoError(t, link(t, d, steps[0]).Run())
	want := contents[float32](t, steps[0].Out[0])
	require.Positive(t, slices.Min(want))

	var all sync.WaitGroup
	for i := range steps[1:] {
		all.Go(func() {
			p, err := d.Link(steps[i+1 : i+2])
			if assert.NoError(t, err) {
				defer p.Close()
				for run := 0; run < 1000 && err == nil; run++ {
					err = p.Run()
				}
				assert.NoError(t, err)
			}
		})
	}
	all.Wait()
	for _, s := range steps[1:] {
		assert.Equal(t, want, contents[float32](t, s.Out[0]))
	}
}

func TestManyShapesLeaveCachesBounded(t *testing.T) {
	d := openGPU(t)
	d.searches.SetMaxIdle(32)
	for width := 16; width < 2016; width++ {
		window := conformance.Window([]int{width}, []int{3}, 1, 1)
		c := conformance.Conv{Convolution: ir.Convolution{Window: window}, DType: ir.Float32, Batch: 1, In: 4, Out: 4}
		candidates, err := d.Candidates(c.Forward().Task)
		require.NoError(t, err)
		for _, candidate := range []driver.Candidate{candidates[0], candidates[len(candidates)-1]} {
			if plan, err := candidate.Build(); err == nil {
				plan.Close()
			}
		}
	}
	counters := d.Stats().Counters
	assert.GreaterOrEqual(t, counters["convolution searches built"], int64(2000))
	assert.LessOrEqual(t, counters["convolution searches alive"], int64(32))
	assert.Zero(t, counters["convolution plans alive"])
	assert.Less(t, counters["modules built"], int64(16))
}

func TestOnlyCandidatesNotedAsTF32RoundFloat32(t *testing.T) {
	const value, channels = 1 + 1.0/(1<<12), 64
	d, c := openGPU(t), square(ir.Float32, 8, 16, channels, channels, 1, 1).Forward()
	want, identity := slices.Repeat([]float32{value}, 8*16*16*channels), make([]float32, channels*channels)
	for i := range channels {
		identity[i*channels+i] = 1
	}
	x, filter := holding(t, d, ir.AsBytes(want)), holding(t, d, ir.AsBytes(identity))
	eachCandidate(t, d, c, func(t *testing.T, candidate driver.Candidate, k driver.Kernel) {
		y := holding(t, d, make([]byte, x.Size))
		require.NoError(t, link(t, d, convStep(t, d, k, x, filter, y)).Run())
		tolerance := 1e-6 // a Fourier transform is not exact either
		if candidate.Notes&driver.TF32 != 0 {
			tolerance = 1e-3
		}
		assert.InDeltaSlice(t, want, contents[float32](t, y), tolerance)
	})
}

func TestGradientsReachCUDNNWithEvenPadding(t *testing.T) {
	c := square(ir.Float32, 2, 8, 4, 4, 3, 2)
	c.Before, c.After = [3]int{4, 1}, [3]int{1, 0}
	even, x := convolutionOf(c.FilterGrad().Task[0]).evenlyPadded()
	assert.Equal(t, [3]int{1, 1}, even.Before)
	assert.Equal(t, even.Before, even.After)
	assert.Equal(t, c.Output(), even.Output())
	assert.Equal(t, ir.Shape{2, 11, 8, 4}, x.outer, "the second axis needs no copy")
	assert.Equal(t, []int{0, 3, 0, 0}, x.before)
}

// directions returns the cases of a convolution and its gradients.
func directions(c conformance.Conv) []conformance.Case {
	return []conformance.Case{c.Forward(), c.DataGrad(), c.FilterGrad()}
}

// checkOwn checks the candidates whose names have a prefix. Every case must have one.
func checkOwn(t *testing.T, d driver.Device, prefix string, cases ...conformance.Case) {
	s := conformance.New(d)
	s.Only = func(name string) bool { return strings.HasPrefix(name, prefix) }
	for _, c := range cases {
		candidates, err := d.Candidates(c.Task)
		require.NoError(t, err)
		candidates = slices.DeleteFunc(candidates, func(c driver.Candidate) bool { return !s.Only(c.Name) })
		require.NotEmpty(t, candidates, "%v", c)
		for _, candidate := range candidates {
			if plan, err := candidate.Build(); err == nil { // so that all compile at once
				t.Cleanup(plan.Close)
			}
		}
	}
	s.Check(t, cases...)
}

func rectifiedCases() []conformance.Case {
	var cases []conformance.Case
	for i, c := range []conformance.Conv{
		squareDepthwise(ir.BFloat16, 2, 9, 24, 3, 1),
		square(ir.Float16, 1, 9, 3, 16, 3, 1),
		square(ir.Float16, 1, 9, 32, 24, 1, 1),
		square(ir.Float32, 1, 5, 256, 24, 3, 1),
		square(ir.Float64, 1, 5, 3, 4, 3, 1),
	} {
		c = withEpilogue(c, i%2 == 0)
		for _, c.Rectifier = range []ir.Rectifier{{Ceiling: 0.7}, {Leak: 0.1}, {HardSwish: true}} {
			spoiled := c.Forward().With(func(_ *rand.Rand, in []ir.Array) { in[ir.BiasOperand].SetFloat(3, math.NaN()) })
			cases = append(cases, spoiled.Named("%s%v", spoiled.Name, c.Rectifier))
		}
	}
	return cases
}

func TestRectifiersEndConvolutions(t *testing.T) {
	conformance.New(openGPU(t)).Check(t, rectifiedCases()...)
}

func TestPointwiseConvolutionsAsProducts(t *testing.T) {
	c := square(ir.BFloat16, 3, 7, 24, 40, 1, 1)
	c.Bias, c.Residual = true, true
	odd := withEpilogue(square(ir.Float32, 2, 5, 7, 9, 1, 1), true)
	checkOwn(t, openGPU(t), "cublas", slices.Concat(directions(c), directions(odd))...)
}
