package conv

import (
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// phases is a transposed convolution over one axis that writes too few channels to fill
// a vector, as an inverse STFT does. The phases of its stride become the channels of a
// forward convolution, whose result is the wanted one with its padding still on.
type phases[T Float] struct {
	Filtering[T]
	transposed, forward Shape
}

// hasPhases reports whether the convolution can be run as [phases].
func (d direction) hasPhases() bool {
	return d.transposed && d.Rank == 1 && d.Groups == 1 && d.Dilation[0] == 1 && d.Stride[0] > 1 && d.Kernel[0]%d.Stride[0] == 0
}

// phasesOf returns the forward convolution that stands for the transpose of s.
func phasesOf(s Shape) Shape {
	taps, steps := s.Kernel[0]/s.Stride[0], s.Output()[0]
	w := ir.Window{Rank: 1}
	w.Input[0], w.Kernel[0], w.Stride[0], w.Dilation[0] = steps, taps, 1, 1
	w.Before[0], w.After[0] = taps-1, max(intmath.CeilDiv(s.Before[0]+s.Input[0], s.Stride[0])-steps, 0)
	return Shape{ir.Convolution{Window: w, Groups: 1}, s.Batch, s.Out, s.Stride[0] * s.In}
}

func newPhases[T Float](m Machine[T], s Shape) Filtering[T] {
	forward := phasesOf(s)
	return &phases[T]{newDirect(m, forward, false), s, forward}
}

type phasesLayout struct {
	filter       any
	taps, stride int
}

func (p *phases[T]) Layout() any {
	return phasesLayout{p.Filtering.Layout(), p.transposed.Kernel[0], p.transposed.Stride[0]}
}

// FilterLen has room for the forward filter after its prepared form.
func (p *phases[T]) FilterLen() int {
	return p.Filtering.FilterLen() + p.forward.Out*p.forward.Taps()*p.forward.In
}

func (p *phases[T]) Prepare(prepared, filter []T) func() {
	forward := prepared[p.Filtering.FilterLen():p.FilterLen()]
	prepare := p.Filtering.Prepare(prepared, forward)
	f, row := p.forward, p.transposed.Kernel[0]*p.transposed.In
	return func() {
		for i := range f.Out * f.Taps() {
			from := (f.Taps()-1-i%f.Taps())*f.Out + i/f.Taps()
			for c := range f.In {
				forward[i*f.In+c] = filter[c*row+from]
			}
		}
		prepare()
	}
}

func (p *phases[T]) paddedLen() int { return p.forward.Output()[0] * p.forward.Out }

func (p *phases[T]) ScratchLen() int {
	return p.Filtering.ScratchLen() + gemm.Lines(p.forward.Batch*p.paddedLen())
}

func (p *phases[T]) Bind(dst, src, prepared []T, _ gemm.Epilogue[T], scratch []T) func() {
	s, padded := p.transposed, scratch[p.Filtering.ScratchLen():]
	convolve := p.Filtering.Bind(padded, src, prepared, gemm.Epilogue[T]{}, scratch)
	size, stride := s.Input[0]*s.In, p.paddedLen()
	return func() {
		convolve()
		for i := range s.Batch {
			copy(dst[i*size:][:size], padded[i*stride+s.Before[0]*s.In:])
		}
	}
}
