package nodes

import (
	"errors"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/grad"
)

const standIn = "StandIn"

// Close runs a function of nodes on stand-ins of the given types and returns it
// as IR. The nodes that it takes from around it, parameters included, become
// further inputs of the body, and are returned. It fails through [ir.Failf].
func Close(g *gorgonia.ExprGraph, types []ir.Type, f func([]*gorgonia.Node) []*gorgonia.Node) (body *ir.Body, free []*gorgonia.Node) {
	body = &ir.Body{In: ir.Placeholders(types)}
	standIns, start := make([]*gorgonia.Node, len(types)), len(g.AllNodes())
	for i, t := range types {
		standIns[i] = Op{
			Name:  standIn,
			Build: Single(func([]*ir.Value) *ir.Value { return ir.Zeros(t) }), // for Gorgonia's machines, which run every node
			lift: func(*Lifter, []*ir.Value) []*ir.Value {
				panic(errors.New("a node from within a scan's step or a custom gradient is used outside it"))
			},
		}.In(g)[0]
	}
	results := f(slices.Clone(standIns))
	inside := map[*gorgonia.Node]bool{}
	for _, n := range g.AllNodes()[start:] {
		inside[n] = n.Op() != nil
	}
	body.Out = NewLifter(g, func(n *gorgonia.Node) *ir.Value {
		if at := slices.Index(standIns, n); at >= 0 {
			return body.In[at]
		}
		if inside[n] || !isChild(n) || Err(n) != nil {
			return nil
		}
		free, body.In = append(free, n), append(body.In, ir.Apply(ir.Input{Index: len(body.In), Type: TypeOf(n)})[0])
		return body.In[len(body.In)-1]
	}).Values(results)
	return body, free
}

// Grad returns the gradient of a scalar by each of wrt.
func Grad(y *gorgonia.Node, wrt []*gorgonia.Node) []*gorgonia.Node {
	if len(wrt) == 0 {
		return nil
	}
	return Op{
		Name: "Grad", Results: len(wrt),
		stockError: errors.New("graph.Grad needs Volute to run it; under Gorgonia's machines use gorgonia.Grad"),
		Build: func(in []*ir.Value) []*ir.Value {
			if in[0].Shape.Size() != 1 || slices.ContainsFunc(in, func(v *ir.Value) bool { return !v.DType.IsFloat() }) {
				ir.Failf("want one float, to differentiate by floats")
			}
			return in[1:]
		},
		lift: func(_ *Lifter, in []*ir.Value) []*ir.Value {
			gradients := grad.Of(in[:1], []*ir.Value{in[0].Like(1).Broadcast(in[0].Shape...)}, in[1:])
			for i, dx := range gradients {
				gradients[i] = ir.Apply(ir.Identity{Exact: true}, grad.OrZeros(dx, in[1+i]))[0]
			}
			return gradients
		},
	}.On(append([]*gorgonia.Node{y}, wrt...)...)
}
