package nodes

import (
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/stockops"
	"github.com/volute-ml/volute/internal/ir"
)

// Call is an op of a graph that works on data, and not on parameters and constants alone.
type Call struct {
	Name, Site string
	// Results are computed from a placeholder for each operand.
	Results []*ir.Value
	// Parameters are those that its operands are made of without any data.
	Parameters []Parameter
}

// Calls returns those that some nodes depend on, each after its operands. The nodes within
// a scan's step are part of its call.
func Calls(outputs []*gorgonia.Node) []Call {
	l := callLister{origins: map[*gorgonia.Node]origin{}, listed: map[*call]bool{}}
	for _, n := range outputs {
		l.visit(n)
	}
	return l.calls
}

type callLister struct {
	calls   []Call
	origins map[*gorgonia.Node]origin
	listed  map[*call]bool
}

// origin is what a node is computed from: data, or else some parameters.
type origin struct {
	data       bool
	parameters []Parameter
}

func (l *callLister) visit(n *gorgonia.Node) origin {
	o, known := l.origins[n]
	if known || !isChild(n) || Err(n) != nil {
		return o
	}
	if p := ScopeOf(n.Graph()).ParameterOf(n); p != nil {
		return origin{parameters: []Parameter{p}}
	}
	o.data = n.IsVar() && n.Value() == nil
	for _, child := range stockops.Children(n) {
		from := l.visit(child)
		o.data = o.data || from.data
		for _, p := range from.parameters {
			if !slices.Contains(o.parameters, p) {
				o.parameters = append(o.parameters, p)
			}
		}
	}
	if o.data && n.Op() != nil {
		l.list(n, o.parameters)
		o.parameters = nil
	}
	l.origins[n] = o
	return o
}

func (l *callLister) list(n *gorgonia.Node, parameters []Parameter) {
	op := opOf(n)
	if op == nil {
		placeholder := func(child *gorgonia.Node) *ir.Value { return ir.Apply(ir.Input{Type: TypeOf(child)})[0] }
		result := stockops.Lift(n, placeholder, stockops.Once(nil, nil))
		l.calls = append(l.calls, Call{Name: stockName(n), Results: []*ir.Value{result}, Parameters: parameters})
		return
	}
	if !l.listed[op.call] {
		l.listed[op.call] = true
		l.calls = append(l.calls, Call{Name: op.Name, Site: op.site, Results: op.body.Out, Parameters: parameters})
	}
}
