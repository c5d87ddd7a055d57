package micro

import (
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
)

// Product is a matrix product whose left factor is gathered from memory as it
// lies. For each row i and column j:
//
//	sum = Σ over runs r and d < Depth of
//	      A[rowA(i) + Runs[r] + d*AStep] * B[(r*Depth+d)*BStride + j]
//	C[rowC(i)+j] = relu(sum + Bias[j] + Add[rowC(i)+j])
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
	ReLU      bool

	// Ahead is memory that is wanted next, to fetch into the cache meanwhile.
	Ahead     []T
	aheadStep int // bytes from one prefetch to the next
}

// product32 gives the assembly its field offsets.
type product32 Product[float32]

// OneRun is the Runs of a plain product.
var OneRun = []int{0}

// Multiply computes p.
func (k Kernels[T]) Multiply(p *Product[T]) {
	if k.level == isa.Generic {
		p.multiply(0)
		return
	}
	p.aheadStep = 0
	if len(p.Ahead) > 0 {
		// A tile prefetches once for every four cache lines of a full panel.
		const line = 64
		tiles := (p.Rows + TileRows - 1) / TileRows
		prefetches := tiles * len(p.Runs) * p.Depth * k.panel / line
		p.aheadStep = min(4*len(p.Ahead)/max(prefetches, 1)+1, line)
	} else {
		p.Ahead = p.B[:0] // prefetching nil would walk the page tables
	}
	product(k.level, (*product32)(unsafe.Pointer(p)))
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
				p.C[c+j+lane] = finish(sum, p.Bias, j+lane, p.Add, c+j+lane, p.ReLU)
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
func finish[T Float](sum T, bias []T, column int, add []T, at int, relu bool) T {
	if bias != nil {
		sum += bias[column]
	}
	if add != nil {
		sum += add[at]
	}
	if relu && sum < 0 {
		return 0
	}
	return sum
}
