package nodes

import (
	"slices"
	"strings"
	"weak"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/ir"
)

// This file holds what a graph tells of itself when it is traced to be looked into.

// watch is a node that the user has named, within a closure's frame or none.
type watch struct {
	name  string
	node  weak.Pointer[gorgonia.Node]
	frame weak.Pointer[frame]
}

// Watch gives n a name. It adds nothing to the graph.
func Watch(name string, n *gorgonia.Node) {
	scope := ScopeOf(n.Graph())
	scope.watches = append(scope.watches, watch{name: name, node: weak.Make(n), frame: weak.Make(scope.frame)})
}

// NameOf returns the first name that [Watch] has given n, or "".
func NameOf(n *gorgonia.Node) string {
	for _, w := range ScopeOf(n.Graph()).watches {
		if w.node.Value() == n {
			return w.name
		}
	}
	return ""
}

// Watched passes its first operand on. The others are values with names, which it
// keeps in the graph even if nothing else uses them. It cannot be compiled.
type Watched struct{ Names []string }

// Name implements [ir.Op].
func (Watched) Name() string { return "Watch" }

// Infer implements [ir.Op].
func (Watched) Infer(in []ir.Type) ([]ir.Type, error) { return in[:1], nil }

// withWatched ties what the running closure, or else the model itself, has watched to
// the first of its results.
func (s *Scope) withWatched(results []*gorgonia.Node) []*gorgonia.Node {
	first := slices.IndexFunc(results, isChild)
	if !s.Watching || first < 0 {
		return results
	}
	var op Watched
	operands := []*gorgonia.Node{results[first]}
	for _, w := range s.watches {
		if w.frame == weak.Make(s.frame) {
			op.Names = append(op.Names, w.name)
			operands = append(operands, w.node.Value())
		}
	}
	if len(op.Names) == 0 {
		return results
	}
	tie := func(in []*ir.Value) []*ir.Value { return ir.Apply(op, in...) }
	results = slices.Clone(results)
	results[first] = Op{
		Name:  op.Name(),
		Build: tie,
		lift:  func(_ *Lifter, in []*ir.Value) []*ir.Value { return tie(in) },
	}.On(operands...)[0]
	return results
}

// Watching returns the model with a [Watched] in each body that watches anything.
func Watching(model Model) Model {
	return func(g *gorgonia.ExprGraph, inputs []*gorgonia.Node) []*gorgonia.Node {
		scope := ScopeOf(g)
		scope.Watching = true
		return scope.withWatched(model(g, inputs))
	}
}

const siteSeparator = " at "

// label names the op that the user called in the sites of what has been pasted for it.
func (s *Scope) label(c *call, pasted lifted) {
	if !s.Labelling {
		return
	}
	for _, n := range ir.SortedAfter(pasted.in, pasted.out) {
		name := c.Name
		if n.Site != "" && n.Site != c.site && len(n.In) > 0 { // as within an imported model
			name += " (" + n.Site + ")"
		}
		n.Site = name + siteSeparator + c.site
	}
}

// labelStock is label for one of Gorgonia's ops, whose line is not known.
func (s *Scope) labelStock(n *gorgonia.Node, v *ir.Value) *ir.Value {
	if s.Labelling {
		labelRest(stockName(n)+siteSeparator, v)
	}
	return v
}

// labelRest gives a site to the ops behind v, up to those that have been labelled.
func labelRest(site string, v *ir.Value) {
	if v == nil || len(v.Node.In) == 0 || strings.Contains(v.Node.Site, siteSeparator) {
		return
	}
	v.Node.Site = site
	for _, operand := range v.Node.In {
		labelRest(site, operand)
	}
}

func stockName(n *gorgonia.Node) string { return "Gorgonia's " + n.Op().String() }

// SplitSite returns the op and the line in a site of [Scope.Labelling]. Either may be "".
func SplitSite(site string) (op, line string) {
	at := strings.LastIndex(site, siteSeparator)
	if at < 0 {
		return "", site
	}
	return site[:at], site[at+len(siteSeparator):]
}
