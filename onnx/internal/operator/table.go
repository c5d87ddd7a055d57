// Package operator turns ONNX's operators into IR. Each family has a file with
// its rows of the table and their definitions.
//
// An operator is met twice. At load, [Bind] reads the node's attributes, and
// refuses any that the definition did not ask for. For each input signature,
// [Bound.Apply] then builds IR. Definitions report a mistake by panicking with
// an error, as package ir's shorthands do; the caller of Apply recovers it.
package operator

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/format"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// The opsets whose operators are implemented. An older model loads if its
// operators had not changed by OldestOpset.
const (
	OldestOpset = 7
	NewestOpset = 27
)

// many stands for no limit on inputs or outputs.
const many = math.MaxInt

// Operator is a row of the table.
type Operator struct {
	Name  string
	Since int // the first opset whose definition is implemented
	// Limits says what the definition refuses or where it is slow, for the
	// documentation.
	Limits string

	required, inputs, outputs int
	// exact definitions see 16-bit floats as they are. The rest compute in
	// float32, and their results are rounded only where something needs it.
	exact  bool
	picks  bool
	draws  bool
	define func(n *Node) Bound
}

// op returns a row whose operator has one output.
func op(name string, since, required, inputs int, define func(n *Node) Bound) Operator {
	return Operator{Name: name, Since: since, required: required, inputs: inputs, outputs: 1, define: define}
}

func (o Operator) yields(outputs int) Operator {
	o.outputs = outputs
	return o
}

func (o Operator) exactTypes() Operator {
	o.exact = true
	return o
}

func (o Operator) picking() Operator {
	o.picks = true
	return o
}

// drawing marks an operator that draws random numbers. It sees 16-bit floats as they are.
func (o Operator) drawing() Operator {
	o.draws = true
	return o.exactTypes()
}

func (o Operator) limited(limits string) Operator {
	o.Limits = limits
	return o
}

// Family is the operators of one file.
type Family struct {
	Name      string
	Operators []Operator
}

// Families is the table.
var Families = []Family{
	{"Recurrent", recurrentOperators},
	{"Convolution and pooling", slices.Concat(convOperators, poolOperators)},
	{"Linear algebra", linearOperators},
	{"Attention", attentionOperators},
	{"Normalization", normOperators},
	{"Activation", activationOperators},
	{"Arithmetic and logic", elementwiseOperators},
	{"Reduction", reduceOperators},
	{"Shape", slices.Concat(shapeOperators, sliceOperators)},
	{"Indexing", slices.Concat(gatherOperators, scatterOperators)},
	{"Constants", constantOperators},
	{"Resampling", slices.Concat(resizeOperators, sampleOperators)},
	{"Signal", signalOperators},
	{"Quantization", quantizeOperators},
	{"Random", randomOperators},
	{"Loss", lossOperators},
	{"Size from data", hostOperators},
	{"Sequence", sequenceOperators},
	{"Control flow", controlOperators},
	{"Withdrawn from ONNX", legacyOperators},
	{"ONNX Runtime's, in the domain `com.microsoft`", slices.Concat(microsoftOperators, microsoftQuantizedOperators)},
}

var byName = func() map[string]Operator {
	index := map[string]Operator{}
	for _, family := range Families {
		for _, o := range family.Operators {
			index[o.Name] = o
		}
	}
	return index
}()

// Lookup returns an operator, whatever its opsets. Its name begins with its domain, unless
// that is ONNX's own.
func Lookup(name string) (Operator, bool) {
	o, ok := byName[name]
	return o, ok
}

// Bound is an operator with its attributes read. It has one of Constant,
// Control, Host and a way to build IR.
type Bound struct {
	Constant ir.Array
	Control  Control
	// Host computes results whose size depends on the data.
	Host func(in []ir.Array) []ir.Array
	// Picks says that the operator only selects among the elements or items of
	// its first input. Where the data decides which, the host does it.
	Picks bool
	// Draws says that the results differ from run to run, whatever the inputs.
	Draws bool

	lower func(c *Call) []*ir.Value
	exact bool
}

// Bind checks a node against its operator and reads its attributes.
func (o Operator) Bind(node *pb.Node, opset int, tensors *format.Reader) (Bound, error) {
	n := &Node{opset: opset, proto: node, tensors: tensors, inputs: o.inputs, unread: map[string]*pb.Attribute{}}
	for _, a := range node.Attributes {
		if n.unread[a.Name] != nil {
			return Bound{}, fmt.Errorf("attribute %q is given twice", a.Name)
		}
		n.unread[a.Name] = a
	}
	bound := o.define(n)
	bound.exact = o.exact
	bound.Picks = o.picks
	bound.Draws = o.draws
	for i := range o.required {
		n.require(i)
	}
	if o.inputs == many && bound.Control == nil {
		for i := range node.Inputs {
			n.require(i)
		}
	}
	if extra := lastNamed(node.Inputs); extra > n.inputs {
		n.failf("has %d inputs, but takes at most %d in opset %d", extra, n.inputs, opset)
	}
	if extra := lastNamed(node.Outputs); extra > o.outputs {
		n.failf("has %d outputs, but yields at most %d", extra, o.outputs)
	}
	if len(n.unread) > 0 {
		n.failf("attributes %q are not supported in opset %d", slices.Sorted(maps.Keys(n.unread)), opset)
	}
	return bound, n.err
}

// lastNamed counts names up to the last that is not empty.
func lastNamed(names []string) int {
	n := len(names)
	for n > 0 && names[n-1] == "" {
		n--
	}
	return n
}
