package main

import "fmt"

// The registers of a picking.
const (
	pickRow gpr = 1 + iota
	pickRowsLeft
	pickDst
	pickDstStride
	pickPiece
	pickOffset // of the vector at hand within its row
	pickColsLeft
	pickPointer
	pickStride
)

// pickRows is how many rows share the loading of a piece's description.
const pickRows = 4

// Its vectors, after one for each row.
const (
	pickOrder vec = pickRows + iota
	pickKeep
	pickTemp
)

// writePick writes the kernel of micro.Picking.
func writePick(m machine, field fieldFunc) {
	m.load(pickRow, field("first"))
	m.load(pickRowsLeft, field("rows"))
	m.load(pickDst, field("Dst"))
	loadBytes(m, pickDstStride, field("columns").length())
	m.load(pickColsLeft, field("columns").length())
	m.andImm(pickColsLeft, m.lanes()-1)
	m.setTail(pickColsLeft)
	for _, rows := range []int{pickRows, 1} {
		name := fmt.Sprint("rows", rows)
		m.label(name)
		m.branch(pickRowsLeft, lt, rows, name+"Done")
		pickTile(m, field, name, []vec{0, 1, 2, 3}[:rows])
		for range rows {
			m.add(pickDst, pickDstStride)
		}
		m.addImm(pickRow, rows)
		m.addImm(pickRowsLeft, -rows)
		m.jump(name)
		m.label(name + "Done")
	}
}

func pickTile(m machine, field fieldFunc, name string, rows []vec) {
	m.load(pickPiece, field("pieces"))
	m.load(pickColsLeft, field("columns").length())
	m.set(pickOffset, 0)
	m.loopHead(name + "Vector")
	gatherPieces(m, name+"Piece", rows)
	scaleColumns(m, field, name+"Scaled", rows)
	applyRectifier(m, name+"Rectified", field("Rectifier"), pickPointer, rows, pickOrder, pickTemp)

	store := func(tail bool) {
		for _, row := range rows {
			storePart(m, addr{base: pickPointer, index: pickOffset}, row, tail)
			m.add(pickPointer, pickDstStride)
		}
	}
	m.move(pickPointer, pickDst)
	m.branch(pickColsLeft, lt, m.lanes(), name+"Tail")
	store(false)
	m.addImm(pickOffset, vectorBytes(m, 1))
	m.countDown(pickColsLeft, m.lanes(), name+"Vector")
	m.jump(name + "Stored")
	m.label(name + "Tail")
	store(true)
	m.label(name + "Stored")
}

// gatherPieces puts a vector of each row together, and moves on past its pieces.
func gatherPieces(m machine, name string, rows []vec) {
	piece := func(field string) addr { return addr{base: pickPiece, field: "pickPiece_" + field} }
	for _, row := range rows {
		m.zero(row)
	}
	m.label(name)
	loadBytes(m, pickStride, piece("stride"))
	m.move(pickPointer, pickStride)
	m.mul(pickPointer, pickRow)
	m.addMem(pickPointer, piece("src"))
	m.loadVec(pickOrder, piece("order"))
	m.loadVec(pickKeep, piece("keep"))
	for _, row := range rows {
		m.loadVec(pickTemp, at(pickPointer, 0))
		m.permute(pickTemp, pickOrder)
		m.andBits(pickTemp, pickKeep)
		m.addInts(row, pickTemp)
		m.add(pickPointer, pickStride)
	}
	m.load(pickStride, piece("isLast"))
	m.addressOf(pickPiece, piece("_size"))
	m.branch(pickStride, eq, 0, name)
}

func scaleColumns(m machine, field fieldFunc, done string, rows []vec) {
	const scale, bias = pickOrder, pickKeep
	m.load(pickPointer, field("Scale"))
	m.branch(pickPointer, eq, 0, done)
	m.loadVec(scale, addr{base: pickPointer, index: pickOffset})
	m.load(pickPointer, field("Bias"))
	m.loadVec(bias, addr{base: pickPointer, index: pickOffset})
	for _, row := range rows {
		m.mulVec(row, row, scale)
		m.addVec(row, row, bias)
	}
	m.label(done)
}
