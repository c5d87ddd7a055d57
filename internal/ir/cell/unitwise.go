package cell

import (
	"errors"
	"maps"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// maxSegments bounds the pieces that a step's vectors are cut into, and so a thread's registers.
const maxSegments = 160

// Unitwise returns a step as a formula for each unit, or why its units meet elsewhere than
// in its products. A vector of several gates is cut into a segment for each.
func Unitwise(step *ir.RowStep) (*Formula, error) {
	cuts, err := cutsOf(step)
	if err != nil {
		return nil, err
	}
	u := unitwise{translator: newTranslator(step), cuts: cuts}
	for _, stage := range step.Stages {
		if stage.Product != nil {
			u.product(stage.Product)
		}
		for _, loop := range stage.Loops {
			if err := u.loop(loop); err != nil {
				return nil, err
			}
		}
	}
	return u.finish(u.segments), nil
}

// cuts holds, for each buffer, where its segments begin and the last ends.
type cuts []map[int]bool

// within returns the cuts of so many elements from an offset on, counted from there.
func (c cuts) within(buffer, offset, count int) (found []int) {
	for _, at := range slices.Sorted(maps.Keys(c[buffer])) {
		if at >= offset && at <= offset+count {
			found = append(found, at-offset)
		}
	}
	return found
}

// accesses returns those of a loop that move with it.
func accesses(loop ir.Loop) (moving []ir.Access) {
	for _, instr := range loop.Body {
		if instr.Fn == ir.Load && instr.Access.Strides[0] != 0 {
			moving = append(moving, instr.Access)
		}
	}
	for _, store := range loop.Stores {
		moving = append(moving, store.Access)
	}
	return moving
}

func cutsOf(step *ir.RowStep) (cuts, error) {
	// The buffers of a bundle run in step, so they have the same cuts.
	type bundle struct {
		count   int
		members []ir.Access
	}
	var bundles []bundle
	for i, t := range step.Buffers {
		b := bundle{t.Shape.Size(), []ir.Access{{Operand: i}}}
		if i < step.States {
			b.members = append(b.members, ir.Access{Operand: step.Inputs + i})
		}
		bundles = append(bundles, b)
	}
	for _, stage := range step.Stages {
		if p := stage.Product; p != nil {
			if p.Blocks > 1 {
				return nil, errors.New("its heads meet")
			}
			bundles = append(bundles, bundle{p.Inputs, []ir.Access{{Operand: p.Vector, Offset: p.Offset}}})
		}
		for _, loop := range stage.Loops {
			skips := func(a ir.Access) bool { return a.Strides[0] != 1 }
			counts := func(instr ir.Instr) bool { return instr.Fn == ir.Index }
			if loop.Reduced != nil {
				return nil, errors.New("it has a reduction")
			}
			if len(loop.Shape) > 1 || slices.ContainsFunc(accesses(loop), skips) || slices.ContainsFunc(loop.Body, counts) {
				return nil, errors.New("it rearranges its units")
			}
			bundles = append(bundles, bundle{loop.Shape[0], accesses(loop)})
		}
	}

	c := make(cuts, len(step.Buffers))
	for i := range c {
		c[i] = map[int]bool{}
	}
	for total, before := 0, -1; total > before; {
		before, total = total, 0
		for _, b := range bundles {
			all := []int{0, b.count}
			for _, a := range b.members {
				all = append(all, c.within(a.Operand, a.Offset, b.count)...)
			}
			for _, a := range b.members {
				for _, at := range all {
					c[a.Operand][a.Offset+at] = true
				}
			}
		}
		for _, of := range c {
			total += len(of) - 1
		}
		if total > maxSegments {
			return nil, errors.New("its vectors fall into too many pieces")
		}
	}
	return c, nil
}

type unitwise struct {
	translator
	cuts cuts
}

// places returns the segments of so many elements from an offset on.
func (u unitwise) places(buffer, offset, count int) (places []Place) {
	ends := u.cuts.within(buffer, offset, count)
	for i, start := range ends[:len(ends)-1] {
		places = append(places, Place{Buffer: buffer, Offset: offset + start, Width: ends[i+1] - start})
		if ends[i+1]-start == 1 {
			places[i].Width = 0
		}
	}
	return places
}

func (u unitwise) segments(buffer int) []Place {
	return u.places(buffer, 0, u.step.Buffers[buffer].Shape.Size())
}

func (u unitwise) loop(loop ir.Loop) error {
	first := loop.Stores[0].Access
	for _, segment := range u.places(first.Operand, first.Offset, loop.Shape[0]) {
		mixes := false
		placeOf := func(a ir.Access) Place {
			if a.Strides[0] != 0 {
				return Place{Buffer: a.Operand, Offset: a.Offset + segment.Offset - first.Offset, Width: segment.Width}
			}
			at := Place{Buffer: a.Operand, Offset: a.Offset}
			role := u.step.Role(a.Operand)
			isGiven := role == ir.StepInput || role == ir.SharedInput
			mixes = mixes || !isGiven && !slices.Contains(u.segments(a.Operand), at)
			return at
		}
		registers := u.body(loop, placeOf)
		if mixes {
			return errors.New("all its units read one of them")
		}
		for _, store := range loop.Stores {
			u.written[placeOf(store.Access)] = registers[store.Register]
		}
	}
	return nil
}

func (u unitwise) product(p *ir.RowProduct) {
	taps := p.Window.Taps()
	phase := Phase{Weights: p.Weights, InputStride: taps * p.Outputs, OutputStride: 1}
	if p.Transposed {
		phase.InputStride, phase.OutputStride = 1, taps*p.Inputs
	}
	for _, at := range u.places(p.Vector, p.Offset, p.Inputs) {
		phase.Operands = append(phase.Operands, Store{Place{Offset: at.Offset - p.Offset, Width: at.Width}, u.read(at)})
	}
	for _, at := range u.segments(p.Result) {
		phase.Results = append(phase.Results, u.leafOf(u.read(at)))
	}
	u.Phases = append(u.Phases, phase)
}

// translator turns a step's loops into a formula.
type translator struct {
	*builder
	step    *ir.RowStep
	written map[Place]int
}

func newTranslator(step *ir.RowStep) translator {
	return translator{newBuilder(), step, map[Place]int{}}
}

func (t translator) read(at Place) int {
	if r, found := t.written[at]; found {
		return r
	}
	return t.load(t.step.Role(at.Buffer), at, t.step.Buffers[at.Buffer].DType)
}

// body returns a loop's registers at one point.
func (t translator) body(loop ir.Loop, placeOf func(ir.Access) Place) []int {
	registers := make([]int, len(loop.Body))
	for r, instr := range loop.Body {
		switch instr.Fn {
		case ir.Load:
			registers[r] = t.read(placeOf(instr.Access))
		case ir.Index:
			registers[r] = t.number(instr.DType, float64(placeOf(instr.Access).Offset))
		case ir.Const:
			registers[r] = t.constant(instr.DType, instr.Bits)
		default:
			registers[r] = t.apply(instr.Fn, instr.DType, ir.Permute(registers, instr.Args[:instr.Fn.Arity()])...)
		}
	}
	return registers
}

// finish adds the states and the stores, given the places of a buffer.
func (t translator) finish(placesOf func(buffer int) []Place) *Formula {
	for i := range t.step.Outputs {
		buffer := t.step.Inputs + i
		for _, at := range placesOf(buffer) {
			store := Store{at, t.read(at)}
			if i >= t.step.States {
				t.Stores = append(t.Stores, store)
				continue
			}
			if d := t.step.Buffers[buffer].DType; d.IsHalf() {
				store.Register = t.apply(ir.Cast, d, store.Register)
			}
			at.Buffer = i
			t.States = append(t.States, State{Leaf: t.leafOf(t.read(at)), Next: store})
		}
	}
	return t.builder.finish()
}
