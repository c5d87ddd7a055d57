package lower

import (
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/cell"
	"github.com/volute-ml/volute/internal/ir/view"
)

// nested lowers an op with bodies to loop steps. Each body is lowered once, however
// often it runs.
func (l *lowerer) nested(n *ir.Node, op ir.Nested) {
	switch op := op.(type) {
	case ir.Scan:
		loop := l.scan(n, op)
		for i := range loop.sequences {
			loop.sequences[i].Reverse = op.Reverse
		}
		if op.Stops {
			loop.While = loop.States[0].Current
		}
		loop.Unfused = op.Unfused
		l.addSteps(loop.step())
	case ir.While:
		loop := l.loop(n, op, op.Body, driver.Unbounded)
		loop.While = loop.States[0].Current
		l.addSteps(loop.step())
	case ir.If:
		l.branches(n, op)
	}
}

func (l *lowerer) scan(n *ir.Node, op ir.Scan) *pendingLoop {
	if l.around == nil {
		if group, ok := cell.Divide(op, l.cores); ok {
			return l.inGroups(n, op, group)
		}
	}
	return l.loop(n, op, op.Body, op.Steps)
}

// branches lowers each branch to a loop of at most one iteration. Both write the
// same results.
func (l *lowerer) branches(n *ir.Node, op ir.If) {
	condition := l.tensors.Get(n.In[0])
	opposite := tensor{condition.Type, &expr{fn: ir.Not, dtype: ir.Bool, args: []*expr{condition.expr}}}

	otherwise := l.loop(n, op, op.Else, 1)
	otherwise.While = l.dense(opposite)
	then := l.loop(n, op, op.Then, 1)
	then.While = l.dense(condition)
	for i, s := range then.sequences {
		otherwise.sequences[i].Whole = s.Whole
	}
	l.addSteps(then.step(), otherwise.step())
}

// pendingLoop is a loop whose sequences may still be changed.
type pendingLoop struct {
	Loop
	sequences []Sequence // those read, and then those written
	read      int        // how many are read
	outside   []Ref      // what the body reads from around it
}

// share lets the body read a buffer from around it.
func (p *pendingLoop) share(t ir.Type, b *Buffer) tensor {
	p.outside = append(p.outside, b.whole())
	return load(t, b, view.Dense(t.Shape))
}

// describe says how a step of the body runs.
func (p *pendingLoop) describe(step Step) driver.InLoop {
	in := driver.InLoop{Invariant: make([]bool, len(step.In)), Alone: p.Groups.Count > 0}
	for i, operand := range step.In {
		in.Invariant[i] = slices.ContainsFunc(p.outside, func(r Ref) bool { return r.Buffer == operand.Buffer })
	}
	return in
}

// loop lowers one body of n, and sets n's results.
func (l *lowerer) loop(n *ir.Node, op ir.Nested, body *ir.Body, times int) *pendingLoop {
	loop := &pendingLoop{Loop: Loop{Times: times, Site: n.Site}}
	inputs := make([]tensor, len(n.In))
	for i, v := range n.In {
		t := body.In[i].Type
		switch {
		case v.Shape.Size() == 0:
			inputs[i] = zeros(t)
		case i < op.States():
			inputs[i] = l.store(l.tensors.Get(v), ir.Axes(v.Rank())) // the loop overwrites it
		case i < op.Shared():
			inputs[i] = load(t, newBuffer(t), view.Dense(t.Shape))
		default:
			inputs[i] = loop.share(t, l.whole(v))
		}
	}
	steps, results := l.body(body, inputs, loop)
	loop.Body = steps

	// Padding each element to the alignment lets a device unroll a short loop.
	padded := l.costlyLaunches && times <= driver.MaxUnrolled/max(len(steps), 1)
	for i, v := range n.In {
		switch {
		case v.Shape.Size() == 0:
		case i < op.States():
			loop.States = append(loop.States, State{Current: inputs[i].buffer.whole(), Next: results[i]})
		case i < op.Shared():
			loop.sequences = append(loop.sequences, l.sequence(v, inputs[i].buffer.whole(), padded))
			loop.read++
		}
	}
	_, scans := op.(ir.Scan)
	for i, v := range n.Out {
		switch {
		case v.Shape.Size() == 0:
			l.tensors.Set(v, zeros(v.Type))
		case i < op.States():
			l.tensors.Set(v, inputs[i])
		default:
			at, stride := view.Dense(v.Shape), v.Shape.Size()
			if scans {
				stride = elementStride(v.Type, padded)
				at.Strides[0] = stride
			}
			whole := newBuffer(ir.TypeOf(v.DType, times, stride))
			l.tensors.Set(v, load(v.Type, whole, at))
			loop.sequences = append(loop.sequences, Sequence{Slot: results[i], Whole: whole.whole()})
		}
	}
	return loop
}

func zeros(t ir.Type) tensor { return constant(ir.Scalar{DType: t.DType}).stretched(t.Shape) }

// step returns the loop with all that it reads and writes beyond its body.
func (p *pendingLoop) step() Step {
	p.Inputs, p.Outputs = p.sequences[:p.read], p.sequences[p.read:]
	step := Step{Loop: &p.Loop, In: append(p.outside, p.While)}
	for _, s := range p.States {
		step.In = append(step.In, s.Current)
		step.Out = append(step.Out, s.Current, s.Next)
	}
	for _, s := range slices.Concat(p.Inputs, p.Groups.Inputs) {
		step.In = append(step.In, s.Whole)
		step.Out = append(step.Out, s.Slot)
	}
	for _, s := range slices.Concat(p.Outputs, p.Groups.Outputs) {
		step.Out = append(step.Out, s.Whole, s.Slot)
	}
	return step
}

// Body schedules a body by itself. Each of its inputs and outputs has a buffer to itself,
// unless it is empty.
func Body(body *ir.Body, device driver.Info) *Schedule {
	p := newProgram(device)
	inputs := make([]tensor, len(body.In))
	for i, v := range body.In {
		b := newBuffer(v.Type)
		b.IsInput = true
		p.Inputs = append(p.Inputs, b)
		inputs[i] = load(v.Type, b, view.Dense(v.Shape))
	}
	p.Steps, p.Outputs = p.body(body, inputs, nil)
	return p.Schedule
}

// body schedules a body on its inputs, so that each result has a buffer to itself.
func (p *program) body(body *ir.Body, inputs []tensor, around *pendingLoop) (steps []Step, results []Ref) {
	inner := p.lowerer(body.Out, nil)
	inner.inputs = inputs
	inner.around = around
	taken := map[*Buffer]bool{}
	for _, v := range inner.run() {
		ref := inner.dense(inner.tensors.Get(v))
		b := ref.Buffer
		if b != nil && (!inner.made(b) || taken[b] || b.Type.Bytes() != v.Bytes()) {
			ref = inner.dense(inner.store(inner.tensors.Get(v), ir.Axes(v.Rank())))
		}
		taken[ref.Buffer] = true
		results = append(results, ref)
	}
	return inner.emit(results), results
}

// made reports whether one of this lowerer's own jobs writes b.
func (l *lowerer) made(b *Buffer) bool { return b.writer != nil && b.writer.owner == l }

// whole returns a buffer that holds just v, densely.
func (l *lowerer) whole(v *ir.Value) *Buffer {
	b := l.operand(v).Buffer
	if b.Type.Bytes() != v.Bytes() {
		b = l.store(l.tensors.Get(v), ir.Axes(v.Rank())).buffer
	}
	return b
}

// elementStride returns the numbers from one element of a sequence to the next.
func elementStride(sequence ir.Type, padded bool) int {
	size := sequence.Shape[1:].Size()
	if !padded {
		return size
	}
	return intmath.RoundUp(size, driver.Alignment/sequence.DType.Size())
}

// sequence returns v as a loop reads it.
func (l *lowerer) sequence(v *ir.Value, slot Ref, padded bool) Sequence {
	steps, size, stride := v.Shape[0], v.Shape[1:].Size(), elementStride(v.Type, padded)
	if size == stride {
		return Sequence{Slot: slot, Whole: l.operand(v)}
	}
	elements := l.reshaped(l.tensors.Get(v), ir.Shape{steps, size})
	padding := zeros(ir.TypeOf(v.DType, steps, stride-size))
	whole := l.joined(1, []tensor{elements, padding}, ir.TypeOf(v.DType, steps, stride), ir.Axes(2))
	return Sequence{Slot: slot, Whole: whole.buffer.whole()}
}
