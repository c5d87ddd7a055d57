package conformance

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

func gatherCase(data, indices ir.Type) Case {
	return Of(ir.Gather{}, data, indices).straying(1, data.Shape[1]).within(Exact)
}

func fixedGathers(d ir.DType) []Case {
	embedding := gatherCase(ir.TypeOf(d, 1, 50, 128), ir.TypeOf(ir.Int32, 1, 77, 1))
	return []Case{
		embedding.Named("embedding"),
		embedding.Stable(0).Named("stable"),
		gatherCase(ir.TypeOf(d, 5, 9, 7), ir.TypeOf(ir.Int64, 5, 11, 7)).Named("elements"),
	}
}

// randomIndices returns the shape [outer, m, inner] and indices that fit it.
func randomIndices(r random) (ir.Shape, ir.Type) {
	shape := ir.Shape{r.extent(5), r.extent(60), r.extent(70)}
	return shape, ir.TypeOf(pick(r, ir.Int32, ir.Int64), pick(r, 1, shape[0]), shape[1], pick(r, 1, shape[2]))
}

func randomGather(r random, d ir.DType) Case {
	shape, indices := randomIndices(r)
	return gatherCase(ir.Type{DType: d, Shape: shape.With(1, r.extent(30))}, indices)
}

func scatterCase(op ir.Scatter, updates, indices ir.Type, base bool) Case {
	out := ir.Type{DType: updates.DType, Shape: updates.Shape.With(1, op.N)}
	c := Of(op, updates, indices, when(base, out)).straying(1, op.N)
	if op.Combine != ir.Add && op.Combine != ir.Mul {
		c.Accuracy = Exact
	}
	return c
}

// combiners returns what a scatter of d may do.
func combiners(d ir.DType) []ir.Fn {
	return slices.DeleteFunc([]ir.Fn{ir.Add, ir.Mul, ir.Max, ir.Min, 0}, func(fn ir.Fn) bool { return fn != 0 && !fn.Accepts(d) })
}

func fixedScatters(d ir.DType) []Case {
	var cases []Case
	for _, fn := range combiners(d) {
		c := scatterCase(ir.Scatter{N: 6, Combine: fn}, ir.TypeOf(d, 3, 21, 5), ir.TypeOf(ir.Int64, 3, 21, 5), true)
		cases = append(cases, c.Named("elements%v", fn))
	}
	if d.IsFloat() {
		tokens := ir.TypeOf(ir.Int32, 1, 1500, 1)
		cases = append(cases,
			scatterCase(ir.Scatter{N: 3, Combine: ir.Add}, ir.TypeOf(d, 1, 1500, 40), tokens, false).Named("few-rows").drawing(0, 0.5, 1),
			scatterCase(ir.Scatter{N: 700, Combine: ir.Add}, ir.TypeOf(d, 5, 9000, 1), ir.TypeOf(ir.Int32, 5, 9000, 1), true).Named("numbers"),
			scatterCase(ir.Scatter{N: 2100, Combine: ir.Add}, ir.TypeOf(d, 1, 1500, 13), tokens, false).Named("many-rows"))
	}
	return cases
}

func randomScatter(r random, d ir.DType) Case {
	shape, indices := randomIndices(r)
	op := ir.Scatter{N: r.extent(30), Combine: pick(r, combiners(d)...)}
	return scatterCase(op, ir.Type{DType: d, Shape: shape}, indices, op.Combine == ir.Mul || r.oneIn(2))
}

func fixedCumulates(d ir.DType) []Case {
	return []Case{
		Of(ir.Cumulate{Fn: ir.Add}, ir.TypeOf(d, 2, 2500, 1)).Named("long"),
		Of(ir.Cumulate{Fn: ir.Mul}, ir.TypeOf(d, 3, 9, 35)).Named("product"),
	}
}

func randomSequence(r random, d ir.DType) ir.Type {
	return ir.TypeOf(d, r.extent(6), r.extent(130), r.extent(20))
}

func randomCumulate(r random, d ir.DType) Case {
	return Of(ir.Cumulate{Fn: pick(r, ir.Add, ir.Mul)}, randomSequence(r, d))
}

func fixedArgSorts(d ir.DType) []Case {
	return []Case{
		Of(ir.ArgSort{}, ir.TypeOf(d, 2, 2500, 1)).Named("long").With(extremes),
		Of(ir.ArgSort{Descending: true, Keep: 20}, ir.TypeOf(d, 2, 1500, 2)).Named("best").With(extremes),
		Of(ir.ArgSort{Descending: true}, ir.TypeOf(d, 3, 37, 5)).Named("descending").With(extremes),
	}
}

func randomArgSort(r random, d ir.DType) Case {
	return Of(ir.ArgSort{Descending: r.oneIn(2), Keep: pick(r, 0, 1, 5)}, randomSequence(r, d)).With(extremes)
}

func fixedPicks(d ir.DType) []Case {
	return []Case{Of(ir.Pick{Columns: []int{4, 0, 4, 2}}, ir.TypeOf(d, 5, 999, 3), ir.TypeOf(d, 5, 999, 2)).within(Exact)}
}

func randomPick(r random, d ir.DType) Case {
	rows, width := r.extent(100), 0
	var in []ir.Type
	for range r.between(1, 4) {
		in = append(in, ir.TypeOf(d, rows, r.extent(40)))
		width += in[len(in)-1].Shape[1]
	}
	op := ir.Pick{Columns: r.Perm(width)[:r.between(1, width)]}
	if r.oneIn(2) {
		slices.Sort(op.Columns)
	}
	if d != ir.Float32 || r.oneIn(2) {
		return Of(op, in...).within(Exact)
	}
	op.Scaled = true
	op.ReLU = r.oneIn(2)
	vector := ir.TypeOf(d, len(op.Columns))
	return Of(op, append(in, vector, vector)...)
}
