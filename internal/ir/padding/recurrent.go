package padding

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// This file holds the rules of recurrent layers, whose lengths end each row where the
// real steps do, and of loops and branches.

// The axes of a recurrent layer's input and output. Its states have the batch there too.
const (
	stepsAxis = iota
	batchAxis
	featureAxis
)

func (w *walker) recurrent(n pair, in []tensor, trains bool) []tensor {
	for i := range in {
		in[i] = w.box(in[i])
	}
	x := in[ir.RNNInput]
	weights := in[ir.InputWeights.Operand(0):]
	n.require(!x.axes[featureAxis].varies() && !slices.ContainsFunc(weights, tensor.varies))
	operands := valuesOf(in)
	// Without a gradient, nothing leaves a padded row.
	ends := trains || x.axes[stepsAxis].varies()
	if ends {
		operands[ir.RNNLengths] = w.lengths(x, in[ir.RNNLengths])
	}
	if trains {
		for _, state := range []int{ir.RNNHidden, ir.RNNCell, ir.RNNRecurrentMask} {
			operands[state] = w.masked(in[state], batchAxis)
		}
	}
	out := w.apply(n, operands...)
	for _, t := range out {
		if t.DType != ir.Opaque {
			t.axes[batchAxis] = x.axes[batchAxis]
		}
	}
	out[0].axes[stepsAxis] = x.axes[stepsAxis]
	out[0].zeroed = ends
	return out
}

// lengths returns each row's real steps, which are none in a padded row.
func (w *walker) lengths(x, given tensor) *ir.Value {
	lengths := w.fit.number(x.size(stepsAxis)).Broadcast(x.Shape[batchAxis])
	if given.Value != nil {
		lengths = ir.Min.Of(given.Value, lengths)
	}
	return w.masked(tensor{Value: lengths, axes: x.axes[batchAxis:featureAxis]}, 0)
}

func (w *walker) recurrentGradient(n pair, op ir.RNNGrad, in []tensor) []tensor {
	own := in[op.Operands():]
	// The two kernels are built as a pair, over the same operands.
	forward := own[ir.RNNGradReserve].Node
	operands := slices.Clone(forward.In)
	for i := range own {
		own[i] = w.box(own[i])
	}
	operands = append(operands, valuesOf(own)...)
	for _, seed := range []int{ir.RNNGradDHidden, ir.RNNGradDCell} {
		operands[op.Operands()+seed] = w.masked(own[seed], batchAxis)
	}
	out := w.apply(n, operands...)
	for _, operand := range []int{ir.RNNInput, ir.RNNHidden, ir.RNNCell} {
		if out[operand].Present() {
			out[operand].axes = w.box(in[operand]).axes
		}
	}
	out[ir.RNNInput].zeroed = forward.In[ir.RNNLengths] != nil
	return out
}

// nested fits the bodies of a loop or a branch, whose operands and results are all boxed.
// The arguments that they need become further shared operands.
func (w *walker) nested(n pair, op ir.Nested, in []tensor) []tensor {
	exact := n.exact.Op.(ir.Nested)
	for i := range in {
		in[i] = w.box(in[i])
	}
	firstArgument := len(w.fit.arguments)
	var bodies []*ir.Body
	for i, body := range op.Bodies() {
		bodies = append(bodies, w.body(exact.Bodies()[i], body, in))
	}
	operands := valuesOf(in)
	for _, a := range w.fit.arguments[firstArgument:] {
		operands = append(operands, a.placeholder)
		for _, body := range bodies {
			body.In = append(body.In, a.placeholder)
		}
	}
	if scan, ok := op.(ir.Scan); ok {
		if steps := w.prefixOn(axisOf{n.padded.Out[0], scanSteps}, exact.(ir.Scan).Steps, scan.Steps); steps.varies() {
			n.require(!ir.MayNotEnd(n.padded)) // on what the padded steps hold
			op, operands = w.idling(scan, bodies[0], operands, steps)
		}
	}
	for i, body := range bodies {
		bodies[i] = body.Renumbered()
	}
	return w.boxed(n, ir.Apply(op.WithBodies(bodies), operands...))
}

func (w *walker) body(exact, padded *ir.Body, operands []tensor) *ir.Body {
	inner := newWalker(w.template, w.fit)
	for i, v := range padded.In {
		if v == nil {
			continue
		}
		// A slice of a sequence has all its axes but the first.
		axes := operands[i].axes[operands[i].Rank()-v.Rank():]
		inner.done[pair{exact.In[i].Node, v.Node}] = []tensor{{Value: v, axes: axes}}
	}
	return &ir.Body{In: slices.Clone(padded.In), Out: inner.boxedRoots(exact.Out, padded.Out)}
}

// idling makes a scan's body keep its states in the padded steps, which one more
// sequence marks.
func (w *walker) idling(op ir.Scan, body *ir.Body, operands []*ir.Value, steps layout) (ir.Nested, []*ir.Value) {
	isReal := ir.Apply(ir.Input{Type: ir.TypeOf(ir.Bool, 1)})[0]
	for i, state := range body.In[:op.Carried] {
		body.Out[i] = ir.Select.Of(isReal.Reshape(), body.Out[i], state)
	}
	at := op.Shared()
	body.In = slices.Insert(body.In, at, isReal)
	return op.WithOperands(op.Carried, at+1), slices.Insert(operands, at, compose.Unsqueeze(w.isReal(steps), 1))
}
