package nodes

import (
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
	"gorgonia.org/vecf32"

	"github.com/volute-ml/volute/internal/gorgonia/stockops"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
)

// Script is a graph of the user's own, which takes its inputs from its nodes and
// leaves its results in them. Its methods fail through [ir.Failf].
type Script struct {
	stockops.Options
	*stockops.Session
	graph *gorgonia.ExprGraph // the whole, of which nodes may be a subgraph
	nodes gorgonia.Nodes      // each after its operands
	has   map[*gorgonia.Node]bool
}

// NewScript returns the nodes that g has now.
func NewScript(g *gorgonia.ExprGraph, options stockops.Options) *Script {
	if g == nil || len(g.AllNodes()) == 0 {
		ir.Failf("the graph is nil or empty")
	}
	s := &Script{Options: options, nodes: slices.Clone(g.AllNodes()), has: map[*gorgonia.Node]bool{}}
	slices.SortFunc(s.nodes, func(a, b *gorgonia.Node) int { return int(a.ID() - b.ID()) })
	s.graph = s.nodes[0].Graph()
	if err := ScopeOf(s.graph).Err(); err != nil {
		panic(err)
	}
	stockops.CheckScript(s.graph, s.nodes)
	// A scan's step and a custom gradient leave their nodes in the graph.
	for _, n := range s.nodes {
		op := opOf(n)
		s.has[n] = (op == nil || op.Name != standIn) && !slices.ContainsFunc(stockops.Children(n), func(child *gorgonia.Node) bool {
			has, known := s.has[child]
			return known && !has
		})
	}
	s.nodes = slices.DeleteFunc(s.nodes, func(n *gorgonia.Node) bool { return !s.has[n] })
	if options.Evaluate {
		s.checkEvaluates()
	}
	s.Session = stockops.NewSession(s.nodes, options.Evaluate)
	return s
}

// checkEvaluates refuses Volute's layers in training mode, which no machine can change.
func (s *Script) checkEvaluates() {
	scope := ScopeOf(s.graph)
	trains := func(n *gorgonia.Node) bool { return opOf(n) != nil && scope.builtInTraining(n) }
	if scope.hasTrainingLayer && slices.ContainsFunc(s.nodes, trains) {
		ir.Failf("gorgonia.EvalMode cannot switch Volute's layers, which were added in training mode; " +
			"build the model again after graph.SetTraining(g, false), in another graph or as a subgraph")
	}
}

// Has reports whether n is one of the script's nodes.
func (s *Script) Has(n *gorgonia.Node) bool { return s.has[n] }

// Lift returns the program for the ops' present settings, and its ties to the nodes.
func (s *Script) Lift() (ir.Graph, *stockops.Ports) {
	s.Ports = &stockops.Ports{}
	l := NewLifter(s.graph, s.input)
	l.session = s.Session

	used, gradients := map[*gorgonia.Node]bool{}, map[*gorgonia.Node]int{}
	for _, n := range s.nodes {
		for _, child := range stockops.Children(n) {
			used[child] = true
		}
		gradients[n.Deriv()]++
	}
	var statements, results gorgonia.Nodes
	for _, n := range s.nodes {
		switch {
		case stockops.IsStatement(n):
			statements = append(statements, n)
		case !stockops.IsComputed(n):
		case !used[n] && !s.leftOver(n), stockops.IsCost(n), s.wants(n):
			results = append(results, n)
		}
	}
	for _, n := range statements {
		l.Value(stockops.Children(n)[len(stockops.Children(n))-1])
	}
	l.Values(results)
	extras := s.extras(l, results)
	isExtra := setOf(extras)
	for _, n := range slices.Concat(results, extras) {
		s.Output(l.Value(n), func(a ir.Array) error { return publish(n, a) })
	}
	for _, n := range s.nodes {
		if dn := n.Deriv(); s.has[dn] && (n.IsVar() || s.wants(n) || s.tracesAll() && isExtra[n]) {
			// Solvers write to gradients, so none may be shared or a constant.
			own := gradients[dn] > 1 || !stockops.IsComputed(dn) || !TypeOf(dn).Equal(TypeOf(n))
			s.Output(l.gradient(n), func(a ir.Array) error { return s.publishGradient(n, a, own) })
		}
	}
	for _, n := range statements {
		s.Perform(n, l.Value)
	}
	assignments := slices.DeleteFunc(l.scope.assignments(), func(u *use) bool { return !s.has[u.assigned.Value()] })
	updates := l.updates(assignments)
	return ir.Graph{Outputs: s.Outputs, Updates: updates}, s.Ports
}

// leftOver reports whether differentiation made an unused node that is no result:
// a gradient by data, or one that is published with its input.
func (s *Script) leftOver(n *gorgonia.Node) bool {
	published := func(of *gorgonia.Node) bool { return of.IsVar() && s.has[of] }
	return stockops.IsGradient(n) && (len(n.DerivOf()) == 0 || slices.ContainsFunc(n.DerivOf(), published))
}

// wants reports whether the user has shown an interest in a computed node.
func (s *Script) wants(n *gorgonia.Node) bool {
	return stockops.IsComputed(n) && (stockops.IsNamed(n) || slices.Contains(s.Watched, n) || slices.Contains(s.Duals, n))
}

func (s *Script) tracesAll() bool { return s.Trace && len(s.Watched) == 0 }

// Scripts often look at a prediction without saying so beforehand. Keeping every
// value would rule out fusion, so only the last are kept, as far as that is cheap.
const (
	extraNodes = 32
	extraBytes = 1 << 20
)

func (s *Script) extras(l *Lifter, results gorgonia.Nodes) (extras gorgonia.Nodes) {
	isResult := setOf(results)
	bytes := 0
	for _, n := range slices.Backward(s.nodes) {
		v := l.values[n]
		if v == nil || !stockops.IsComputed(n) || stockops.IsGradient(n) || isResult[n] {
			continue
		}
		bytes += v.Bytes()
		if !s.tracesAll() && (bytes > extraBytes || len(extras) == extraNodes) {
			break
		}
		extras = append(extras, n)
	}
	return extras
}

func setOf(nodes gorgonia.Nodes) map[*gorgonia.Node]bool {
	set := make(map[*gorgonia.Node]bool, len(nodes))
	for _, n := range nodes {
		set[n] = true
	}
	return set
}

// input returns an input node as an input of the program, and nil for any other.
func (s *Script) input(n *gorgonia.Node) *ir.Value {
	if !n.IsVar() {
		return nil
	}
	t, err := stockops.TypeOf(n)
	if err != nil {
		ir.Failf("input %q: %w", n.Name(), err)
	}
	return s.Input(t, func() (ir.Array, error) {
		a, err := stockops.Array(n.Value())
		if a = stockops.Fit(a, t); err == nil && !a.Equal(t) {
			err = fmt.Errorf("its value is %v, want %v", a.Type, t)
		}
		if err != nil {
			return a, fmt.Errorf("input %q: %w", n.Name(), err)
		}
		return a, nil
	})
}

func publish(n *gorgonia.Node, a ir.Array) error {
	return gorgonia.UnsafeLet(n, stockops.ValueOf(n, a))
}

// publishGradient makes a what n.Grad() returns. If own is set, it does not leave
// that to the gradient's node.
func (s *Script) publishGradient(n *gorgonia.Node, a ir.Array, own bool) error {
	accumulate := s.Accumulate && (len(s.Duals) == 0 || slices.Contains(s.Duals, n))
	dual, dn := stockops.HasDual(n), n.Deriv()
	if !own && !dual && !accumulate {
		return publish(dn, a)
	}
	if t := TypeOf(dn); stockops.IsComputed(dn) && t.Shape.Size() == a.Shape.Size() {
		if err := publish(dn, tensors.Clone(ir.Array{Type: t, Data: a.Data})); err != nil {
			return err
		}
	}
	if dual && accumulate {
		sum, err := n.Grad()
		if err != nil {
			return err
		}
		earlier, err := stockops.Array(sum)
		if err != nil {
			return err
		}
		add(a, earlier)
	}
	// A gradient takes the form of its value, which solvers count on.
	gradient := stockops.Value(a)
	if value, ok := n.Value().(tensor.Tensor); ok {
		gradient = tensors.Tensor(ir.Array{Type: ir.TypeOf(a.DType, value.Shape()...), Data: a.Data})
	}
	gorgonia.WithGrad(gradient)(n)
	return nil
}

func add(sum, term ir.Array) {
	switch sum.DType {
	case ir.Float32:
		vecf32.Add(ir.As[float32](sum.Data), ir.As[float32](term.Data))
	default:
		for i := range sum.Shape.Size() {
			sum.SetFloat(i, sum.Float(i)+term.Float(i))
		}
	}
}
