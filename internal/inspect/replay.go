package inspect

import (
	"context"
	"errors"
	"math"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/decompose"
	"github.com/volute-ml/volute/internal/runtime/engine"
)

// Failure is a step whose loss, gradients or statistics were not finite. The parameters
// are still those that it ran on.
type Failure struct {
	Batch   []ir.Array
	Counter ir.Array // behind its random numbers
	// Float16 says that its heavy ops ran in that type.
	Float16 bool
}

// Replay runs a step again, op by op, and returns why it failed. It runs on the CPU and in
// full precision, where the many small programs cost nothing to compile.
func Replay(ctx context.Context, subject Subject, failure Failure) (cause Cause, err error) {
	cpu, err := device.Open("cpu")
	if err != nil {
		return Cause{}, err
	}
	defer func() { err = errors.Join(err, cpu.Close()) }()
	e, err := engine.New(cpu, engine.Config{Tuning: autotune.Config{Mode: autotune.Off}})
	if err != nil {
		return Cause{}, err
	}
	r := &replay{
		Subject:   subject,
		Failure:   failure,
		evaluator: evaluator{ctx: ctx, engine: e, bodies: map[*ir.Body]*plan{}},
	}
	err = ir.Try(func() { cause = r.cause() })
	return cause, errors.Join(err, e.Close())
}

// replay is one call of Replay.
type replay struct {
	Subject
	Failure
	evaluator
	traced
	forward map[*ir.Node]bool // of the step's own nodes, outside any body

	culprit origin
	spoiler Place // the first op that made a NaN of an infinity
}

func (r *replay) cause() Cause {
	outputs, used := trace(func(g *gorgonia.ExprGraph, inputs []*gorgonia.Node) []*gorgonia.Node {
		nodes.ScopeOf(g).Labelling = true
		return r.model(g, inputs)
	}, r.Batch, ir.Constant(r.Counter))
	outputs = stepwise(outputs)
	r.traced = r.split(outputs)
	r.used = used
	gradients := r.gradients(r.trained)
	r.forward = map[*ir.Node]bool{}
	for _, n := range ir.Sorted(outputs...) {
		r.forward[n] = true
	}

	if r.follows(r.loss) {
		return r.explain("")
	}
	var concerned []nodes.Parameter
	var results []*ir.Value
	// A parameter that is made later lies nearer the loss, and so nearer the fault.
	for i, gradient := range slices.Backward(gradients) {
		if gradient != nil {
			concerned = append(concerned, r.Trained[i])
			results = append(results, gradient)
		}
	}
	differentiated := len(results)
	concerned = append(concerned, r.Statistics...)
	results = append(results, r.statistics...)
	whole := r.plan(append([]*ir.Value{r.loss}, results...)...)
	values := whole.results(r.Batch)[1:]
	for i, a := range values {
		if !isFinite(largest(a)) && r.follows(results[i]) {
			return r.explain(concerned[i].Name())
		}
	}
	return r.explainFinite(whole, concerned, values[:differentiated])
}

// follows looks for the culprit behind a result, and reports whether there is one.
func (r *replay) follows(result *ir.Value) bool {
	f := &frame{plan: r.plan(r.loss, result), inputs: r.Batch} // the forward pass comes first
	a := f.results(r.Batch)[1]
	failed := &suspects{marked: make([]bool, a.Shape.Size())}
	for i := range failed.marked {
		failed.marked[i] = !isFinite(a.Float(i))
	}
	t := trail{}
	t.add(result, 0, failed)
	r.sweep(f, t)
	return r.culprit.value != nil
}

// stepwise returns the roots with recurrent layers and attention in their composed forms, and
// with scans whose gradients take the same steps as they do.
func stepwise(roots []*ir.Value) []*ir.Value {
	return ir.Rewrite(roots, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		switch op := n.Op.(type) {
		case ir.RNN, ir.Attention:
			return decompose.Form(op, in)
		case ir.Nested:
			var bodies []*ir.Body
			for _, body := range op.Bodies() {
				bodies = append(bodies, &ir.Body{In: body.In, Out: stepwise(body.Out)})
			}
			op = op.WithBodies(bodies)
			if scan, isScan := op.(ir.Scan); isScan {
				scan.Chunked = true
				op = scan
			}
			return ir.Apply(op, in...)
		}
		return nil
	})
}

func isFinite(x float64) bool { return gradeOf(x) == finite }

// largest returns the greatest magnitude in a, or NaN.
func largest(a ir.Array) float64 {
	most := 0.0
	for i := range a.Shape.Size() {
		most = max(most, math.Abs(a.Float(i)))
	}
	return most
}
