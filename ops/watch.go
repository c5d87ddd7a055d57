package ops

import (
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
)

// Watch gives x a name and returns it. By that name a trainer's Inspect shows its value
// and its gradient, also from within a [Scan], and a trainer reports it if the loss
// function returns it. It changes nothing that is compiled.
func Watch(name string, x *gorgonia.Node) *gorgonia.Node {
	return nodes.Compose("Watch", 1, []*gorgonia.Node{x}, func() []*gorgonia.Node {
		if name == "" || x == nil || x.Graph() == nil {
			ir.Failf("it needs a name, and a node of a graph")
		}
		nodes.Watch(name, x)
		return []*gorgonia.Node{x}
	})[0]
}
