package nest

import (
	"cmp"
	"math"
	"slices"

	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/internal/ir"
)

// bestOrder returns the order of a loop's axes that takes the fewest cycles.
func (p *planner) bestOrder(l ir.Loop) (best []int) {
	least := math.Inf(1)
	for cols := range slices.Backward(l.Shape) {
		for rows := range slices.Backward(l.Shape) {
			if rows == cols {
				continue
			}
			if cycles := p.cycles(l, rows, cols); cycles < least {
				least = cycles
				best = slices.DeleteFunc(ir.Axes(len(l.Shape)), func(axis int) bool { return axis == rows || axis == cols })
				best = append(best, rows, cols)
			}
		}
	}
	return best
}

// cycles estimates the time of a loop with two axes for its plane.
func (p *planner) cycles(l ir.Loop, rowAxis, colAxis int) float64 {
	const callCycles, dispatchCycles, vectorCycles, foldCycles, moveCycles = 100, 4, 0.7, 12, 0.7
	machine := cmp.Or(p.kernels.Interpreter, &vec.Interpreter{Lanes: 1, Vectors: mappedCols})
	rows, cols := l.Shape[rowAxis], l.Shape[colAxis]
	vectors, tails := cols/machine.Lanes, min(cols%machine.Lanes, 1)
	chunks := rows * machine.Chunks(vectors)
	if p.kernels.Interpreter != nil && isTall(machine, rows, vectors) {
		chunks = vectors * machine.Chunks(rows)
	}
	op := float64(chunks+tails*(rows/minTallRows+rows%minTallRows))*dispatchCycles + float64(rows*(vectors+tails))*vectorCycles
	plane := callCycles + float64(len(l.Body)+len(l.Stores))*op
	if l.Reduced != nil && l.Reduced[colAxis] {
		plane += float64(len(l.Stores) * rows * foldCycles)
	}
	cycles := plane * float64(l.Shape.Size()/(rows*cols))
	for _, a := range Accesses(l) {
		if skipsAlong(colAxis)(a) {
			distinct, _ := compact(l.Shape, a)
			cycles += callCycles + moveCycles*float64(distinct.Size())
		}
	}
	return cycles
}
