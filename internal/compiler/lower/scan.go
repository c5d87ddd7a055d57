package lower

import (
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/view"
)

// scan lowers the body once and repeats its steps over moving memory, so that
// its kernels are chosen and built once however long the sequence is.
func (l *lowerer) scan(n *ir.Node, op ir.Scan) {
	body := l.body(op.Body)
	// places says, for each of the body's inputs and outputs, where it lies at a step.
	places := map[*Buffer]func(step int) Ref{}
	slot := func(b *Buffer) func(int) Ref {
		return func(step int) Ref {
			if op.Reverse {
				step = op.Steps - 1 - step
			}
			return Ref{Buffer: b, Offset: step * b.Type.Bytes() / op.Steps}
		}
	}
	for i, v := range n.Out {
		switch {
		case v.Shape.Size() == 0:
			l.tensors[v] = constant(ir.Scalar{DType: v.DType}).stretched(v.Shape)
		case i < op.Carried:
			turns := [2]*Buffer{newBuffer(v.Type), newBuffer(v.Type)}
			places[body.Outputs[i].Buffer] = func(step int) Ref { return turns[step%2].whole() }
			l.tensors[v] = load(v.Type, turns[(op.Steps-1)%2], view.Dense(v.Shape))
		default:
			at := view.Dense(v.Shape)
			at.Strides[0] = slotSize(v.Type)
			l.tensors[v] = load(v.Type, newBuffer(ir.TypeOf(v.DType, op.Steps, at.Strides[0])), at)
			places[body.Outputs[i].Buffer] = slot(l.tensors[v].buffer)
		}
	}
	for i, b := range body.Inputs {
		switch {
		case b == nil:
		case i >= op.Carried && i < op.Carried+op.Sliced:
			places[b] = slot(l.inSlots(l.tensors[n.In[i]]))
		default:
			first := l.operand(n.In[i])
			places[b] = func(step int) Ref {
				if i < op.Carried && step > 0 {
					return places[body.Outputs[i].Buffer](step - 1)
				}
				return first
			}
		}
	}
	l.addSteps(l.repeat(body, op.Steps, places)...)
}

// body schedules a body so that each output has a buffer to itself.
func (l *lowerer) body(body *ir.Body) *Schedule {
	taken := map[*Buffer]bool{}
	return lowerAll(body.Out, nil, l.costlyLaunches, func(l *lowerer, t tensor) Ref {
		ref := l.dense(t)
		if b := ref.Buffer; b.writer == nil || taken[b] || b.Type.Bytes() != t.Bytes() {
			ref = l.dense(l.store(t, ir.Axes(t.Rank())))
		}
		taken[ref.Buffer] = true
		return ref
	})
}

// slotSize returns the elements from one step of a sequence to the next, such
// that kernels find each aligned.
func slotSize(sequence ir.Type) int {
	unit := driver.Alignment / sequence.DType.Size()
	return (sequence.Shape[1:].Size() + unit - 1) / unit * unit
}

// inSlots returns a buffer that holds just the sequence, a slot to a step.
func (l *lowerer) inSlots(sequence tensor) *Buffer {
	steps, size, slot := sequence.Shape[0], sequence.Shape[1:].Size(), slotSize(sequence.Type)
	if ref, ok := inPlace(sequence); ok && size == slot && ref.Buffer.Type.Bytes() == sequence.Bytes() {
		return ref.Buffer
	}
	parts := []tensor{l.reshaped(sequence, ir.Shape{steps, size})}
	if slot > size {
		parts = append(parts, constant(ir.Scalar{DType: sequence.DType}).stretched(ir.Shape{steps, slot - size}))
	}
	return l.joined(1, parts, ir.TypeOf(sequence.DType, steps, slot), ir.Axes(2)).buffer
}

// repeat takes over a body's tasks and returns its steps, times over.
func (l *lowerer) repeat(body *Schedule, times int, places map[*Buffer]func(int) Ref) []Step {
	firstTask := len(l.Tasks)
	l.Tasks = append(l.Tasks, body.Tasks...)
	steps := make([]Step, 0, times*len(body.Steps))
	for time := range times {
		moved := func(refs []Ref) []Ref {
			refs = slices.Clone(refs)
			for i, ref := range refs {
				if place := places[ref.Buffer]; place != nil {
					at := place(time)
					refs[i].Buffer, refs[i].Offset = at.Buffer, at.Offset+ref.Offset
				}
			}
			return refs
		}
		for _, s := range body.Steps {
			steps = append(steps, Step{firstTask + s.Task, s.Call, moved(s.In), moved(s.Out)})
		}
	}
	return steps
}
