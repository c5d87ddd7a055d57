package cpu

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/cpu/internal/micro"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// productOf describes a float32 product. Its form says whether each factor is
// Normal or Transposed, or for the right one Stable.
func productOf(batch, m, n, k int, form string) conformance.Case {
	op := ir.MatMul{TransA: form[0] == 'T', TransB: form[1] == 'T'}
	c := conformance.MatMul{MatMul: op, DType: ir.Float32, Batch: batch, M: m, N: n, K: k, Bias: true}.Case()
	if form[1] == 'S' {
		return c.Stable(1).Named("%s-stable", c.Name)
	}
	return c
}

func TestDeepProductsSplitTheirDepth(t *testing.T) {
	eachLevel(t, func(t *testing.T, s *conformance.Suite) {
		op := ir.MatMul{TransA: true, ReLU: true}
		deep := conformance.MatMul{MatMul: op, DType: ir.Float32, M: 37, N: 83, K: 2001, Bias: true, Residual: true}
		s.Check(t, deep.Case(), productOf(0, 1, 70, 9000, "NT"), productOf(0, 50, 3, 9000, "NS"))
		require.Equal(t, 3, s.Ran()["gemm-split-depth"])
	})
}

func openForBenchmark(b *testing.B) *device {
	d, err := Open(runtime.GOMAXPROCS(0))
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, d.Close()) })
	return d.(*device)
}

// peakRate returns the most multiply-adds that all the cores do in a nanosecond, with no loads.
func peakRate(d *device) (rate float64) {
	const steps, tries = 1 << 19, 10
	kernels, threads := micro.New[float32](d.isa), d.pool.Threads()
	all := float64(kernels.Spin(steps) * threads)
	for range tries {
		start := time.Now()
		d.pool.For(threads, threads, func(int, int) { kernels.Spin(steps) })
		rate = max(rate, all/float64(time.Since(start)))
	}
	return rate
}

// BenchmarkPeak compares the best rate of large products with the processor's.
func BenchmarkPeak(b *testing.B) {
	const side = 2048
	for _, form := range []string{"NN", "NT", "TN", "NS"} {
		b.Run(form, func(b *testing.B) {
			d := openForBenchmark(b)
			var rate, peak float64
			for b.Loop() {
				least, err := conformance.Time(d, productOf(0, side, side, side, form), "gemm")
				require.NoError(b, err)
				rate, peak = max(rate, side*side*side/float64(least)), max(peak, peakRate(d))
			}
			b.ReportMetric(0, "ns/op") // which would count the setting up
			b.ReportMetric(2*rate, "GFLOP/s")
			b.ReportMetric(2*peak, "peak-GFLOP/s")
			b.ReportMetric(100*rate/peak, "%peak")
		})
	}
}

func BenchmarkMatMul(b *testing.B) {
	d := openForBenchmark(b)
	for _, c := range []conformance.Case{
		productOf(0, 8192, 1024, 256, "NT"), productOf(0, 8192, 256, 1024, "NN"), productOf(0, 1024, 256, 8192, "TN"),
		productOf(0, 700, 10000, 650, "NT"), productOf(0, 700, 650, 10000, "NN"), productOf(0, 10000, 650, 700, "TN"),
		productOf(0, 128, 128, 3136, "NT"), productOf(0, 128, 3136, 128, "NN"), productOf(0, 128, 3136, 128, "TN"),
		productOf(0, 96, 256, 8192, "TN"), productOf(0, 128, 1536, 384, "NS"), productOf(12, 128, 128, 64, "NT"),
		productOf(0, 1, 1000, 512, "NS"), productOf(0, 1, 1000, 512, "NT"), productOf(0, 1000, 1, 512, "NN"),
		productOf(0, 1, 16, 16, "NS"),
		conformance.MatMul{DType: ir.Float64, M: 1024, N: 1024, K: 1024}.Case().Named("1x1024x1024x1024-float64"),
	} {
		conformance.Bench(b, d, c)
	}
}
