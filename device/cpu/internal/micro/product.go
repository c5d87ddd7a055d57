package micro

import (
	"math/bits"
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
	"github.com/volute-ml/volute/internal/intmath"
)

// Product is a matrix product whose left factor is gathered from memory as it
// lies. For each row i and column j:
//
//	sum = Σ over runs r and d < Depth of
//	      A[rowA(i) + Runs[r] + d*AStep] * B[(r*Depth+d)*BStride + j]
//	C[rowC(i)+j] = Rectifier(sum + Bias[j] + Add[rowC(i)+j])
//
// A plain product has one run. In a convolution the rows are pixels and the runs
// are taps; in its filter's gradient it is the other way round.
type Product[T Float] struct {
	Rows, Cols int // Cols is from 1 to a panel

	A       []T
	ARows   []int // rowA, or nil for i*AStride
	AStride int
	Runs    []int // not empty
	Depth   int   // at least 1
	AStep   int

	B       []T // read in whole vectors, so perhaps past Cols
	BStride int

	C       []T
	CRows   []int // rowC, or nil for i*CStride
	CStride int

	Bias, Add []T // either may be nil, and Add may be C
	Rectifier Rectifier[T]

	// The assembly prefetches as it goes. Each tile starts aheadTile bytes after the
	// last, and moves on by aheadStep.
	ahead                *T
	aheadTile, aheadStep int
}

// These give the assembly its field offsets.
type (
	product32 Product[float32]
	product64 Product[float64]
)

// OneRun is the Runs of a plain product.
var OneRun = []int{0}

// Multiply computes p.
func (k Kernels[T]) Multiply(p *Product[T]) {
	if k.productLevel == isa.Generic {
		p.multiply(0)
		return
	}
	if p.ahead == nil {
		p.ahead = &p.B[0] // prefetching nil would walk the page tables
	}
	if sizeOf[T]() == 4 {
		product(k.productLevel, (*product32)(unsafe.Pointer(p)))
	} else {
		productDoubles(k.productLevel, (*product64)(unsafe.Pointer(p)))
	}
	p.ahead, p.aheadTile, p.aheadStep = nil, 0, 0
}

// stepsPerPrefetch is such that a tile prefetches once for every four cache lines
// of a full panel.
func (k Kernels[T]) stepsPerPrefetch() int {
	return 256 >> bits.TrailingZeros(uint(k.panel*sizeOf[T]()))
}

// Prefetch has the next product of p, whose extents are set, fetch the first n
// elements of data into the cache as it goes, or as many as it can.
func (k Kernels[T]) Prefetch(p *Product[T], data []T, n int) {
	const line = 64
	if n = min(n, len(data)); n > 0 {
		each := len(p.Runs)*p.Depth/k.stepsPerPrefetch() + 1
		p.ahead, p.aheadTile = &data[0], min(sizeOf[T]()*n/intmath.CeilDiv(p.Rows, TileRows), each*line)
		p.aheadStep = min(p.aheadTile/each+1, line)
	}
}

// PrefetchColumns is like [Kernels.Prefetch] for a transposed left factor of p's
// extents, whose columns are stride apart. That takes a few products, numbered from
// 0; later ones fetch nothing.
func (k Kernels[T]) PrefetchColumns(p *Product[T], data []T, stride, product int) {
	if n := k.stepsPerPrefetch(); product < n && product*stride < len(data) {
		p.ahead, p.aheadTile, p.aheadStep = &data[product*stride], sizeOf[T]()*(TileRows+2), sizeOf[T]()*n*stride
	}
}

// PrefetchRows is like [Kernels.PrefetchColumns] for a left factor whose rows are
// stride apart. Each tile fetches one row.
func (k Kernels[T]) PrefetchRows(p *Product[T], data []T, stride, product int) {
	if product < TileRows && product*stride < len(data) {
		p.ahead, p.aheadTile, p.aheadStep = &data[product*stride], sizeOf[T]()*TileRows*stride, sizeOf[T]()*k.stepsPerPrefetch()
	}
}

// MultiplyLanes computes p with j added to each index of A, as a depthwise
// convolution wants. It reads A in whole vectors too.
func (k Kernels[T]) MultiplyLanes(p *Product[T]) {
	if k.level == isa.Generic {
		p.multiply(1)
		return
	}
	lanewise(k.level, (*product32)(unsafe.Pointer(p)))
}

// MultipliesPanels reports whether there is a [Kernels.MultiplyPanels].
func (k Kernels[T]) MultipliesPanels() bool { return k.level != isa.Generic }

// MultiplyPanels is [Kernels.MultiplyLanes] with j left out of the index of B, and with
// a whole panel of columns. That multiplies one row, B, by several packed panels at
// once, which are the rows of A. [Kernels.Multiply] a panel at a time is its twin.
func (k Kernels[T]) MultiplyPanels(p *Product[T]) { panels(k.level, (*product32)(unsafe.Pointer(p))) }

// Spin does the arithmetic of so many steps of a full tile with no loads, and returns
// the number of multiply-adds. Its rate is the peak that products are measured
// against. Without assembly it does nothing.
func (k Kernels[T]) Spin(steps int) int {
	if k.level == isa.Generic {
		return 0
	}
	spin(k.level, &product32{Depth: steps})
	return steps * TileRows * k.panel
}

// DotColumns returns the most columns that [Kernels.MultiplyDots] takes.
func (k Kernels[T]) DotColumns() int { return k.panel / k.lanes }

// MultiplyDots computes p with vectors along the depth, which suits few columns. It
// sets AStep and BStride itself: runs of A are contiguous, and each run of B is what
// [Kernels.Interleave] writes.
func (k Kernels[T]) MultiplyDots(p *Product[T]) {
	p.AStep, p.BStride = k.lanes, p.Cols*k.lanes
	if k.level != isa.Generic {
		dots(k.level, (*product32)(unsafe.Pointer(p)))
		return
	}
	for i := range p.Rows {
		a, c := rowOffset(p.ARows, p.AStride, i), rowOffset(p.CRows, p.CStride, i)
		for j := range p.Cols {
			var sum T
			for r, run := range p.Runs {
				b := p.B[r*k.Whole(p.Depth)*p.Cols+j*k.lanes:]
				for d, x := range p.A[a+run:][:p.Depth] {
					sum += x * b[k.interleaved(d, p.Cols)]
				}
			}
			p.C[c+j] = finish(sum, p.Bias, j, p.Add, c+j, &p.Rectifier)
		}
	}
}

func (k Kernels[T]) interleaved(d, cols int) int { return d&^(k.lanes-1)*cols + d&(k.lanes-1) }

// Interleave writes n elements of one of cols columns into a run of B, from depth first
// on. They lie stride apart in src. The run has Whole(Depth)*cols elements, and must
// be zero elsewhere.
func (k Kernels[T]) Interleave(run []T, column, cols, first int, src []T, n, stride int) {
	run = run[column*k.lanes:]
	for d := range n {
		run[k.interleaved(first+d, cols)] = src[d*stride]
	}
}

func rowOffset(table []int, stride, row int) int {
	if table != nil {
		return table[row]
	}
	return row * stride
}

// multiply is the twin of both products. Each column moves on by across in A.
func (p *Product[T]) multiply(across int) {
	for i := range p.Rows {
		a, c := rowOffset(p.ARows, p.AStride, i), rowOffset(p.CRows, p.CStride, i)
		for j := 0; j < p.Cols; j += 4 {
			sums := p.sumFour(a+j*across, across, j)
			for lane, sum := range sums[:min(4, p.Cols-j)] {
				p.C[c+j+lane] = finish(sum, p.Bias, j+lane, p.Add, c+j+lane, &p.Rectifier)
			}
		}
	}
}

func (p *Product[T]) sumFour(row, across, next int) [4]T {
	var s0, s1, s2, s3 T
	a, b, step, stride := p.A, p.B, p.AStep, p.BStride
	for _, run := range p.Runs {
		at := row + run
		for range p.Depth {
			y := (*[4]T)(b[next : next+4])
			if across == 0 {
				x := a[at]
				s0, s1, s2, s3 = s0+x*y[0], s1+x*y[1], s2+x*y[2], s3+x*y[3]
			} else {
				x := (*[4]T)(a[at : at+4])
				s0, s1, s2, s3 = s0+x[0]*y[0], s1+x[1]*y[1], s2+x[2]*y[2], s3+x[3]*y[3]
			}
			at, next = at+step, next+stride
		}
	}
	return [4]T{s0, s1, s2, s3}
}

// finish applies the epilogue to one sum.
func finish[T Float](sum T, bias []T, column int, add []T, at int, r *Rectifier[T]) T {
	if bias != nil {
		sum += bias[column]
	}
	if add != nil {
		sum += add[at]
	}
	return r.apply(sum)
}
