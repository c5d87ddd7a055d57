package lower

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/view"
)

// sweep evaluates an expression at every index, and stores or reduces it.
type sweep struct {
	value  *expr
	loads  []*expr
	axes   []int    // those of the expression that are longer than 1, outermost first
	shape  ir.Shape // their extents
	target *Buffer
	at     view.View // in the target; a stride of 0 marks an axis to reduce
	reduce ir.Fn
	row    []bool // as in [ir.Loop]
}

func newSweep(t tensor, order []int, target *Buffer, at view.View) *sweep {
	axes := slices.DeleteFunc(slices.Clone(order), func(axis int) bool { return t.Shape[axis] == 1 })
	return &sweep{value: t.expr, loads: t.loads(), axes: axes, shape: ir.Permute(t.Shape, axes), target: target, at: at}
}

// strides returns v's strides along the sweep's axes.
func (s *sweep) strides(v view.View) []int { return ir.Permute(v.Strides, s.axes) }

// reduced marks the axes that are folded away, or is nil.
func (s *sweep) reduced() []bool {
	if s.reduce == 0 {
		return nil
	}
	marks := make([]bool, len(s.axes))
	for i, stride := range s.strides(s.at) {
		marks[i] = stride == 0
	}
	return marks
}

// maxStores bounds the sweeps in one loop, where there is a choice.
const maxStores = 6

// merge sorts sweeps into loops. Two share a loop if they have the same shape
// and go through the same tensor, which is then read once. That also keeps the
// readers of a variable in the loop that updates it.
func merge(sweeps []*sweep, final bool) [][]*sweep {
	type stream struct {
		buffer *Buffer
		space  sharedLoop
	}
	leader, loops, first := ir.Axes(len(sweeps)), make([][]*sweep, len(sweeps)), map[stream]int{}
	find := func(i int) int {
		for leader[i] != i {
			i = leader[i]
		}
		return i
	}
	for i, s := range sweeps {
		loops[i] = []*sweep{s}
		space := sharedLoop{shape: spelled(s.shape), axes: string(ir.AsBytes(s.reduced()))}
		meet := func(b *Buffer) {
			earlier, ok := first[stream{b, space}]
			x, y := find(earlier), find(i)
			if !ok || x != y && !final && len(loops[x])+len(loops[y]) > maxStores {
				first[stream{b, space}] = i
			} else if x != y {
				leader[y], loops[x], loops[y] = x, append(loops[x], loops[y]...), nil
			}
		}
		for _, e := range s.loads {
			if !slices.ContainsFunc(s.axes, func(axis int) bool { return e.view.Strides[axis] == 0 }) {
				meet(e.buffer)
			}
		}
		if final {
			meet(s.target)
		}
	}
	return slices.DeleteFunc(loops, func(loop []*sweep) bool { return loop == nil })
}

// fuse returns the step that runs the loops of some jobs.
func (l *lowerer) fuse(jobs []*job) Step {
	var sweeps []*sweep
	var op ir.Fused
	var in, out operands
	for _, j := range jobs {
		if j.chained {
			op.Loops = append(op.Loops, l.buildLoop(j.sweeps, &in, &out))
		} else {
			sweeps = append(sweeps, j.sweeps...)
		}
	}
	for _, loop := range merge(sweeps, jobs[0].final) {
		op.Loops = append(op.Loops, l.buildLoop(loop, &in, &out))
	}
	for _, ref := range out.refs {
		op.Out = append(op.Out, ref.Type)
	}
	step := Step{Task: len(l.Tasks), In: in.refs, Out: out.refs}
	task := Task{Site: jobs[0].site}
	task.Calls = append(task.Calls, l.call(op, step))
	l.Tasks = append(l.Tasks, task)
	return step
}

// operands numbers the buffers of a fused kernel.
type operands struct {
	refs    []Ref
	numbers map[*Buffer]int
}

func (o *operands) number(b *Buffer) int {
	n, ok := o.numbers[b]
	if !ok {
		if o.numbers == nil {
			o.numbers = map[*Buffer]int{}
		}
		n = len(o.refs)
		o.numbers[b], o.refs = n, append(o.refs, b.whole())
	}
	return n
}

// instruction is an [ir.Instr] that can be compared.
type instruction struct {
	fn      ir.Fn
	dtype   ir.DType
	args    [3]int32
	operand int
	offset  int
	bits    uint64
	strides string
	reduce  ir.Fn
}

func (p *program) buildLoop(sweeps []*sweep, in, out *operands) ir.Loop {
	steps := 0
	for _, s := range sweeps {
		steps = max(steps, s.value.steps())
	}
	loop := ir.Loop{Shape: sweeps[0].shape, Row: slices.Clone(sweeps[0].row), Body: make([]ir.Instr, 0, steps)}
	clear(p.registers)
	for _, s := range sweeps {
		if loop.Reduced == nil {
			loop.Reduced = s.reduced()
		}
		value := s.value
		if value.fn == ir.Cast && value.dtype == s.target.Type.DType && value.args[0].dtype == value.dtype.Compute() && s.reduce == 0 {
			value = value.args[0] // the store rounds
		}
		value.walk(func(e *expr) { e.register = int32(p.register(&loop, s, e, in)) })
		at := ir.Access{Operand: out.number(s.target), Offset: s.at.Offset, Strides: s.strides(s.at)}
		loop.Stores = append(loop.Stores, ir.Store{Register: int(value.register), Access: at, Reduce: s.reduce})
	}
	coalesce(&loop)
	return loop
}

// register returns the one that holds e, after adding an instruction if there is none.
func (p *program) register(loop *ir.Loop, s *sweep, e *expr, in *operands) int {
	instr := ir.Instr{Fn: e.fn, DType: e.dtype, Bits: e.bits, Reduce: e.reduce}
	id := instruction{fn: e.fn, dtype: e.dtype, bits: e.bits, reduce: e.reduce}
	for i, arg := range e.args {
		instr.Args[i] = int(arg.register)
		id.args[i] = arg.register
	}
	if e.isIndexed() {
		instr.Access = ir.Access{Offset: e.view.Offset, Strides: s.strides(e.view)}
		if e.fn == ir.Load {
			instr.Access.Operand = in.number(e.buffer)
		}
		id.operand = instr.Access.Operand
		id.offset = e.view.Offset
		id.strides = spelled(instr.Access.Strides)
	}
	for i, lookup := range e.lookups {
		lookup.Register = instr.Args[i]
		instr.Indirections = append(instr.Indirections, lookup)
		id.strides += spelled([]int{lookup.Stride})
	}
	register, known := p.registers[id]
	if !known {
		register = len(loop.Body)
		p.registers[id] = register
		loop.Body = append(loop.Body, instr)
	}
	return register
}

// coalesce merges neighbouring axes wherever every access allows it.
func coalesce(loop *ir.Loop) {
	var accesses []*ir.Access
	for i, instr := range loop.Body {
		if instr.Fn == ir.Load || instr.Fn == ir.Index {
			accesses = append(accesses, &loop.Body[i].Access)
		}
	}
	for i := range loop.Stores {
		accesses = append(accesses, &loop.Stores[i].Access)
	}
	if len(loop.Shape) == 0 {
		loop.Shape = ir.Shape{1}
		for _, a := range accesses {
			a.Strides = []int{1}
		}
	}
	loop.Shape = slices.Clone(loop.Shape)
	for inner := len(loop.Shape) - 1; inner > 0; inner-- {
		outer := inner - 1
		if slices.ContainsFunc(accesses, func(a *ir.Access) bool { return a.Strides[outer] != a.Strides[inner]*loop.Shape[inner] }) {
			continue
		}
		if loop.Row != nil {
			if loop.Row[outer] != loop.Row[inner] {
				continue
			}
			loop.Row = slices.Delete(loop.Row, outer, inner)
		}
		loop.Shape[inner] *= loop.Shape[outer]
		loop.Shape = slices.Delete(loop.Shape, outer, inner)
		if loop.Reduced != nil {
			loop.Reduced = slices.Delete(loop.Reduced, outer, inner)
		}
		for _, a := range accesses {
			a.Strides = slices.Delete(a.Strides, outer, inner)
		}
	}
}
