package ir

import (
	"strings"
)

// Op is a primitive with its attributes. Ops are immutable values, and two
// that print alike under %#v compute the same thing.
type Op interface {
	// Name names the op in messages.
	Name() string
	// Infer checks the operands' types and returns those of the results.
	Infer(in []Type) ([]Type, error)
}

// Node applies an op to operands.
type Node struct {
	Op   Op
	In   []*Value // nil for an absent operand
	Out  []*Value
	Site string // where the user's code asked for it
}

// Value is one result of a node.
type Value struct {
	Type
	Node  *Node
	Index int
}

// NewNode applies op to in.
func NewNode(op Op, in ...*Value) (*Node, error) {
	out, err := Infer(op, Types(in))
	if err != nil {
		return nil, err
	}
	n := &Node{Op: op, In: in, Out: make([]*Value, len(out))}
	for i, t := range out {
		n.Out[i] = &Value{Type: t, Node: n, Index: i}
	}
	return n, nil
}

// Stamp gives a site to the ops behind values that have none yet.
func Stamp(site string, values ...*Value) {
	for _, v := range values {
		if v != nil && site != "" && v.Node.Site == "" && len(v.Node.In) > 0 {
			v.Node.Site = site
			Stamp(site, v.Node.In...)
		}
	}
}

// Infer returns the types of op's results, or an error that names the op and
// its operands.
func Infer(op Op, in []Type) ([]Type, error) {
	out, err := op.Infer(in)
	for i := 0; err == nil && i < len(out); i++ {
		err = out[i].Shape.Check()
	}
	if err != nil {
		return nil, &TypeError{Describe(op, in), err}
	}
	return out, nil
}

// TypeError says why an op does not take its operands.
type TypeError struct {
	Op  string // as [Describe] gives it
	Err error
}

func (e *TypeError) Error() string { return e.Op + ": " + e.Err.Error() }
func (e *TypeError) Unwrap() error { return e.Err }

// Describe names an op with its operands' types, leaving out absent ones.
func Describe(op interface{ Name() string }, in []Type) string {
	var parts []string
	for _, t := range in {
		if t.Present() {
			parts = append(parts, t.String())
		}
	}
	return op.Name() + "(" + strings.Join(parts, ", ") + ")"
}

func (n *Node) String() string { return Describe(n.Op, Types(n.In)) }

// Types returns the types of values; that of nil is the zero Type.
func Types(values []*Value) []Type {
	types := make([]Type, len(values))
	for i, v := range values {
		if v != nil {
			types[i] = v.Type
		}
	}
	return types
}

// Sorted returns the nodes that roots depend on, each after its operands.
func Sorted(roots ...*Value) []*Node { return SortedAfter(nil, roots) }

// SortedAfter is [Sorted] without the nodes of given, and what only they need.
func SortedAfter(given, roots []*Value) []*Node {
	var order []*Node
	seen := map[*Node]bool{}
	for _, v := range given {
		if v != nil {
			seen[v.Node] = true
		}
	}
	var visit func(values []*Value)
	visit = func(values []*Value) {
		for _, v := range values {
			if v != nil && !seen[v.Node] {
				seen[v.Node] = true
				visit(v.Node.In)
				order = append(order, v.Node)
			}
		}
	}
	visit(roots)
	return order
}
