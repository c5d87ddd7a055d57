package ops_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/ops"
)

func both(values, positions node) nodes { return nodes{values, positions} }

func TestOrdering(t *testing.T) {
	x, ties := floats(3, 40, 5), vector(2, nan, -inf, 2, inf, 0, 2)
	pytorch.Check(t,
		modeltest.New("TopK", func(x nodes) nodes { return both(ops.TopK(x[0], 1, 4)) }, "*x[0].topk(4, 1)", x),
		modeltest.New("Sort", func(x nodes) nodes { return both(ops.Sort(x[0], -1)) }, "*x[0].sort(-1)", x),
		modeltest.New("SortDescending", func(x nodes) nodes { return both(ops.SortDescending(x[0], 0)) }, "*x[0].sort(0, True)", x),
		modeltest.New("Ties", func(x nodes) nodes { return both(ops.Sort(x[0], 0)) }, "*x[0].sort(stable=True)", ties).AtCorners(),
		modeltest.New("Integers", func(x nodes) nodes { return both(ops.SortDescending(x[0], 1)) },
			"*x[0].sort(stable=True, descending=True)", ints(4, 2, 30)),
	)
}

func TestScatterAndBorders(t *testing.T) {
	x := floats(2, 3, 4)
	pad := func(before, after int, border ops.Border) func(node) node {
		return func(x node) node { return ops.PadWith(x, -1, before, after, border) }
	}
	pytorch.Check(t,
		modeltest.New("Scatter", func(x, i, u node) node { return ops.Scatter(x, i, u, -1) },
			"x[0].scatter(-1, x[1], x[2])", floats(2, 4), ints(4, 2, 2).Holding(3, 0, 1, 2), floats(2, 2)),
		modeltest.New("LastWins", func(x, i, u node) node { return ops.Scatter(x, i, u, 0) },
			"torch.stack([x[0][0], x[2][2], x[2][1]])", floats(3), lengths(1, 2, 1), floats(3)),
		modeltest.New("ScatterAdd", func(x, i, u node) node { return ops.ScatterAdd(x, i, u, 1) },
			"x[0].scatter_add(1, x[1], x[2])", x, ints(3, 2, 7, 4), floats(2, 7, 4)),
		modeltest.New("Reflect", pad(3, 2, ops.Reflect), "F.pad(x[0], (3, 2), 'reflect')", x),
		modeltest.New("ReflectFar", pad(5, 0, ops.Reflect), "x[0][..., [1, 2, 3, 2, 1, 0, 1, 2, 3]]", x),
		modeltest.New("Edge", pad(5, -1, ops.Edge), "F.pad(x[0], (5, -1), 'replicate')", x),
		modeltest.New("Wrap", pad(1, 4, ops.Wrap), "F.pad(x[0], (1, 4), 'circular')", x),
		modeltest.New("Zeros", pad(1, 2, ops.Zeros), "F.pad(x[0], (1, 2))", x),
	)
}

func TestEinsum(t *testing.T) {
	einsum := func(name, equation string, in ...modeltest.Input) modeltest.Case {
		model := func(x nodes) nodes { return nodes{ops.Einsum(equation, x...)} }
		return modeltest.New(name, model, "torch.einsum('"+equation+"', *x)", in...)
	}
	pytorch.Check(t,
		einsum("Attention", "bqd,kbd->bqk", floats(2, 3, 5), floats(4, 2, 5)),
		einsum("Bilinear", "bi, oij, bj -> bo", floats(2, 3), floats(4, 3, 5), floats(2, 5)),
		einsum("Ellipsis", "...ij,...j", floats(2, 1, 3, 4), floats(5, 4)),
		einsum("Trace", "ii", floats(4, 4)),
		einsum("Outer", "i,j->ji", floats(3), floats(2)),
	)
}

func TestSampleFollowsTheSoftmax(t *testing.T) {
	const draws = 40_000
	probabilities := []float64{0, 0.6, 0.05, 0.35, 0}
	var logits []float64
	for _, p := range probabilities {
		logits = append(logits, math.Log(p)+30)
	}
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		f := modeltest.Compile(t, d, func(x node) node { return ops.Sample(ops.Broadcast(x, draws, len(logits))) }, graph.Config{})
		in := modeltest.Draw("", vector(logits...))
		classes := modeltest.Call(t, f, in...)[0].Floats()
		counts := make([]float64, len(logits))
		for _, class := range classes {
			counts[int(class)]++
		}
		for class, p := range probabilities {
			assert.InDelta(t, p*draws, counts[class], 4*math.Sqrt(draws*p*(1-p)))
		}
		assert.NotEqual(t, classes, modeltest.Call(t, f, in...)[0].Floats())
	})
}

func TestMistakesInOrderingAndScattering(t *testing.T) {
	x := floats(2, 3)
	scatter := func(x, i, u node) node { return ops.Scatter(x, i, u, 1) }
	modeltest.Refused(t, testdevice.Open(t, "cpu"),
		modeltest.Wrong("k is 4, but axis 1 has 3", func(x nodes) nodes { return both(ops.TopK(x[0], 1, 4)) }, x),
		modeltest.Wrong("on all axes but 1", scatter, x, ints(3, 1, 3), floats(1, 3)),
		modeltest.Wrong("indices must be integers", scatter, x, x, x),
		modeltest.Wrong("not an equation of 1 inputs", func(x node) node { return ops.Einsum("ij,jk", x) }, x),
		modeltest.Wrong("names different extents", func(x node) node { return ops.Einsum("ij,jk", x, x) }, x),
		modeltest.Wrong("there is no border 9", func(x node) node { return ops.PadWith(x, 0, 1, 1, 9) }, x),
		modeltest.Wrong("takes floats", ops.Sample, ints(3, 3)),
	)
}

func BenchmarkOrderingAndIndexing(b *testing.B) {
	topK := func(x nodes) nodes { return both(ops.TopK(x[0], 1, 8)) }
	sort := func(x nodes) nodes { return both(ops.Sort(x[0], 1)) }
	scatter := func(x nodes) nodes { return nodes{ops.ScatterAdd(x[0], x[1], x[0], 1)} }
	reflect := func(x nodes) nodes { return nodes{ops.PadWith(x[0], 1, 16, 16, ops.Reflect)} }
	einsum := func(x nodes) nodes { return nodes{ops.Einsum("qd,kd->qk", x[0], x[0])} }
	sample := func(x nodes) nodes { return nodes{ops.Sample(x[0])} }
	for _, shape := range [][]int{{8, 100}, {64, 32000}} {
		in := modeltest.Tensors(modeltest.Draw("", floats(shape...), ints(shape[1], shape...))...)
		for name, model := range map[string]func(nodes) nodes{
			"TopK": topK, "Sort": sort, "ScatterAdd": scatter, "PadWith": reflect, "Einsum": einsum, "Sample": sample,
		} {
			b.Run(fmt.Sprint(name, shape), func(b *testing.B) {
				f := modeltest.Compile(b, testdevice.Open(b, "cpu"), model, graph.Config{})
				_, err := f.Call(b.Context(), in...)
				for b.Loop() && err == nil {
					_, err = f.Call(b.Context(), in...)
				}
				require.NoError(b, err)
			})
		}
	}
}

func TestSampleRefusesARowWithoutProbabilities(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		f := modeltest.Compile(t, d, ops.Sample, graph.Config{})
		for _, row := range [][]float64{{1, math.NaN()}, {math.Inf(-1), math.Inf(-1)}} {
			_, err := f.Call(t.Context(), modeltest.Tensors(ir.ArrayOf(ir.TypeOf(ir.Float32, 2, 2), 0, 1, row[0], row[1]))...)
			assert.ErrorContains(t, err, "hold NaN or are all -Inf")
		}
	})
}
