package inspect

import (
	"context"
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/engine"
)

// Watcher computes a subject's named values and their gradients, and assigns nothing.
// One goroutine uses it at a time.
type Watcher struct {
	subject Subject
	engine  *engine.Engine
	counter ir.Storage
	labels  map[string][]label // of each signature's outputs
}

type label struct {
	name     string
	gradient bool
}

// NewWatcher returns one that draws the random numbers of the step that a counter is at.
func NewWatcher(dev *device.Device, config engine.Config, subject Subject, counter ir.Storage) (*Watcher, error) {
	e, err := engine.New(dev, config)
	if err != nil {
		return nil, err
	}
	return &Watcher{subject: subject, engine: e, counter: counter, labels: map[string][]label{}}, nil
}

// Close frees the watcher's device memory.
func (w *Watcher) Close() error { return w.engine.Close() }

// Run returns what has been watched, and the trained parameters, by name. A name that is
// used again gains "#2", "#3" and so on. What the loss does not depend on has no gradient.
func (w *Watcher) Run(ctx context.Context, batch []ir.Array) (values, gradients map[string]ir.Array, err error) {
	key := engine.Signature(nil, batch)
	outputs := func() (all []*ir.Value) {
		all, w.labels[string(key)] = w.outputs(batch)
		return all
	}
	var results []ir.Array
	if err := ir.Try(func() { results = run(ctx, w.engine, key, outputs, batch) }); err != nil {
		return nil, nil, err
	}
	values = map[string]ir.Array{}
	gradients = map[string]ir.Array{}
	for i, l := range w.labels[string(key)] {
		if l.gradient {
			gradients[l.name] = results[i]
		} else {
			values[l.name] = results[i]
		}
	}
	return values, gradients, nil
}

func (w *Watcher) outputs(batch []ir.Array) (outputs []*ir.Value, labels []label) {
	roots, _ := trace(nodes.Watching(w.subject.model), batch, ir.Read(w.counter))
	roots, watched := tapped(roots)
	t := w.subject.split(roots)
	var taps []tap
	for i, p := range w.subject.Trained {
		taps = append(taps, tap{name: p.Name(), value: t.trained[i], handle: t.trained[i]})
	}
	taps = append(taps, watched...)

	uses := map[string]int{}
	for i, gradient := range t.gradients(handles(taps)) {
		name := taps[i].name
		uses[name]++
		if uses[name] > 1 {
			name = fmt.Sprintf("%s#%d", name, uses[name])
		}
		outputs = append(outputs, taps[i].value)
		labels = append(labels, label{name: name})
		if gradient != nil {
			outputs = append(outputs, gradient)
			labels = append(labels, label{name: name, gradient: true})
		}
	}
	return outputs, labels
}

// tap is a watched value. Its gradient is that of its handle: zeros that are added to it.
// Unlike the value, those can be handed into a loop from outside.
type tap struct {
	name          string
	value, handle *ir.Value
}

func handles(taps []tap) []*ir.Value {
	all := make([]*ir.Value, len(taps))
	for i, t := range taps {
		all[i] = t.handle
	}
	return all
}

func newHandle(t ir.Type) *ir.Value { return ir.Apply(ir.Identity{}, ir.Zeros(t))[0] }

// tapped returns the roots with a tap for each watched value, and without [nodes.Watched].
func tapped(roots []*ir.Value) ([]*ir.Value, []tap) {
	watched := map[*ir.Value]*ir.Value{} // to their handles
	for _, n := range ir.Sorted(roots...) {
		if _, isTie := n.Op.(nodes.Watched); isTie {
			for _, v := range n.In[1:] {
				watched[v] = newHandle(v.Type)
			}
		}
	}
	var taps []tap
	roots = ir.Rewrite(roots, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		var out []*ir.Value
		var inner []tap
		switch op := n.Op.(type) {
		case nodes.Watched:
			out = in[:1]
			for i, name := range op.Names {
				inner = append(inner, tap{name: name, value: in[1+i], handle: watched[n.In[1+i]]})
			}
		case ir.Scan:
			out, inner = tappedScan(op, in)
		case ir.If:
			out, inner = tappedBranch(op, in)
		case ir.While:
			refuseTaps(op.Body, "a loop without a bound")
		case ir.Custom:
			refuseTaps(op.Backward, "a custom gradient")
		}
		taps = append(taps, inner...)
		if out == nil {
			out = n.With(in...)
		}
		out = slices.Clone(out[:len(n.Out)])
		for i, v := range n.Out {
			if watched[v] != nil && v.DType.IsFloat() {
				out[i] = ir.Add.Of(out[i], watched[v])
			}
		}
		return out
	})
	return roots, taps
}

func refuseTaps(body *ir.Body, place string) {
	if _, taps := tapped(body.Out); len(taps) > 0 {
		ir.Failf("%q cannot be watched, since it lies within %s", taps[0].name, place)
	}
}

// tappedScan makes each tap of the body a further output, and its handle a further sequence.
func tappedScan(op ir.Scan, in []*ir.Value) ([]*ir.Value, []tap) {
	results, inner := tapped(op.Body.Out)
	own := len(results)
	taps := make([]tap, len(inner))
	for i, t := range inner {
		results = append(results, t.value)
		taps[i] = tap{name: t.name, handle: newHandle(op.Sequence(t.value.Type))}
	}
	shared := op.Shared()
	op.Sliced += len(inner)
	op.Body = ir.Enclose(slices.Insert(slices.Clone(op.Body.In), shared, handles(inner)...), results)
	out := ir.Apply(op, slices.Insert(slices.Clone(in), shared, handles(taps)...)...)
	for i := range taps {
		taps[i].value = out[own+i]
	}
	return out, taps
}

// tappedBranch is tappedScan for an If. The taps of the branch that does not run are zeros.
func tappedBranch(op ir.If, in []*ir.Value) ([]*ir.Value, []tap) {
	bodies := op.Bodies()
	results := make([][]*ir.Value, len(bodies))
	inner := make([][]tap, len(bodies))
	for i, body := range bodies {
		results[i], inner[i] = tapped(body.Out)
	}
	taps := slices.Concat(inner...)
	for i, body := range bodies {
		for _, t := range taps {
			if !slices.Contains(inner[i], t) {
				t.value = ir.Zeros(t.value.Type)
			}
			results[i] = append(results[i], t.value)
		}
		bodies[i] = ir.Enclose(slices.Concat(body.In, handles(taps)), results[i])
	}
	for i := range taps {
		taps[i].handle = newHandle(taps[i].value.Type)
	}
	out := ir.Apply(op.WithBodies(bodies), slices.Concat(in, handles(taps))...)
	for i := range taps {
		taps[i].value = out[len(out)-len(taps)+i]
	}
	return out, taps
}
