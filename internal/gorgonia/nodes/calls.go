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
	// Results are computed from an [ir.Input] for each operand.
	Results  []*ir.Value
	Operands []Origin
}

// Calls returns those that some nodes depend on, each after its operands. The nodes within
// a scan's step are part of its call.
func Calls(outputs []*gorgonia.Node) []Call {
	l := callLister{origins: map[*gorgonia.Node]Origin{}, listed: map[*call]bool{}}
	for _, n := range outputs {
		l.visit(n)
	}
	return l.calls
}

type callLister struct {
	calls   []Call
	origins map[*gorgonia.Node]Origin
	listed  map[*call]bool
}

// Origin is what a value is computed from.
type Origin struct {
	Data bool
	// Parameters are those that have not met data before.
	Parameters []Parameter
}

// Add joins another origin to o.
func (o *Origin) Add(other Origin) {
	o.Data = o.Data || other.Data
	for _, p := range other.Parameters {
		if !slices.Contains(o.Parameters, p) {
			o.Parameters = append(o.Parameters, p)
		}
	}
}

func (l *callLister) visit(n *gorgonia.Node) Origin {
	o, known := l.origins[n]
	if known || !isChild(n) || Err(n) != nil {
		return o
	}
	if p := ScopeOf(n.Graph()).ParameterOf(n); p != nil {
		return Origin{Parameters: []Parameter{p}}
	}
	o.Data = n.IsVar() && n.Value() == nil
	for _, child := range stockops.Children(n) {
		o.Add(l.visit(child))
	}
	if o.Data && n.Op() != nil {
		l.list(n)
		o.Parameters = nil
	}
	l.origins[n] = o
	return o
}

func (l *callLister) list(n *gorgonia.Node) {
	op := opOf(n)
	if op == nil {
		l.listStock(n)
		return
	}
	if l.listed[op.call] {
		return
	}
	l.listed[op.call] = true
	c := Call{Name: op.Name, Site: op.site, Results: op.body.Out}
	for _, operand := range op.operands {
		c.Operands = append(c.Operands, l.visit(operand))
	}
	l.calls = append(l.calls, c)
}

func (l *callLister) listStock(n *gorgonia.Node) {
	c := Call{Name: stockName(n)}
	placeholder := func(operand *gorgonia.Node) *ir.Value {
		input := ir.Input{Index: len(c.Operands), Type: TypeOf(operand)}
		c.Operands = append(c.Operands, l.visit(operand))
		return ir.Apply(input)[0]
	}
	result := stockops.Lift(n, placeholder, stockops.Once(nil, nil))
	c.Results = []*ir.Value{result}
	l.calls = append(l.calls, c)
}
