package padding

import (
	"math"
	"reflect"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// outline is an exact trace without its numbers: which node of the template each of its nodes
// is like, how they are joined, and which of their numbers are equal.
type outline struct {
	padded []*ir.Node // each before all that it depends on
	roots  []*ir.Value
	// links has the place of each root and then of each operand of each node, but for absent ones.
	links []int32
	// entries has the ledger's entry for each number of each node.
	entries []int32
	// shared marks the nodes that the exact trace has in common with the template.
	shared []bool
	places map[pair]int32 // only until the rules have been applied
}

// pair is a node of the exact graph with its like in the padded one. Tracing merges equal
// nodes, which may be equal in one graph only, so a node may be in several pairs.
type pair struct{ exact, padded *ir.Node }

// newOutline fails through [ir.Failf] if the traces differ in more than numbers and constants.
func newOutline(exact, padded []*ir.Value, l *ledger) *outline {
	o := &outline{roots: padded, places: map[pair]int32{}}
	pairs := o.pairUp(nil, exact, padded)
	slices.Reverse(pairs)
	for i, n := range pairs {
		o.places[n] = int32(i)
	}
	o.link(exact, padded)
	for _, n := range pairs {
		o.padded = append(o.padded, n.padded)
		o.shared = append(o.shared, n.exact == n.padded)
		if n.exact == n.padded {
			continue
		}
		o.link(operandsOf(n.exact), operandsOf(n.padded))
		for _, number := range appendNumbersOf(nil, n.exact) {
			o.entries = append(o.entries, int32(l.read(number).entry))
		}
	}
	return o
}

// pairUp appends the pairs behind some values, each after its operands.
func (o *outline) pairUp(pairs []pair, exact, padded []*ir.Value) []pair {
	if !slices.EqualFunc(exact, padded, sameResult) {
		ir.Failf("the traces differ in more than extents")
	}
	for i, v := range exact {
		if v == nil {
			continue
		}
		n := pair{v.Node, padded[i].Node}
		if _, met := o.places[n]; met {
			continue
		}
		o.places[n] = 0
		if !n.alike() {
			ir.Failf("%s: %v is %v at another size", n.exact.Site, n.exact, n.padded)
		}
		if n.exact != n.padded {
			pairs = o.pairUp(pairs, operandsOf(n.exact), operandsOf(n.padded))
		}
		pairs = append(pairs, n)
	}
	return pairs
}

func (o *outline) link(exact, padded []*ir.Value) {
	for i, v := range exact {
		if v != nil {
			o.links = append(o.links, o.places[pair{v.Node, padded[i].Node}])
		}
	}
}

// match returns another exact trace's node for each of the outline's, and puts its numbers in
// values. It returns nil if the trace has another outline.
func (o *outline) match(roots []*ir.Value, values []int) []*ir.Node {
	const unread = math.MinInt
	for i := range values {
		values[i] = unread
	}
	nodes := make([]*ir.Node, len(o.padded))
	links, entries := o.links, o.entries
	follow := func(exact, padded []*ir.Value) bool {
		if !slices.EqualFunc(exact, padded, sameResult) {
			return false
		}
		for _, v := range exact {
			if v == nil {
				continue
			}
			at := &nodes[links[0]]
			links = links[1:]
			if *at != nil && *at != v.Node {
				return false
			}
			*at = v.Node
		}
		return true
	}
	if !follow(roots, o.roots) {
		return nil
	}
	var numbers []int
	for i, padded := range o.padded {
		n := pair{nodes[i], padded}
		if o.shared[i] && n.exact == padded {
			continue
		}
		if o.shared[i] || !n.alike() || !follow(operandsOf(n.exact), operandsOf(padded)) {
			return nil
		}
		numbers = appendNumbersOf(numbers[:0], n.exact)
		for k, number := range numbers {
			value := &values[entries[k]]
			if *value != unread && *value != number {
				return nil
			}
			*value = number
		}
		entries = entries[len(numbers):]
	}
	return nodes
}

// operandsOf includes the inputs and results of a node's bodies.
func operandsOf(n *ir.Node) []*ir.Value {
	operands := n.In
	if op, ok := n.Op.(ir.Nested); ok {
		for _, body := range op.Bodies() {
			operands = slices.Concat(operands, body.In, body.Out)
		}
	}
	return operands
}

func sameResult(a, b *ir.Value) bool {
	return a == nil && b == nil || a != nil && b != nil && a.Index == b.Index
}

// alike reports whether two nodes differ in no more than what [appendNumbersOf] lists, what
// follows from that, and the values of constants.
func (n pair) alike() bool {
	sameKind := func(a, b *ir.Value) bool { return a.DType == b.DType && a.Rank() == b.Rank() }
	if reflect.TypeOf(n.exact.Op) != reflect.TypeOf(n.padded.Op) || !slices.EqualFunc(n.exact.Out, n.padded.Out, sameKind) {
		return false
	}
	switch op := n.padded.Op.(type) {
	case ir.Reshape, ir.Broadcast, ir.Iota, ir.Scalar, ir.Variable, ir.Custom:
		return true
	case ir.Map, ir.Identity, ir.Concat, ir.MatMul, ir.Subroutine:
		return n.exact.Op == n.padded.Op
	case ir.Transpose:
		return slices.Equal(n.exact.Op.(ir.Transpose).Perm, op.Perm)
	case ir.Reduce:
		exact := n.exact.Op.(ir.Reduce)
		return exact.Fn == op.Fn && slices.Equal(exact.Axes, op.Axes)
	case ir.Input:
		return n.exact.Op.(ir.Input).Index == op.Index
	case ir.Slice:
		return n.exact.Op.(ir.Slice).Axis == op.Axis
	case ir.Scatter:
		return n.exact.Op.(ir.Scatter).Combine == op.Combine
	case ir.Nested:
		return alikeNested(n.exact.Op.(ir.Nested), op)
	case ir.Conv, ir.ConvDataGrad, ir.ConvFilterGrad, ir.Pool, ir.PoolGrad:
		return alikeWindows(n.exact.Op, n.padded.Op)
	}
	return reflect.DeepEqual(n.exact.Op, n.padded.Op)
}

func alikeNested(exact, padded ir.Nested) bool {
	if scan, ok := exact.(ir.Scan); ok && scan.Reverse != padded.(ir.Scan).Reverse {
		return false
	}
	return exact.States() == padded.States() && exact.Shared() == padded.Shared()
}

// appendNumbersOf appends all the numbers of a node that a rule may read.
func appendNumbersOf(numbers []int, n *ir.Node) []int {
	for _, v := range n.Out {
		numbers = append(numbers, v.Shape...)
	}
	switch op := n.Op.(type) {
	case ir.Slice:
		return append(numbers, op.Start, op.Step)
	case ir.Scan:
		return append(numbers, op.Steps)
	case windowed:
		w := op.Windows()
		for i := range w.Rank {
			numbers = append(numbers, w.Input[i], w.Before[i], w.After[i])
		}
	}
	return numbers
}
