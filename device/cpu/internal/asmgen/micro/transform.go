package main

import (
	"fmt"
	"log"
	"math"
	"slices"
)

// The registers of a transform.
const (
	spare gpr = 1 + iota
	tileSrc
	tileDst
	srcRow
	srcCol
	dstRow
	dstCol
	walkLine
	walk
	channel // its byte offset
	half    // the tile between the two products, aligned in the frame
	colsLeft
	addGap // from Dst to Add, or 0
)

// Its frame, before the half-transformed tile.
var tilesLeft, wholeBytes = local(0), local(1)

// Its vector registers, after the six inputs.
const (
	even vec = 6 + iota
	odd
	combined
	firstConstant
)

const widestVector = 64

// transformer writes one of the kernels of micro.Kernels.Transform.
type transformer struct {
	machine
	transform
	field     fieldFunc
	constants []float32
	tail      bool // the vector being written is the last, and partial
}

func (t *transformer) write() {
	t.loadConstants()
	t.setUp()
	t.label("tile")
	t.set(channel, 0)
	t.label("vector")
	t.branchMem(channel, ge, wholeBytes, "tail")
	t.vector()
	t.addImm(channel, vectorBytes(t, 1))
	t.jump("vector")
	t.label("tail")
	if t.final {
		loadBytes(t, spare, t.field("Channels"))
		t.sub(spare, channel)
		t.branch(spare, eq, 0, "next")
		t.tail = true
		t.vector()
		t.label("next")
	}
	loadBytes(t, spare, t.field("SrcTile"))
	t.add(tileSrc, spare)
	loadBytes(t, spare, t.field("DstTile"))
	t.add(tileDst, spare)
	t.addImm(colsLeft, -len(t.matrix))
	t.load(spare, tilesLeft)
	t.addImm(spare, -1)
	t.store(tilesLeft, spare)
	t.branch(spare, gt, 0, "tile")
}

// vector transforms one vector of channels.
func (t *transformer) vector() {
	if !t.flat {
		t.columns()
		t.rows()
		return
	}
	t.addressOf(walk, addr{base: tileSrc, index: channel})
	t.gather(srcCol)
	t.addressOf(walkLine, addr{base: tileDst, index: channel})
	t.row(t.local("stored"))
}

// local makes a label differ between the two kinds of vector.
func (t *transformer) local(name string) string {
	if t.tail {
		return name + "Tail"
	}
	return name
}

func (t *transformer) loadConstants() {
	for _, x := range slices.Concat(t.matrix...) {
		if c := rounded(math.Abs(x)); c != 0 && c != 1 && !slices.Contains(t.constants, c) {
			t.splat(firstConstant+vec(len(t.constants)), math.Float32bits(c))
			t.constants = append(t.constants, c)
		}
	}
	if int(firstConstant)+len(t.constants) > t.registers() {
		log.Fatalf("%s: too many constants", t.name)
	}
}

func (t *transformer) setUp() {
	t.load(tileSrc, t.field("Src"))
	t.load(tileDst, t.field("Dst"))
	loadBytes(t, srcRow, t.field("SrcRow"))
	loadBytes(t, srcCol, t.field("SrcCol"))
	loadBytes(t, dstRow, t.field("DstRow"))
	loadBytes(t, dstCol, t.field("DstCol"))
	t.load(colsLeft, t.field("Cols"))
	t.load(spare, t.field("Count"))
	t.store(tilesLeft, spare)
	loadBytes(t, spare, t.field("Channels"))
	t.andImm(spare, -vectorBytes(t, 1))
	t.store(wholeBytes, spare)
	if t.final {
		t.load(spare, t.field("Channels"))
		t.andImm(spare, t.lanes()-1)
		t.setTail(spare)
	}
	t.addressOf(half, local(2).plus(widestVector-1))
	t.andImm(half, -widestVector)
	t.load(addGap, t.field("Add"))
	t.branch(addGap, eq, 0, "ready")
	t.sub(addGap, tileDst)
	t.label("ready")
}

func (t *transformer) halfAt(row, col int) addr {
	return at(half, vectorBytes(t, row*len(t.matrix[0])+col))
}

// gather loads the inputs from walk on.
func (t *transformer) gather(stride gpr) {
	for i := range t.matrix[0] {
		t.loadVec(vec(i), at(walk, 0))
		t.add(walk, stride)
	}
}

// columns computes M·X.
func (t *transformer) columns() {
	t.addressOf(walkLine, addr{base: tileSrc, index: channel})
	for col := range t.matrix[0] {
		t.move(walk, walkLine)
		t.gather(srcRow)
		t.apply(func(row int, v vec) { t.storeVec(t.halfAt(row, col), v) })
		t.add(walkLine, srcCol)
	}
}

// rows multiplies that by Mᵀ.
func (t *transformer) rows() {
	t.addressOf(walkLine, addr{base: tileDst, index: channel})
	for row := range t.matrix {
		for col := range t.matrix[0] {
			t.loadVec(vec(col), t.halfAt(row, col))
		}
		t.row(t.local(fmt.Sprint("row", row)))
		t.add(walkLine, dstRow)
		if t.final {
			t.load(spare, t.field("Rows"))
			t.branch(spare, le, row+1, t.local("stored"))
		}
	}
	t.label(t.local("stored"))
}

// row transforms the inputs into the row at walkLine, and ends in the label done.
func (t *transformer) row(done string) {
	t.move(walk, walkLine)
	t.apply(func(col int, v vec) {
		if t.final {
			t.branch(colsLeft, le, col, done)
			t.finish(fmt.Sprint(done, "col", col), v)
		}
		storePart(t, at(walk, 0), v, t.tail)
		t.add(walk, dstCol)
	})
	t.label(done)
}

func (t *transformer) finish(name string, v vec) {
	t.load(spare, t.field("Bias"))
	t.branch(spare, eq, 0, name+"biased")
	loadPart(t, odd, addr{base: spare, index: channel}, t.tail)
	t.addVec(v, v, odd)
	t.label(name + "biased")
	t.branch(addGap, eq, 0, name+"added")
	loadPart(t, odd, addr{base: walk, index: addGap}, t.tail)
	t.addVec(v, v, odd)
	t.label(name + "added")
	applyRectifier(t, name+"rectified", t.field("Rectifier"), spare, []vec{v}, odd, combined)
}

// apply multiplies the inputs by the matrix and yields the results in order. The
// rows of opposite points differ only in signs, and share their work.
func (t *transformer) apply(yield func(row int, v vec)) {
	for i := 0; i < len(t.matrix); i++ {
		same, opposite, paired := t.pair(i)
		if !paired {
			t.combine(even, t.matrix[i])
			yield(i, even)
			continue
		}
		t.combine(even, same)
		t.combine(odd, opposite)
		t.addVec(combined, even, odd)
		yield(i, combined)
		t.subVec(combined, even, odd)
		i++
		yield(i, combined)
	}
}

// pair splits row i into the parts that the next row repeats and negates.
func (t *transformer) pair(i int) (same, opposite []float64, ok bool) {
	if i+1 == len(t.matrix) || t.final {
		return nil, nil, false
	}
	for j, x := range t.matrix[i] {
		y := t.matrix[i+1][j]
		if rounded(math.Abs(x)) != rounded(math.Abs(y)) {
			return nil, nil, false
		}
		same, opposite = append(same, (x+y)/2), append(opposite, (x-y)/2)
	}
	return same, opposite, true
}

// combine sets v to a weighted sum of the inputs.
func (t *transformer) combine(v vec, weights []float64) {
	constant := func(w float32) vec { return firstConstant + vec(slices.Index(t.constants, max(w, -w))) }
	first := slices.IndexFunc(weights, func(w float64) bool { return rounded(w) == 1 })
	if first >= 0 {
		t.moveVec(v, vec(first))
	} else if first = slices.IndexFunc(weights, func(w float64) bool { return rounded(w) > 0 }); first >= 0 {
		t.mulVec(v, vec(first), constant(rounded(weights[first])))
	} else {
		t.zero(v)
	}
	for j, weight := range weights {
		switch w := rounded(weight); {
		case j == first || w == 0:
		case w == 1:
			t.addVec(v, v, vec(j))
		case w == -1:
			t.subVec(v, v, vec(j))
		case w > 0:
			t.fma(v, vec(j), constant(w))
		default:
			t.fms(v, vec(j), constant(w))
		}
	}
}
