package cuda

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/devicetest"
	"github.com/volute-ml/volute/internal/ir"
)

// BenchmarkRNNGrid sets our best candidate against cuDNN's, under replay, for
// one float16 layer of 100 steps, forward and backward. It does its own timing,
// so run it with -benchtime 1x.
func BenchmarkRNNGrid(b *testing.B) {
	d := openGPU(b)
	var logs []float64
	for _, cell := range []ir.Cell{ir.LSTM, ir.GRU} {
		for _, hidden := range []int{64, 128, 256, 512, 1024} {
			for _, batch := range []int{1, 16, 64, 256} {
				b.Run(fmt.Sprintf("%v/hidden=%d/batch=%d", cell, hidden, batch), func(b *testing.B) {
					timings := devicetest.Time(d, stackOf(cell, ir.Float16, 1, hidden, 100, batch, hidden).Case())
					ours, theirs := fastest(b, timings, false), fastest(b, timings, true)
					speedup := theirs.Time.Seconds() / ours.Time.Seconds()
					logs = append(logs, math.Log(speedup))
					b.ReportMetric(float64(ours.Time), "ns/op")
					b.ReportMetric(float64(theirs.Time), "cudnn-ns/op")
					b.ReportMetric(speedup, "speedup")
					b.Log(timings)
				})
			}
		}
	}
	b.Run("geometric-mean", func(b *testing.B) {
		var mean float64
		for _, v := range logs {
			mean += v / float64(len(logs))
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(math.Exp(mean), "speedup")
	})
}

// fastest returns the best timing among cuDNN's candidates, or among the rest.
func fastest(b *testing.B, timings []devicetest.Timing, cudnn bool) devicetest.Timing {
	ran := slices.DeleteFunc(slices.Clone(timings), func(t devicetest.Timing) bool {
		return t.Err != nil || strings.HasPrefix(t.Candidate, "cudnn/") != cudnn
	})
	require.NotEmpty(b, ran, "%v", timings)
	return slices.MinFunc(ran, func(t, u devicetest.Timing) int { return int(t.Time - u.Time) })
}
