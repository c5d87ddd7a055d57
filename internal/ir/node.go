package ir

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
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
	In   []*Value // nil for an absent operand
	Op   Op
	Out  []*Value
	Site string // where the user's code asked for it

	reach Reach
}

// Value is one result of a node. Only [NewNode] makes one, and it is never copied.
type Value struct {
	Type
	Node  *Node
	Index int

	serial uint64
}

var serials atomic.Uint64

// Serial returns a number above 0 that no other value has.
func (v *Value) Serial() uint64 { return v.serial }

// first returns the first result of v's node. Nearly always that is v, and the node is not read.
func (v *Value) first() *Value {
	if v.Index == 0 {
		return v
	}
	return v.Node.Out[0]
}

// typeLists holds room for the types of a node's operands, which are needed only to infer its own.
var typeLists = sync.Pool{New: func() any { return new([]Type) }}

// NewNode applies op to in.
func NewNode(op Op, in ...*Value) (*Node, error) {
	types := typeLists.Get().(*[]Type)
	defer typeLists.Put(types)
	*types = appendTypes((*types)[:0], in)
	out, err := Infer(op, *types)
	if err != nil {
		return nil, err
	}
	n := newNode(op, in, len(out))
	for i, t := range out {
		n.Out[i].Type = t
	}
	return n, nil
}

// newNode returns a node whose results have no types yet. Nearly all have one result and few
// operands, and take one allocation.
func newNode(op Op, in []*Value, results int) *Node {
	var n *Node
	if results == 1 {
		whole := new(struct {
			value Value // these lie in the order in which a walk reads them
			in    [2]*Value
			node  Node
			out   [1]*Value
		})
		n = &whole.node
		n.In = slices.Clip(append(whole.in[:0], in...))
		n.Out = append(whole.out[:0], &whole.value)
	} else {
		n = &Node{In: slices.Clone(in), Out: make([]*Value, results)}
		values := make([]Value, results)
		for i := range values {
			n.Out[i] = &values[i]
		}
	}
	n.Op = op
	n.reach = reachOf(op) | reached(in)
	for i, v := range n.Out {
		v.Node = n
		v.Index = i
		v.serial = serials.Add(1)
	}
	return n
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
	if joint, ok := op.(Joint); ok {
		return Describe(joint.Core.Op, joint.Core.In) + " with loops"
	}
	var parts []string
	for _, t := range in {
		if t.Present() {
			parts = append(parts, t.String())
		}
	}
	return op.Name() + "(" + strings.Join(parts, ", ") + ")"
}

func (n *Node) String() string { return Describe(n.Op, Types(n.In)) }

// HasReserve reports whether the node's last result is what it saves for its gradient.
func (n *Node) HasReserve() bool { return len(n.Out) > 0 && n.Out[len(n.Out)-1].DType == Opaque }

// Types returns the types of values; that of nil is the zero Type.
func Types(values []*Value) []Type { return appendTypes(make([]Type, 0, len(values)), values) }

func appendTypes(types []Type, values []*Value) []Type {
	for _, v := range values {
		var t Type
		if v != nil {
			t = v.Type
		}
		types = append(types, t)
	}
	return types
}

// Sorted returns the nodes that roots depend on, each after its operands.
func Sorted(roots ...*Value) []*Node { return SortedAfter(nil, roots) }

// SortedAfter is [Sorted] without the nodes of given, and what only they need.
func SortedAfter(given, roots []*Value) []*Node { return sorted(given, roots, 0) }

// sorted leaves out the nodes that reach nothing of only, unless that is empty.
func sorted(given, roots []*Value, only Reach) []*Node {
	var seen Table[bool] // by a node's first result
	for _, v := range given {
		if v != nil {
			seen.Set(v.first(), true)
		}
	}
	// visit is a node with the first operand that is yet to be looked at.
	type visit struct {
		node *Node
		next int
	}
	const usualDepth = 16
	order := make([]*Node, 0, usualDepth)
	stack := append(make([]visit, 0, usualDepth), visit{node: &Node{In: roots}})
	for {
		top := &stack[len(stack)-1]
		if top.next == len(top.node.In) {
			if len(stack) == 1 {
				return order
			}
			order = append(doubled(order), top.node)
			stack = stack[:len(stack)-1]
			continue
		}
		v := top.node.In[top.next]
		top.next++
		if v == nil || only != 0 && v.Node.reach&only == 0 {
			continue
		}
		if met := seen.At(v.first()); !*met {
			*met = true
			stack = append(doubled(stack), visit{node: v.Node})
		}
	}
}

// doubled returns s with room for one more. Append grows a long slice only by a quarter.
func doubled[T any](s []T) []T {
	if len(s) < cap(s) {
		return s
	}
	return slices.Grow(s, len(s))
}
