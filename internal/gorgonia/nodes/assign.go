package nodes

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"weak"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/ir"
)

// Assign makes value p's value after each run of its graph.
func Assign(p Parameter, value *gorgonia.Node) {
	g := GraphOf(value)
	if (g == nil || Err(value) != nil) && withinTrace() {
		// No node of the model's graph may be at hand to carry the error.
		panic(cmp.Or(Err(value), fmt.Errorf("%s: a parameter is assigned nil, or a constant without a graph; use ops.Constant", Site())))
	}
	if Err(Use(g, p)) != nil {
		return
	}
	assigned := Op{
		Name:       "Assign",
		Constant:   true,
		stockError: errors.New("assigning to a parameter needs graph.NewMachine in place of Gorgonia's machines"),
		Build: Single(func(in []*ir.Value) *ir.Value {
			if !in[0].Equal(p.Type()) {
				panic(fmt.Errorf("%s is %v", p.Name(), p.Type()))
			}
			return ir.Apply(ir.Identity{StopGradient: true}, in[0])[0]
		}),
	}.On(value)[0]
	scope := ScopeOf(g)
	if scope.frame != nil {
		scope.frame.assign(p, assigned)
		return
	}
	scope.uses[p].assigned = weak.Make(assigned)
}

// Latest returns what p was last assigned in g, or else its [Use].
func Latest(g *gorgonia.ExprGraph, p Parameter) *gorgonia.Node {
	return ScopeOf(g).frame.latest(g, p)
}

// assignments returns the uses that have one.
func (s *Scope) assignments() []*use {
	return slices.DeleteFunc(slices.Clone(s.parameters), func(u *use) bool { return u.assigned.Value() == nil })
}

// frame holds the assignments of a function that [Close] is running. The nil frame
// is the graph outside all such functions.
type frame struct {
	outer    *frame
	order    []Parameter // those that are assigned, by their first assignment
	assigned map[Parameter]*gorgonia.Node
	// entries holds each parameter's value as the function begins. If that is a
	// scan's step which assigns the parameter, it is another at each time step.
	entries map[Parameter]*gorgonia.Node
}

func (f *frame) assign(p Parameter, value *gorgonia.Node) {
	if f.assigned[p] == nil {
		f.order = append(f.order, p)
	}
	f.assigned[p] = value
}

func (f *frame) latest(g *gorgonia.ExprGraph, p Parameter) *gorgonia.Node {
	if f == nil {
		if u := ScopeOf(g).uses[p]; u != nil && u.assigned.Value() != nil {
			return u.assigned.Value()
		}
		return Use(g, p)
	}
	if assigned := f.assigned[p]; assigned != nil {
		return assigned
	}
	return f.entry(g, p)
}

func (f *frame) entry(g *gorgonia.ExprGraph, p Parameter) *gorgonia.Node {
	if f.entries[p] == nil {
		f.entries[p] = Op{Name: "Latest", Build: passOn}.On(f.outer.latest(g, p))[0]
	}
	return f.entries[p]
}
