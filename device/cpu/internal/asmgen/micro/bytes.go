package main

import "fmt"

// byteUnit is the instructions of the kernels on bytes.
type byteUnit interface {
	// stepBytes is how many products dot adds to each lane.
	stepBytes() int
	// beginDots gives spare what broadcastLevels may need there. Dot may overwrite it otherwise.
	beginDots(spare vec)
	loadWeights(v vec, a addr)
	broadcastLevels(v vec, a addr, spare vec)
	dot(sum, levels, weights, spare vec)
	// mulAddLanes multiplies numbers of 16 bits at most. It may overwrite levels.
	mulAddLanes(sum, levels, weights vec)

	loadSignedBytes(v vec, a addr) // one to a lane
	mulInts(v, x, y vec)
	subInts(v, x vec)
	maxInts(v, x vec)
	toFloats(v vec)
	// roundToInts keeps the sign of what is too large. It may overwrite temp.
	roundToInts(values []vec, temp vec)
	// beginLevels gives order, and whatever else, what storeLevels needs for so many bytes.
	beginLevels(order vec, mask addr)
	// storeLevels adds the 16-bit zero points to a row's integers, clamps them to bytes
	// and stores count of them at to. It may overwrite the row and to.
	storeLevels(to, count gpr, row []vec, zeros, order vec)

	// loadTable prepares lookUp, which replaces a vector of bytes. Both use any vector register.
	loadTable(table gpr, mask addr)
	lookUp(dst, src addr, table gpr)
}

// The values of micro.ByteForm.
const (
	denseForm = iota
	lanewiseForm
	maximaForm
)

// The registers of a product of bytes, after the six row pointers. None is the
// thirteenth, since the kernel reads globals.
const (
	byteOffset gpr = tileRows + 1 + iota
	byteAhead
	byteWeights
	byteRows
	byteCount
	byteRun
)

// Its frame is that of a product.
var aheadCursor = tileAhead

// byteProduct writes micro.ByteProduct's kernel for one width of a tile, in vectors.
type byteProduct struct {
	product
	width int
}

func writeByteProduct(m machine, field fieldFunc) {
	p := product{machine: m, field: field}
	copyWord := func(to addr, from string) {
		p.load(byteCount, field(from))
		p.store(to, byteCount)
	}
	copyWord(rowsLeft, "Rows")
	copyWord(cursorA, "ARows")
	copyWord(aheadCursor, "Ahead")
	copyWord(field("nextC"), "C")
	copyWord(field("nextResidual"), "Residual")
	copyWord(field("nextRowSum"), "RowSums")
	p.load(byteCount, field("Runs").length())
	p.shift(byteCount, 3)
	p.addMem(byteCount, field("Runs"))
	p.store(runsEnd, byteCount)
	p.load(byteCount, field("Cols"))
	for width := 1; width < p.panelVectors(); width++ {
		p.branch(byteCount, le, width*p.lanes(), byteProduct{p, width}.name("start"))
	}
	for width := p.panelVectors(); width > 0; width-- {
		byteProduct{p, width}.write()
	}
	p.label("done")
}

func (p byteProduct) name(parts ...any) string {
	return fmt.Sprint("width", p.width, fmt.Sprint(parts...))
}

func (p byteProduct) row(row int) (sums []vec) {
	for v := range p.width {
		sums = append(sums, p.sum(row, v))
	}
	return sums
}

func (p byteProduct) sums() (all []vec) {
	for row := range tileRows {
		all = append(all, p.row(row)...)
	}
	return all
}

func (p byteProduct) spare() vec { return p.temp() + 1 }

// ifGiven writes a body that runs unless a pointer is nil, with that in a register.
func (p byteProduct) ifGiven(field string, pointer gpr, body func()) {
	p.load(pointer, p.field(field))
	p.branch(pointer, eq, 0, p.name("no", field))
	body()
	p.label(p.name("no", field))
}

// eachRow visits the rows that the tile has.
func (p byteProduct) eachRow(done string, visit func(row int)) {
	for row := range tileRows {
		visit(row)
		if row < tileRows-1 {
			p.branch(byteRows, eq, row+1, done)
		}
	}
	p.label(done)
}

func (p byteProduct) write() {
	p.label(p.name("start"))
	p.computeStarts()
	p.label(p.name("tile"))
	p.pickHeight(p.name("picked"))
	p.load(byteRows, height)
	p.load(byteCount, cursorA)
	p.eachRow(p.name("pointed"), func(row int) {
		p.load(gpr(1+row), at(byteCount, 0))
		p.addMem(gpr(1+row), p.field("A"))
		p.addImm(byteCount, word)
	})
	p.store(cursorA, byteCount)
	for v := range p.width {
		p.loadVec(p.sum(0, v), p.field("starts").plus(vectorBytes(p, v)))
		for row := 1; row < tileRows; row++ {
			p.moveVec(p.sum(row, v), p.sum(0, v))
		}
	}
	p.load(byteWeights, p.field("B"))
	p.load(byteRun, p.field("Runs"))
	p.load(byteAhead, aheadCursor)
	p.load(byteCount, p.field("Form"))
	p.branch(byteCount, eq, lanewiseForm, p.name("form", lanewiseForm))
	p.branch(byteCount, eq, maximaForm, p.name("form", maximaForm))
	p.beginDots(p.spare())
	for form, run := range []func(name string, rows int){p.denseRun, p.lanewiseRun, p.maximaRun} {
		p.label(p.name("form", form))
		p.sumRuns(p.name("form", form, "rows"), run)
	}
	p.label(p.name("summed"))
	p.store(aheadCursor, byteAhead)
	p.finish()
}

// computeStarts finds what each column's sums start from.
func (p byteProduct) computeStarts() {
	for _, sum := range p.row(0) {
		p.zero(sum)
	}
	p.ifGiven("ColumnSums", byteCount, func() {
		p.broadcast(p.temp(), p.field("sumFactor"))
		for v, sum := range p.row(0) {
			p.loadVec(sum, at(byteCount, vectorBytes(p, v)))
			p.mulInts(sum, sum, p.temp())
		}
	})
	p.ifGiven("Start", byteCount, func() {
		for v, sum := range p.row(0) {
			p.loadVec(p.temp(), at(byteCount, vectorBytes(p, v)))
			p.addInts(sum, p.temp())
		}
	})
	for v, sum := range p.row(0) {
		p.storeVec(p.field("starts").plus(vectorBytes(p, v)), sum)
	}
}

// sumRuns writes the loop over the runs for each height.
func (p byteProduct) sumRuns(prefix string, run func(name string, rows int)) {
	for rows := tileRows; rows > 0; rows-- {
		name := fmt.Sprint(prefix, rows)
		if rows > 1 {
			p.branch(byteRows, ne, rows, name+"other")
		}
		p.label(name)
		p.load(byteOffset, at(byteRun, 0))
		run(name, rows)
		p.addImm(byteRun, word)
		p.branchMem(byteRun, ne, runsEnd, name)
		p.jump(p.name("summed"))
		if rows > 1 {
			p.label(name + "other")
		}
	}
}

func levelsAt(row int) addr { return addr{base: gpr(1 + row), index: byteOffset} }

func (p byteProduct) denseRun(name string, rows int) {
	vector := p.lanes() * p.stepBytes()
	p.load(byteCount, p.field("Steps"))
	p.loopHead(name + "step")
	for v := range p.width {
		p.loadWeights(p.factor(v), at(byteWeights, v*vector))
	}
	p.prefetch(at(byteAhead, 0))
	p.addMem(byteAhead, p.field("AheadStep"))
	for row := range rows {
		p.broadcastLevels(p.temp(), levelsAt(row), p.spare())
		for v, sum := range p.row(row) {
			p.dot(sum, p.temp(), p.factor(v), p.spare())
		}
	}
	p.addImm(byteOffset, float) // a step's levels fill one lane
	p.addImm(byteWeights, p.width*vector)
	p.countDown(byteCount, 1, name+"step")
}

func (p byteProduct) lanewiseRun(_ string, rows int) {
	for v := range p.width {
		p.loadVec(p.factor(v), at(byteWeights, vectorBytes(p, v)))
	}
	p.addImm(byteWeights, vectorBytes(p, p.width))
	p.eachLevels(rows, func(sum vec, v int) { p.mulAddLanes(sum, p.temp(), p.factor(v)) })
}

func (p byteProduct) maximaRun(_ string, rows int) {
	p.eachLevels(rows, func(sum vec, _ int) { p.maxInts(sum, p.temp()) })
}

// eachLevels loads into temp a level for each lane of each sum.
func (p byteProduct) eachLevels(rows int, use func(sum vec, v int)) {
	for row := range rows {
		for v, sum := range p.row(row) {
			p.loadBytes(p.temp(), levelsAt(row).plus(v*p.lanes()))
			use(sum, v)
		}
	}
}

// The registers of the epilogue, in place of the row pointers.
const (
	cursor gpr = 1 + iota
	rowStride
	target
	columnCount
)

// walk visits the tile's rows in a matrix, with cursor at each. It moves the matrix's
// field on past them.
func (p byteProduct) walk(done, matrix, stride string, visit func(row int)) {
	p.load(cursor, p.field(matrix))
	p.load(rowStride, p.field(stride))
	p.eachRow(done, func(row int) {
		visit(row)
		p.add(cursor, rowStride)
	})
	p.store(p.field(matrix), cursor)
}

// eachColumn loads a vector along the columns into temp for each of their sums.
func (p byteProduct) eachColumn(vector gpr, apply func(sum vec)) {
	for v := range p.width {
		p.loadVec(p.temp(), at(vector, vectorBytes(p, v)))
		for row := range tileRows {
			apply(p.sum(row, v))
		}
	}
}

func (p byteProduct) finish() {
	p.ifGiven("FilterZero", cursor, p.subtractZeros)
	p.ifGiven("Scale", cursor, func() {
		p.eachColumn(cursor, func(sum vec) {
			p.toFloats(sum)
			p.mulVec(sum, sum, p.temp())
		})
		p.ifGiven("Bias", cursor, func() {
			p.eachColumn(cursor, func(sum vec) { p.addVec(sum, sum, p.temp()) })
		})
		p.ifGiven("Residual", cursor, p.addResidual)
		applyRectifier(p, p.name("rectified"), p.field("Rectifier"), cursor, p.sums(), p.factor(0), p.temp())
		p.load(cursor, p.field("CSize"))
		p.branch(cursor, ne, 1, p.name("words"))
		p.roundToInts(p.sums(), p.temp())
	})
	p.load(cursor, p.field("CSize"))
	p.branch(cursor, ne, 1, p.name("words"))
	zeros, order := p.factor(0), p.factor(1)
	p.broadcast(zeros, p.field("zeros"))
	p.beginLevels(order, p.field("mask"))
	p.load(columnCount, p.field("Cols"))
	p.walk(p.name("storedLevels"), "nextC", "CStride", func(row int) {
		p.move(target, cursor)
		p.storeLevels(target, columnCount, p.row(row), zeros, order)
	})
	p.jump(p.name("tile"))

	p.label(p.name("words"))
	p.setTailOf("Cols")
	p.eitherWidth(p.name("stored"), p.width, func(name string, tail int) {
		p.walk(name, "nextC", "CStride", func(row int) {
			for v, sum := range p.row(row) {
				storePart(p, at(cursor, vectorBytes(p, v)), sum, v == tail)
			}
		})
	})
	p.jump(p.name("tile"))
}

// subtractZeros takes each row's sum, times the filter's zero points, from the sums.
func (p byteProduct) subtractZeros() {
	for v := range p.width {
		p.loadSignedBytes(p.factor(v), at(cursor, v*p.lanes()))
	}
	p.walk(p.name("centered"), "nextRowSum", "rowSumStride", func(row int) {
		p.broadcast(p.spare(), at(cursor, 0))
		for v, sum := range p.row(row) {
			p.mulInts(p.temp(), p.spare(), p.factor(v))
			p.subInts(sum, p.temp())
		}
	})
}

func (p byteProduct) addResidual() {
	scale := p.factor(0)
	add := func(done string, load func(v int)) {
		p.walk(p.name(done), "nextResidual", "ResidualStride", func(row int) {
			for v, sum := range p.row(row) {
				load(v)
				p.mulVec(p.temp(), p.temp(), scale)
				p.addVec(sum, sum, p.temp())
			}
		})
	}
	p.broadcast(scale, p.field("ResidualScale"))
	p.load(cursor, p.field("ResidualSize"))
	p.branch(cursor, ne, 1, p.name("floatResidual"))
	add("addedLevels", func(v int) {
		p.loadBytes(p.temp(), at(cursor, v*p.lanes()))
		p.toFloats(p.temp())
	})
	p.jump(p.name("added"))
	p.label(p.name("floatResidual"))
	add("addedFloats", func(v int) { p.loadVec(p.temp(), at(cursor, vectorBytes(p, v))) })
	p.label(p.name("added"))
}

// writeLookup writes micro.ByteLookup's kernel. A row's last vector overlaps the one before.
func writeLookup(m machine, field fieldFunc) {
	const dst, src, table, rows, column gpr = 1, 2, 3, 4, 5
	replace := func() { m.lookUp(addr{base: dst, index: column}, addr{base: src, index: column}, table) }
	m.load(dst, field("Dst"))
	m.load(src, field("Src"))
	m.load(table, field("Table"))
	m.load(rows, field("Rows"))
	m.loadTable(table, field("mask"))
	m.label("row")
	m.set(column, 0)
	m.jump("test")
	m.loopHead("vector")
	replace()
	m.addImm(column, vectorBytes(m, 1))
	m.label("test")
	m.branchMem(column, lt, field("last"), "vector")
	m.load(column, field("last"))
	replace()
	m.addMem(dst, field("DstStride"))
	m.addMem(src, field("Cols"))
	m.countDown(rows, 1, "row")
}
