package train

import (
	"math"

	"github.com/volute-ml/volute/internal/ir"
)

// HistogramMonitor is a [Monitor] that also keeps the histograms of [Config.InspectEvery].
type HistogramMonitor interface {
	RecordHistograms(step int, histograms map[string]Histogram) error
}

// Histogram says how a tensor's elements are spread.
type Histogram struct {
	// Counts has the number of finite elements in each of some equal ranges from Min to Max.
	// It is empty if there are none.
	Min, Max float64
	Counts   []int
	// The sums are over all elements.
	Sum, SumOfSquares float64
}

const histogramBins = 30

func histogramOf(a ir.Array) Histogram {
	if a.DType == ir.Float32 {
		return newHistogram(ir.As[float32](a.Data))
	}
	return newHistogram(a.Floats())
}

func newHistogram[T float32 | float64](elements []T) Histogram {
	h := Histogram{Min: math.Inf(1), Max: math.Inf(-1)}
	for _, element := range elements {
		x := float64(element)
		h.Sum += x
		h.SumOfSquares += x * x
		if x < h.Min && finite(x) {
			h.Min = x
		}
		if x > h.Max && finite(x) {
			h.Max = x
		}
	}
	if h.Min > h.Max {
		return Histogram{Sum: h.Sum, SumOfSquares: h.SumOfSquares}
	}
	binsPerUnit := histogramBins / (h.Max - h.Min)
	h.Counts = make([]int, histogramBins)
	if !finite(binsPerUnit) {
		binsPerUnit = 0
		h.Counts = h.Counts[:1]
	}
	for _, element := range elements {
		if x := float64(element); finite(x) {
			h.Counts[min(max(int((x-h.Min)*binsPerUnit), 0), len(h.Counts)-1)]++
		}
	}
	return h
}
