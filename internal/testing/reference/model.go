package reference

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// evalModelOp evaluates the ops that the compiler lowers to loops.
func evalModelOp(op ir.Op, in, out []ir.Array) bool {
	switch op := op.(type) {
	case ir.Scalar:
		copy(out[0].Data, op.Array().Data)
	case ir.Iota:
		for i := range op.N {
			out[0].SetInt(i, int64(i))
		}
	case ir.Identity, ir.Reshape:
		copy(out[0].Data, in[0].Data)
	case ir.Transpose:
		rearrange(in[0], ir.Access{Strides: ir.Permute(in[0].Shape.Strides(), op.Perm)}, out[0])
	case ir.Broadcast:
		rearrange(in[0], stretched(in[0].Shape, op.Shape), out[0])
	case ir.Slice:
		access := ir.Access{Strides: in[0].Shape.Strides()}
		access.Offset = op.Start * access.Strides[op.Axis]
		access.Strides[op.Axis] *= op.Step
		rearrange(in[0], access, out[0])
	case ir.Concat:
		concat(op, in, out[0])
	case ir.Map:
		mapElements(op, in, out[0])
	case ir.Reduce:
		reduce(op, in[0], out[0])
	case ir.Normalize:
		normalize(op, in, out)
	default:
		return false
	}
	return true
}

// stretched returns the access that broadcasts a tensor of one shape to another.
func stretched(from, to ir.Shape) ir.Access {
	strides := make([]int, len(to))
	for axis, stride := range from.Strides() {
		if from[axis] != 1 {
			strides[len(to)-len(from)+axis] = stride
		}
	}
	return ir.Access{Strides: strides}
}

func move(dst ir.Array, to int, src ir.Array, from int) {
	size := src.DType.Size()
	copy(dst.Data[to*size:][:size], src.Data[from*size:])
}

func rearrange(x ir.Array, access ir.Access, out ir.Array) {
	for i, p := range points(out.Shape) {
		move(out, i, x, locate(access, p))
	}
}

func concat(op ir.Concat, in []ir.Array, out ir.Array) {
	access := ir.Access{Strides: out.Shape.Strides()}
	for _, x := range in {
		for i, p := range points(x.Shape) {
			move(out, locate(access, p), x, i)
		}
		access.Offset += x.Shape[op.Axis] * access.Strides[op.Axis]
	}
}

func mapElements(op ir.Map, in []ir.Array, out ir.Array) {
	accesses := make([]ir.Access, len(in))
	for k, x := range in {
		accesses[k] = stretched(x.Shape, out.Shape)
	}
	for i, p := range points(out.Shape) {
		var args [3]scalar
		for k, x := range in {
			args[k] = get(x, locate(accesses[k], p))
		}
		set(out, i, apply(op.Fn, in[0].DType, out.DType, args))
	}
}

func reduce(op ir.Reduce, x, out ir.Array) {
	folds := slices.Repeat([]scalar{neutral(op.Fn, x.DType)}, out.Shape.Size())
	access := stretched(out.Shape, x.Shape)
	for i, p := range points(x.Shape) {
		fold := &folds[locate(access, p)]
		*fold = arithmetic(op.Fn, x.DType, *fold, get(x, i))
	}
	for i, v := range folds {
		set(out, i, v)
	}
}

func normalize(op ir.Normalize, in, out []ir.Array) {
	shape, groups := in[0].Shape, out[1].Shape.Size()
	x, scale, bias := floats(in[0]), floats(in[1]), floats(in[2])
	group := stretched(out[1].Shape, shape)
	count := float64(len(x)) / float64(groups)
	mean, variance := make([]float64, groups), make([]float64, groups)
	for i, p := range points(shape) {
		mean[locate(group, p)] += x[i] / count
	}
	for i, p := range points(shape) {
		g := locate(group, p)
		variance[g] += (x[i] - mean[g]) * (x[i] - mean[g]) / count
	}
	scaleAt, biasAt := stretched(in[1].Shape, shape), stretched(in[2].Shape, shape)
	for i, p := range points(shape) {
		g := locate(group, p)
		standard := (x[i] - mean[g]) / math.Sqrt(variance[g]+op.Epsilon)
		out[0].SetFloat(i, standard*at(scale, locate(scaleAt, p), 1)+at(bias, locate(biasAt, p), 0))
	}
	store(out[1], mean)
	store(out[2], variance)
}
