package nest

import (
	"slices"
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/internal/ir"
)

// mappedCols is the columns in a chunk of a mapped plane.
const mappedCols = 128

// mapped is a plane of any types and functions, which takes a chunk of a row through one
// kernel after another.
type mapped struct {
	*Compiler
	steps []mappedStep
	bytes int // of the registers
}

// term is an operand with its type. It is a single element unless it is wide.
type term struct {
	operand
	dtype ir.DType
	wide  bool
}

// mappedStep has one of apply and fold, or else copies.
type mappedStep struct {
	apply vec.Map
	fold  vec.Fold
	dst   term
	args  []term
}

func (c *Compiler) mapped(l ir.Loop) Plane {
	m := &mapped{Compiler: c}
	terms := make([]term, len(l.Body))
	for r, instr := range l.Body {
		terms[r] = m.evaluate(instr, ir.Permute(terms, instr.Args[:instr.Fn.Arity()]))
		isStored := slices.ContainsFunc(l.Stores, func(s ir.Store) bool { return s.Register == r })
		if isStored && terms[r].buffer >= 0 && len(l.Stores) > 1 { // another store may overwrite it
			terms[r] = m.add(mappedStep{dst: m.register(terms[r].dtype, terms[r].wide), args: terms[r : r+1]})
		}
	}
	for _, s := range l.Stores {
		dst, v := m.term(s.Access), terms[s.Register]
		switch {
		case l.Reduced != nil:
			if l.Reduced[len(l.Shape)-1] {
				v = m.add(mappedStep{dst: m.register(v.dtype, true), args: []term{v}})
				v = m.add(mappedStep{fold: c.kernels.FoldRows(s.Reduce, v.dtype), dst: m.register(v.dtype, false), args: []term{v}})
			}
			m.add(mappedStep{apply: c.kernels.Map(s.Reduce, v.dtype), dst: dst, args: []term{dst, v}})
		case dst.dtype != v.dtype:
			m.add(mappedStep{apply: c.kernels.Cast(dst.dtype, v.dtype), dst: dst, args: []term{v}})
		default:
			m.add(mappedStep{dst: dst, args: []term{v}})
		}
	}
	c.registerBytes = max(c.registerBytes, m.bytes)
	return m
}

func (m *mapped) term(a ir.Access) term {
	o := m.operand(a)
	return term{o, m.buffer(a.Operand).DType, o.col != 0}
}

func (m *mapped) register(d ir.DType, wide bool) term {
	t := term{operand{buffer: registers, offset: m.bytes}, d, wide}
	m.bytes += mappedCols * d.Size()
	return t
}

func (m *mapped) add(s mappedStep) term {
	s.args = slices.Clone(s.args)
	m.steps = append(m.steps, s)
	return s.dst
}

func (m *mapped) evaluate(instr ir.Instr, args []term) term {
	switch instr.Fn {
	case ir.Const:
		data := ir.Scalar{DType: instr.DType, Bits: instr.Bits}.Array().Data
		return term{operand: operand{buffer: m.addOwn(ownBuffer{dtype: instr.DType, constants: data})}, dtype: instr.DType}
	case ir.Load:
		return m.cast(m.term(instr.Access), m.buffer(instr.Access.Operand).DType.Compute())
	case ir.Cast:
		return m.cast(m.cast(m.cast(args[0], instr.DType.Compute()), instr.DType), instr.DType.Compute())
	}
	on := args[0].dtype
	if instr.Fn == ir.Select {
		on = instr.DType
	}
	wide := slices.ContainsFunc(args, func(t term) bool { return t.wide })
	return m.add(mappedStep{apply: m.kernels.Map(instr.Fn, on), dst: m.register(instr.DType, wide), args: args})
}

func (m *mapped) cast(t term, to ir.DType) term {
	if t.dtype == to {
		return t
	}
	return m.add(mappedStep{apply: m.kernels.Cast(to, t.dtype), dst: m.register(to, t.wide), args: []term{t}})
}

func (m *mapped) Run(w *Worker, buffers []unsafe.Pointer, area Area) {
	for row := range area.Rows {
		for col := area.FirstCol; col < area.EndCol; col += mappedCols {
			for i := range m.steps {
				m.runStep(&m.steps[i], w, buffers, row, col, min(mappedCols, area.EndCol-col))
			}
		}
	}
}

func (m *mapped) runStep(s *mappedStep, w *Worker, buffers []unsafe.Pointer, row, col, cols int) {
	var args [3]unsafe.Pointer
	var scalars vec.Scalars
	for i := range s.args {
		args[i] = w.address(&s.args[i].operand, buffers, row, col)
		if s.dst.wide && !s.args[i].wide {
			scalars |= 1 << i
		}
	}
	dst := w.address(&s.dst.operand, buffers, row, col)
	if s.fold != nil {
		s.fold(dst, vec.Rows{At: args[0]}, 1, cols)
		return
	}
	if !s.dst.wide {
		cols = 1
	}
	switch size := s.dst.dtype.Size(); {
	case s.apply != nil:
		s.apply(dst, args[0], args[1], args[2], cols, scalars)
	case scalars != 0:
		m.kernels.Move(size, vec.Grid{At: dst, Col: size}, vec.Grid{At: args[0]}, 1, cols)
	default:
		copy(unsafe.Slice((*byte)(dst), cols*size), unsafe.Slice((*byte)(args[0]), cols*size))
	}
}
