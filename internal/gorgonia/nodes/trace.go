package nodes

import (
	"bytes"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/gorgonia/stockops"
	"github.com/volute-ml/volute/internal/ir"
)

// Model builds a model's outputs from its inputs, in g.
type Model func(g *gorgonia.ExprGraph, inputs []*gorgonia.Node) []*gorgonia.Node

// maxBuilds is how often a model is built in the hope that nothing is merged. Most
// need one build, and those in which Gorgonia merges nodes need two.
const maxBuilds = 4

// Trace runs a model on inputs of the given types, in a new graph, and returns
// what it computes from an [ir.Input] for each, with the parameters that it uses.
// It runs the model again if Gorgonia's own nodes leave doubts about the first
// graph. It fails through [ir.Failf].
//
// Calibrated layers run in int8, unless the model enters training mode.
func Trace(model Model, types []ir.Type) (ir.Graph, []Parameter) {
	g, scope := trace(model, types)
	if len(scope.modes) == 0 {
		g = calibrated(g, scope.Parameters())
	}
	return g, scope.Parameters()
}

// TraceFloats is [Trace] without regard for calibrations.
func TraceFloats(model Model, types []ir.Type) (ir.Graph, []Parameter) {
	g, scope := trace(model, types)
	return g, scope.Parameters()
}

func trace(model Model, types []ir.Type) (ir.Graph, *Scope) {
	b := newBuild(model, types, nil)
	for builds := 1; ; builds++ {
		again, doubt := b.separator.Review(b.graph)
		if !again && (builds > 1 || len(b.boundInputs()) == 0) {
			break
		}
		if builds == maxBuilds {
			if doubt != nil {
				panic(doubt)
			}
			break
		}
		earlier := b
		b = newBuild(model, types, earlier.graph)
		b.checkInputs(earlier)
	}
	stockops.Check(b.graph, b.graph.AllNodes())

	defer runtime.KeepAlive(b.graph)
	l := NewLifter(b.graph, func(n *gorgonia.Node) *ir.Value { return b.inputs[n] })
	l.session = stockops.Once(b.scope.builtInTraining, b.separator)
	l.recognizes = b.scope.mayRecognize(b.graph)
	g := ir.Graph{Outputs: l.Values(b.outputs)}
	if b.ended != nil {
		g.Updates = b.ended.updates(l)
	} else {
		g.Updates = l.updates(b.scope.assignments())
	}
	return g, b.scope
}

// build is one run of a model.
type build struct {
	graph     *gorgonia.ExprGraph
	scope     *Scope
	separator *stockops.Separator // nil for a first build
	inputs    map[*gorgonia.Node]*ir.Value
	outputs   []*gorgonia.Node
	ended     *ended // nil unless the model has a [Sequel]
}

// newBuild runs a model. None of the nodes of an earlier graph, if given, is merged.
func newBuild(model Model, types []ir.Type, earlier *gorgonia.ExprGraph) *build {
	g := gorgonia.NewGraph()
	b := &build{graph: g, scope: ScopeOf(g), inputs: map[*gorgonia.Node]*ir.Value{}}
	b.scope.traced = true
	if earlier != nil {
		b.separator = stockops.NewSeparator(g, earlier)
	}
	b.scope.separator = b.separator
	defer func() { b.scope.separator = nil }()
	inputs := make([]*gorgonia.Node, len(types))
	for i, v := range ir.Placeholders(types) {
		if v != nil {
			inputs[i] = newInput(g, fmt.Sprint("input", i), v.Type)
			b.inputs[inputs[i]] = v
		}
	}
	err := ir.Try(func() { b.outputs = model(g, inputs) })
	b.separator.Settle()
	b.ended = b.scope.ended
	b.scope.ended = nil
	if b.scope.err != nil {
		// A mistake often makes the model panic further on, over a shape it expected.
		err = b.scope.err
	}
	if err != nil {
		panic(err)
	}
	b.checkOutputs()
	return b
}

func (b *build) checkOutputs() {
	for i, n := range b.outputs {
		if Err(n) != nil {
			panic(Err(n))
		}
		if n == nil || isChild(n) && n.Graph() != b.graph {
			ir.Failf("the model's output %d is nil, or belongs to another graph", i)
		}
	}
	if slices.ContainsFunc(b.graph.AllNodes(), stockops.IsStatement) {
		ir.Failf("gorgonia.Read and gorgonia.Set need graph.NewMachine; in a model, return the node as an output, or use Parameter.Assign")
	}
}

// boundInputs returns the input nodes that the model has made, with values.
func (b *build) boundInputs() (bound gorgonia.Nodes) {
	for _, n := range b.graph.AllNodes() {
		if n.IsVar() && n.Value() != nil {
			bound = append(bound, n)
		}
	}
	return bound
}

// checkInputs refuses a bound input that may be meant as a weight. It would be a
// constant, and another for each signature.
func (b *build) checkInputs(earlier *build) {
	const remedy = "make a weight once, outside the model, with graph.NewParameter or package nn, and a constant with ops.Constant or ops.Full"
	now, before := b.boundInputs(), earlier.boundInputs()
	for i, n := range now {
		if i >= len(before) {
			ir.Failf("the model makes the input %q only at times; %s", n.Name(), remedy)
		}
		value, old := boundValue(n), boundValue(before[i])
		if !bytes.Equal(value.Data, old.Data) {
			ir.Failf("the input %q has another value each time that the model is built, as gorgonia.WithInit gives it; %s", n.Name(), remedy)
		}
		_, isTensor := n.Value().(tensor.Tensor)
		fresh := isTensor && unsafe.SliceData(value.Data) != unsafe.SliceData(old.Data) && n.Value() != before[i].Value()
		if fresh && value.DType.IsFloat() && len(b.scope.modes) > 0 {
			ir.Failf("the input %q is initialized within the model, so training would never change it; %s", n.Name(), remedy)
		}
	}
}

// boundValue returns the value of an input that stands for a constant.
func boundValue(n *gorgonia.Node) ir.Array {
	a, err := stockops.Array(n.Value())
	if err != nil {
		ir.Failf("the node %q is neither an input of the model nor a parameter: %w", n.Name(), err)
	}
	return a
}

// withinTrace reports whether the caller is part of a model that [Trace] is running.
func withinTrace() bool { return stockops.CalledBy(module + "internal/gorgonia/nodes.trace") }
