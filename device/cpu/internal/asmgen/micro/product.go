package main

import "fmt"

const (
	tileRows = 6
	unroll   = 4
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

const productFrame = 6 * word

// Its frame.
var (
	rowsLeft, height    = local(0), local(1)
	cursorA, cursorC    = local(2), local(3) // a row's byte offset, or its entry in a table
	runsEnd, aheadBytes = local(4), local(5)
)

// product writes micro.Product's kernel. It walks down the rows a tile at a
// time, with a tile's sums in registers.
type product struct {
	machine
	field    fieldFunc
	lanewise bool
}

func (p product) sum(row, v int) vec { return vec(row*p.panelVectors() + v) }
func (p product) factor(v int) vec   { return p.sum(tileRows, v) }
func (p product) temp() vec          { return p.sum(tileRows+1, 0) }

func writeProduct(lanewise bool) func(machine, fieldFunc) {
	return func(m machine, field fieldFunc) { product{m, field, lanewise}.write() }
}

func (p product) write() {
	p.setUp()
	p.label("tile")
	p.pickHeight()
	p.pointAtRows()
	p.load(count, p.field("Cols"))
	for width := 1; width < p.panelVectors(); width++ {
		p.branch(count, le, width*p.lanes(), fmt.Sprint("width", width))
	}
	for width := p.panelVectors(); width > 0; width-- {
		p.label(fmt.Sprint("width", width))
		p.tile(width)
	}
	p.label("done")
}

func (p product) setUp() {
	p.load(count, p.field("Cols"))
	p.andImm(count, p.lanes()-1)
	p.setTail(count)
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
	p.load(count, p.field("aheadStep"))
	p.store(aheadBytes, count)
	p.load(ahead, p.field("Ahead"))
}

// pickHeight takes six rows, but splits seven or eight more evenly: a tile of
// one or two rows waits on its loads.
func (p product) pickHeight() {
	p.load(count, rowsLeft)
	p.branch(count, le, 0, "done")
	p.move(nextRun, count)
	p.branch(count, le, tileRows, "picked")
	p.set(nextRun, tileRows)
	p.branch(count, gt, tileRows+2, "picked")
	p.set(nextRun, 4)
	p.label("picked")
	p.store(height, nextRun)
	p.sub(count, nextRun)
	p.store(rowsLeft, count)
}

// pointAtRows sets the row pointers. It takes the height in nextRun.
func (p product) pointAtRows() {
	const base, cursor, stride = nextB, offsetA, stepA
	eachRow := func(point func(row gpr)) {
		for row := gpr(1); row <= tileRows; row++ {
			point(row)
			if row < tileRows {
				p.branch(nextRun, eq, int(row), "pointed")
			}
		}
	}
	p.load(base, p.field("A"))
	p.load(cursor, cursorA)
	p.load(count, p.field("ARows"))
	p.branch(count, eq, 0, "strided")
	eachRow(func(row gpr) {
		loadBytes(p, row, at(cursor, 0))
		p.add(row, base)
		p.addImm(cursor, word)
	})
	p.jump("pointed")
	p.label("strided")
	loadBytes(p, stride, p.field("AStride"))
	eachRow(func(row gpr) {
		p.addressOf(row, addr{base: base, index: cursor})
		p.add(cursor, stride)
	})
	p.label("pointed")
	p.store(cursorA, cursor)
	loadBytes(p, stepA, p.field("AStep"))
	loadBytes(p, strideB, p.field("BStride"))
	p.load(nextB, p.field("B"))
	p.load(nextRun, p.field("Runs"))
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
	p.load(count, p.field("Cols"))
	p.branch(count, ne, width*p.lanes(), summed+"ragged")
	p.finish(summed+"whole", width, false)
	p.label(summed + "ragged")
	p.finish(summed+"ragged", width, true)
}

// sumRuns is the inner loop. A small tile spreads its steps over the sums of
// the rows that it lacks, to hide the FMA's latency.
func (p product) sumRuns(name string, rows, width int) {
	copies := 1
	for copies < unroll && copies*rows*width < busyUnits && 2*copies*rows <= tileRows {
		copies *= 2
	}
	p.label(name + "run")
	loadBytes(p, offsetA, at(nextRun, 0))
	p.load(count, p.field("Depth"))
	if !p.lanewise {
		p.addImm(count, 1-unroll)
		p.branch(count, le, 0, name+"rest")
		p.loopHead(name + "unrolled")
		for i := range unroll {
			if i < p.lanes()*p.panelVectors()/16 {
				p.prefetch(at(ahead, 0))
				p.addMem(ahead, aheadBytes)
			}
			p.step(i%copies*rows, rows, width)
		}
		p.countDown(count, unroll, name+"unrolled")
		p.label(name + "rest")
		p.addImm(count, unroll-1)
		p.branch(count, le, 0, name+"ran")
	}
	p.label(name + "single")
	p.step(0, rows, width)
	p.countDown(count, 1, name+"single")
	p.label(name + "ran")
	p.addImm(nextRun, word)
	p.branchMem(nextRun, ne, runsEnd, name+"run")
	for row := rows; row < copies*rows && !p.lanewise; row++ {
		for v := range width {
			p.addVec(p.sum(row%rows, v), p.sum(row%rows, v), p.sum(row, v))
		}
	}
}

// step adds one row of B, times each row's element of A, to the sums from
// firstSum on.
func (p product) step(firstSum, rows, width int) {
	for v := range width {
		p.loadVec(p.factor(v), at(nextB, vectorBytes(p, v)))
	}
	for row := range rows {
		a := addr{base: gpr(1 + row), index: offsetA}
		if !p.lanewise {
			p.broadcast(p.temp(), a)
		}
		for v := range width {
			if p.lanewise {
				p.loadVec(p.temp(), a.plus(vectorBytes(p, v)))
			}
			p.fma(p.sum(firstSum+row, v), p.temp(), p.factor(v))
		}
	}
	p.add(offsetA, stepA)
	p.add(nextB, strideB)
}

// The registers of the epilogue, which has no more use for the row pointers.
const (
	outC gpr = 1 + iota
	outBias
	outAdd
	outReLU
	outTable
	outCursor
	outStride
	outOffset
	outRows
)

// finish applies the epilogue to the tile and stores it.
func (p product) finish(name string, width int, ragged bool) {
	p.load(outC, p.field("C"))
	p.load(outBias, p.field("Bias"))
	p.load(outAdd, p.field("Add"))
	p.loadBool(outReLU, p.field("ReLU"))
	p.load(outTable, p.field("CRows"))
	p.load(outCursor, cursorC)
	loadBytes(p, outStride, p.field("CStride"))
	p.load(outRows, height)
	p.branch(outBias, eq, 0, name+"rows")
	for v := range width {
		loadPart(p, p.factor(v), at(outBias, vectorBytes(p, v)), ragged && v == width-1)
	}
	p.label(name + "rows")
	for row := range tileRows {
		p.finishRow(fmt.Sprint(name, row), row, width, ragged)
		if row < tileRows-1 {
			p.branch(outRows, eq, row+1, name+"stored")
		}
	}
	p.label(name + "stored")
	p.store(cursorC, outCursor)
	p.jump("tile")
}

func (p product) finishRow(name string, row, width int, ragged bool) {
	unless := func(r gpr, part string, do func(v int, sum vec)) {
		p.branch(r, eq, 0, name+part)
		for v := range width {
			do(v, p.sum(row, v))
		}
		p.label(name + part)
	}
	place := func(base gpr, v int) addr { return addr{base: base, index: outOffset, disp: vectorBytes(p, v)} }

	p.move(outOffset, outCursor)
	p.add(outCursor, outStride)
	p.branch(outTable, eq, 0, name+"placed")
	p.addressOf(outCursor, at(outOffset, word))
	loadBytes(p, outOffset, at(outOffset, 0))
	p.label(name + "placed")
	unless(outBias, "biased", func(v int, sum vec) { p.addVec(sum, sum, p.factor(v)) })
	unless(outAdd, "added", func(v int, sum vec) {
		loadPart(p, p.temp(), place(outAdd, v), ragged && v == width-1)
		p.addVec(sum, sum, p.temp())
	})
	unless(outReLU, "rectified", func(v int, sum vec) {
		if v == 0 {
			p.zero(p.temp())
		}
		p.rectify(sum, p.temp())
	})
	for v := range width {
		storePart(p, place(outC, v), p.sum(row, v), ragged && v == width-1)
	}
}
