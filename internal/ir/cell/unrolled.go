package cell

import (
	"errors"

	"github.com/volute-ml/volute/internal/ir"
)

// Unrolled returns a whole step as a formula of a single unit, for one thread to run a row.
// It refuses a step with a product, or of more instructions than a limit.
func Unrolled(step *ir.RowStep, limit int) (*Formula, error) {
	work := 0
	for _, stage := range step.Stages {
		if stage.Product != nil {
			return nil, errors.New("it has a product")
		}
		for _, loop := range stage.Loops {
			work += loop.Shape.Size() * len(loop.Body)
		}
	}
	if work > limit {
		return nil, errors.New("a row is too large for one thread")
	}
	t := newTranslator(step)
	for _, stage := range step.Stages {
		for _, loop := range stage.Loops {
			t.unroll(loop)
		}
	}
	return t.finish(func(buffer int) []Place {
		places := make([]Place, step.Buffers[buffer].Shape.Size())
		for i := range places {
			places[i] = Place{Buffer: buffer, Offset: i}
		}
		return places
	}), nil
}

func (t translator) unroll(loop ir.Loop) {
	type target struct {
		store int
		at    Place
	}
	var targets []target
	terms := map[target][]int{}
	for point := range loop.Shape.Size() {
		placeOf := func(a ir.Access) Place {
			return Place{Buffer: a.Operand, Offset: a.Offset + ir.Port{Part: loop.Shape, Strides: a.Strides}.At(point)}
		}
		registers := t.body(loop, placeOf)
		for i, store := range loop.Stores {
			to := target{i, placeOf(store.Access)}
			if terms[to] == nil {
				targets = append(targets, to)
			}
			terms[to] = append(terms[to], registers[store.Register])
		}
	}
	for _, to := range targets {
		t.written[to.at] = t.fold(loop.Stores[to.store].Reduce, t.step.Buffers[to.at.Buffer].DType.Compute(), terms[to])
	}
}

// Slope is how one state after a step changes with one before it.
type Slope struct{ Of, By, Register int }

// Linearized returns the formula with more registers, for the slopes that are not zero, if
// the next states are affine in the present ones. Sums are the states that only add up
// something; they take no part, and may depend on the others in any way.
func (f *Formula) Linearized() (with *Formula, slopes []Slope, sums []bool, ok bool) {
	b := newBuilder()
	b.Formula = *f
	b.Body = append([]ir.Instr{}, f.Body...)
	sums = f.sums()
	paces := f.Paces()
	for by, state := range f.States {
		if sums[by] {
			continue
		}
		current := f.Leaves[state.Leaf].Register
		d := differential{builder: b, paces: paces, known: map[int]int{current: b.number(f.Body[current].DType, 1)}}
		d.affine = f.Body[current].DType.IsFloat()
		for of, other := range f.States {
			if sums[of] {
				continue
			}
			if slope := d.of(other.Next.Register); slope != flat {
				slopes = append(slopes, Slope{Of: of, By: by, Register: slope})
			}
		}
		if !d.affine {
			return nil, nil, nil, false
		}
	}
	return &b.Formula, slopes, sums, true
}

// sums marks the states whose only use is to have something added.
func (f *Formula) sums() []bool {
	uses := make([]int, len(f.Body))
	for _, instr := range f.Body {
		for _, arg := range instr.Args[:instr.Fn.Arity()] {
			uses[arg]++
		}
	}
	for _, r := range f.roots() {
		uses[*r]++
	}
	marks := make([]bool, len(f.States))
	for i, state := range f.States {
		current, next := f.Leaves[state.Leaf].Register, f.Body[state.Next.Register]
		adds := next.Fn == ir.Add && (next.Args[0] == current || next.Args[1] == current)
		marks[i] = adds && next.DType.IsFloat() && uses[current] == 1 && uses[state.Next.Register] == 1
	}
	return marks
}

// flat stands for a slope of zero.
const flat = -1

// differential computes slopes by one state, and notes what is not affine in the states.
type differential struct {
	*builder
	paces  []ir.Pace
	known  map[int]int
	affine bool
}

func (d *differential) of(r int) int {
	if _, found := d.known[r]; !found {
		d.known[r] = d.slope(r)
	}
	return d.known[r]
}

func (d *differential) slope(r int) int {
	instr := d.Body[r]
	if d.paces[r] != ir.Recurrent || instr.Fn == ir.Load {
		return flat
	}
	x, y, z := instr.Args[0], instr.Args[1], instr.Args[2]
	isKnown := func(r int) bool { return d.paces[r] != ir.Recurrent }
	// through applies the instruction to slopes, where flat ones become zeros.
	through := func(fixed []int, changing ...int) int {
		args, allFlat := fixed, true
		for _, r := range changing {
			slope := d.of(r)
			allFlat = allFlat && slope == flat
			if slope == flat {
				slope = d.number(instr.DType, 0)
			}
			args = append(args, slope)
		}
		if allFlat {
			return flat
		}
		return d.apply(instr.Fn, instr.DType, args...)
	}
	switch {
	case instr.Fn == ir.Add || instr.Fn == ir.Sub:
		return through(nil, x, y)
	case instr.Fn == ir.Neg:
		return through(nil, x)
	case instr.Fn == ir.Mul && isKnown(x):
		return through([]int{x}, y)
	case instr.Fn == ir.Mul && isKnown(y):
		return through([]int{y}, x)
	case instr.Fn == ir.Select && isKnown(x):
		return through([]int{x}, y, z)
	case instr.Fn == ir.Div && isKnown(y):
		if d.of(x) == flat {
			return flat
		}
		return d.apply(ir.Div, instr.DType, d.of(x), y)
	}
	d.affine = false
	return flat
}
