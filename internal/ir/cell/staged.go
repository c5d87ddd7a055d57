package cell

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// Staged is a formula as loops along the units, for a device that takes vectors through
// memory. A store may have the place of a leaf, which then still stands for the old value.
type Staged struct {
	// Loops holds those before each product, and then those after the last. They run in order.
	Loops [][]ir.Loop
	// Operands says where each product finds its vector, and Results in which buffer it
	// leaves its result.
	Operands []Place
	Results  []int
	// Buffers has the given buffers, and then the temporaries.
	Buffers []ir.Type
}

// Stage computes each value of a formula in as few loops as it can. Operands and results of
// products have the type d.
func (f *Formula) Stage(buffers []ir.Type, d ir.DType) Staged {
	s := stager{Formula: f, Staged: Staged{Buffers: slices.Clone(buffers)}, places: map[int]Place{}}
	levels := make([]int, len(f.Body)) // how many products each register waits for
	for _, leaf := range f.Leaves {
		s.places[leaf.Register] = leaf.Place
	}
	roots := slices.Clone(f.Stores)
	for _, state := range f.States {
		roots = append(roots, state.Next)
	}
	for i, phase := range f.Phases {
		roots = append(roots, s.placeOperands(phase, d)...)
		outputs := 0
		for _, leaf := range ir.Permute(f.Leaves, phase.Results) {
			levels[leaf.Register] = i + 1
			s.places[leaf.Register] = Place{Buffer: len(s.Buffers), Offset: leaf.Offset, Width: leaf.Width}
			outputs = max(outputs, leaf.end())
		}
		s.Results = append(s.Results, s.temporary(d, outputs))
	}
	for r, instr := range f.Body {
		for _, arg := range instr.Args[:instr.Fn.Arity()] {
			levels[r] = max(levels[r], levels[arg])
		}
	}
	slices.SortStableFunc(roots, func(a, b Store) int { return levels[a.Register] - levels[b.Register] })
	for _, root := range roots {
		g := s.groupFor(levels[root.Register], root.Width)
		g.roots = append(g.roots, root)
	}
	for i, g := range s.groups {
		for _, root := range g.roots {
			g.store(s.register(i, root.Register), root.Place)
		}
	}
	s.Loops = make([][]ir.Loop, len(f.Phases)+1)
	for _, g := range s.groups {
		s.Loops[g.level] = append(s.Loops[g.level], g.Loop)
	}
	return s.Staged
}

func (p Place) end() int { return p.Offset + max(p.Width, 1) }

func (p Place) access() ir.Access {
	return ir.Access{Operand: p.Buffer, Offset: p.Offset, Strides: []int{min(p.Width, 1)}}
}

type stager struct {
	*Formula
	Staged
	groups []*group
	places map[int]Place // where registers can be loaded from
}

// group is a loop that is being written.
type group struct {
	ir.Loop
	level, width int
	roots        []Store
	registers    map[int]int // its own for those of the formula
}

func (g *group) add(instr ir.Instr) int {
	g.Body = append(g.Body, instr)
	return len(g.Body) - 1
}

func (g *group) store(register int, at Place) {
	g.Stores = append(g.Stores, ir.Store{Register: register, Access: at.access()})
}

func (s *stager) temporary(d ir.DType, size int) int {
	s.Buffers = append(s.Buffers, ir.TypeOf(d, size))
	return len(s.Buffers) - 1
}

// placeOperands finds a product's vector among the stores or the states, or else returns more
// stores for it.
func (s *stager) placeOperands(phase Phase, d ir.DType) []Store {
	moved := func(to Place) []Store {
		stores := slices.Clone(phase.Operands)
		for i := range stores {
			stores[i].Buffer = to.Buffer
			stores[i].Offset += to.Offset
		}
		return stores
	}
	given := slices.Clone(s.Stores)
	for _, state := range s.States {
		if leaf := s.Leaves[state.Leaf]; leaf.Place != state.Next.Place {
			given = append(given, Store{leaf.Place, leaf.Register})
		}
	}
	isNew := func(store Store) bool { return !slices.Contains(given, store) }
	for _, store := range given {
		if s.Buffers[store.Buffer].DType == d && !slices.ContainsFunc(moved(store.Place), isNew) {
			s.Operands = append(s.Operands, store.Place)
			return nil
		}
	}
	at := Place{Buffer: s.temporary(d, phase.Operands[len(phase.Operands)-1].end())}
	s.Operands = append(s.Operands, at)
	return moved(at)
}

func (s *stager) groupFor(level, width int) *group {
	for _, g := range s.groups {
		if g.level == level && g.width == width {
			return g
		}
	}
	g := &group{Loop: ir.Loop{Shape: ir.Shape{max(width, 1)}}, level: level, width: width, registers: map[int]int{}}
	s.groups = append(s.groups, g)
	return g
}

// register returns a group's register for one of the formula's.
func (s *stager) register(number, r int) int {
	g := s.groups[number]
	if own, found := g.registers[r]; found {
		return own
	}
	instr := s.Body[r]
	s.passOn(number, r)
	if at, found := s.places[r]; found && (instr.Fn == ir.Load || at.Width == g.width) {
		instr = ir.Instr{Fn: ir.Load, DType: instr.DType.Compute(), Access: at.access()}
	}
	for i, arg := range instr.Args[:instr.Fn.Arity()] {
		instr.Args[i] = s.register(number, arg)
	}
	g.registers[r] = g.add(instr)
	return g.registers[r]
}

// passOn has an earlier group store a register for this one, if it has computed it or is
// going to overwrite it.
func (s *stager) passOn(number, r int) {
	at, isPlaced := s.places[r]
	d := s.Body[r].DType.Compute()
	for i, earlier := range s.groups[:number] {
		_, computes := earlier.registers[r]
		passes := computes && !isPlaced && s.Body[r].Fn != ir.Const && earlier.width == s.groups[number].width
		overwrites := isPlaced && slices.ContainsFunc(earlier.roots, func(root Store) bool { return root.Place == at && root.Register != r })
		if !passes && !overwrites {
			continue
		}
		for _, root := range earlier.roots {
			if root.Register == r && s.Buffers[root.Buffer].DType == d {
				s.places[r] = root.Place
				return
			}
		}
		kept := Place{Buffer: s.temporary(d, max(earlier.width, 1)), Width: earlier.width}
		earlier.store(s.register(i, r), kept)
		s.places[r] = kept
		return
	}
}
