// Package stock translates Gorgonia's own ops to IR.
package stock

import (
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/host"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/state"
)

// Lift returns the value of a node that has one of Gorgonia's ops. It gets those
// of other nodes from lift, and fails through [ir.Failf].
func Lift(n *gorgonia.Node, lift func(*gorgonia.Node) *ir.Value) *ir.Value {
	if constant, ok := n.Op().(interface{ Value() gorgonia.Value }); ok {
		a, err := Array(constant.Value())
		if err != nil {
			panic(err)
		}
		return state.Constant(host.Clone(a))
	}
	ir.Failf("Volute cannot run the op %v (%T)", n.Op(), n.Op())
	return lift(n)
}
