package nest

import (
	"slices"
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/internal/ir"
)

func (p *planner) isCopy(l ir.Loop) bool { return l.Reduced == nil && p.computesNothing(l) }

func (p *planner) computesNothing(l ir.Loop) bool {
	isOneLoad := len(l.Body) == 1 && l.Body[0].Fn == ir.Load && len(l.Stores) == 1
	return isOneLoad && p.buffer(l.Body[0].Access.Operand).DType == p.buffer(l.Stores[0].Access.Operand).DType
}

// move is a copy with any strides.
type move struct {
	kernels  *vec.Kernels
	size     int
	to, from operand
}

// addMove has the axes along which the source and the destination are densest go last.
func (p *planner) addMove(l ir.Loop) {
	axes := ir.Axes(len(l.Shape))
	for _, a := range Accesses(l) {
		if dense := slices.IndexFunc(axes, func(axis int) bool { return a.Strides[axis] == 1 }); dense >= 0 {
			axes = slices.Concat(axes[:dense], axes[dense+1:], axes[dense:dense+1])
		}
	}
	l = withAxes(l, axes)
	from, to := l.Body[0].Access, l.Stores[0].Access
	p.addPass(l, &move{p.kernels, p.buffer(to.Operand).DType.Size(), p.operand(to), p.operand(from)})
}

func (m *move) Run(w *Worker, buffers []unsafe.Pointer, area Area) {
	grid := func(o *operand) vec.Grid {
		return vec.Grid{At: w.address(o, buffers, 0, area.FirstCol), Row: o.row, Col: o.col}
	}
	m.kernels.Move(m.size, grid(&m.to), grid(&m.from), area.Rows, area.EndCol-area.FirstCol)
}
