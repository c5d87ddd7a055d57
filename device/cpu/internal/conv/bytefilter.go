package conv

import (
	"slices"

	"github.com/volute-ml/volute/device/cpu/internal/micro"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// byteLayout determines a prepared filter of bytes.
type byteLayout struct {
	form micro.ByteForm
	channels
	runs, runLen int // of a filter, where taps that lie side by side make one run
}

// byteFilter lays out a filter of bytes: panel after panel, each with its columns' sums
// and then its weights as [micro.ByteForm] says. A last one holds a column of ones.
type byteFilter struct {
	micro.Bytes
	Shape
	byteLayout
	joined, steps int // the taps and the steps in a run
	panels        []panel
	starts        []int // of each panel, of the ones, and of the end
}

func newByteFilter(k micro.Bytes, s Shape, g grid, form micro.ByteForm) byteFilter {
	f := byteFilter{Bytes: k, Shape: s, joined: 1}
	f.form = form
	f.channels = channels{groups: 1, depth: 1, width: s.Out, lanewise: true}
	if form == micro.Dense {
		f.channels = channels{groups: s.Groups, depth: s.In / s.Groups, width: s.Out / s.Groups}
		if s.Groups == 1 && g[last].dilation == 1 {
			f.joined = g[last].kernel
		}
	}
	f.runs = s.Taps() / f.joined
	f.runLen = f.joined * f.depth
	f.steps = intmath.CeilDiv(f.runLen, k.Step())
	f.panels = f.channels.panels(k.Panel())

	columnBytes := 4 + f.runs*4
	if form == micro.Dense {
		columnBytes = 4 + f.runs*f.steps*k.Step()
	}
	f.starts = []int{0}
	for i, p := range slices.Concat(f.panels, []panel{{cols: 1}}) {
		f.starts = append(f.starts, f.starts[i]+k.Whole(p.cols)*columnBytes)
	}
	return f
}

// Layout returns a comparable value that determines the prepared filter.
func (f *byteFilter) Layout() any { return f.byteLayout }

// FilterLen returns the bytes in the prepared filter.
func (f *byteFilter) FilterLen() int { return f.starts[len(f.starts)-1] }

// PreparesZeros reports whether the prepared filter depends on the filter's zero points.
func (f *byteFilter) PreparesZeros() bool { return f.lanewise }

// Panels returns the number of parts that the filter is prepared in.
func (f *byteFilter) Panels() int { return len(f.panels) + 1 }

func (f *byteFilter) parts(prepared []byte, panel, columns int) (sums []int32, weights []byte) {
	all := prepared[f.starts[panel]:f.starts[panel+1]]
	return ir.As[int32](all[:4*f.Whole(columns)]), all[4*f.Whole(columns):]
}

// Prepare rewrites one part of a filter. Its zero points may be nil.
func (f *byteFilter) Prepare(prepared []byte, part int, filter, zeros []int8) {
	clear(prepared[f.starts[part]:f.starts[part+1]])
	if part == len(f.panels) {
		f.prepareOnes(prepared)
		return
	}
	p := f.panels[part]
	sums, weights := f.parts(prepared, part, p.cols)
	size := f.runs * f.runLen
	for j := range p.cols {
		column := filter[(p.out+j)*size:][:size]
		if !f.lanewise {
			sums[j] = f.prepareColumn(weights[j*f.Step():], len(sums)*f.Step(), column)
			continue
		}
		wide := ir.As[int32](weights)[j:]
		zero := int32(0)
		if zeros != nil {
			zero = int32(zeros[p.out+j])
		}
		for tap, w := range column {
			wide[tap*len(sums)] = int32(w) - zero
			sums[j] += int32(w) - zero
		}
	}
}

// prepareColumn writes a column's steps stride apart, and returns the sum of its weights.
func (f *byteFilter) prepareColumn(dst []byte, stride int, column []int8) (sum int32) {
	step, at := f.Step(), 0
	for run := range slices.Chunk(column, f.runLen) {
		for ; step == 4 && len(run) >= 4; run = run[4:] {
			*(*[4]byte)(dst[at:]) = [4]byte{byte(run[0]), byte(run[1]), byte(run[2]), byte(run[3])}
			sum += int32(run[0]) + int32(run[1]) + int32(run[2]) + int32(run[3])
			at += stride
		}
		for weights := range slices.Chunk(run, step) {
			for i, w := range weights {
				dst[at+i] = byte(w)
				sum += int32(w)
			}
			at += stride
		}
	}
	return sum
}

func (f *byteFilter) prepareOnes(prepared []byte) {
	if f.lanewise {
		return
	}
	sums, weights := f.parts(prepared, len(f.panels), 1)
	for run := range f.runs {
		for i := range f.runLen {
			weights[(run*f.steps+i/f.Step())*len(sums)*f.Step()+i%f.Step()] = 1
		}
	}
	sums[0] = int32(f.runs * f.runLen)
}
