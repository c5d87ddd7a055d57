package main

import "fmt"

const (
	tileRows  = 6
	unroll    = 4
	cacheLine = 64
	// busyUnits is the number of independent sums that keeps two FMA units with
	// a latency of four cycles busy.
	busyUnits = 8
)

// The registers of a product's inner loop, after the six row pointers.
const (
	offsetA gpr = tileRows + 1 + iota
	stepA
	nextB
	strideB
	count
	nextRun
	ahead
)

const productFrame = 7 * word

// Its frame.
var (
	rowsLeft, height   = local(0), local(1)
	cursorA, cursorC   = local(2), local(3) // a row's byte offset, or its entry in a table
	runsEnd, tileAhead = local(4), local(5)
	pairStride         = local(6)
)

// product writes micro.Product's kernel. It walks down the rows a tile at a
// time, with a tile's sums in registers.
type product struct {
	machine
	field fieldFunc
	form
}

// form is how a product fills the lanes of its vectors.
type form int

const (
	columns  form = iota // with columns, which share an element of A
	lanewise             // with columns, each with its own element of A
	panels               // as lanewise, but all share an element of B
	dots                 // with steps of the depth: a vector is one column
	pairs                // as columns, with two steps of the depth in a lane, as bfloat16
)

func (p product) sum(row, v int) vec { return vec(row*p.panelVectors() + v) }
func (p product) factor(v int) vec   { return p.sum(tileRows, v) }
func (p product) temp() vec          { return p.sum(tileRows+1, 0) }

func writeProduct(f form) func(machine, fieldFunc) {
	return func(m machine, field fieldFunc) { product{m, field, f}.write() }
}

func (p product) write() {
	p.setUp()
	p.label("tile")
	p.pickHeight("picked")
	if p.form == columns || p.form == pairs {
		p.prefetchResult()
	}
	p.pointAtRows()
	if p.form == panels {
		p.tile(p.panelVectors())
		p.label("done")
		return
	}
	p.load(count, p.field("Cols"))
	for width := 1; width < p.panelVectors(); width++ {
		p.branch(count, le, width*p.columnsPerVector(), fmt.Sprint("width", width))
	}
	for width := p.panelVectors(); width > 0; width-- {
		p.label(fmt.Sprint("width", width))
		p.tile(width)
	}
	p.label("done")
}

func (p product) columnsPerVector() int {
	if p.form == dots {
		return 1
	}
	return p.lanes()
}

// setTailOf sets the tail to what a field leaves over from whole vectors.
func (p product) setTailOf(field string) {
	p.load(count, p.field(field))
	p.andImm(count, p.lanes()-1)
	p.setTail(count)
}

func (p product) setUp() {
	p.setTailOf("Cols")
	p.load(count, p.field("Rows"))
	p.store(rowsLeft, count)
	p.load(count, p.field("ARows"))
	p.store(cursorA, count)
	p.load(count, p.field("CRows"))
	p.store(cursorC, count)
	p.load(count, p.field("Runs").length())
	p.shift(count, 3)
	p.addMem(count, p.field("Runs"))
	p.store(runsEnd, count)
	p.load(count, p.field("ahead"))
	p.store(tileAhead, count)
	if p.form == pairs {
		p.machine.(bfloatUnit).beginPairs(count)
		loadBytes(p, count, p.field("BStride"))
		p.store(pairStride, count)
	}
}

// pickHeight takes six rows, but splits seven or eight more evenly: a tile of
// one or two rows waits on its loads.
func (p product) pickHeight(picked string) {
	p.load(count, rowsLeft)
	p.branch(count, le, 0, "done")
	p.move(nextRun, count)
	p.branch(count, le, tileRows, picked)
	p.set(nextRun, tileRows)
	p.branch(count, gt, tileRows+2, picked)
	p.set(nextRun, 4)
	p.label(picked)
	p.store(height, nextRun)
	p.sub(count, nextRun)
	p.store(rowsLeft, count)
}

// prefetchResult fetches the tile's place in a plain matrix, if there is time for it
// to arrive.
func (p product) prefetchResult() {
	const row, stride, worthwhile = offsetA, stepA, 64
	p.load(count, p.field("CRows"))
	p.branch(count, ne, 0, "fetched")
	p.load(count, p.field("Depth"))
	p.branch(count, lt, worthwhile, "fetched")
	p.load(row, p.field("C"))
	p.addMem(row, cursorC)
	loadBytes(p, stride, p.field("CStride"))
	p.move(count, nextRun)
	p.label("fetch")
	size := vectorBytes(p, p.panelVectors())
	for offset := 0; offset <= size; offset += cacheLine {
		p.prefetch(at(row, min(offset, size-1)))
	}
	p.add(row, stride)
	p.countDown(count, 1, "fetch")
	p.label("fetched")
}

// locateRows sets the first registers to the byte offsets of the tile's rows, plus
// base unless that is 0. They come from a table or a stride, at a cursor that is kept
// in the frame.
func (p product) locateRows(done string, rows, cursor, step, base gpr, table, stride, saved addr) {
	eachRow := func(locate func(row gpr)) {
		for row := gpr(1); row <= tileRows; row++ {
			if locate(row); base != 0 {
				p.add(row, base)
			}
			if row < tileRows {
				p.branch(rows, eq, int(row), done)
			}
		}
	}
	p.load(cursor, saved)
	p.load(step, table)
	p.branch(step, eq, 0, done+"Strided")
	eachRow(func(row gpr) {
		loadBytes(p, row, at(cursor, 0))
		p.addImm(cursor, word)
	})
	p.jump(done)
	p.label(done + "Strided")
	loadBytes(p, step, stride)
	eachRow(func(row gpr) {
		p.move(row, cursor)
		p.add(cursor, step)
	})
	p.label(done)
	p.store(saved, cursor)
}

// pointAtRows sets the registers of the inner loop. It takes the height in nextRun.
func (p product) pointAtRows() {
	p.load(nextB, p.field("A"))
	p.locateRows("pointed", nextRun, offsetA, stepA, nextB, p.field("ARows"), p.field("AStride"), cursorA)
	loadBytes(p, stepA, p.field("AStep"))
	loadBytes(p, strideB, p.field("BStride"))
	p.load(nextB, p.field("B"))
	p.load(nextRun, p.field("Runs"))
	p.load(ahead, tileAhead)
	p.move(count, ahead)
	p.addMem(count, p.field("aheadTile"))
	p.store(tileAhead, count)
}

// tile sums and stores a tile that is width vectors wide.
func (p product) tile(width int) {
	name := func(rows int) string { return fmt.Sprintf("tile%dx%d", rows, width) }
	summed := fmt.Sprint("summed", width)
	for row := range tileRows {
		for v := range width {
			p.zero(p.sum(row, v))
		}
	}
	if p.form == dots {
		p.setTailOf("Depth")
	}
	p.load(count, height)
	p.branch(count, eq, tileRows, name(tileRows))
	for rows := tileRows - 1; rows > 1; rows-- {
		p.branch(count, eq, rows, name(rows))
	}
	for rows := 1; rows <= tileRows; rows++ {
		p.label(name(rows))
		p.sumRuns(name(rows), rows, width)
		p.jump(summed)
	}
	p.label(summed)
	if p.form == dots {
		p.sumLanes(width)
		width = 1
	}
	p.finish(summed, width)
}

// sumRuns is the inner loop.
func (p product) sumRuns(name string, rows, width int) {
	// A small tile spreads its steps over the sums of the rows that it lacks, to
	// hide the FMA's latency.
	copies := 1
	for p.form == columns && copies < unroll && copies*rows*width < busyUnits && 2*copies*rows <= tileRows {
		copies *= 2
	}
	p.label(name + "run")
	loadBytes(p, offsetA, at(nextRun, 0))
	p.load(count, p.field("Depth"))
	switch p.form {
	case columns:
		p.whileAtLeast(unroll, name, func() {
			for i := range unroll {
				if i < vectorBytes(p, p.panelVectors())/cacheLine {
					p.prefetch(at(ahead, 0))
					p.addMem(ahead, p.field("aheadStep"))
				}
				p.step(i%copies*rows, rows, width, false)
			}
		})
	case dots:
		p.whileAtLeast(p.lanes(), name, func() { p.step(0, rows, width, false) })
	case pairs:
		p.whileAtLeast(2, name, func() {
			p.prefetch(at(ahead, 0))
			p.addMem(ahead, p.field("aheadStep"))
			p.pairStep(rows, width, false)
		})
	}
	p.label(name + "single")
	switch p.form {
	case dots:
		p.step(0, rows, width, true)
	case pairs:
		p.pairStep(rows, width, true)
	default:
		p.step(0, rows, width, false)
		p.countDown(count, 1, name+"single")
	}
	p.label(name + "ran")
	p.addImm(nextRun, word)
	p.branchMem(nextRun, ne, runsEnd, name+"run")
	for row := rows; row < copies*rows; row++ {
		for v := range width {
			p.addVec(p.sum(row%rows, v), p.sum(row%rows, v), p.sum(row, v))
		}
	}
}

// whileAtLeast repeats a body that takes n from count. It ends the run if nothing
// is left.
func (p product) whileAtLeast(n int, name string, body func()) {
	p.addImm(count, 1-n)
	p.branch(count, le, 0, name+"rest")
	p.loopHead(name + "many")
	body()
	p.countDown(count, n, name+"many")
	p.label(name + "rest")
	p.addImm(count, n-1)
	p.branch(count, le, 0, name+"ran")
}

// step adds one row of B, times each row's part of A, to the sums from firstSum on.
func (p product) step(firstSum, rows, width int, tail bool) {
	factor := p.factor
	if p.form == panels {
		p.broadcast(p.factor(0), at(nextB, 0))
		factor = func(int) vec { return p.factor(0) }
	} else {
		for v := range width {
			p.loadVec(p.factor(v), at(nextB, vectorBytes(p, v)))
		}
	}
	for row := range rows {
		a := addr{base: gpr(1 + row), index: offsetA}
		for v := range width {
			switch {
			case p.form == lanewise || p.form == panels:
				p.loadVec(p.temp(), a.plus(vectorBytes(p, v)))
			case v == 0 && p.form == dots:
				loadPart(p, p.temp(), a, tail)
			case v == 0:
				p.broadcast(p.temp(), a)
			}
			p.fma(p.sum(firstSum+row, v), p.temp(), factor(v))
		}
	}
	p.add(offsetA, stepA)
	p.add(nextB, strideB)
}

// sumLanes turns each row's vectors into the lanes of its first.
func (p product) sumLanes(width int) {
	for row := range tileRows {
		var sums []vec
		for v := range width {
			sums = append(sums, p.sum(row, v))
		}
		p.sumAcross(sums, p.temp())
	}
	p.setTailOf("Cols")
}

// writeSpin writes the kernel of micro.Kernels.Spin.
func writeSpin(m machine, field fieldFunc) {
	sums := vec(tileRows * m.panelVectors())
	for v := range sums + 1 {
		m.zero(v)
	}
	m.load(count, field("Depth"))
	m.loopHead("step")
	for v := range sums {
		m.fma(v, sums, sums)
	}
	m.countDown(count, 1, "step")
}
