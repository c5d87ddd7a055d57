package reference

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// eachIndexed calls f with each position in a tensor of shape picked, and the
// position that its index names in a tensor with n on the middle axis. It
// passes over indices that are out of range.
func eachIndexed(indices ir.Array, picked ir.Shape, n int, f func(own, named int)) {
	access := stretched(indices.Shape, picked)
	for i, p := range points(picked) {
		if j := indices.Int(locate(access, p)); 0 <= j && j < int64(n) {
			f(i, (p[0]*n+int(j))*picked[2]+p[2])
		}
	}
}

func gather(data, indices, out ir.Array) {
	eachIndexed(indices, out.Shape, data.Shape[1], func(own, named int) { move(out, own, data, named) })
}

func scatter(op ir.Scatter, updates, indices, base, out ir.Array) {
	copy(out.Data, base.Data)
	folds := make([]scalar, out.Shape.Size())
	for i := range folds {
		folds[i] = get(out, i)
	}
	eachIndexed(indices, updates.Shape, op.N, func(own, named int) {
		v := get(updates, own)
		if op.Combine != 0 {
			v = arithmetic(op.Combine, out.DType, folds[named], v)
		}
		folds[named] = v
		set(out, named, v)
	})
}

// eachLine calls f with the positions along the middle axis, for each point of
// the other two.
func eachLine(shape ir.Shape, f func(line []int)) {
	line := make([]int, shape[1])
	for _, p := range points(shape.With(1, 1)) {
		for j := range line {
			line[j] = (p[0]*shape[1]+j)*shape[2] + p[2]
		}
		f(line)
	}
}

func cumulate(op ir.Cumulate, x, out ir.Array) {
	eachLine(x.Shape, func(line []int) {
		fold := neutral(op.Fn, x.DType)
		for _, i := range line {
			fold = arithmetic(op.Fn, x.DType, fold, get(x, i))
			set(out, i, fold)
		}
	})
}

func argSort(op ir.ArgSort, x, out ir.Array) {
	less := func(a, b scalar) int {
		if math.IsNaN(b.f) {
			return int(truth(!math.IsNaN(a.f)).i)
		}
		return int(arithmetic(ir.Less, x.DType, a, b).i)
	}
	eachLine(x.Shape, func(line []int) {
		order := ir.Axes(len(line))
		slices.SortStableFunc(order, func(i, j int) int {
			a, b := get(x, line[i]), get(x, line[j])
			if op.Descending {
				a, b = b, a
			}
			return less(b, a) - less(a, b)
		})
		outer, inner := line[0]/x.Shape[1:].Size(), line[0]%x.Shape[2]
		for j, i := range order[:out.Shape[1]] {
			out.SetInt((outer*out.Shape[1]+j)*out.Shape[2]+inner, int64(i))
		}
	})
}

func pick(op ir.Pick, in []ir.Array, out ir.Array) {
	sources := op.Sources(len(in))
	for i := range out.Shape.Size() {
		row, place := i/len(op.Columns), i%len(op.Columns)
		column := op.Columns[place]
		var y float64
		for _, x := range in[:sources] {
			if 0 <= column && column < lastExtent(x) {
				y = x.Float(row*lastExtent(x) + column)
			}
			column -= lastExtent(x)
		}
		if op.Scaled {
			y = float64(float32(y*in[sources].Float(place))) + in[sources+1].Float(place)
		}
		if op.ReLU {
			y = max(y, 0)
		}
		out.SetFloat(i, y)
	}
}
