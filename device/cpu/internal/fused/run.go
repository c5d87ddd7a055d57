package fused

import (
	"slices"
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/nest"
	"github.com/volute-ml/volute/device/cpu/internal/vec"
)

// form says along which of a tile's axes a value varies. A register holds just
// those, densely.
type form uint8

const (
	alongCols form = 1 << iota
	alongRows
	scalar form = 0
	matrix      = alongRows | alongCols
)

// section says when a step runs.
type section int

const (
	lineStart  section = iota // before each run of tiles along the walk's fastest axis
	groupStart                // before a group of several tiles
	eachTile
	groupEnd
	sections
)

// slot is a place in a frame's table of addresses.
type slot int32

// step is one kernel over a tile.
type step struct {
	apply   vec.Map
	other   func(*frame) // if apply is nil
	dst     slot
	args    [3]slot
	form    form
	scalars uint8
}

// cursor follows an access from tile to tile.
type cursor struct {
	slot    slot
	base    unsafe.Pointer // nil for an Index
	offset  int            // in bytes, as are the strides, unless base is nil
	strides []int          // for each leg of the walk
}

// program is a loop's steps, bound to its operands.
type program struct {
	*loop
	steps     [sections][]step
	cursors   []cursor
	addresses []unsafe.Pointer // by slot, but for the registers
	registers map[slot]int     // their offsets in the scratch memory
	scratch   int              // bytes
	chains    *nest.Compiler   // nil without a chain
}

// frame is one worker's state in a program.
type frame struct {
	addresses []unsafe.Pointer
	counts    [matrix + 1]int // the elements of each form in this tile
	*program
	positions []int // by cursor
	worker    *nest.Worker
	_         [cacheLine]byte
}

func (p *program) newFrame(scratch *Scratch, worker int) *frame {
	// The spare capacity keeps the workers' tables on different cache lines.
	const spare = cacheLine / 8
	f := &frame{program: p, positions: make([]int, len(p.cursors), len(p.cursors)+spare)}
	f.addresses = append(slices.Grow(f.addresses, len(p.addresses)+spare), p.addresses...)
	if p.chains != nil {
		f.worker = p.chains.NewWorker()
	}
	block := scratch.block(worker, p.scratch)
	for s, offset := range p.registers {
		f.addresses[s] = unsafe.Add(block, offset)
	}
	return f
}

// calls returns those that run the tiles in [lo, hi), which are whole groups.
func (f *frame) calls(lo, hi int) []call {
	if f.tiles > 1 {
		return []call{callOf(func() { f.run(lo, hi) })}
	}
	f.seek(0)
	at := f.addresses
	var calls []call
	for _, s := range f.steps[eachTile] {
		if other := s.other; other != nil {
			calls = append(calls, callOf(func() { other(f) }))
			continue
		}
		calls = append(calls, call{s.apply, at[s.dst], at[s.args[0]], at[s.args[1]], at[s.args[2]], int32(f.counts[s.form]), s.scalars})
	}
	return calls
}

func (f *frame) run(lo, hi int) {
	line := f.line()
	for tile := lo; tile < hi; {
		f.seek(tile)
		rows, cols := f.counts[alongRows], f.counts[alongCols]
		if f.chain > 1 && tile%f.chain == 0 {
			f.executeOnGroup(groupStart, rows, cols)
			f.resize(rows, cols)
		}
		f.execute(f.steps[lineStart])
		at := tile % line.tiles
		end := min(line.tiles, at+hi-tile)
		tile += end - at
		for {
			f.execute(f.steps[eachTile])
			if at++; at == end {
				break
			}
			f.advance()
			if at == line.tiles-1 {
				f.resize(f.clip(line, at, rows, cols))
			}
		}
		if f.chain > 1 && tile%f.chain == 0 {
			f.executeOnGroup(groupEnd, rows, cols)
		}
	}
}

// executeOnGroup runs steps on the accumulators, which are as long as a whole
// tile on a reduced axis.
func (f *frame) executeOnGroup(s section, rows, cols int) {
	if f.reduces(f.rowAxis) {
		rows = f.rows
	}
	if f.reduces(f.colAxis) {
		cols = f.cols
	}
	f.resize(rows, cols)
	f.execute(f.steps[s])
}

func (f *frame) execute(steps []step) {
	at := f.addresses
	for i := range steps {
		if s := &steps[i]; s.apply != nil {
			s.apply(at[s.dst], at[s.args[0]], at[s.args[1]], at[s.args[2]], f.counts[s.form&matrix], vec.Scalars(s.scalars))
		} else {
			s.other(f)
		}
	}
}

func (f *frame) resize(rows, cols int) {
	f.counts[scalar], f.counts[alongCols], f.counts[alongRows], f.counts[matrix] = 1, cols, rows, rows*cols
}

// clip shortens a tile that hangs over the end of a leg.
func (f *frame) clip(l leg, at, rows, cols int) (int, int) {
	switch left := f.Shape[l.axis] - at*l.step; l.axis {
	case f.rowAxis:
		return min(rows, left), cols
	case f.colAxis:
		return rows, min(cols, left)
	default:
		return rows, cols
	}
}

func (f *frame) seek(tile int) {
	for i := range f.cursors {
		f.positions[i] = f.cursors[i].offset
	}
	rows, cols := f.rows, f.cols
	for d := len(f.walk) - 1; d >= 0; d-- {
		at := tile % f.walk[d].tiles
		tile /= f.walk[d].tiles
		rows, cols = f.clip(f.walk[d], at, rows, cols)
		for i := range f.cursors {
			f.positions[i] += at * f.cursors[i].strides[d]
		}
	}
	f.resize(rows, cols)
	for i := range f.cursors {
		f.point(i)
	}
}

// advance moves to the line's next tile.
func (f *frame) advance() {
	d := len(f.walk) - 1
	for i := range f.cursors {
		f.positions[i] += f.cursors[i].strides[d]
		f.point(i)
	}
}

func (f *frame) point(i int) {
	if c := &f.cursors[i]; c.base != nil {
		f.addresses[c.slot] = unsafe.Add(c.base, f.positions[i])
	}
}
