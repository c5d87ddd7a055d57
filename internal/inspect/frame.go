package inspect

import (
	"context"
	"fmt"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/engine"
)

// A replay may look at every value of a step, which together can be many times the memory
// that the step needs. So it computes them a window at a time, and keeps only a few windows.
const (
	windowBytes = 256 << 20
	keptWindows = 4
)

// evaluator computes values on an engine.
type evaluator struct {
	ctx    context.Context
	engine *engine.Engine
	bodies map[*ir.Body]*plan
}

// bodyPlan returns the same plan each time, since a loop within a loop runs often.
func (e evaluator) bodyPlan(body *ir.Body) *plan {
	if e.bodies[body] == nil {
		e.bodies[body] = e.plan(body.Renumbered().Out...)
	}
	return e.bodies[body]
}

// plan is a graph whose values are divided into windows.
type plan struct {
	evaluator
	roots    []*ir.Value
	nodes    []*ir.Node // each after its operands
	windows  [][]*ir.Value
	windowOf map[*ir.Value]int
	id       uint64
}

func (e evaluator) plan(roots ...*ir.Value) *plan {
	p := &plan{evaluator: e, roots: roots, nodes: ir.Sorted(roots...), windowOf: map[*ir.Value]int{}, id: ir.NewStorageID()}
	filled := windowBytes
	for _, n := range p.nodes {
		if isStored(n.Op) || isAlias(n.Op) {
			continue
		}
		for _, v := range n.Out {
			if !v.Present() || v.DType == ir.Opaque {
				continue
			}
			if filled >= windowBytes {
				p.windows = append(p.windows, nil)
				filled = 0
			}
			last := len(p.windows) - 1
			p.windows[last] = append(p.windows[last], v)
			p.windowOf[v] = last
			filled += v.Bytes()
		}
	}
	return p
}

func isStored(op ir.Op) bool {
	switch op.(type) {
	case ir.Input, ir.Variable, ir.Scalar:
		return true
	}
	return false
}

// isAlias reports whether op's result has the bytes of its operand.
func isAlias(op ir.Op) bool {
	switch op.(type) {
	case ir.Identity, ir.Reshape:
		return true
	}
	return false
}

// results computes the roots alone.
func (p *plan) results(inputs []ir.Array) []ir.Array {
	return run(p.ctx, p.engine, fmt.Append(nil, p.id), func() []*ir.Value { return p.roots }, inputs)
}

// frame is one run of a plan: the whole step, or one of a body.
type frame struct {
	*plan
	inputs []ir.Array
	// A body's frame lies within the frame of the node that runs it.
	outer *frame
	owner *ir.Node
	steps []int // of the scans that it lies within, outermost first

	computed map[*ir.Value]ir.Array
	kept     []int // windows, the oldest first
}

func (f *frame) value(v *ir.Value) ir.Array {
	switch op := v.Node.Op.(type) {
	case ir.Input:
		return f.inputs[op.Index]
	case ir.Scalar:
		return op.Array()
	case ir.Variable:
		a, err := op.Storage.Load()
		if err != nil {
			panic(err)
		}
		return a
	}
	if isAlias(v.Node.Op) {
		return ir.Array{Type: v.Type, Data: f.value(v.Node.In[0]).Data}
	}
	if _, known := f.computed[v]; !known {
		f.compute(f.windowOf[v])
	}
	return f.computed[v]
}

func (f *frame) values(all []*ir.Value) []ir.Array {
	arrays := make([]ir.Array, len(all))
	for i, v := range all {
		arrays[i] = f.value(v)
	}
	return arrays
}

func (f *frame) compute(window int) {
	if f.computed == nil {
		f.computed = map[*ir.Value]ir.Array{}
	}
	if len(f.kept) == keptWindows {
		for _, v := range f.windows[f.kept[0]] {
			delete(f.computed, v)
		}
		f.kept = slices.Delete(f.kept, 0, 1)
	}
	wanted := f.windows[window]
	key := fmt.Append(nil, f.id, window)
	for i, a := range run(f.ctx, f.engine, key, func() []*ir.Value { return wanted }, f.inputs) {
		f.computed[wanted[i]] = a
	}
	f.kept = append(f.kept, window)
}

// enter returns the frame of a body that one of f's nodes runs.
func (f *frame) enter(n *ir.Node, body *plan, inputs []ir.Array) *frame {
	return &frame{plan: body, inputs: inputs, outer: f, owner: n, steps: f.steps}
}
