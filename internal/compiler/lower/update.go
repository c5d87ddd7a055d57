package lower

import (
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/view"
)

// update adds the last job, which writes all variables in place.
//
// It may read one of them only element for element, as the loop that writes it
// does. Any other read goes to a copy made beforehand.
func (l *lowerer) update(updates []ir.Update) {
	copies := map[*Buffer]*Buffer{}
	var sweeps []*sweep
	for _, u := range updates {
		t := l.tensors.Get(u.Value)
		if l.site = u.Value.Node.Site; t.Shape.Size() == 0 {
			continue
		}
		t.expr = t.withLeaves(func(leaf *expr) {
			b := leaf.buffer
			if !l.updated[b] || leaf.isLeaf() && b.Variable.Type().Shape.Equal(t.Shape) && leaf.view.IsDense(t.Shape) {
				return
			}
			if copies[b] == nil {
				copies[b] = l.store(load(b.Type, b, view.Dense(b.Type.Shape)), nil).buffer
			}
			leaf.buffer = copies[b]
		})
		sweeps = append(sweeps, newSweep(t, ir.Axes(t.Rank()), l.variable(u.Variable), view.Dense(t.Shape)))
	}
	if len(sweeps) > 0 {
		l.addLoops(sweeps...).final = true
	}
}
