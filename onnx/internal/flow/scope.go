package flow

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/operator"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// scope resolves the names of one graph or one call of a function.
type scope struct {
	*resolver
	parent *scope // where other names are looked for; nil in a function
	graph  *graph // where the nodes go
	depth  int
	opset  int
	// arguments holds the attributes of the function call that this scope is in.
	arguments map[string]*pb.Attribute

	body         []*pb.Node
	producers    map[string]*pb.Node
	initializers map[string]func() (ir.Array, error)
	slots        map[string]slot
	finished     map[*pb.Node]bool // false while a node's inputs are being resolved
}

// newScope returns the scope of g, which outer leads to unless it is the main
// graph.
func (r *resolver) newScope(outer *scope, into *graph, g *pb.Graph) *scope {
	s := &scope{
		resolver: r, parent: outer, graph: into, body: g.Nodes,
		producers: map[string]*pb.Node{}, initializers: map[string]func() (ir.Array, error){},
		slots: map[string]slot{}, finished: map[*pb.Node]bool{},
	}
	if outer != nil {
		s.depth, s.opset, s.arguments = outer.depth+1, outer.opset, outer.arguments
	}
	if s.depth > MaxDepth {
		ir.Failf("subgraphs and functions are nested past the limit of %d, or a function calls itself", MaxDepth)
	}
	if r.nodes += len(g.Nodes); r.nodes > MaxNodes {
		ir.Failf("the model is past the limit of %d nodes", MaxNodes)
	}
	for _, t := range g.Initializers {
		s.initializers[t.Name] = func() (ir.Array, error) { return r.Tensors.Array(t) }
	}
	for _, t := range g.SparseInitializers {
		s.initializers[t.GetValues().GetName()] = func() (ir.Array, error) { return r.Tensors.Dense(t) }
	}
	for _, n := range g.Nodes {
		for _, name := range n.Outputs {
			if name != "" && (s.producers[name] != nil || s.initializers[name] != nil) {
				ir.Failf("the value %q is defined twice", name)
			}
			s.producers[name] = n
		}
	}
	return s
}

func (s *scope) resolveGraph(inputs, outputs []*pb.ValueInfo) *graph {
	g := s.graph
	for _, in := range inputs {
		if _, twice := s.slots[in.Name]; twice || s.whole && s.producers[in.Name] != nil {
			ir.Failf("the value %q is defined twice", in.Name)
		}
		s.slots[in.Name] = s.newSlot(definition{name: in.Name, owner: g})
		g.inputs = append(g.inputs, s.slots[in.Name])
	}
	if len(inputs) >= firstCarriedInput {
		g.counterShape, g.conditionShape = oneElement(inputs[0]), oneElement(inputs[1])
	}
	s.resolveBody()
	for _, out := range outputs {
		value := s.lookup(out.Name)
		if value == absent {
			ir.Failf("the graph's output %q has no value", out.Name)
		}
		g.outputs, g.declared = append(g.outputs, value), append(g.declared, Declared(out, 0))
	}
	s.model.finish(g)
	return g
}

// oneElement returns the shape of one element with a value's declared rank.
func oneElement(info *pb.ValueInfo) ir.Shape {
	return slices.Repeat([]int{1}, Declared(info, 1).Rank())
}

// resolveBody visits everything, unless a cut has made some of it needless.
func (s *scope) resolveBody() {
	if !s.whole {
		return
	}
	for _, n := range s.body {
		s.resolveNode(n)
	}
	for _, name := range slices.Sorted(maps.Keys(s.initializers)) {
		s.lookup(name)
	}
}

// lookup resolves whatever makes a value, so nodes may come in any order.
func (s *scope) lookup(name string) slot {
	if name == "" {
		return absent
	}
	if value, ok := s.slots[name]; ok {
		return value
	}
	switch read, producer := s.initializers[name], s.producers[name]; {
	case read != nil:
		a, err := read()
		if err != nil {
			s.fault(fmt.Errorf("initializer %q: %w", name, err))
			a = ir.Array{}
		}
		s.slots[name] = s.newSlot(s.initializer(name, s.constant(a)))
	case producer != nil:
		s.resolveNode(producer)
	case s.parent != nil:
		return s.parent.lookup(name)
	default:
		ir.Failf("the value %q is used but never defined", name)
	}
	return s.slots[name]
}

func (s *scope) initializer(name string, c *constant) definition {
	return definition{name: name, constant: c, initializer: true, kind: s.origins.kindOf(name), foldedFrom: s.origins.foldedFrom(name)}
}

// separate defines an initializer that the exporter has merged with another.
func (s *scope) separate(name string, merged slot) definition {
	d := s.initializer(name, s.model.values[merged].constant)
	d.mergedWith = s.model.values[merged].name
	return d
}

// input resolves an input of a node, with a slot of its own for a parameter that
// the exporter has merged with another.
func (s *scope) input(p *pb.Node, i int) slot {
	value, name := s.lookup(p.Inputs[i]), s.origins.meant(p, i)
	if name == p.Inputs[i] || value == absent || !s.model.values[value].initializer {
		return value
	}
	key := separated{value, name}
	if _, met := s.separated[key]; !met {
		s.separated[key] = s.newSlot(s.separate(name, value))
	}
	return s.separated[key]
}

// Label names a node in messages.
func Label(n *pb.Node) string {
	if n.Name == "" && len(n.Outputs) > 0 {
		return fmt.Sprintf("the %s node that makes %q", OperatorName(n), n.Outputs[0])
	}
	return fmt.Sprintf("%s node %q", OperatorName(n), n.Name)
}

// OperatorName returns a node's operator, with its domain unless that is ONNX's
// own. A name that is not plain text is quoted.
func OperatorName(n *pb.Node) string {
	name := n.Op
	if !IsStandard(n.Domain) {
		name = n.Domain + "." + n.Op
	}
	if quoted := strconv.Quote(name); name == "" || len(quoted) != len(name)+2 {
		return quoted
	}
	return name
}

func (s *scope) resolveNode(p *pb.Node) {
	if finished, started := s.finished[p]; finished {
		return
	} else if started {
		ir.Failf("the graph has a cycle through %s", Label(p))
	}
	s.finished[p] = false
	in := make([]slot, len(p.Inputs))
	for i := range p.Inputs {
		in[i] = s.input(p, i)
	}
	var out []slot
	if f := s.functions[[3]string{p.Domain, p.Op, p.Overload}]; f != nil {
		out = s.inline(f, s.substituted(p, in), in)
	} else {
		out = s.addNode(s.substituted(p, in), in)
	}
	for i, name := range p.Outputs {
		if _, fed := s.slots[name]; !fed {
			s.slots[name] = out[i]
		}
	}
	s.finished[p] = true
}

// substituted returns p with what the enclosing function's caller gave it.
func (s *scope) substituted(p *pb.Node, in []slot) *pb.Node {
	if s.arguments == nil {
		return p
	}
	q := &pb.Node{Name: p.Name, Op: p.Op, Domain: p.Domain, Inputs: slices.Clone(p.Inputs), Outputs: p.Outputs}
	for i, value := range in {
		if value == absent {
			q.Inputs[i] = ""
		}
	}
	for _, a := range p.Attributes {
		if a.Reference == "" {
			q.Attributes = append(q.Attributes, a)
		} else if v := s.arguments[a.Reference]; v != nil {
			q.Attributes = append(q.Attributes, &pb.Attribute{
				Name: a.Name, Kind: v.Kind, Float: v.Float, Int: v.Int, Text: v.Text, Tensor: v.Tensor, Graph: v.Graph,
				Floats: v.Floats, Ints: v.Ints, Texts: v.Texts, SparseTensor: v.SparseTensor,
			})
		}
	}
	return q
}

func (s *scope) inline(f *pb.Function, call *pb.Node, in []slot) []slot {
	if len(in) > len(f.Inputs) || len(call.Outputs) > len(f.Outputs) {
		ir.Failf("%s has more inputs or outputs than its function", Label(call))
	}
	inner := s.newScope(s, s.graph, &pb.Graph{Nodes: f.Nodes})
	inner.parent, inner.opset, inner.arguments = nil, opsetOf(f.Opsets, s.opset), map[string]*pb.Attribute{}
	for _, a := range f.Defaults {
		inner.arguments[a.Name] = a
	}
	for _, a := range call.Attributes {
		if inner.arguments[a.Name] == nil && !slices.Contains(f.AttributeNames, a.Name) {
			s.fault(fmt.Errorf("%s: its function has no attribute %q", Label(call), a.Name))
		}
		inner.arguments[a.Name] = a
	}
	for i, name := range f.Inputs {
		if inner.slots[name] = absent; i < len(in) {
			inner.slots[name] = in[i]
		}
	}
	inner.resolveBody()
	out := make([]slot, len(call.Outputs))
	for i := range out {
		out[i] = inner.lookup(f.Outputs[i])
	}
	return out
}

func (s *scope) addNode(p *pb.Node, in []slot) []slot {
	n := &node{op: p.Op, label: Label(p), in: in}
	sound := s.bind(n, p)
	d := definition{owner: s.graph}
	switch {
	case !sound:
	case n.Constant.Present():
		d.constant = s.constant(n.Constant)
	case s.isCopy(p, in):
		d = s.separate(p.Outputs[0], in[0])
	case n.Control == nil && !n.Draws && !slices.ContainsFunc(in, func(v slot) bool { return v != absent && !s.model.values[v].fixed() }):
		d.derived = n
	default:
		s.graph.nodes = append(s.graph.nodes, n)
	}
	for _, d.name = range p.Outputs {
		if d.name == "" {
			n.out = append(n.out, absent)
		} else {
			n.out = append(n.out, s.newSlot(d))
		}
	}
	return n.out
}

func (s *scope) isCopy(p *pb.Node, in []slot) bool {
	if s.depth > 0 || len(in) != 1 || len(p.Outputs) != 1 || in[0] == absent {
		return false
	}
	source := s.model.values[in[0]]
	return source.initializer && s.origins.isCopy(p, source.constant.array)
}

// bind reads a node's attributes and subgraphs, and reports whether it can run.
func (s *scope) bind(n *node, p *pb.Node) bool {
	o, ok := operator.Lookup(OperatorName(p))
	switch {
	case !ok:
		s.unsupported[OperatorName(p)] = true
		return false
	case s.opset < o.Since:
		s.unsupported[fmt.Sprintf("%s in opset %d (supported from %d)", p.Op, s.opset, o.Since)] = true
		return false
	}
	var err error
	if n.Bound, err = o.Bind(p, s.opset, &s.Tensors); err != nil {
		s.fault(fmt.Errorf("%s: %w", n.label, err))
		return false
	}
	if n.Control != nil {
		for _, g := range n.Control.Graphs() {
			n.bodies = append(n.bodies, s.newScope(s, s.newGraph(), g).resolveGraph(operator.FedInputs(g), g.Outputs))
		}
	}
	if op, ok := n.Control.(operator.Loop); ok {
		n.stretch = s.stretchOf(n, op)
	}
	return true
}
