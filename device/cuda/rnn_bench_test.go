package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device/cuda/internal/rnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/kernelbench"
	"github.com/volute-ml/volute/internal/compiler/tuner"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// BenchmarkRNNGrid sets the tuner's choice against cuDNN's best algorithm, under
// replay, for one float16 layer of 100 steps, forward and backward. It does its
// own timing, so run it with -benchtime 1x.
func BenchmarkRNNGrid(b *testing.B) {
	var (
		points    []gridPoint
		compiling sync.WaitGroup
	)
	for _, cell := range []ir.Cell{ir.LSTM, ir.GRU} {
		for _, hidden := range []int{64, 128, 256, 512, 1024} {
			for _, batch := range []int{1, 16, 64, 256} {
				c := stackOf(cell, ir.Float16, 1, hidden, 100, batch, hidden).Case()
				p := gridPoint{c.Named("%v/hidden=%d/batch=%d", cell, hidden, batch), openGPU(b)}
				points = append(points, p)
				compiling.Go(func() { p.compile(b) })
			}
		}
	}
	compiling.Wait()
	var speedups []float64
	for _, p := range points {
		b.Run(p.Name, func(b *testing.B) { speedups = append(speedups, p.compare(b)) })
	}
	b.Run("all", func(b *testing.B) {
		require.NotEmpty(b, speedups)
		mean := 1.0
		for _, s := range speedups {
			mean *= math.Pow(s, 1/float64(len(speedups)))
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(mean, "geomean-speedup")
		b.ReportMetric(slices.Min(speedups), "least-speedup")
	})
}

// gridPoint has a device of its own, because cuDNN takes seconds to compile for
// a shape and a device lets it work on only one at a time.
type gridPoint struct {
	conformance.Case
	device *Device
}

// compile fills the device's caches. The tuner will meet any error again.
func (p gridPoint) compile(b *testing.B) {
	candidates, _ := p.device.Candidates(p.Task)
	for _, c := range candidates {
		if plan, err := c.Build(); err == nil {
			plan.Close()
		}
	}
	awaitCompiler(b, p.device)
}

// compare tunes, and then times the winner and cuDNN's best afresh.
func (p gridPoint) compare(b *testing.B) (speedup float64) {
	picker := tuner.New(p.device, autotune.Config{CacheDir: b.TempDir(), Budget: time.Minute})
	plans, choices, err := picker.Pick([]tuner.Request{{Task: p.Task}})
	require.NoError(b, err)
	plans[0].Close()
	choice := choices[0]
	b.Log(choice)
	assert.NotContains(b, choice.String(), kernelbench.ErrWrong.Error())

	rivals := slices.DeleteFunc(choice.Trials, func(t autotune.Trial) bool { return t.Time == 0 || !strings.HasPrefix(t.Name, "cudnn/") })
	require.NotEmpty(b, rivals)
	rival := slices.MinFunc(rivals, func(t, u autotune.Trial) int { return cmp.Compare(t.Time, u.Time) })
	ours, err := conformance.Time(p.device, p.Case, choice.Winner)
	require.NoError(b, err)
	theirs, err := conformance.Time(p.device, p.Case, rival.Name)
	require.NoError(b, err)

	speedup = theirs.Seconds() / ours.Seconds()
	b.ReportMetric(float64(ours), "ns/op")
	b.ReportMetric(float64(theirs), "cudnn-ns/op")
	b.ReportMetric(speedup, "speedup")
	return speedup
}

// BenchmarkDesigns times many more designs of char-lstm's stack than the shortlist
// holds, beside their estimates. It does its own timing, so run it with -benchtime 1x.
func BenchmarkDesigns(b *testing.B) {
	const likeliest = 48
	d := openGPU(b)
	c := stackOf(ir.LSTM, ir.Float16, 2, 256, 128, 64, 128).Case()
	task, err := newRNNTask(c.Task)
	require.NoError(b, err)
	candidates := d.cudnnRNNs(task)
	estimates := map[string]float64{}
	designs := rnn.Designs(task.Sweeps().All, task.steps, task.batch, d.chip())
	for _, design := range designs[:min(len(designs), likeliest)] {
		candidate := d.persistentRNN(task, design)
		candidate.Name += fmt.Sprint("-", design.Windows)
		candidates = append(candidates, candidate)
		estimates[candidate.Name] = design.Cycles
		plan, err := candidate.Build() // so that all compile at once
		require.NoError(b, err)
		defer plan.Close()
	}
	awaitCompiler(b, d)
	for _, candidate := range candidates {
		b.Run(candidate.Name, func(b *testing.B) {
			took, err := conformance.Time(offering{d, candidates}, c, candidate.Name)
			if errors.Is(err, driver.ErrDeclined) {
				b.Skip(err)
			}
			require.NoError(b, err)
			b.ReportMetric(float64(took), "ns/op")
			b.ReportMetric(estimates[candidate.Name], "estimated-cycles")
		})
	}
}
