package nodes

import (
	"errors"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/ir"
)

// Closure is a function of nodes, as IR.
type Closure struct {
	// Body takes the function's arguments, then a value for each of Assigned, then
	// Free. It yields the function's results and then the values that it assigns.
	Body *ir.Body
	// Assigned holds the parameters that the function assigns, and Initial their
	// values before it. Nothing is assigned outside it until the caller does so.
	Assigned []Parameter
	Initial  []*gorgonia.Node
	// Free holds the nodes that the function takes from around it, parameters included.
	Free []*gorgonia.Node
}

// standIn names the nodes that have a value only within a closure.
const standIn = "StandIn"

func leaked(*Lifter, []*ir.Value) []*ir.Value {
	panic(errors.New("a node from within a scan's step or a custom gradient is used outside it"))
}

// Close runs a function of nodes on stand-ins of the given types. It fails through
// [ir.Failf].
func Close(g *gorgonia.ExprGraph, types []ir.Type, f func([]*gorgonia.Node) []*gorgonia.Node) Closure {
	scope := ScopeOf(g)
	within := &frame{
		outer:    scope.frame,
		assigned: map[Parameter]*gorgonia.Node{},
		entries:  map[Parameter]*gorgonia.Node{},
	}
	scope.frame = within
	defer func() { scope.frame = within.outer }()

	scope.separator.Settle()
	start := len(g.AllNodes())
	standIns := make([]*gorgonia.Node, len(types))
	for i, t := range types {
		zeros := func([]*ir.Value) *ir.Value { return ir.Zeros(t) } // for Gorgonia's machines, which run every node
		standIns[i] = Op{Name: standIn, Build: Single(zeros), lift: leaked}.In(g)[0]
	}
	results := scope.withWatched(slices.Clone(f(slices.Clone(standIns))))

	c := Closure{Body: &ir.Body{}, Assigned: within.order}
	for _, p := range c.Assigned {
		entry := within.entry(g, p)
		op := opOf(entry)
		op.Name = standIn
		op.lift = leaked
		standIns = append(standIns, entry)
		results = append(results, within.assigned[p])
		c.Initial = append(c.Initial, op.operands[0])
	}

	scope.separator.Settle()
	inside := map[*gorgonia.Node]bool{}
	for _, n := range g.AllNodes()[start:] {
		inside[n] = n.Op() != nil
	}
	for outer := within.outer; outer != nil; outer = outer.outer {
		for _, entry := range outer.entries {
			inside[entry] = false // though it may have been added on the way
		}
	}
	// A parameter has one node in a graph, wherever it is first used, and gradients go through it.
	for _, u := range scope.parameters {
		inside[u.node.Value()] = false
	}
	c.lift(g, standIns, results, inside)
	return c
}

func (c *Closure) lift(g *gorgonia.ExprGraph, standIns, results []*gorgonia.Node, inside map[*gorgonia.Node]bool) {
	newInput := func(n *gorgonia.Node) *ir.Value {
		v := ir.Apply(ir.Input{Index: len(c.Body.In), Type: TypeOf(n)})[0]
		c.Body.In = append(c.Body.In, v)
		return v
	}
	l := NewLifter(g, func(n *gorgonia.Node) *ir.Value {
		if inside[n] || !isChild(n) || Err(n) != nil {
			return nil
		}
		c.Free = append(c.Free, n)
		return newInput(n)
	})
	for _, n := range standIns {
		l.values[n] = newInput(n)
	}
	c.Body.Out = l.Values(results)
}
