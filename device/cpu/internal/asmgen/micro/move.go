package main

// The registers of the kernels that move a block.
const (
	moveSrc gpr = 1 + iota
	moveDst
	moveSrcStride
	moveDstStride
	moveRows
	moveCols
	moveFrom
	moveTo
	moveSpare
)

func beginMove(m machine, field fieldFunc) {
	m.load(moveSrc, field("Src"))
	m.load(moveDst, field("Dst"))
	loadBytes(m, moveSrcStride, field("SrcStride"))
	loadBytes(m, moveDstStride, field("DstStride"))
	m.load(moveRows, field("Rows"))
}

// writeWiden writes the kernel of micro.Kernels.Widen.
func writeWiden(m machine, field fieldFunc) {
	beginMove(m, field)
	m.load(moveCols, field("Cols"))
	m.andImm(moveCols, m.lanes()-1)
	m.setTail(moveCols)
	copyWhile := func(name, next string, vectors int) {
		m.label(name)
		m.branch(moveCols, lt, vectors*m.lanes(), next)
		for v := range vectors {
			m.loadVec(vec(v), addr{base: moveSrc, index: moveSpare, disp: vectorBytes(m, v)})
			m.storeVec(addr{base: moveDst, index: moveSpare, disp: vectorBytes(m, v)}, vec(v))
		}
		m.addImm(moveSpare, vectorBytes(m, vectors))
		m.countDown(moveCols, vectors*m.lanes(), name)
		m.jump("copied")
	}
	m.label("row")
	m.load(moveCols, field("Cols"))
	m.set(moveSpare, 0)
	copyWhile("panel", "vector", m.panelVectors())
	copyWhile("vector", "tail", 1)
	m.label("tail")
	m.loadTail(0, addr{base: moveSrc, index: moveSpare})
	m.storeVec(addr{base: moveDst, index: moveSpare}, 0)
	m.label("copied")
	m.add(moveSrc, moveSrcStride)
	m.add(moveDst, moveDstStride)
	m.countDown(moveRows, 1, "row")
}

// writeShuffle writes the kernel of micro.Kernels.Shuffle.
func writeShuffle(m machine, field fieldFunc) {
	const nextStart, nextLanes, start = moveFrom, moveTo, moveSpare + 1
	beginMove(m, field)
	eachRow := func(name string, tail bool) {
		m.label(name)
		m.load(moveCols, field("starts").length())
		m.load(nextStart, field("starts"))
		m.load(nextLanes, field("lanes"))
		m.set(moveSpare, 0)
		m.loopHead(name + "Vector")
		loadBytes(m, start, at(nextStart, 0))
		loadPart(m, 0, addr{base: moveSrc, index: start}, tail)
		m.loadVec(1, addr{base: nextLanes, index: moveSpare})
		m.permute(0, 1)
		m.storeVec(addr{base: moveDst, index: moveSpare}, 0)
		m.addImm(nextStart, word)
		m.addImm(moveSpare, vectorBytes(m, 1))
		m.countDown(moveCols, 1, name+"Vector")
		m.add(moveSrc, moveSrcStride)
		m.add(moveDst, moveDstStride)
		m.countDown(moveRows, 1, name)
	}
	m.load(moveCols, field("Cols"))
	m.branch(moveCols, ge, m.lanes(), "wide")
	m.setTail(moveCols)
	eachRow("narrow", true)
	m.jump("done")
	eachRow("wide", false)
	m.label("done")
}

// writeTranspose writes the kernel of micro.Kernels.Transpose, for extents that
// are whole blocks.
func writeTranspose(m machine, field fieldFunc) {
	beginMove(m, field)
	side := m.blockSide()
	m.label("band")
	m.load(moveCols, field("Cols"))
	m.move(moveSpare, moveSrc)
	m.move(moveTo, moveDst)
	m.label("block")
	m.move(moveFrom, moveSpare)
	m.transposeBlock(moveTo, moveDstStride, moveFrom, moveSrcStride)
	m.addImm(moveSpare, side*float)
	m.countDown(moveCols, side, "block")
	for range side {
		m.add(moveSrc, moveSrcStride)
	}
	m.addImm(moveDst, side*float)
	m.countDown(moveRows, side, "band")
}
