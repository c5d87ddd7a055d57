package cpu

import (
	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// scatter gives each worker some of the result's rows. It looks through all the
// updates for its own, in order, so that the result is the same on any number of
// cores.
func (d *device) scatter(op ir.Scatter, call driver.Call) *kernel {
	updates, index, out := call.In[0], call.In[1], call.Out[0]
	size := out.DType.Size()
	count := updates.Shape[1]
	row := out.Shape[2] * size
	run := out.Shape[2] / index.Shape[2] // the elements that share an index
	combine := func(dst, src []byte) { copy(dst, src[:run*size]) }
	if op.Combine != 0 {
		apply := d.vec.Map(op.Combine, out.DType)
		combine = func(dst, src []byte) { apply(vec.At(dst), vec.At(dst), vec.At(src), nil, run, 0) }
	}
	loop := rangeLoop{n: out.Shape[0] * op.N, nanoseconds: indexedNanoseconds(updates, index) + out.Bytes()/20}
	isSum := op.Combine == ir.Add && out.DType == ir.Float32
	long := isSum && count > termsToCarry
	const placesPerUpdate = 16 // beyond which converting all places costs more than a call for each update
	if row == size && (long || isSum && op.N <= placesPerUpdate*count) {
		return d.ranged(scatterNumbers(loop, op.N, count, index))
	}
	if long {
		loop.scratch = bytesOf[float64](updates.Shape.Size() / termsToCarry)
		loop.scratchPerItem = index.Shape[2] * ir.Int64.Size()
	}
	loop.bind = func(m *memory) func([]byte, int, int) {
		x := indicesOf(index, m.in[1], op.N)
		src, base, dst := m.in[0], m.in[2], m.out[0]
		return func(scratch []byte, lo, hi int) {
			own := dst[lo*row : hi*row]
			if base == nil {
				clear(own)
			} else {
				copy(own, base[lo*row:])
			}
			var carries carries
			if long {
				carries = newCarries(ir.As[float32](own), run, scratch)
			}
			for o := lo / op.N; o*op.N < hi; o++ {
				for j := range count {
					for i := range x.inner {
						at, ok := x.at(o, j, i)
						at += o * op.N
						if !ok || at < lo || at >= hi {
							continue
						}
						combine(dst[at*row+i*size:], src[(o*count+j)*row+i*size:])
						if long {
							carries.count((at-lo)*x.inner + i)
						}
					}
				}
			}
			carries.finish()
		}
	}
	return d.ranged(loop)
}

// scatterNumbers completes the loop of a float32 sum whose rows are single numbers. It
// adds up n of them at a time in float64, which costs less than counting their terms.
func scatterNumbers(loop rangeLoop, n, count int, index ir.Type) rangeLoop {
	loop.scratch = bytesOf[float64](n)
	loop.bind = func(m *memory) func([]byte, int, int) {
		x := indicesOf(index, m.in[1], n)
		updates, base, dst := ir.As[float32](m.in[0]), ir.As[float32](m.in[2]), ir.As[float32](m.out[0])
		return func(scratch []byte, lo, hi int) {
			for o := lo / n; o*n < hi; o++ {
				start, end := max(lo, o*n), min(hi, (o+1)*n)
				totals := ir.As[float64](scratch)[:end-start]
				clear(totals)
				if x.narrow != nil {
					addAt(totals, x.narrow[o*x.outerStride:], start-o*n, updates[o*count:][:count])
				} else {
					addAt(totals, x.wide[o*x.outerStride:], start-o*n, updates[o*count:][:count])
				}
				for i, total := range totals {
					if len(base) > 0 {
						total += float64(base[start+i])
					}
					dst[start+i] = float32(total)
				}
			}
		}
	}
	return loop
}

// addAt adds the updates whose places are among the totals, of which the first has the given place.
func addAt[I int32 | int64](totals []float64, places []I, first int, updates []float32) {
	for j, place := range places[:len(updates)] {
		if at := uint64(int64(place) - int64(first)); at < uint64(len(totals)) {
			totals[at] += float64(updates[j])
		}
	}
}

// termsToCarry is how many terms a float32 of a scatter's result adds up before
// it is moved to a float64.
const termsToCarry = 256

// carries keeps a scatter's sums from drifting where one index comes up very
// often. A place is the run of sums that an index names. Few places can take so
// many terms, and only those get float64 totals.
type carries struct {
	sums   []float32
	run    int
	states []int64 // for each place: termsToCarry times its total's number from 1, plus its terms
	totals []float64
	used   int // of the totals, in runs
}

func newCarries(sums []float32, run int, scratch []byte) carries {
	places := len(sums) / run
	states := ir.As[int64](scratch)[:places]
	clear(states)
	return carries{sums: sums, run: run, states: states, totals: ir.As[float64](scratch)[places:]}
}

// count notes that a place has taken a term.
func (c *carries) count(place int) {
	c.states[place]++
	if c.states[place]&(termsToCarry-1) == 0 {
		c.carry(place)
	}
}

func (c *carries) carry(place int) {
	c.states[place] -= termsToCarry
	if c.states[place] == 0 {
		c.used++
		c.states[place] = int64(c.used) * termsToCarry
		clear(c.totalsOf(place))
	}
	sums := c.sums[place*c.run:][:c.run]
	totals := c.totalsOf(place)
	for i, sum := range sums {
		totals[i] += float64(sum)
	}
	clear(sums)
}

func (c *carries) totalsOf(place int) []float64 {
	number := int(c.states[place] / termsToCarry)
	return c.totals[(number-1)*c.run:][:c.run]
}

// finish adds what was carried back to the sums.
func (c *carries) finish() {
	if c.used == 0 {
		return
	}
	for place, state := range c.states {
		if state < termsToCarry {
			continue
		}
		sums := c.sums[place*c.run:]
		for i, total := range c.totalsOf(place) {
			sums[i] = float32(total + float64(sums[i]))
		}
	}
}
