package lower

import (
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/view"
)

// Lower schedules a graph that package pass has optimized. It fails through
// [ir.Failf]. Where launches are costly, as on a queued device, small values are computed
// again by each loop that needs them, instead of by a kernel of their own.
func Lower(outputs []*ir.Value, updates []ir.Update, device driver.Info) *Schedule {
	p := newProgram(device)
	for _, u := range updates {
		p.updated[p.variable(u.Variable)] = true
	}
	l := p.lowerer(outputs, updates)
	for _, v := range l.run() {
		l.site = v.Node.Site
		t := l.tensors.Get(v)
		if t.stored() && t.buffer.Variable != nil && v.Shape.Size() > 0 { // it may change before it is read
			t = l.store(t, ir.Axes(t.Rank()))
		}
		p.Outputs = append(p.Outputs, l.dense(t))
	}
	l.update(updates)
	p.Steps = l.emit(p.Outputs)
	return p.Schedule
}

// program is what a graph shares with the bodies in it.
type program struct {
	*Schedule
	variables      map[ir.Storage]*Buffer
	updated        map[*Buffer]bool
	costlyLaunches bool
	richLoops      bool
	stridesFactors bool
	cluster        int                 // as in [driver.Info], but at least 1
	cores          int                 // as in [driver.Info]
	registers      map[instruction]int // of the loop that is being built
}

func newProgram(device driver.Info) *program {
	return &program{
		Schedule:       &Schedule{},
		variables:      map[ir.Storage]*Buffer{},
		updated:        map[*Buffer]bool{},
		costlyLaunches: device.Queued,
		richLoops:      device.RichLoops,
		stridesFactors: device.StridedProducts,
		cluster:        max(device.Cluster, 1),
		cores:          device.Cores,
		registers:      map[instruction]int{},
	}
}

// lowerer lowers a graph, or one body.
type lowerer struct {
	*program
	nodes    []*ir.Node
	outputs  []*ir.Value
	inputs   []tensor     // a body's; nil for the graph
	around   *pendingLoop // whose body it is, if any
	demands  *demands
	tensors  ir.Table[tensor]
	stridden ir.Table[tensor]     // as the first [ir.Strider] found them
	scalars  map[*ir.Value]tensor // stored to be stretched
	jobs     []*job               // each after those that it reads from
	site     string               // of the node at hand
}

func (p *program) lowerer(outputs []*ir.Value, updates []ir.Update) *lowerer {
	nodes := ir.Sorted(ir.Graph{Outputs: outputs, Updates: updates}.Roots()...)
	return &lowerer{
		program: p,
		nodes:   nodes,
		outputs: outputs,
		demands: p.demandsOf(nodes, outputs, updates),
		scalars: map[*ir.Value]tensor{},
	}
}

// run lowers every node, and returns the outputs.
func (l *lowerer) run() []*ir.Value {
	for _, n := range l.nodes {
		l.site = n.Site
		l.node(n)
	}
	return l.outputs
}

func (l *lowerer) node(n *ir.Node) {
	if f := l.demands.forms[n]; f != nil {
		l.inline(n, f)
		return
	}
	switch op := n.Op.(type) {
	case ir.Kernel:
		l.kernel(n, op)
	case ir.Nested:
		l.nested(n, op)
	default:
		l.settle(n.Out[0], l.lazy(n))
	}
}

// settle makes t the value of v, after storing it if that is best.
func (l *lowerer) settle(v *ir.Value, t tensor) {
	d := l.demands.At(v)
	if v.Shape.Size() > 0 && l.wantsStored(t, d) && (d.needed || !l.recomputes(t)) {
		t = l.storeNarrowest(v, t, d)
	}
	l.tensors.Set(v, t)
}

// storeNarrowest stores t, or for a GPU the 16-bit floats that it widens.
func (l *lowerer) storeNarrowest(v *ir.Value, t tensor, d *demand) tensor {
	op, _ := v.Node.Op.(ir.Map)
	if !l.richLoops || d.needed || op.Fn != ir.Cast || v.DType != ir.Float32 || !v.Node.In[0].DType.IsHalf() {
		return l.store(t, d.order)
	}
	narrow := l.store(l.tensors.Get(v.Node.In[0]), d.order)
	l.tensors.Set(v.Node.In[0], narrow)
	return tensor{t.Type, narrow.expr}
}

// lazy returns the result of a node that needs no kernel of its own.
func (l *lowerer) lazy(n *ir.Node) tensor {
	result := n.Out[0].Type
	switch op := n.Op.(type) {
	case ir.Input:
		if l.inputs != nil {
			return l.inputs[op.Index]
		}
		return load(result, l.input(op), view.Dense(result.Shape))
	case ir.Variable:
		return load(result, l.variable(op.Storage), view.Dense(result.Shape))
	case ir.Scalar:
		return constant(op)
	case ir.Iota:
		return tensor{result, &expr{fn: ir.Index, dtype: op.DType, view: view.Dense(result.Shape)}}
	case ir.Transpose:
		return l.tensors.Get(n.In[0]).transposed(op.Perm)
	case ir.Slice:
		return l.tensors.Get(n.In[0]).moved(result.Shape, func(v view.View) view.View { return v.Slice(op) })
	case ir.Broadcast:
		return l.stretched(n.In[0], result.Shape)
	case ir.Reshape:
		return l.reshaped(l.tensors.Get(n.In[0]), result.Shape)
	case ir.Map:
		return l.mapped(op.Fn, n.In, result)
	case ir.Reduce:
		return l.reduced(op, l.tensors.Get(n.In[0]), result)
	case ir.Concat:
		parts := make([]tensor, len(n.In))
		for i, v := range n.In {
			parts[i] = l.tensors.Get(v)
		}
		return l.joined(op.Axis, parts, result, l.demands.At(n.Out[0]).order)
	}
	ir.Failf("%s: %v cannot be compiled", n.Site, n)
	return tensor{}
}

func (l *lowerer) input(op ir.Input) *Buffer {
	for len(l.Inputs) <= op.Index {
		l.Inputs = append(l.Inputs, nil)
	}
	if l.Inputs[op.Index] == nil {
		l.Inputs[op.Index] = newBuffer(op.Type)
		l.Inputs[op.Index].IsInput = true
	}
	return l.Inputs[op.Index]
}

func (p *program) variable(v ir.Storage) *Buffer {
	if p.variables[v] == nil {
		p.variables[v] = newBuffer(v.Type())
		p.variables[v].Variable = v
	}
	return p.variables[v]
}

// negligible is the most bytes that a loop reads without noticing.
const negligible = 16 << 10

// recomputes reports whether t is so slight that storing it would cost more in
// launches than it saves. Such a value is a channel's statistics, say, which a
// loop over rows works out only once.
func (l *lowerer) recomputes(t tensor) bool {
	if l.followsRows(t) {
		return true
	}
	if !l.costlyLaunches || t.Bytes() > negligible {
		return false
	}
	slight, steps := true, 0
	t.walk(func(e *expr) {
		steps++
		slight = slight && e.fn != ir.Pow && (e.fn != ir.Load || e.buffer.Type.Bytes() <= negligible)
	})
	// Scalars steer the update of every parameter, so they are worth a store.
	return slight && steps <= maxRecomputedSteps && (t.Shape.Size() > 1 || !slices.ContainsFunc(t.loads(), l.isUpdated))
}

func (l *lowerer) isUpdated(load *expr) bool { return l.updated[load.buffer] }

// repeatsForEachPoint reports whether a large loop could not work t out only once, since t
// differs along several axes, as a gate for each sample and channel does.
func (l *lowerer) repeatsForEachPoint(t tensor, loop ir.Shape) bool {
	axes := 0
	for _, extent := range t.Shape {
		if extent > 1 {
			axes++
		}
	}
	return l.richLoops && axes > 1 && loop.Size() >= large
}

// stretched broadcasts v, after storing it if each element would otherwise be
// computed many times.
func (l *lowerer) stretched(v *ir.Value, shape ir.Shape) tensor {
	t := l.tensors.Get(v)
	switch {
	case t.isLeaf() || t.Shape.Size() == shape.Size() || l.followsRows(t):
	case l.recomputes(t) && !l.repeatsForEachPoint(t, shape):
	case t.Shape.Size() > 1:
		t = l.store(t, nil)
		l.tensors.Set(v, t)
	default:
		// Other scalars go on using the expression, so that however they chain,
		// one launch stores them all.
		if _, ok := l.scalars[v]; !ok {
			l.scalars[v] = l.store(t, nil)
		}
		t = l.scalars[v]
	}
	return t.stretched(shape)
}

func (l *lowerer) reshaped(t tensor, shape ir.Shape) tensor {
	out, ok := t.reshaped(shape)
	if ok {
		return out
	}
	order := t.order()
	if _, keepsOrder := view.InOrder(t.Shape, order).Reshape(t.Shape, shape); !keepsOrder || !l.richLoops {
		order = ir.Axes(t.Rank())
	}
	out, _ = l.store(t, order).reshaped(shape)
	return out
}

func (l *lowerer) mapped(fn ir.Fn, in []*ir.Value, result ir.Type) tensor {
	e := &expr{fn: fn, dtype: result.DType.Compute(), args: make([]*expr, 0, len(in))}
	for _, v := range in {
		e.args = append(e.args, l.stretched(v, result.Shape).expr)
	}
	if fn == ir.Equal {
		roundHalves(e.args, in)
	}
	if fn == ir.Cast {
		if in[0].DType.Compute() == result.DType {
			return tensor{result, e.args[0]}
		}
		e.dtype = result.DType // which rounds, if it has 16 bits
	}
	return tensor{result, e}
}

// roundHalves rounds the two sides of an equation of 16-bit floats. A maximum is rounded as it
// is stored, and must still equal the element that it came from.
func roundHalves(sides []*expr, in []*ir.Value) {
	d := in[0].DType
	if !d.IsHalf() || in[1].DType != d || in[0] == in[1] {
		return
	}
	for i, side := range sides {
		if !side.isLeaf() {
			sides[i] = applied(ir.Cast, d, side)
		}
	}
}

// store writes t to a new buffer with its axes in the given order, or for nil
// in the order that suits it.
func (l *lowerer) store(t tensor, order []int) tensor {
	if order == nil {
		order = t.order()
	}
	out := load(t.Type, newBuffer(t.Type), view.InOrder(t.Shape, order))
	l.addLoops(newSweep(t, order, out.buffer, out.view))
	return out
}

func (l *lowerer) reduced(op ir.Reduce, t tensor, result ir.Type) tensor {
	order := t.order()
	out := load(result, newBuffer(result), view.InOrder(result.Shape, order))
	s := newSweep(t, order, out.buffer, out.view.Broadcast(result.Shape, t.Shape))
	s.reduce = op.Fn
	l.addLoops(s)
	return out
}

func (l *lowerer) joined(axis int, parts []tensor, result ir.Type, order []int) tensor {
	if order == nil {
		largest := parts[0]
		for _, part := range parts {
			if largest.fn == ir.Const || part.fn != ir.Const && part.Shape[axis] > largest.Shape[axis] {
				largest = part
			}
		}
		order = largest.order()
	}
	out := load(result, newBuffer(result), view.InOrder(result.Shape, order))
	sweeps, at := make([]*sweep, len(parts)), 0
	for i, part := range parts {
		sweeps[i] = newSweep(part, order, out.buffer, out.view.Slice(ir.Slice{Axis: axis, Start: at, Step: 1}))
		at += part.Shape[axis]
	}
	l.addLoops(sweeps...)
	return out
}

// inPlace returns where t lies, if a kernel can read it there.
func inPlace(t tensor) (Ref, bool) {
	offset := t.view.Offset * t.DType.Size()
	return Ref{t.buffer, offset, t.Type}, t.stored() && t.view.IsDense(t.Shape) && offset%driver.Alignment == 0
}

// dense returns t as a kernel reads it.
func (l *lowerer) dense(t tensor) Ref {
	if t.Shape.Size() == 0 {
		return Ref{Type: t.Type}
	}
	ref, ok := inPlace(t)
	if !ok {
		ref, _ = inPlace(l.store(t, ir.Axes(t.Rank())))
	}
	return ref
}
