package lower

import (
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/cell"
	"github.com/volute-ml/volute/internal/ir/view"
)

// inGroups lowers a scan to a loop that runs once for each group of rows, and sets n's results.
func (l *lowerer) inGroups(n *ir.Node, op ir.Scan, group cell.Group) *pendingLoop {
	loop := &pendingLoop{Loop: Loop{Times: op.Steps, Site: n.Site, Groups: Groups{Count: group.Count}}}
	inputs := make([]tensor, len(n.In))
	for i, v := range n.In {
		t := group.Body.In[i].Type
		isDivided := !t.Equal(op.Body.In[i].Type)
		if i >= op.Shared() && !isDivided {
			inputs[i] = loop.share(t, l.whole(v))
			continue
		}
		inputs[i] = load(t, newBuffer(t), view.Dense(t.Shape))
		s := Sequence{Slot: inputs[i].buffer.whole(), Whole: l.operand(v)}
		if i < op.Carried || i >= op.Shared() {
			loop.Groups.Inputs = append(loop.Groups.Inputs, s)
			continue
		}
		s.IsDivided = isDivided
		loop.sequences = append(loop.sequences, s)
		loop.read++
	}

	var results []Ref
	loop.Body, results = l.body(group.Body, inputs, loop)
	for i, v := range n.Out {
		whole := newBuffer(v.Type)
		l.tensors.Set(v, load(v.Type, whole, view.Dense(v.Shape)))
		if i >= op.Carried {
			loop.sequences = append(loop.sequences, Sequence{Slot: results[i], Whole: whole.whole(), IsDivided: true})
			continue
		}
		current := inputs[i].buffer.whole()
		loop.States = append(loop.States, State{Current: current, Next: results[i]})
		loop.Groups.Outputs = append(loop.Groups.Outputs, Sequence{Slot: current, Whole: whole.whole()})
	}
	return loop
}
