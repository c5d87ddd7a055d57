package cell

import (
	"cmp"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/decompose"
	"github.com/volute-ml/volute/internal/ir/grad"
)

// Formulas are a layer's step and, in training, the step that undoes it. They know nothing of
// lengths: past a row's, a kernel must keep the states and store zeros.
type Formulas struct {
	Forward, Backward *Formula
	// SavedStates is how many states the first saves for the second, in float32.
	SavedStates int
}

// Formulas derives them from the cells' definition and the rules of differentiation.
func (l Layer) Formulas() Formulas {
	u := l.trace()
	if !l.Train {
		return Formulas{Forward: u.forward(nil)}
	}
	g := u.differentiate()
	saved, states := u.save(g)
	forward := u.forward(saved)
	return Formulas{Forward: forward, Backward: u.backward(g, saved), SavedStates: states}
}

// unit is a step of a cell that has one unit, whose products are cut out: their operands
// lead nowhere, and their results are leaves. Each value is a vector of one number.
type unit struct {
	Layer
	leaves map[*ir.Value]Leaf

	states, next      []*ir.Value // h, and perhaps c
	inputs, peepholes []*ir.Value
	operands          []*ir.Value // of each product
	results           [][]*ir.Value
}

func (u *unit) leaf(role ir.Role, buffer, offset, width int) *ir.Value {
	v := ir.Apply(ir.Input{Type: ir.TypeOf(cmp.Or(u.DType, ir.Float32), 1)})[0]
	u.leaves[v] = Leaf{Role: role, Place: Place{Buffer: buffer, Offset: offset, Width: width}}
	return v
}

// gateLeaves returns a leaf for each of some gates.
func (u *unit) gateLeaves(role ir.Role, buffer, first, count, width int) (leaves []*ir.Value) {
	for gate := first; gate < first+count; gate++ {
		leaves = append(leaves, u.leaf(role, buffer, gate*width, width))
	}
	return leaves
}

func (u *unit) optional(present bool, role ir.Role, buffer, width int) *ir.Value {
	if !present {
		return nil
	}
	return u.leaf(role, buffer, 0, width)
}

func (l Layer) trace() *unit {
	u := &unit{Layer: l, leaves: map[*ir.Value]Leaf{}}
	gates := l.Cell.Gates()
	u.inputs = u.gateLeaves(ir.StepInput, Records, 0, gates, l.Hidden)
	in := decompose.StepOperands{
		Hidden:     u.leaf(ir.CurrentState, Hidden, 0, l.Width()),
		Cell:       u.optional(l.Cell == ir.LSTM, ir.CurrentState, CellState, l.Hidden),
		Input:      ir.Add.Of(ir.Join(0, u.inputs...), ir.Join(0, u.gateLeaves(ir.SharedInput, InputBias, 0, gates, l.Hidden)...)),
		Mask:       u.optional(l.Masked, ir.SharedInput, Mask, l.Width()),
		KeepHidden: u.optional(l.KeepHidden, ir.StepInput, KeepHidden, l.Width()),
		KeepCell:   u.optional(l.KeepCell, ir.StepInput, KeepCell, l.Hidden),
	}
	if l.Peepholes {
		u.peepholes = u.gateLeaves(ir.SharedInput, Peepholes, 0, peepholes, l.Hidden)
		in.Peepholes = ir.Join(0, u.peepholes...)
	}
	factors := l.Factors()
	operands := make([]*ir.Value, len(factors))
	for phase, f := range factors {
		u.results = append(u.results, u.gateLeaves(ir.Temporary, phase, 0, f.Gates, f.Rows))
		result := ir.Join(0, u.results[phase]...)
		if f.Weight == ir.RecurrentWeights {
			result = ir.Add.Of(result, ir.Join(0, u.gateLeaves(ir.SharedInput, RecurrentBias, f.FirstGate, f.Gates, f.Rows)...))
		}
		in.Products = append(in.Products, func(operand *ir.Value) *ir.Value {
			operands[phase] = operand
			return result
		})
	}

	one := l.Recurrence
	one.Hidden = 1
	step := func(direction int) []*ir.Value {
		h, c := decompose.Step(one, direction, in)
		return slices.DeleteFunc(append(slices.Clone(operands), h, c), func(v *ir.Value) bool { return v == nil })
	}
	out := step(0)
	if l.Direction == ir.Bidirectional && l.Activations[0] != l.Activations[1] {
		second := ir.Apply(ir.Input{Type: ir.TypeOf(ir.Bool, 1)})[0]
		u.leaves[second] = Leaf{Role: ir.SharedInput, Place: Place{Buffer: IsSecondDirection}}
		for i, v := range step(1) {
			out[i] = ir.Select.Of(second, v, out[i])
		}
	}
	out = gateByGate(out)
	u.operands, u.next = out[:len(factors)], out[len(factors):]
	u.states = []*ir.Value{in.Hidden, in.Cell}[:len(u.next)]
	return u
}

// gateByGate returns roots of one number each, computed with no longer vector on the way.
func gateByGate(roots []*ir.Value) []*ir.Value {
	type element struct {
		of *ir.Value
		at int
	}
	known := map[element]*ir.Value{}
	sums := map[[2]*ir.Value]*ir.Value{}
	var pick func(v *ir.Value, at int) *ir.Value
	pick = func(v *ir.Value, at int) *ir.Value {
		if v.Shape.Size() == 1 {
			at = 0
		}
		key, n := element{v, at}, v.Node
		if known[key] != nil {
			return known[key]
		}
		switch op := n.Op.(type) {
		case ir.Concat:
			known[key] = pick(n.In[at], 0)
		case ir.Slice:
			known[key] = pick(n.In[0], op.Start+at)
		default:
			in := make([]*ir.Value, len(n.In))
			for i, operand := range n.In {
				in[i] = pick(operand, at)
			}
			known[key] = n.With(in...)[v.Index]
			if isSum(v) { // the two directions share their gates' arguments, which are saved once
				terms := [2]*ir.Value(in)
				sums[terms] = cmp.Or(sums[terms], known[key])
				known[key] = sums[terms]
			}
		}
		return known[key]
	}
	out := make([]*ir.Value, len(roots))
	for i, v := range roots {
		out[i] = pick(v, 0)
	}
	return out
}

// gradient is a unit's step undone.
type gradient struct {
	// carried are the gradients of the states after the step, and returned those of the
	// products' operands, which products going backward yield. Both are leaves.
	carried, returned []*ir.Value

	states, inputs, peepholes []*ir.Value
	results                   [][]*ir.Value
}

func (g gradient) all() []*ir.Value {
	return slices.Concat(g.states, g.inputs, g.peepholes, slices.Concat(g.results...))
}

func (u *unit) differentiate() gradient {
	var g gradient
	for _, state := range u.states {
		at := u.leaves[state]
		g.carried = append(g.carried, u.leaf(ir.CurrentState, at.Buffer, 0, at.Width))
	}
	for phase, f := range u.Factors() {
		g.returned = append(g.returned, u.leaf(ir.Temporary, phase, 0, f.Columns))
	}
	seeds := slices.Concat(g.carried, g.returned)
	seeds[0] = ir.Add.Of(seeds[0], u.leaf(ir.StepInput, Output, 0, u.Width()))
	wrt := slices.Concat(u.states, u.inputs, u.peepholes, slices.Concat(u.results...))
	all := grad.Of(slices.Concat(u.next, u.operands), seeds, wrt)
	take := func(like []*ir.Value) (taken []*ir.Value) {
		for i, v := range like {
			taken = append(taken, grad.OrZeros(all[i], v))
		}
		all = all[len(like):]
		return taken
	}
	g.states = take(u.states)
	g.inputs = take(u.inputs)
	g.peepholes = take(u.peepholes)
	for _, results := range u.results {
		g.results = append(g.results, take(results))
	}
	return g
}

// save chooses the values that the gradient reads of the step, and finds each a place.
func (u *unit) save(g gradient) (saved map[*ir.Value]Place, states int) {
	const given, written, wide = 1, 2, 4
	forward := ir.Sorted(slices.Concat(u.next, u.operands)...)
	prices := grad.Prices{
		Save: func(v *ir.Value) int {
			leaf, isLeaf := u.leaves[v]
			switch {
			case isLeaf && leaf.Role == ir.SharedInput:
				return 0
			case isLeaf && leaf.Role == ir.StepInput:
				return given
			case isLeaf && leaf.Role == ir.CurrentState:
				return wide
			case isLeaf || u.isSumWithProduct(v):
				return written
			}
			return grad.Unsaveable
		},
		Recomputes: func(n *ir.Node) bool {
			_, isLeaf := u.leaves[n.Out[0]]
			return !isLeaf
		},
	}
	chosen := prices.Cheapest(grad.Needed(forward, g.all()))
	free := slices.DeleteFunc(ir.Axes(u.Record().Slots), func(slot int) bool {
		return slot < len(u.inputs) && slices.Contains(chosen, u.inputs[slot])
	})
	saved = map[*ir.Value]Place{}
	for _, v := range chosen {
		switch leaf, isLeaf := u.leaves[v]; {
		case isLeaf && leaf.Role == ir.CurrentState:
			saved[v] = Place{Buffer: SavedStates, Offset: states * u.Span(), Width: leaf.Width}
			states++
		case !isLeaf || leaf.Role == ir.Temporary:
			saved[v] = Place{Buffer: Records, Offset: free[0] * u.Hidden, Width: u.Hidden}
			free = free[1:]
		}
	}
	return saved, states
}

// isSumWithProduct reports whether v is a gate's argument, or part of one.
func (u *unit) isSumWithProduct(v *ir.Value) bool {
	if leaf, isLeaf := u.leaves[v]; isLeaf {
		return leaf.Role == ir.Temporary
	}
	return isSum(v) && slices.ContainsFunc(v.Node.In, u.isSumWithProduct)
}

// flattener writes a unit's values as instructions.
type flattener struct {
	*builder
	leaves    map[*ir.Value]Leaf
	registers map[*ir.Value]int
}

func (f flattener) register(v *ir.Value) int {
	if _, found := f.registers[v]; !found {
		f.registers[v] = f.flatten(v)
	}
	return f.registers[v]
}

func (f flattener) flatten(v *ir.Value) int {
	if leaf, isLeaf := f.leaves[v]; isLeaf {
		return f.load(leaf.Role, leaf.Place, v.DType)
	}
	switch op := v.Node.Op.(type) {
	case ir.Scalar:
		return f.constant(op.DType, op.Bits)
	case ir.Custom:
		return f.register(v.Node.In[op.Inputs+v.Index])
	case ir.Map:
		var args []int
		for _, operand := range v.Node.In {
			args = append(args, f.register(operand))
		}
		return f.apply(op.Fn, v.DType, args...)
	default: // a shape op, on one number
		return f.register(v.Node.In[0])
	}
}

func (f flattener) store(v *ir.Value, buffer, offset, width int) Store {
	return Store{Place{Buffer: buffer, Offset: offset, Width: width}, f.register(v)}
}

func (f flattener) carry(current, next *ir.Value) {
	at := f.leaves[current].Place
	last := map[int]int{Hidden: LastHidden, CellState: LastCellState, Sums: LastSums}[at.Buffer]
	f.States = append(f.States, State{Leaf: f.leafOf(f.register(current)), Next: f.store(next, last, at.Offset, at.Width)})
}

func (f Factor) phase() Phase {
	p := Phase{Weights: RecurrentWeights, Offset: f.Offset(), InputStride: 1, OutputStride: f.Columns}
	if f.Weight == ir.ProjectionWeights {
		p.Weights = ProjectionWeights
	}
	return p
}

func (u *unit) forward(saved map[*ir.Value]Place) *Formula {
	f := flattener{newBuilder(), u.leaves, map[*ir.Value]int{}}
	for i, state := range u.states {
		f.carry(state, u.next[i])
	}
	f.Stores = append(f.Stores, f.store(u.next[0], Output, 0, u.Width()))
	for i, factor := range u.Factors() {
		phase := factor.phase()
		phase.Operands = []Store{f.store(u.operands[i], 0, 0, factor.Columns)}
		for _, result := range u.results[i] {
			phase.Results = append(phase.Results, f.leafOf(f.register(result)))
		}
		f.Phases = append(f.Phases, phase)
		if u.Train {
			f.Stores = append(f.Stores, f.store(u.operands[i], Records, []int{u.Record().Fed, u.Record().Inner}[i], factor.Columns))
		}
	}
	for _, n := range ir.Sorted(slices.Concat(u.next, u.operands)...) {
		if at, found := saved[n.Out[0]]; found {
			f.Stores = append(f.Stores, Store{at, f.register(n.Out[0])})
		}
	}
	return f.finish()
}

func (u *unit) backward(g gradient, saved map[*ir.Value]Place) *Formula {
	for v, at := range saved {
		u.leaves[v] = Leaf{Role: ir.StepInput, Place: at}
	}
	f := flattener{newBuilder(), u.leaves, map[*ir.Value]int{}}
	for i, carried := range g.carried {
		f.carry(carried, g.states[i])
	}
	for i, factor := range slices.Backward(u.Factors()) {
		phase := factor.phase()
		phase.InputStride, phase.OutputStride = phase.OutputStride, phase.InputStride
		for gate, result := range g.results[i] {
			phase.Operands = append(phase.Operands, f.store(result, 0, gate*factor.Rows, factor.Rows))
		}
		phase.Results = []int{f.leafOf(f.register(g.returned[i]))}
		f.Phases = append(f.Phases, phase)
	}

	slots := slices.Clone(g.inputs)
	if u.Cell == ir.GRU {
		slots = append(slots, g.results[0][len(slots)-1])
	}
	for slot, v := range slots {
		f.Stores = append(f.Stores, f.store(v, Records, slot*u.Hidden, u.Hidden))
	}
	if u.Projection > 0 {
		f.Stores = append(f.Stores, f.store(g.results[1][0], Records, u.Record().Projected, u.Projection))
	}
	for i, term := range slices.Concat(slots, g.peepholes) {
		sum := u.leaf(ir.CurrentState, Sums, i*u.Hidden, u.Hidden)
		f.carry(sum, ir.Add.Of(sum, term))
	}
	return f.finish()
}
