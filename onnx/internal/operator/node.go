package operator

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/format"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// Node hands a definition its attributes, and keeps the first mistake.
type Node struct {
	opset   int
	proto   *pb.Node
	tensors *format.Reader
	inputs  int // the most that this opset allows
	unread  map[string]*pb.Attribute
	err     error
}

func (n *Node) failf(format string, args ...any) {
	if n.err == nil {
		n.err = fmt.Errorf(format, args...)
	}
}

func (n *Node) hasInput(i int) bool { return i < len(n.proto.Inputs) && n.proto.Inputs[i] != "" }

func (n *Node) require(i int) {
	if !n.hasInput(i) {
		n.failf("input %d is missing", i)
	}
}

func (n *Node) has(name string) bool { return n.unread[name] != nil }

// needs fails unless the attribute is given, and returns its name.
func (n *Node) needs(name string) string {
	if !n.has(name) {
		n.failf("attribute %q is missing", name)
	}
	return name
}

// take returns an attribute, or nil.
func (n *Node) take(name string, kind pb.Attribute_Kind) *pb.Attribute {
	a := n.unread[name]
	delete(n.unread, name)
	if a != nil && a.Kind != kind && a.Kind != pb.Attribute_UNDEFINED { // the oldest files name no kind
		n.failf("attribute %q is %v, want %v", name, a.Kind, kind)
	}
	return a
}

func (n *Node) int(name string, otherwise int) int {
	if a := n.take(name, pb.Attribute_INT); a != nil {
		return int(a.GetInt())
	}
	return otherwise
}

// positive reads a required attribute that counts something.
func (n *Node) positive(name string) int {
	v := n.int(n.needs(name), 1)
	if v < 1 || v > 1<<30 {
		n.failf("attribute %q is %d, want 1 to 2^30", name, v)
	}
	return v
}

func (n *Node) flag(name string, otherwise bool) bool {
	if a := n.take(name, pb.Attribute_INT); a != nil {
		return a.GetInt() != 0
	}
	return otherwise
}

func (n *Node) float(name string, otherwise float32) float64 {
	if a := n.take(name, pb.Attribute_FLOAT); a != nil {
		return float64(a.GetFloat())
	}
	return float64(otherwise)
}

func (n *Node) text(name, otherwise string) string {
	if a := n.take(name, pb.Attribute_STRING); a != nil {
		return a.Text
	}
	return otherwise
}

// ints returns nil only if the attribute is absent.
func (n *Node) ints(name string) []int {
	if a := n.take(name, pb.Attribute_INTS); a != nil {
		return convert[int](a.Ints)
	}
	return nil
}

func (n *Node) floats(name string) []float64 {
	return convert[float64](n.take(name, pb.Attribute_FLOATS).GetFloats())
}

func convert[To, From int | int64 | float32 | float64](values []From) []To {
	out := make([]To, len(values))
	for i, v := range values {
		out[i] = To(v)
	}
	return out
}

func (n *Node) tensor(name string) ir.Array {
	a, err := n.tensors.Array(n.take(name, pb.Attribute_TENSOR).GetTensor())
	if err != nil {
		n.failf("attribute %q: %w", name, err)
	}
	return a
}

// dtype reads an element type. It returns otherwise for ONNX's "undefined".
func (n *Node) dtype(name string, otherwise ir.DType) ir.DType {
	e := n.int(name, 0)
	if e == 0 {
		return otherwise
	}
	d, err := format.DType(pb.ElementType(e))
	if err != nil {
		n.failf("attribute %q: %w", name, err)
	}
	return d
}

// oneOf reads a text that must be one of choices. The first is the default.
func (n *Node) oneOf(name string, choices ...string) string {
	v := n.text(name, choices[0])
	if !slices.Contains(choices, v) {
		n.failf("attribute %q is %q, want one of %s", name, v, strings.Join(choices, ", "))
	}
	return v
}

// choose reads a text and returns what it stands for.
func choose[T any](n *Node, name, otherwise string, choices map[string]T) T {
	v := n.text(name, otherwise)
	choice, ok := choices[v]
	if !ok {
		n.failf("attribute %q is %q, want one of %s", name, v, strings.Join(slices.Sorted(maps.Keys(choices)), ", "))
	}
	return choice
}

// movedInts reads a list that was an attribute until it became an input in
// opset since. The result returns nil if it is absent.
func (n *Node) movedInts(name string, input, since int) func(c *Call) []int {
	if n.opset >= since {
		return func(c *Call) []int { return c.ints(input) }
	}
	n.inputs = min(n.inputs, input)
	values := n.ints(name)
	return func(*Call) []int { return slices.Clone(values) }
}

// requiredInts is movedInts for a list that must be given.
func (n *Node) requiredInts(name string, input, since int) func(c *Call) []int {
	if n.opset >= since {
		n.require(input)
	} else {
		n.needs(name)
	}
	return n.movedInts(name, input, since)
}
