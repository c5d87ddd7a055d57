package cell

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// Formula is a step as arithmetic on single numbers, which a thread can keep in registers.
// It is the same for each unit of a row. Units meet only in the products.
type Formula struct {
	// Body computes a register with each instruction. A Load's operand is a leaf's number.
	Body   []ir.Instr
	Leaves []Leaf
	States []State
	Phases []Phase
	Stores []Store
}

// Place is where the units of a row find a number each, one after another.
type Place struct {
	Buffer, Offset int
	// Width is the number of units that have one. It is 0 if all share a single number.
	Width int
}

// Leaf is a number that a formula is given.
type Leaf struct {
	Place
	// Role is [ir.CurrentState], [ir.StepInput], [ir.SharedInput], or [ir.Temporary] for a
	// product's result.
	Role     ir.Role
	Register int
}

// State is a number that a step passes on.
type State struct {
	Leaf int
	Next Store // its place is where the last value goes
}

// Store is a register with its place.
type Store struct {
	Place
	Register int
}

// Phase is a product. The places of its operands and results count along the weights'
// inputs and outputs.
type Phase struct {
	Operands []Store
	Results  []int // leaves
	// The weight from input i to output o lies at Offset + i*InputStride + o*OutputStride.
	Weights, Offset, InputStride, OutputStride int
}

// Span returns the number of units.
func (f *Formula) Span() (units int) {
	for _, leaf := range f.Leaves {
		units = max(units, leaf.Width)
	}
	for _, store := range f.Stores {
		units = max(units, store.Width)
	}
	return units
}

// Cone marks the registers that some are computed from, and those themselves.
func (f *Formula) Cone(registers ...int) []bool {
	needed := make([]bool, len(f.Body))
	for _, r := range registers {
		needed[r] = true
	}
	for r, instr := range slices.Backward(f.Body) {
		for _, arg := range instr.Args[:instr.Fn.Arity()] {
			needed[arg] = needed[arg] || needed[r]
		}
	}
	return needed
}

// Paces returns the pace of each register. A product's result is recurrent.
func (f *Formula) Paces() []ir.Pace {
	paces := make([]ir.Pace, len(f.Body))
	for r, instr := range f.Body {
		paces[r] = f.paceOf(instr, paces)
	}
	return paces
}

func (f *Formula) paceOf(instr ir.Instr, earlier []ir.Pace) (pace ir.Pace) {
	if instr.Fn == ir.Load {
		switch f.Leaves[instr.Access.Operand].Role {
		case ir.SharedInput:
			return ir.Invariant
		case ir.StepInput:
			return ir.Sequential
		default:
			return ir.Recurrent
		}
	}
	for _, arg := range instr.Args[:instr.Fn.Arity()] {
		pace = max(pace, earlier[arg])
	}
	return pace
}

// builder writes a formula, with no instruction twice.
type builder struct {
	Formula
	known map[instrKey]int
}

type instrKey struct {
	fn    ir.Fn
	dtype ir.DType
	args  [3]int
	bits  uint64
	leaf  Leaf
}

func newBuilder() *builder { return &builder{known: map[instrKey]int{}} }

func (b *builder) add(key instrKey) int {
	r, found := b.known[key]
	if found {
		return r
	}
	r = len(b.Body)
	b.known[key] = r
	instr := ir.Instr{Fn: key.fn, DType: key.dtype, Args: key.args, Bits: key.bits}
	if key.fn == ir.Load {
		instr.Access.Operand = len(b.Leaves)
		key.leaf.Register = r
		b.Leaves = append(b.Leaves, key.leaf)
	}
	b.Body = append(b.Body, instr)
	return r
}

func (b *builder) load(role ir.Role, at Place, d ir.DType) int {
	return b.add(instrKey{fn: ir.Load, dtype: d.Compute(), leaf: Leaf{Place: at, Role: role}})
}

func (b *builder) leafOf(register int) int { return b.Body[register].Access.Operand }

func (b *builder) constant(d ir.DType, bits uint64) int {
	return b.add(instrKey{fn: ir.Const, dtype: d, bits: bits})
}

func (b *builder) number(d ir.DType, x float64) int {
	return b.constant(d, ir.ScalarOf(ir.ArrayOf(ir.TypeOf(d), x)).Bits)
}

func (b *builder) apply(fn ir.Fn, d ir.DType, args ...int) int {
	key := instrKey{fn: fn, dtype: d}
	copy(key.args[:], args)
	return b.add(key)
}

// fold combines registers pairwise, which keeps the chain short.
func (b *builder) fold(fn ir.Fn, d ir.DType, terms []int) int {
	if len(terms) == 1 {
		return terms[0]
	}
	half := len(terms) / 2
	return b.apply(fn, d, b.fold(fn, d, terms[:half]), b.fold(fn, d, terms[half:]))
}

// roots returns the places of all registers that are of use outside the body.
func (f *Formula) roots() (registers []*int) {
	for i := range f.States {
		registers = append(registers, &f.States[i].Next.Register)
	}
	for _, p := range f.Phases {
		for i := range p.Operands {
			registers = append(registers, &p.Operands[i].Register)
		}
	}
	for i := range f.Stores {
		registers = append(registers, &f.Stores[i].Register)
	}
	return registers
}

// finish returns the formula without idle instructions, and with the terms of each sum of
// floats in the order in which they are known, so that the least waits for a product.
func (b *builder) finish() *Formula {
	old := b.Formula
	var wanted []int
	for _, r := range old.roots() {
		wanted = append(wanted, *r)
	}
	uses := make([]int, len(old.Body))
	for _, r := range wanted {
		uses[r]++
	}
	for r, live := range old.Cone(wanted...) {
		for _, arg := range old.Body[r].Args[:old.Body[r].Fn.Arity()] {
			if live {
				uses[arg]++
			}
		}
	}
	w := rewriting{builder: newBuilder(), old: &old, uses: uses, paces: old.Paces(), done: map[int]int{}}
	leaf := func(number int) int { return w.leafOf(w.register(old.Leaves[number].Register)) }
	w.States, w.Phases, w.Stores = old.States, old.Phases, old.Stores
	for i, s := range w.States {
		w.States[i].Leaf = leaf(s.Leaf)
	}
	for _, p := range w.Phases {
		for i, result := range p.Results {
			p.Results[i] = leaf(result)
		}
	}
	for _, r := range w.roots() {
		*r = w.register(*r)
	}
	return &w.Formula
}

// rewriting copies one formula's registers into another.
type rewriting struct {
	*builder
	old   *Formula
	uses  []int
	paces []ir.Pace
	done  map[int]int
}

func (w rewriting) register(r int) int {
	if _, found := w.done[r]; !found {
		w.done[r] = w.copy(r)
	}
	return w.done[r]
}

func (w rewriting) copy(r int) int {
	instr := w.old.Body[r]
	switch {
	case instr.Fn == ir.Load:
		leaf := w.old.Leaves[instr.Access.Operand]
		return w.load(leaf.Role, leaf.Place, instr.DType)
	case instr.Fn == ir.Const:
		return w.constant(instr.DType, instr.Bits)
	case instr.Fn == ir.Add && instr.DType.IsFloat():
		return w.sum(instr)
	}
	var args []int
	for _, arg := range instr.Args[:instr.Fn.Arity()] {
		args = append(args, w.register(arg))
	}
	return w.apply(instr.Fn, instr.DType, args...)
}

// maxReordered is the most terms that are put in order. Longer sums are reductions, which
// are best left as trees.
const maxReordered = 4

func (w rewriting) sum(instr ir.Instr) int {
	terms := []int{instr.Args[0], instr.Args[1]}
	for i := 0; i < len(terms); i++ {
		if inner := w.old.Body[terms[i]]; inner.Fn == ir.Add && w.uses[terms[i]] == 1 {
			terms = slices.Replace(terms, i, i+1, inner.Args[0], inner.Args[1])
			i--
		}
	}
	byPace := func(a, b int) int { return int(w.paces[a]) - int(w.paces[b]) }
	slices.SortStableFunc(terms, byPace)
	if len(terms) > maxReordered || !slices.ContainsFunc(terms, w.isProduct) {
		terms = []int{instr.Args[0], instr.Args[1]}
	}
	total := w.register(terms[0])
	for _, term := range terms[1:] {
		total = w.apply(ir.Add, instr.DType, total, w.register(term))
	}
	return total
}

func (w rewriting) isProduct(r int) bool {
	instr := w.old.Body[r]
	return instr.Fn == ir.Load && w.old.Leaves[instr.Access.Operand].Role == ir.Temporary
}
