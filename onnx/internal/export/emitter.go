package export

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/format"
	"github.com/volute-ml/volute/onnx/internal/formula"
	"github.com/volute-ml/volute/onnx/internal/operator"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// traced is one value as each of the traces has it.
type traced []*ir.Value

// site is one node as each of the traces has it.
type site []*ir.Node

func collect[S ~[]E, E, T any](each S, get func(E) T) []T {
	out := make([]T, len(each))
	for i, e := range each {
		out[i] = get(e)
	}
	return out
}

func (v traced) extent(axis int) size {
	return collect(v, func(v *ir.Value) int { return v.Shape[axis] })
}

func (v traced) extents() []size { return collect(ir.Axes(v[0].Rank()), v.extent) }

func (s site) first() traced    { return collect(s, func(n *ir.Node) *ir.Value { return n.In[0] }) }
func (s site) out(i int) traced { return collect(s, func(n *ir.Node) *ir.Value { return n.Out[i] }) }

// sizeOf returns a number of a site's op.
func sizeOf[Op ir.Op](s site, get func(Op) int) size {
	return collect(s, func(n *ir.Node) int { return get(n.Op.(Op)) })
}

// stored is a tensor of the file that is a value once it is transposed. Putting
// transposes off lets those between two convolutions cancel.
type stored struct {
	name string
	perm []int // nil for none
}

// axis returns where one of the value's axes is stored.
func (s stored) axis(i int) int {
	if s.perm == nil {
		return i
	}
	return s.perm[i]
}

// emitter writes one graph.
type emitter struct {
	*file
	graph   *pb.Graph
	samples []*sample // that the traces come from
	sites   []site
	values  map[*ir.Value]stored // by the first trace's values; constants are left out
	views   map[view]string
	sizes   sizes
}

// view is a value with its axes in some order.
type view struct {
	value *ir.Value
	order string
}

func (f *file) newEmitter(graph *pb.Graph, samples []*sample) *emitter {
	return &emitter{
		file: f, graph: graph, samples: samples,
		values: map[*ir.Value]stored{}, views: map[view]string{},
		sizes: sizes{written: map[*formula.Formula]string{}},
	}
}

// nodeOf appends a node with so many outputs.
func (e *emitter) nodeOf(outputs int, op string, as attributes, in ...string) []string {
	if op == "DequantizeLinear" {
		in[ir.ZeroOperand] = e.ownZeroPoint(in[0], in[ir.ZeroOperand])
	}
	n := &pb.Node{Op: op, Inputs: in, Attributes: as.encode()}
	for range outputs {
		n.Outputs = append(n.Outputs, e.fresh(op))
	}
	n.Name = n.Outputs[0]
	e.graph.Nodes = append(e.graph.Nodes, n)
	return n.Outputs
}

func (e *emitter) node(op string, as attributes, in ...string) string {
	return e.nodeOf(1, op, as, in...)[0]
}

func (e *emitter) cast(name string, to ir.DType) string {
	return e.node("Cast", attributes{"to": int(format.Element(to))}, name)
}

// emit writes the nodes of merged bodies whose inputs are in.
func (e *emitter) emit(bodies []*ir.Body, in []stored) (inputs, outputs []traced) {
	for i, s := range in {
		inputs = append(inputs, collect(bodies, func(b *ir.Body) *ir.Value { return b.In[i] }))
		e.define(inputs[i], s)
	}
	roots := collect(bodies, func(b *ir.Body) []*ir.Value { return b.Out })
	e.sites = align(roots)
	for _, s := range e.sites {
		if _, given := e.values[s[0].Out[0]]; !given && !e.isConstant(s) {
			e.write(s)
		}
	}
	for i := range roots[0] {
		outputs = append(outputs, collect(roots, func(r []*ir.Value) *ir.Value { return r[i] }))
	}
	return inputs, outputs
}

// align lines up the nodes of merged traces.
func align(roots [][]*ir.Value) []site {
	orders := collect(roots, func(r []*ir.Value) []*ir.Node { return ir.Sorted(r...) })
	return collect(ir.Axes(len(orders[0])), func(i int) site {
		return collect(orders, func(order []*ir.Node) *ir.Node { return order[i] })
	})
}

// userOf returns the first node that reads a source, which has no line of its own.
func (e *emitter) userOf(source *ir.Node) *ir.Node {
	for _, s := range e.sites {
		if slices.Contains(s[0].In, source.Out[0]) {
			return s[0]
		}
	}
	return source
}

// failVaries blames a node, or the whole model for nil.
func failVaries(n *ir.Node, what, advice string) {
	const format = "a dynamic axis changes %s in a way that cannot be written as ONNX; %s, or give that axis a fixed size"
	if n == nil {
		ir.Failf("the model: "+format, what, advice)
	}
	fail(n, format, what, advice)
}

func fail(n *ir.Node, format string, args ...any) {
	ir.Failf("%s: %s", strings.TrimSpace(n.Site+" "+n.String()), fmt.Sprintf(format, args...))
}

// sameOp reports whether a site's op is the same at every size.
func (s site) sameOp() bool {
	return !slices.ContainsFunc(s[1:], func(n *ir.Node) bool {
		if ir.StorageOf(n) != nil {
			return !sameElements(n, s[0])
		}
		return !reflect.DeepEqual(n.Op, s[0].Op)
	})
}

// isConstant reports whether a site's results can be initializers.
func (e *emitter) isConstant(s site) bool {
	const largestFill = 1 << 16
	switch s[0].Op.(type) {
	case native, operator.Resizing, ir.Input, ir.Random, ir.Nested, ir.Dequantize:
		return false
	case ir.Broadcast:
		if s[0].Out[0].Shape.Size() > largestFill {
			return false
		}
	}
	return !slices.ContainsFunc(s[0].In, e.isWritten) && s.sameOp()
}

func (e *emitter) isWritten(v *ir.Value) bool {
	_, written := e.values[v]
	return written
}

func (e *emitter) define(v traced, s stored) {
	e.values[v[0]] = s
	for axis := range v[0].Shape {
		e.sizes.learn(v.extent(axis), place{s.name, s.axis(axis)})
	}
}

// arranged returns the name of v with its axes in an order. A constant of lower
// rank gains leading axes first.
func (e *emitter) arranged(v *ir.Value, order []int) string {
	if v == nil {
		return ""
	}
	key := view{v, fmt.Sprint(order)}
	if e.views[key] != "" {
		return e.views[key]
	}
	s, written := e.values[v]
	if !written {
		raised := v.Reshape(append(slices.Repeat([]int{1}, len(order)-v.Rank()), v.Shape...)...)
		s.name = e.initializer(raised.Transpose(order...))
	} else if perm := collect(order, s.axis); !slices.IsSorted(perm) {
		s.name = e.node("Transpose", attributes{"perm": perm}, s.name)
	}
	e.views[key] = s.name
	return s.name
}

// plain returns the name of v as it is.
func (e *emitter) plain(v traced) string { return e.laidOut(v[0], nil) }

// laidOut returns the name of v as it would be stored under perm.
func (e *emitter) laidOut(v *ir.Value, perm []int) string {
	switch {
	case v == nil:
		return ""
	case perm == nil || v.Rank() == 0:
		return e.arranged(v, ir.Axes(v.Rank()))
	default:
		return e.arranged(v, ir.Inverse(perm))
	}
}

// together returns a node's operands in the layout of the first that is in the
// graph, and that layout.
func (e *emitter) together(n *ir.Node) (names []string, layout stored) {
	for _, v := range slices.Backward(n.In) {
		if s, written := e.values[v]; written && v.Rank() > 0 {
			if layout.perm = s.perm; v.Rank() < n.Out[0].Rank() {
				layout.perm = nil
				break
			}
		}
	}
	return collect(n.In, func(v *ir.Value) string { return e.laidOut(v, layout.perm) }), layout
}
