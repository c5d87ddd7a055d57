// Package nodes joins Gorgonia's graphs to the IR.
//
// Each of Volute's ops is a function from IR values to IR values. [Op.On] runs
// it once on placeholders, which checks it and gives the results' types, and adds
// a Gorgonia node for each result. A [Lifter] later pastes that IR in.
package nodes

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/stockops"
	"github.com/volute-ml/volute/internal/ir"
)

// Op describes an op.
type Op struct {
	Name string
	// Build returns the results. It may fail through [ir.Failf].
	Build func(in []*ir.Value) []*ir.Value
	// Body, if not nil, takes the place of Build. It has been traced for these operands' types.
	Body *ir.Body
	// Results is how many there are; 0 means 1.
	Results int
	// Optional is how many operands at the end may be nil.
	Optional int
	// Constant says that no gradient passes through.
	Constant bool
	// Mean says that the first result is a mean of as many terms as the second.
	Mean bool

	// lift, if set, replaces pasting in what Build made.
	lift func(l *Lifter, in []*ir.Value) []*ir.Value
	// stockError, if set, is why Gorgonia's machines cannot run the op.
	stockError error
	// needs, if set, gives the operands that Gorgonia is told of for each result. An
	// edge from every result to every operand may be too many. It needs a stockError.
	needs func(result int) []*gorgonia.Node
}

// call is an op on operands. Its results' nodes share it.
type call struct {
	Op
	site     string
	operands []*gorgonia.Node // nil where absent
	body     *ir.Body
	nodes    []*gorgonia.Node
}

// One returns the result of an op that has one, and no optional operand.
func One(name string, build func(in []*ir.Value) *ir.Value, operands ...*gorgonia.Node) *gorgonia.Node {
	return Op{Name: name, Build: Single(build)}.On(operands...)[0]
}

// Single turns a function with one result into an [Op.Build].
func Single(build func(in []*ir.Value) *ir.Value) func([]*ir.Value) []*ir.Value {
	return func(in []*ir.Value) []*ir.Value { return []*ir.Value{build(in)} }
}

// On adds the op to its operands' graph and returns its results. If anything is
// wrong, they carry the error.
func (op Op) On(operands ...*gorgonia.Node) []*gorgonia.Node {
	return op.In(GraphOf(operands...), operands...)
}

// In is [Op.On] in a given graph, which an op without operands needs.
func (op Op) In(g *gorgonia.ExprGraph, operands ...*gorgonia.Node) []*gorgonia.Node {
	op.Results = max(op.Results, 1)
	for _, n := range operands {
		if Err(n) != nil {
			return slices.Repeat([]*gorgonia.Node{n}, op.Results)
		}
	}
	c := &call{Op: op, site: ScopeOf(g).site(), operands: slices.Clone(operands), body: op.Body}
	types, err := c.operandTypes(g)
	if err == nil && c.body == nil {
		err = ir.Try(func() { c.body = ir.Trace(types, op.Build) })
	}
	if err != nil {
		// The caller knows this op and its operands, not the primitive that complains.
		if inner, ok := errors.AsType[*ir.TypeError](err); ok {
			err = inner.Err
		}
		return slices.Repeat([]*gorgonia.Node{Fail(g, fmt.Errorf("%s: %w", ir.Describe(named(op.Name), types), err))}, op.Results)
	}
	ir.Stamp(c.site, c.body.Out...)
	children := childrenAmong(operands)
	for i, v := range c.body.Out {
		if op.needs != nil {
			children = childrenAmong(op.needs(i))
		}
		c.nodes = append(c.nodes, addNode(g, &nodeOp{call: c, result: i, typ: v.Type, children: children}))
	}
	if len(c.nodes) == 1 && len(children) == 0 {
		// gorgonia.Grad removes a node that has no edge, and corrupts the graph as it does.
		return Op{Name: op.Name, Build: passOn}.On(c.nodes[0])
	}
	return slices.Clone(c.nodes)
}

func passOn(in []*ir.Value) []*ir.Value { return in }

// named lets [ir.Describe] name an op that is no primitive.
type named string

func (n named) Name() string { return string(n) }

func (c *call) operandTypes(g *gorgonia.ExprGraph) ([]ir.Type, error) {
	types := make([]ir.Type, len(c.operands))
	for i, n := range c.operands {
		var err error
		switch {
		case n == nil && i < len(c.operands)-c.Optional:
			err = errors.New("is nil")
		case n == nil:
		case n.Graph() != nil && n.Graph() != g:
			err = errors.New("belongs to another graph; a model must not keep nodes from one call to the next")
		default:
			types[i], err = stockops.TypeOf(n)
		}
		if err != nil {
			return nil, fmt.Errorf("operand %d %w", i, err)
		}
	}
	if g == nil {
		return nil, errors.New("no operand belongs to a graph")
	}
	return types, nil
}

// isChild reports whether Gorgonia is told of an operand. Its constants belong
// to no graph until they are used, and then it merges those that print alike.
func isChild(n *gorgonia.Node) bool { return n != nil && n.Graph() != nil }

func childrenAmong(operands []*gorgonia.Node) gorgonia.Nodes {
	return slices.DeleteFunc(slices.Clone(operands), func(n *gorgonia.Node) bool { return !isChild(n) })
}

// GraphOf returns the first graph that any of nodes belongs to, or nil.
func GraphOf(nodes ...*gorgonia.Node) *gorgonia.ExprGraph {
	if at := slices.IndexFunc(nodes, isChild); at >= 0 {
		return nodes[at].Graph()
	}
	return nil
}

// Fail returns a node that carries err, with the caller's line.
func Fail(g *gorgonia.ExprGraph, err error) *gorgonia.Node {
	if g == nil {
		g = gorgonia.NewGraph()
	}
	err = fmt.Errorf("%s: %w", ScopeOf(g).callerSite(), err)
	ScopeOf(g).fail(err)
	return addNode(g, &nodeOp{call: &call{Op: Op{Name: "Error"}}, typ: ir.TypeOf(ir.Float32), err: err})
}

// Err returns the error that n carries, if any.
func Err(n *gorgonia.Node) error {
	if op := opOf(n); op != nil {
		return op.err
	}
	return nil
}

func opOf(n *gorgonia.Node) *nodeOp {
	if n == nil {
		return nil
	}
	op, _ := n.Op().(*nodeOp)
	return op
}

// TypeOf returns the type of a node's value. It fails through [ir.Failf] for a
// node that is nil or carries an error.
func TypeOf(n *gorgonia.Node) ir.Type {
	if n == nil {
		ir.Failf("an operand is nil")
	}
	t, err := stockops.TypeOf(n)
	if err = errors.Join(Err(n), err); err != nil {
		panic(err)
	}
	return t
}

// Compose returns what build makes of operands out of several ops. If an operand
// carries an error or build fails through [ir.Failf], each of the results
// carries that error.
func Compose(name string, results int, operands []*gorgonia.Node, build func() []*gorgonia.Node) (out []*gorgonia.Node) {
	g := GraphOf(operands...)
	failed := slices.IndexFunc(operands, func(n *gorgonia.Node) bool { return Err(n) != nil })
	if failed >= 0 {
		return slices.Repeat(operands[failed:failed+1], results)
	}
	if err := ir.Try(func() { out = build() }); err != nil {
		return slices.Repeat([]*gorgonia.Node{Fail(g, fmt.Errorf("%s: %w", name, err))}, results)
	}
	return out
}

// ComposeAtOneSite is [Compose] under [AtOneSite], for a build that calls no code of the user's.
func ComposeAtOneSite(name string, results int, operands []*gorgonia.Node, build func() []*gorgonia.Node) (out []*gorgonia.Node) {
	AtOneSite(GraphOf(operands...), func() { out = Compose(name, results, operands, build) })
	return out
}
