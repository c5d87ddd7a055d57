package nest

import (
	"slices"
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/internal/ir"
)

// clearing returns the loop that sets a reduction's results to what they start from.
func (p *planner) clearing(l ir.Loop) ir.Loop {
	c := ir.Loop{Shape: slices.Clone(l.Shape)}
	for axis, reduced := range l.Reduced {
		if reduced {
			c.Shape[axis] = 1
		}
	}
	for i, s := range l.Stores {
		identity := vec.Identity(s.Reduce, p.buffer(s.Access.Operand).DType)
		c.Body = append(c.Body, ir.Instr{Fn: ir.Const, DType: identity.DType, Bits: identity.Bits})
		c.Stores = append(c.Stores, ir.Store{Register: i, Access: s.Access})
	}
	return c
}

// fold is a reduction of one of a plane's axes.
type fold struct {
	kernel   vec.Fold
	to, from operand
}

// keptAxis returns the axis of a loop's plane that it keeps, if it reduces the other and no more.
func keptAxis(l ir.Loop) (axis int, ok bool) {
	rows := len(l.Shape) - 2
	if l.Reduced == nil || slices.Contains(l.Reduced[:rows], true) || l.Reduced[rows] == l.Reduced[rows+1] {
		return 0, false
	}
	return rows + slices.Index(l.Reduced[rows:], false), true
}

func (p *planner) isFold(l ir.Loop) bool {
	kept, ok := keptAxis(l)
	if !ok || !p.computesNothing(l) {
		return false
	}
	from, to := l.Body[0].Access, l.Stores[0].Access
	isDense := from.Strides[len(l.Shape)-1] == 1 && (to.Strides[kept] == 1 || l.Shape[kept] == 1)
	return isDense && !p.buffer(to.Operand).DType.IsHalf()
}

func (p *planner) addFold(l ir.Loop) {
	s := l.Stores[0]
	d := p.buffer(s.Access.Operand).DType
	kernel := p.kernels.FoldCols(s.Reduce, d)
	if l.Reduced[len(l.Shape)-1] {
		kernel = p.kernels.FoldRows(s.Reduce, d)
	}
	p.addPass(l, &fold{kernel, p.operand(s.Access), p.operand(l.Body[0].Access)})
}

func (f *fold) Run(w *Worker, buffers []unsafe.Pointer, area Area) {
	from := vec.Rows{At: w.address(&f.from, buffers, 0, 0), Stride: f.from.row}
	f.kernel(w.address(&f.to, buffers, 0, 0), from, area.Rows, area.EndCol)
}

// foldsApart reports whether a reduction's rows are so short that it is quicker to store its
// terms, which tall chunks can do, and fold them afterwards.
func (p *planner) foldsApart(l ir.Loop) bool {
	const cachedTerms = 16 << 10
	machine := p.kernels.Interpreter
	if _, ok := keptAxis(l); !ok || machine == nil || len(l.Body) == 1 || l.Shape.Size() > cachedTerms {
		return false
	}
	rows, vectors := l.Shape[len(l.Shape)-2], l.Shape[len(l.Shape)-1]/machine.Lanes
	return 2*vectors < machine.Vectors && rows >= machine.Vectors/2
}

func (p *planner) addTermsAndFolds(l ir.Loop) {
	terms := ir.Loop{Shape: l.Shape, Body: l.Body}
	var folds []ir.Loop
	for _, s := range l.Stores {
		d := l.Body[s.Register].DType.Compute()
		_, staged := p.stage(d, l.Shape, ir.Access{Strides: l.Shape})
		terms.Stores = append(terms.Stores, ir.Store{Register: s.Register, Access: staged})
		folding := Copy(d, l.Shape, s.Access, staged)
		folding.Reduced = l.Reduced
		folding.Stores[0].Reduce = s.Reduce
		folds = append(folds, folding)
	}
	p.add(terms)
	for _, folding := range folds {
		p.add(folding)
	}
}

// piece is the terms that a long sum adds up in one go, so that its rounding errors stay small.
const piece = 1024

// longSum returns an axis along which a loop adds up more than two pieces.
func longSum(l ir.Loop) (axis int, ok bool) {
	for axis, reduced := range l.Reduced {
		if reduced && l.Shape[axis] > 2*piece {
			return axis, true
		}
	}
	return 0, false
}

// addInPieces reduces pieces of an axis, and then their results.
func (p *planner) addInPieces(l ir.Loop, axis int) {
	whole, rest := l.Shape[axis]/piece, l.Shape[axis]%piece
	total := ir.Loop{Shape: slices.Clone(l.Shape), Reduced: l.Reduced, Stores: slices.Clone(l.Stores)}
	for other, reduced := range l.Reduced {
		if reduced {
			total.Shape[other] = 1
		}
	}
	total.Shape[axis] = whole + min(rest, 1)
	l.Stores = slices.Clone(l.Stores)
	for i, s := range l.Stores {
		d := l.Body[s.Register].DType.Compute()
		_, l.Stores[i].Access = p.stage(d, total.Shape, ir.Access{Strides: total.Shape})
		total.Body = append(total.Body, ir.Instr{Fn: ir.Load, DType: d, Access: l.Stores[i].Access})
		total.Stores[i].Register = i
	}
	addPieces := func(first, count, terms int) {
		pieces := Rewritten(l, func(a ir.Access, fn ir.Fn) ir.Access {
			step, within := a.Strides[axis], 0
			if fn == ir.Load {
				step, within = piece*step, step
			}
			a.Offset += first * step
			a.Strides = slices.Concat([]int{step}, ir.Shape(a.Strides).With(axis, within))
			return a
		})
		pieces.Shape = slices.Concat([]int{count}, l.Shape.With(axis, terms))
		pieces.Reduced = slices.Concat([]bool{false}, l.Reduced)
		p.add(pieces)
	}
	addPieces(0, whole, piece)
	if rest > 0 {
		addPieces(whole, 1, rest)
	}
	p.add(total)
}
