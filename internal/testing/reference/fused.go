package reference

import (
	"iter"

	"github.com/volute-ml/volute/internal/ir"
)

// points yields every point of shape with its row-major position. The point is
// overwritten by the next.
func points(shape ir.Shape) iter.Seq2[int, []int] {
	return func(yield func(int, []int) bool) {
		p := make([]int, len(shape))
		for i := range shape.Size() {
			if !yield(i, p) {
				return
			}
			for axis := len(p) - 1; axis >= 0; axis-- {
				if p[axis]++; p[axis] < shape[axis] {
					break
				}
				p[axis] = 0
			}
		}
	}
}

func locate(a ir.Access, p []int) int {
	place := a.Offset
	for axis, stride := range a.Strides {
		place += p[axis] * stride
	}
	return place
}

// runLoop rounds each register to its type, as a device does, since a later
// comparison or cast may turn on the last bit. Only reductions are wider.
func runLoop(l ir.Loop, in, out []ir.Array) {
	e := evaluation{Loop: l, in: in, registers: make([]scalar, len(l.Body)), rows: make([]totals, len(l.Body))}
	for r, instr := range l.Body {
		if instr.Fn == ir.Fold {
			e.foldRows(r)
		}
	}
	folds := make([]totals, len(l.Stores))
	for i := range folds {
		folds[i] = totals{}
	}
	for _, p := range points(l.Shape) {
		e.evaluate(len(l.Body), p)
		for i, s := range l.Stores {
			result, place, v := out[s.Access.Operand], locate(s.Access, p), e.registers[s.Register]
			if s.Reduce != 0 {
				v = folds[i].take(place, s.Reduce, result.DType, v)
			}
			set(result, place, v)
		}
	}
}

// totals are the folds so far, by their places.
type totals map[int]scalar

func (t totals) take(place int, fn ir.Fn, d ir.DType, v scalar) scalar {
	if sofar, ok := t[place]; ok {
		v = arithmetic(fn, d, sofar, v)
	}
	t[place] = v
	return v
}

type evaluation struct {
	ir.Loop
	in        []ir.Array
	registers []scalar
	rows      []totals // for each register that is a fold
}

// row numbers the row of a point.
func (e *evaluation) row(p []int) (row int) {
	for axis, folded := range e.Row {
		if !folded {
			row = row*e.Shape[axis] + p[axis]
		}
	}
	return row
}

func (e *evaluation) foldRows(r int) {
	instr := e.Body[r]
	e.rows[r] = totals{}
	for _, p := range points(e.Shape) {
		e.evaluate(r, p)
		e.rows[r].take(e.row(p), instr.Reduce, instr.DType, e.registers[instr.Args[0]])
	}
}

// evaluate computes the first registers at a point.
func (e *evaluation) evaluate(count int, p []int) {
	for r := range count {
		e.registers[r] = e.execute(r, p)
	}
}

func (e *evaluation) execute(r int, p []int) scalar {
	instr := &e.Body[r]
	switch instr.Fn {
	case ir.Load:
		place := locate(instr.Access, p)
		for _, lookup := range instr.Indirections {
			place += int(e.registers[lookup.Register].i) * lookup.Stride
		}
		return get(e.in[instr.Access.Operand], place)
	case ir.Fold:
		return apply(ir.Cast, instr.DType, instr.DType, [3]scalar{e.rows[r][e.row(p)]})
	case ir.Index:
		return apply(ir.Cast, ir.Int64, instr.DType, [3]scalar{{i: int64(locate(instr.Access, p))}})
	case ir.Const:
		return get(ir.Scalar{DType: instr.DType, Bits: instr.Bits}.Array(), 0)
	}
	var args [3]scalar
	for i := range instr.Fn.Arity() {
		args[i] = e.registers[instr.Args[i]]
	}
	return apply(instr.Fn, e.Body[instr.Args[0]].DType, instr.DType, args)
}
