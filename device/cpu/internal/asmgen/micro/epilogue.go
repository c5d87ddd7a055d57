package main

import "fmt"

// The registers of a product's epilogue. The row pointers make way for the byte
// offsets of the result's rows.
const (
	outRows gpr = tileRows + 1 + iota
	outCursor
	outBase
)

// finish applies the epilogue to a tile and stores it.
func (p product) finish(name string, width int) {
	p.load(outRows, height)
	p.locateRows(name+"located", outRows, outCursor, outBase, 0, p.field("CRows"), p.field("CStride"), cursorC)
	p.eitherWidth(name+"added", width, func(name string, tail int) { p.addOperands(name, width, tail) })
	var sums []vec
	for row := range tileRows {
		for v := range width {
			sums = append(sums, p.sum(row, v))
		}
	}
	applyRectifier(p, name+"rectified", p.field("Rectifier"), count, sums, p.factor(0), p.temp())
	p.load(outBase, p.field("C"))
	p.eitherWidth(name+"stored", width, func(name string, tail int) {
		p.eachVector(name, width, func(sum vec, v int, a addr) { storePart(p, a, sum, v == tail) })
	})
	p.jump("tile")
}

// eitherWidth writes a body for whole vectors, and again for a last one that is
// partial. The body gets the number of that vector, or -1.
func (p product) eitherWidth(done string, width int, body func(name string, tail int)) {
	p.load(count, p.field("Cols"))
	p.branch(count, ne, width*p.lanes(), done+"Ragged")
	body(done+"Whole", -1)
	p.jump(done)
	p.label(done + "Ragged")
	body(done+"Tail", width-1)
	p.label(done)
}

// eachVector visits the sums of the rows that the tile has, with their places in the
// matrix at outBase.
func (p product) eachVector(done string, width int, visit func(sum vec, v int, a addr)) {
	for row := range tileRows {
		for v := range width {
			visit(p.sum(row, v), v, addr{base: outBase, index: gpr(1 + row), disp: vectorBytes(p, v)})
		}
		if row < tileRows-1 {
			p.branch(outRows, eq, row+1, done)
		}
	}
	p.label(done)
}

func (p product) addOperands(done string, width, tail int) {
	p.load(outBase, p.field("Bias"))
	p.branch(outBase, eq, 0, done+"Bias")
	for v := range width {
		loadPart(p, p.temp(), at(outBase, vectorBytes(p, v)), v == tail)
		for row := range tileRows {
			p.addVec(p.sum(row, v), p.sum(row, v), p.temp())
		}
	}
	p.label(done + "Bias")
	p.load(outBase, p.field("Add"))
	p.branch(outBase, eq, 0, done)
	p.eachVector(done, width, func(sum vec, v int, a addr) {
		loadPart(p, p.temp(), a, v == tail)
		p.addVec(sum, sum, p.temp())
	})
}

// The kinds of micro.Rectifier.
const (
	identity = iota
	_        // ReLU
	capped
	leaky
	hardSwish
)

// applyRectifier applies the micro.Rectifier at an address to some values. It
// overwrites kind, constant and temp.
func applyRectifier(m machine, done string, rectifier addr, kind gpr, values []vec, constant, temp vec) {
	first, second := rectifier.plus(word), rectifier.plus(word+m.elementBytes())
	each := func(do func(v vec)) {
		for _, v := range values {
			do(v)
		}
	}
	m.load(kind, rectifier)
	m.branch(kind, eq, identity, done)
	m.branch(kind, ge, leaky, fmt.Sprint(done, leaky))
	m.zero(constant)
	each(func(v vec) { m.rectify(v, constant) })
	m.branch(kind, ne, capped, done)
	m.broadcast(constant, first)
	each(func(v vec) { m.limit(v, v, constant) })
	m.jump(done)

	m.label(fmt.Sprint(done, leaky))
	m.branch(kind, eq, hardSwish, fmt.Sprint(done, hardSwish))
	m.broadcast(constant, first)
	each(func(v vec) {
		m.mulVec(temp, v, constant)
		m.rectify(v, temp)
	})
	m.jump(done)

	m.label(fmt.Sprint(done, hardSwish))
	each(func(v vec) {
		m.broadcast(constant, first)
		m.limit(temp, v, constant)
		m.addVec(temp, temp, constant)
		m.zero(constant)
		m.rectify(temp, constant)
		m.broadcast(constant, second)
		m.mulVec(temp, temp, constant)
		m.mulVec(v, v, temp)
	})
	m.label(done)
}
