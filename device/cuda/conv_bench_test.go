package cuda

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// BenchmarkConvolutions sets our fastest kernel against cuDNN's fastest engine without TF32,
// under replay. It does its own timing, so run it with -benchtime 1x.
func BenchmarkConvolutions(b *testing.B) {
	d := openGPU(b)
	for _, c := range []conformance.Conv{
		squareDepthwise(ir.Float16, 64, 56, 144, 3, 1),
		squareDepthwise(ir.Float16, 64, 112, 96, 3, 2),
		squareDepthwise(ir.Float16, 64, 14, 384, 3, 1),
		squareDepthwise(ir.Float16, 64, 28, 240, 5, 1),
		squareDepthwise(ir.Float16, 64, 56, 96, 7, 1),
		depthwiseOf(ir.Float16, 32, 256, conformance.Window([]int{400}, []int{31}, 1, 15)),
		squareDepthwise(ir.Float16, 1, 14, 384, 3, 1),
		square(ir.Float32, 64, 56, 64, 64, 3, 1),
		square(ir.Float32, 64, 56, 64, 128, 3, 2),
		square(ir.Float32, 64, 14, 256, 256, 3, 1),
	} {
		for _, c := range directions(c) {
			b.Run(c.Name, func(b *testing.B) {
				candidates, err := d.Candidates(c.Task)
				require.NoError(b, err)
				engines, err := d.libraryCandidates(convolutionOf(c.Task[0]))
				require.NoError(b, err)
				ours := fastest(b, offering{d, candidates}, c, "depthwise/", "twofold/")
				theirs := fastest(b, offering{d, engines}, c, "cudnn")
				b.ReportMetric(float64(ours), "ns/op")
				b.ReportMetric(float64(theirs), "cudnn-ns/op")
				b.ReportMetric(theirs.Seconds()/ours.Seconds(), "speedup")
			})
		}
	}
}

// fastest returns the least time of the candidates without TF32 whose names have one of some prefixes.
func fastest(b *testing.B, d offering, c conformance.Case, prefixes ...string) time.Duration {
	const never = time.Duration(math.MaxInt64)
	least := never
	for _, candidate := range d.candidates {
		named := func(prefix string) bool { return strings.HasPrefix(candidate.Name, prefix) }
		if !slices.ContainsFunc(prefixes, named) || candidate.Notes&driver.TF32 != 0 {
			continue
		}
		took, err := conformance.Time(d, c, candidate.Name)
		if !errors.Is(err, driver.ErrDeclined) {
			require.NoError(b, err)
			least = min(least, took)
		}
	}
	if least == never {
		b.Skipf("no candidate starts with %v", prefixes)
	}
	return least
}
