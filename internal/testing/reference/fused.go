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
	registers := make([]scalar, len(l.Body))
	folds := make([]map[int]scalar, len(l.Stores))
	for i := range folds {
		folds[i] = map[int]scalar{}
	}
	for _, p := range points(l.Shape) {
		for r := range l.Body {
			registers[r] = execute(l.Body, r, registers, in, p)
		}
		for i, s := range l.Stores {
			result, place, v := out[s.Access.Operand], locate(s.Access, p), registers[s.Register]
			if l.Reduced != nil {
				if sofar, ok := folds[i][place]; ok {
					v = arithmetic(s.Reduce, result.DType, sofar, v)
				}
				folds[i][place] = v
			}
			set(result, place, v)
		}
	}
}

func execute(body []ir.Instr, r int, registers []scalar, in []ir.Array, p []int) scalar {
	instr := &body[r]
	switch instr.Fn {
	case ir.Load:
		return get(in[instr.Access.Operand], locate(instr.Access, p))
	case ir.Index:
		return apply(ir.Cast, ir.Int64, instr.DType, [3]scalar{{i: int64(locate(instr.Access, p))}})
	case ir.Const:
		return get(ir.Scalar{DType: instr.DType, Bits: instr.Bits}.Array(), 0)
	}
	var args [3]scalar
	for i := range instr.Fn.Arity() {
		args[i] = registers[instr.Args[i]]
	}
	return apply(instr.Fn, body[instr.Args[0]].DType, instr.DType, args)
}
