package main

import "fmt"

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
