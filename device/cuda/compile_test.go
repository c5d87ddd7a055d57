package cuda

import (
	"bytes"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/cuda/internal/rnn"
	"github.com/volute-ml/volute/device/internal/plain"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// This needs NVRTC, but no GPU.
func TestEveryKernelCompiles(t *testing.T) {
	d := offline(t)
	compilePlainKernels(t, d)
	buildOwn(t, d, smallAttentions(d, ir.Float32))
	compileRNNKernels(t, d)
	compileScanKernels(t, d)
	(&builder{Device: d}).function(advanceSource())
	requireKernels(t, awaitCompiler(t, d), kernelNames(t))
}

func requireKernels(t *testing.T, images [][]byte, names []string) {
	for _, name := range names {
		symbol := []byte(".text." + name + "\x00")
		compiled := slices.ContainsFunc(images, func(image []byte) bool { return bytes.Contains(image, symbol) })
		assert.True(t, compiled, "no case compiles %s", name)
	}
}

// kernelNames lists the entry points in the kernels folder.
func kernelNames(t *testing.T) []string {
	entry := regexp.MustCompile(`(?m)^KERNEL\s+(?:__\w+__\([^)]*\)\s+)*(\w+)\(`)
	all := plain.AllText()
	require.NoError(t, fs.WalkDir(sources, "kernels", func(path string, file fs.DirEntry, err error) error {
		if err != nil || file.IsDir() {
			return err
		}
		text, err := sources.ReadFile(path)
		all += string(text)
		return err
	}))
	var names []string
	for _, match := range entry.FindAllStringSubmatch(all, -1) {
		names = append(names, match[1])
	}
	require.Contains(t, names, "sort_far")
	require.Contains(t, names, "conv_thin")
	return names
}

// everyFunction applies all functions that take d.
func everyFunction(d ir.DType) conformance.Case {
	l := conformance.NewLoop(3)
	operands := []int{l.Input(d), l.Input(d)}
	for fn := ir.Neg; fn < ir.Uniform; fn++ {
		if fn.Accepts(d) {
			l.Store(l.Apply(fn, operands[:fn.Arity()]...))
		}
	}
	l.Store(l.Cast(ir.BFloat16, operands[0]))
	l.Next(50, 3).Reduce(ir.Min, d, l.Cast(d, l.Input(ir.Float16)), 0)
	return l.Case()
}

func compilePlainKernels(t *testing.T, d *Device) {
	const half, huge = ir.Float16, 1 << 20
	cases := slices.Concat(largeOthers(half), []conformance.Case{
		everyFunction(ir.Float32), everyFunction(ir.Float64), everyFunction(ir.Int8), everyFunction(ir.Uint64), everyFunction(ir.Bool),
		conformance.Updating(200001, 10, 65536), conformance.Normalizing(half, huge, huge), conformance.Moments(half, 1, []int{huge, 64}, 0),
		conformance.Moments(ir.Float64, 1, []int{4, huge}, 1),
		conformance.Transposing(half, half, 3, 70, 45, true),
		conformance.Masking(half, 700, 650),
		square(half, 1, 4, 64, 32, 3, 1).Forward(), square(half, 1, 9, 3, 64, 7, 2).Forward(), square(half, 1, 9, 3, 64, 7, 2).FilterGrad(),
		square(ir.Float64, huge, 64, 8, 8, 3, 2).FilterGrad(),
		squareDepthwise(ir.Float32, 64, 28, 32, 3, 2).DataGrad(), squareDepthwise(half, 1, 9, 6, 3, 1).FilterGrad(),
		square(ir.Float32, 1, 9, 3, 16, 3, 1).FilterGrad(), rectifiedCases()[0],
		embeddingGrad(ir.Float32, 100000, 3, 2),
		conformance.Moments(ir.Float32, 1, []int{1 << 30}, 0),
		conformance.Moments(ir.Float64, 1, []int{huge, 4096}, 0),
		conformance.Of(ir.Gather{}, ir.TypeOf(half, 1, 96, 128), ir.TypeOf(ir.Int32, 1, 50, 1)),
		conformance.Of(ir.Scatter{N: 9}, ir.TypeOf(ir.Bool, 2, 5, 3), ir.TypeOf(ir.Int64, 2, 5, 3)),
		conformance.RowsAndColumns(half, 4001, 96), conformance.Ranging(ir.Int8, []int{2, 70001}, 1),
		conformance.LookingUp(ir.Float64, huge, 64, 128, 64, true),
		smallCTC(),
		conformance.Joined(conformance.Rectifying, squareDepthwise(half, 3, 56, 152, 3, 1).Forward(), conformance.SampledMoments, true),
		conformance.Joined(conformance.InputGradient, squareDepthwise(half, 3, 56, 152, 3, 1).FilterGrad(), nil, true),
		square(ir.Float32, 4, 96, 3, 8, 3, 1).Forward(), square(ir.Float32, 4, 96, 16, 8, 3, 1).FilterGrad(),
		conformance.Joined(conformance.InputGradient, square(half, 4, 96, 8, 16, 3, 1).DataGrad(), conformance.SampledMoments, true),
		conformance.Joined(conformance.Exciting, square(half, 3, 112, 32, 16, 1, 1).Forward(), conformance.SampledMoments, true),
		conformance.Joined(conformance.InputGradient, square(half, 3, 112, 32, 16, 1, 1).DataGrad(), conformance.GradientSums, true),
		conformance.Joined(nil, square(half, 1, 48, 256, 256, 3, 1).Forward(), conformance.SampledMoments, true),
		conformance.Twinned(conformance.InputGradient, square(half, 16, 112, 16, 96, 1, 1), conformance.GradientSums, false),
	})
	buildOwn(t, d, cases)
}

// buildOwn builds the candidates that need no library.
func buildOwn(t *testing.T, d *Device, cases []conformance.Case) {
	for _, c := range cases {
		candidates, err := d.Candidates(c.Task)
		require.NoError(t, err)
		if _, joint := c.Task[0].Op.(ir.Joint); joint && d.gpu.Major >= 8 {
			assert.NotEmpty(t, candidates, "%v compiles nothing", c)
		}
		for _, candidate := range candidates {
			if !strings.HasPrefix(candidate.Name, "cublas") {
				_, err := candidate.Build()
				require.NoError(t, err, "%s of %v", candidate.Name, c)
			}
		}
	}
}

// The kernels assert that their memory's layout is the one that Go planned.
func compileRNNKernels(t *testing.T, d *Device) {
	cases := shapeCases()
	require.Len(t, cases, 30)
	traceable := cases[19]
	traceable.traceable = true
	b := &builder{Device: d}
	for _, c := range append(slices.Clone(cases), traceable) {
		task, design := c.design(t, d)
		for _, k := range design.Kernels {
			persistentSweep(b, k, task.batch, design.Windows)
		}
	}
	task, err := newRNNTask(cases[9].stack.Case().Task)
	require.NoError(t, err)
	for _, s := range task.padded().Sweeps().All {
		generalKernel(b, s, task.batch, true)
		generalKernel(b, s, task.batch, false)
	}
	wide, err := newRNNTask(wideStacks()[0].Case().Task)
	require.NoError(t, err)
	for _, s := range wide.padded().Sweeps().All {
		k, ok := rnn.NewWide(s, wide.batch, d.chip())
		require.True(t, ok)
		wideSweep(b, k)
	}
	b.vectorGradients(task.padded())
	b.copier()
}
