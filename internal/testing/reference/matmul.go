package reference

import "github.com/volute-ml/volute/internal/ir"

func matMul(op ir.MatMul, in []ir.Array, out ir.Array) {
	batch, m, n, k := op.Dims(in[0].Shape, in[1].Shape)
	// With k last in both factors, each result is the product of two rows.
	a, b := swapped(in[0], op.TransA), swapped(in[1], !op.TransB)
	if !out.DType.IsFloat() {
		for i := range batch * m * n {
			var sum int64
			for l := range k {
				sum += a.Int(i/n*k+l) * b.Int((i/(m*n)*n+i%n)*k+l)
			}
			out.SetInt(i, sum)
		}
		return
	}
	left, right, product := a.Floats(), b.Floats(), make([]float64, batch*m*n)
	parallel(len(product), func(i int) {
		product[i] = dot(row(left, i/n, k), row(right, i/(m*n)*n+i%n, k))
	})
	finish(product, in, op.ReLU, op.Rectifier, out)
}

// placed returns the tensor at a place in x, or x itself for the zero place.
func placed(x ir.Array, place ir.Place) ir.Array {
	if place.Shape == nil {
		return x
	}
	out := ir.NewArray(ir.Type{DType: x.DType, Shape: place.Shape})
	rearrange(x, ir.Access{Offset: place.Offset, Strides: place.Strides}, out)
	return out
}

// swapped returns x, with its last two axes exchanged if swap is set.
func swapped(x ir.Array, swap bool) ir.Array {
	if !swap {
		return x
	}
	r := x.Rank()
	perm := append(ir.Axes(r-2), r-1, r-2)
	out := ir.NewArray(ir.Type{DType: x.DType, Shape: ir.Permute(x.Shape, perm)})
	rearrange(x, ir.Access{Strides: ir.Permute(x.Shape.Strides(), perm)}, out)
	return out
}

// finish stores a product with its bias, residual and ReLU.
func finish(product []float64, in []ir.Array, relu bool, r ir.Rectifier, out ir.Array) {
	bias, residual := floats(in[ir.BiasOperand]), floats(in[ir.ResidualOperand])
	for i, v := range product {
		v += at(bias, i%lastExtent(out), 0) + at(residual, i, 0)
		if relu {
			v = rectify(v, r)
		}
		out.SetFloat(i, v)
	}
}

func rectify(x float64, r ir.Rectifier) float64 {
	switch {
	case r.Ceiling != 0:
		return min(max(x, 0), r.Ceiling)
	case r.Leak != 0:
		return max(x, r.Leak*x)
	case r.HardSwish:
		return x * min(max(x/6+0.5, 0), 1)
	}
	return max(x, 0)
}

func lastExtent(a ir.Array) int { return a.Shape[a.Rank()-1] }
