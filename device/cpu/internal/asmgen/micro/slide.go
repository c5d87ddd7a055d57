package main

import "fmt"

// The registers of the kernels on micro.Strip.
const (
	slideSrc      gpr = 1 + iota // the tile's first column, which may lie before the image
	slideDst                     // the tile's byte offset in Dst and Add
	slideFirst                   // the tile's columns from here
	slideEnd                     // to here are in the image
	slideOutputs                 // that are left
	slideChannel                 // in bytes
	slideChannels                // that are left
	slideRow
	slideRows // that are left
	slideAt
	slideStep
	slideFilter
	slideSpare
)

// nextFilter is the filter of the next vector of channels.
var nextFilter = local(0)

// slider writes a kernel of micro.Kernels.Slide. A tile is neighbouring outputs of
// one vector of channels, so each input is loaded once for all its taps.
type slider struct {
	machine
	field                 fieldFunc
	taps, stride, outputs int
}

func slideKernels() (all []kernel) {
	for _, taps := range []int{3, 5, 7} {
		for _, stride := range []int{1, 2} {
			all = append(all, kernel{fmt.Sprintf("slide%dby%d", taps, stride), "strip32", word, func(m machine, field fieldFunc) {
				slider{m, field, taps, stride, min(busyUnits, m.registers()-taps-1)}.write()
			}})
		}
	}
	return all
}

func (s slider) weight(tap int) vec { return vec(s.outputs + tap) }
func (s slider) temp() vec          { return s.weight(s.taps) }

func (s slider) write() {
	s.load(slideSpare, s.field("Channels"))
	s.andImm(slideSpare, s.lanes()-1)
	s.setTail(slideSpare)
	loadBytes(s, slideStep, s.field("Step"))
	s.load(slideFirst, s.field("Padding"))
	s.load(slideEnd, s.field("Width"))
	s.add(slideEnd, slideFirst)
	s.load(slideOutputs, s.field("Count"))
	s.set(slideDst, 0)
	s.load(slideSrc, s.field("Src"))
	for column := range s.taps - 1 {
		s.branch(slideFirst, le, column, "tile")
		s.sub(slideSrc, slideStep)
	}

	s.label("tile")
	s.set(slideChannel, 0)
	s.load(slideChannels, s.field("Channels"))
	s.load(slideFilter, s.field("Filter"))
	s.label("vector")
	loadBytes(s, slideSpare, s.field("FilterStride"))
	s.add(slideSpare, slideFilter)
	s.store(nextFilter, slideSpare)
	s.sum()
	s.finish()
	s.load(slideFilter, nextFilter)
	s.addImm(slideChannel, vectorBytes(s, 1))
	s.countDown(slideChannels, s.lanes(), "vector")

	for range s.outputs {
		s.add(slideDst, slideStep)
		for range s.stride {
			s.add(slideSrc, slideStep)
		}
	}
	s.addImm(slideFirst, -s.outputs*s.stride)
	s.addImm(slideEnd, -s.outputs*s.stride)
	s.countDown(slideOutputs, s.outputs, "tile")
}

// sum sets the first registers to the bias plus the products.
func (s slider) sum() {
	s.zero(0)
	s.load(slideAt, s.field("Bias"))
	s.branch(slideAt, eq, 0, "biased")
	s.loadVec(0, addr{base: slideAt, index: slideChannel})
	s.label("biased")
	for o := 1; o < s.outputs; o++ {
		s.moveVec(vec(o), 0)
	}
	s.load(slideRows, s.field("Rows"))
	s.branch(slideRows, eq, 0, "summed")
	s.addressOf(slideRow, addr{base: slideSrc, index: slideChannel})
	loadBytes(s, slideSpare, s.field("SrcRow"))

	s.label("row")
	for tap := range s.taps {
		s.loadVec(s.weight(tap), at(slideFilter, vectorBytes(s, tap)))
	}
	s.move(slideAt, slideRow)
	for column := range (s.outputs-1)*s.stride + s.taps {
		done := fmt.Sprint("column", column)
		s.branch(slideEnd, le, column, "rowDone")
		if column < s.taps-1 {
			s.branch(slideFirst, gt, column, done)
		}
		s.loadVec(s.temp(), at(slideAt, 0))
		for o := range s.outputs {
			if tap := column - o*s.stride; 0 <= tap && tap < s.taps {
				s.fma(vec(o), s.temp(), s.weight(tap))
			}
		}
		s.label(done)
		s.add(slideAt, slideStep)
	}
	s.label("rowDone")
	s.addImm(slideFilter, vectorBytes(s, s.taps))
	s.add(slideRow, slideSpare)
	s.countDown(slideRows, 1, "row")
	s.label("summed")
}

// finish applies the rest of the epilogue, and stores the tile.
func (s slider) finish() {
	s.load(slideAt, s.field("Add"))
	s.branch(slideAt, eq, 0, "added")
	s.eachOutput("added", func(sum vec, a addr) {
		s.loadVec(s.temp(), a)
		s.addVec(sum, sum, s.temp())
	})
	sums := make([]vec, s.outputs)
	for o := range sums {
		sums[o] = vec(o)
	}
	applyRectifier(s, "rectified", s.field("Rectifier"), slideSpare, sums, s.weight(0), s.temp())
	s.load(slideAt, s.field("Dst"))
	s.branch(slideChannels, lt, s.lanes(), "tail")
	s.eachOutput("storedWhole", func(sum vec, a addr) { s.storeVec(a, sum) })
	s.jump("stored")
	s.label("tail")
	s.eachOutput("stored", func(sum vec, a addr) { s.storeTail(a, sum) })
}

// eachOutput visits the outputs that the tile has, with their places in the row at slideAt.
func (s slider) eachOutput(done string, visit func(sum vec, a addr)) {
	s.add(slideAt, slideDst)
	s.add(slideAt, slideChannel)
	for o := range s.outputs {
		if o > 0 {
			s.branch(slideOutputs, eq, o, done)
			s.add(slideAt, slideStep)
		}
		visit(vec(o), at(slideAt, 0))
	}
	s.label(done)
}
