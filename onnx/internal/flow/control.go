package flow

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/onnx/internal/operator"
)

// machine is what control flow needs of its values, which are IR while tracing
// and arrays while running. One definition of If, Loop and Scan serves both.
type machine[V any] interface {
	Call(body *graph, in []V) []V
	Constant(a ir.Array) V
	Elements(v V) ir.Array
	TypeOf(v V) ir.Type
	Row(v V, axis, i int) V
	Stack(axis int, parts []V) V
}

// control runs a node with subgraphs, one call of a subgraph at a time.
func control[V any](m machine[V], n *node, in []V) []V {
	switch op := n.Control.(type) {
	case operator.Loop:
		return loop(m, n, op, in)
	case operator.Scan:
		if op.Batched {
			return scanBatch(m, n.bodies[0], op, in[1:])
		}
		return scan(m, n.bodies[0], op, in)
	default:
		if only(m, "the condition", in[0]) != 0 {
			return m.Call(n.bodies[0], nil)
		}
		return m.Call(n.bodies[1], nil)
	}
}

func only[V any](m machine[V], what string, v V) int64 {
	if t := m.TypeOf(v); t.Shape.Size() != 1 || t.DType == ir.Opaque {
		ir.Failf("%s is %v, want one element", what, t)
	}
	return m.Elements(v).Int(0)
}

// loopBounds returns the most iterations of a Loop, and whether it begins.
func loopBounds[V any](m machine[V], n *node, in []V) (limit int64, begins bool) {
	limit = math.MaxInt64
	if n.given(0) {
		limit = only(m, "the trip count", in[0])
	}
	return limit, !n.given(1) || only(m, "the condition", in[1]) != 0
}

func loop[V any](m machine[V], n *node, op operator.Loop, in []V) []V {
	body, carried := n.bodies[0], in[len(in)-op.Carried:]
	limit, goesOn := loopBounds(m, n, in)
	condition := m.Constant(ir.ArrayOf(ir.TypeOf(ir.Bool, body.conditionShape...), 1))
	rows := make([][]V, len(n.out)-op.Carried)
	for i := int64(0); i < limit && goesOn; i++ {
		counter := m.Constant(ir.ArrayOf(ir.TypeOf(ir.Int64, body.counterShape...), float64(i)))
		out := m.Call(body, append([]V{counter, condition}, carried...))
		// As in ONNX Runtime, the body can end even a loop that was given no condition.
		goesOn = i+1 < limit && only(m, "the condition", out[0]) != 0
		carried = out[1 : 1+op.Carried]
		collect(rows, out)
	}
	return slices.Concat(carried, stacked(m, body, rows, make([]operator.ScanAxis, len(rows))))
}

// collect adds the last of a body's outputs to rows.
func collect[V any](rows [][]V, out []V) {
	for i := range rows {
		rows[i] = append(rows[i], out[len(out)-len(rows)+i])
	}
}

// stacked joins the rows that were collected of a body's last outputs.
func stacked[V any](m machine[V], body *graph, rows [][]V, axes []operator.ScanAxis) []V {
	out := make([]V, len(rows))
	for i, parts := range rows {
		if axes[i].Reversed {
			slices.Reverse(parts)
		}
		if len(parts) > 0 {
			out[i] = m.Stack(axes[i].Axis, parts)
			continue
		}
		t := body.declared[len(body.declared)-len(rows)+i]
		if !t.Present() || t.Shape.Check() != nil {
			ir.Failf("there are no iterations, and the body does not declare its outputs' types")
		}
		t.Shape = slices.Insert(slices.Clone(t.Shape), compose.Axis(axes[i].Axis, t.Rank()+1), 0)
		out[i] = m.Constant(ir.NewArray(t))
	}
	return out
}

// commonExtent returns the number of rows that all of in have.
func commonExtent[V any](m machine[V], in []V, axes []operator.ScanAxis) (extent int) {
	for i, v := range in {
		shape := m.TypeOf(v).Shape
		own := shape[compose.Axis(axes[i].Axis, len(shape))]
		if i > 0 && own != extent {
			ir.Failf("the scanned inputs have %d and %d rows", extent, own)
		}
		extent = own
	}
	return extent
}

func scan[V any](m machine[V], body *graph, op operator.Scan, in []V) []V {
	carried, scanned := in[:op.Carried], in[op.Carried:]
	rows, steps := make([][]V, len(op.Outputs)), commonExtent(m, scanned, op.Inputs)
	for step := range steps {
		arguments := slices.Clone(carried)
		for i, v := range scanned {
			at := step
			if op.Inputs[i].Reversed {
				at = steps - 1 - step
			}
			arguments = append(arguments, m.Row(v, compose.Axis(op.Inputs[i].Axis, m.TypeOf(v).Rank()), at))
		}
		out := m.Call(body, arguments)
		carried = out[:op.Carried]
		collect(rows, out)
	}
	return slices.Concat(carried, stacked(m, body, rows, op.Outputs))
}

func scanBatch[V any](m machine[V], body *graph, op operator.Scan, in []V) []V {
	rows := make([][]V, len(body.outputs))
	for b := range commonExtent(m, in, make([]operator.ScanAxis, len(in))) {
		sample := make([]V, len(in))
		for i, v := range in {
			sample[i] = m.Row(v, 0, b)
		}
		collect(rows, scan(m, body, op, sample))
	}
	return stacked(m, body, rows, make([]operator.ScanAxis, len(rows)))
}
