package nest

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// Loop compiles any loop. Its axes need not be merged or in order.
func (c *Compiler) Loop(l ir.Loop) Nest {
	p := planner{Compiler: c}
	p.add(p.hoisted(p.withoutIndices(l)))
	c.stagingBytes = max(c.stagingBytes, p.staged)
	return p.nest
}

// planner turns one loop into passes.
type planner struct {
	*Compiler
	nest   Nest
	staged int // bytes
}

// withoutIndices has a loop read its indices from tables.
func (p *planner) withoutIndices(l ir.Loop) ir.Loop {
	l.Body = slices.Clone(l.Body)
	for r, instr := range l.Body {
		if instr.Fn != ir.Index {
			continue
		}
		distinct, strides := compact(l.Shape, instr.Access)
		table := ir.NewArray(ir.Type{DType: instr.DType, Shape: distinct})
		numbers := ir.Port{Part: distinct, Strides: instr.Access.Strides}
		for i := range distinct.Size() {
			table.SetInt(i, int64(instr.Access.Offset+numbers.At(i)))
		}
		l.Body[r].Fn = ir.Load
		l.Body[r].Access = ir.Access{Operand: p.addOwn(ownBuffer{dtype: instr.DType, constants: table.Data}), Strides: strides}
	}
	return l
}

func (p *planner) add(l ir.Loop) {
	l = merged(l)
	if axis, ok := longSum(l); ok {
		p.addInPieces(l, axis)
		return
	}
	l = withAxes(l, p.bestOrder(l))
	skips := skipsAlong(len(l.Shape) - 1)
	switch {
	case p.isCopy(l) && slices.ContainsFunc(Accesses(l), skips):
		p.addMove(l)
		return
	case p.isFold(l):
		p.addFold(l)
		return
	case p.foldsApart(l):
		p.addTermsAndFolds(l)
		return
	}
	l.Body = slices.Clone(l.Body)
	for r, instr := range l.Body {
		if instr.Fn == ir.Load && skips(instr.Access) {
			d := p.buffer(instr.Access.Operand).DType
			distinct, staged := p.stage(d, l.Shape, instr.Access)
			p.add(Copy(d, distinct, staged, instr.Access))
			l.Body[r].Access = staged
		}
	}
	var afterwards []ir.Loop
	l.Stores = slices.Clone(l.Stores)
	for i, s := range l.Stores {
		d := p.buffer(s.Access.Operand).DType
		if skips(s.Access) || l.Reduced != nil && d.IsHalf() {
			if l.Reduced != nil {
				d = d.Compute()
			}
			distinct, staged := p.stage(d, l.Shape, s.Access)
			afterwards = append(afterwards, Copy(d, distinct, s.Access, staged))
			l.Stores[i].Access = staged
		}
	}
	if l.Reduced != nil {
		p.add(p.clearing(l))
	}
	p.addPass(l, p.Plane(l))
	for _, copying := range afterwards {
		p.add(copying)
	}
}

func (p *planner) addPass(l ir.Loop, plane Plane) {
	rows := len(l.Shape) - 2
	p.axes = max(p.axes, rows)
	p.nest = append(p.nest, pass{plane, l.Shape[:rows], Area{Rows: l.Shape[rows], EndCol: l.Shape[rows+1]}})
}

// stage finds room for the elements of an access.
func (p *planner) stage(d ir.DType, shape ir.Shape, a ir.Access) (distinct ir.Shape, staged ir.Access) {
	distinct, staged.Strides = compact(shape, a)
	staged.Operand = p.addOwn(ownBuffer{dtype: d, offset: p.staged})
	p.staged += (distinct.Size()*d.Size()/cacheLine + 1) * cacheLine
	return distinct, staged
}

// hoisted has loops of their own compute what is the same at many points of a loop, and returns
// what is left of that.
func (p *planner) hoisted(l ir.Loop) ir.Loop {
	const minRepeats, minWork = 4, 1024
	shapes := make([]ir.Shape, len(l.Body)) // on which each register varies
	var shared []int
	for r, instr := range l.Body {
		shapes[r] = slices.Repeat([]int{1}, len(l.Shape))
		if instr.Fn == ir.Load {
			shapes[r], _ = compact(l.Shape, instr.Access)
		}
		args := instr.Args[:instr.Fn.Arity()]
		for _, arg := range args {
			shapes[r], _ = ir.BroadcastShapes(shapes[r], shapes[arg])
		}
		for _, arg := range args {
			isRepeated := minRepeats*shapes[arg].Size() <= shapes[r].Size() && shapes[r].Size() >= minWork
			if isRepeated && l.Body[arg].Fn.Arity() > 0 && !slices.Contains(shared, arg) {
				shared = append(shared, arg)
			}
		}
	}
	l.Body = slices.Clone(l.Body)
	slices.SortStableFunc(shared, func(a, b int) int { return shapes[a].Size() - shapes[b].Size() })
	for len(shared) > 0 {
		early := ir.Loop{Shape: shapes[shared[0]], Body: slices.Clone(l.Body)}
		shared = slices.DeleteFunc(shared, func(r int) bool {
			if !shapes[r].Equal(early.Shape) {
				return false
			}
			d := l.Body[r].DType.Compute()
			_, staged := p.stage(d, early.Shape, ir.Access{Strides: early.Shape})
			early.Stores = append(early.Stores, ir.Store{Register: r, Access: staged})
			l.Body[r] = ir.Instr{Fn: ir.Load, DType: d, Access: staged}
			return true
		})
		p.add(Pruned(early))
	}
	return Pruned(l)
}
