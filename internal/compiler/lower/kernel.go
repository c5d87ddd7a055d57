package lower

import (
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/view"
)

func (l *lowerer) kernel(n *ir.Node, op ir.Kernel) {
	step := Step{In: make([]Ref, len(n.In)), Out: make([]Ref, len(n.Out))}
	for i, v := range n.In {
		if v == nil {
			continue
		}
		if reader, ok := op.(ir.Transposer); ok && reader.ReadingTransposed(i) != nil {
			if ref, ok := transposedInPlace(l.tensors.Get(v)); ok {
				op = reader.ReadingTransposed(i)
				step.In[i] = ref
				continue
			}
		}
		if reader, ok := op.(ir.Strider); ok && l.strides(reader) {
			if reading, ref := l.strided(reader, i, v); reading != nil {
				op = reading
				step.In[i] = ref
				continue
			}
		}
		step.In[i] = l.operand(v)
	}
	for i, v := range n.Out {
		if v.Present() {
			step.Out[i] = Ref{Buffer: newBuffer(v.Type), Type: v.Type}
			l.tensors.Set(v, load(v.Type, step.Out[i].Buffer, view.Dense(v.Shape)))
		}
	}
	// A gradient joins the task of the kernel whose reserve it reads.
	if at := slices.IndexFunc(step.In, func(r Ref) bool { return r.Type.DType == ir.Opaque }); at >= 0 {
		step.Task = step.In[at].Buffer.writer.steps[0].Task
	} else {
		step.Task, l.Tasks = len(l.Tasks), append(l.Tasks, Task{Site: n.Site})
	}
	task := &l.Tasks[step.Task]
	step.Call, task.Calls = len(task.Calls), append(task.Calls, l.call(op, step))
	l.addSteps(step)
}

// operand returns v as a kernel reads it, and keeps that copy for other users.
func (l *lowerer) operand(v *ir.Value) Ref {
	ref := l.dense(l.tensors.Get(v))
	if ref.Buffer != nil && ref.Buffer != l.tensors.Get(v).buffer {
		l.tensors.Set(v, load(v.Type, ref.Buffer, view.Dense(v.Shape)))
	}
	return ref
}

// transposedInPlace returns where matrices lie that are stored by columns.
func transposedInPlace(t tensor) (Ref, bool) {
	if _, byRows := inPlace(t); byRows || !t.stored() {
		return Ref{}, false
	}
	perm := ir.Axes(t.Rank())
	slices.Reverse(perm[t.Rank()-2:])
	return inPlace(t.transposed(perm))
}

// call describes a step to the device.
func (l *lowerer) call(op ir.Kernel, step Step) driver.Call {
	call := driver.Call{Op: op, In: make([]ir.Type, len(step.In)), Out: make([]ir.Type, len(step.Out))}
	for i, ref := range step.In {
		call.In[i] = ref.Type
		if b := ref.Buffer; b != nil && b.Variable != nil && !l.updated[b] && ref.Type.Bytes() == b.Type.Bytes() {
			if call.Stable == nil {
				call.Stable = make([]bool, len(step.In))
			}
			call.Stable[i] = true
		}
	}
	for i, ref := range step.Out {
		call.Out[i] = ref.Type
	}
	if l.around != nil && l.around.Times > 1 && !l.costlyLaunches {
		call.Loop = l.around.describe(step)
	}
	return call
}
