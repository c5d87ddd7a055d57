package train

import (
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/ops"
)

// runningSum is a float32 sum on the device that does not drift, however many steps
// pass before the host looks. It is Kahan's, since not every device has float64.
type runningSum struct {
	*graph.Parameter
	excess *graph.Parameter // what rounding has added
}

func newRunningSum(p *graph.Parameter) runningSum {
	return runningSum{Parameter: p, excess: p.Zeros(p.Name() + "_excess")}
}

func (r runningSum) addIf(condition, amount *gorgonia.Node) {
	g := amount.Graph()
	old := r.Node(g)
	amount = ops.Sub(ops.Where(condition, amount, ops.Full(amount, 0)), r.excess.Node(g))
	sum := ops.Add(old, amount)
	excess := ops.Sub(ops.Sub(sum, old), amount)
	r.Assign(sum)
	r.excess.Assign(ops.Where(ops.IsFinite(excess), excess, ops.Full(excess, 0)))
}

// clearSums sets to zero what the host has read.
func (c counters) clearSums() error {
	return zero(
		c.lossSum.Parameter, c.lossSum.excess,
		c.termSum.Parameter, c.termSum.excess,
		c.outputSums.Parameter, c.outputSums.excess,
	)
}
