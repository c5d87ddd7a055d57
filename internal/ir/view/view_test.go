package view_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/view"
	"github.com/volute-ml/volute/internal/testing/reference"
)

// factors splits n into a random shape, with some extents of 1.
func factors(r *rand.Rand, n int) (shape ir.Shape) {
	for n > 1 || r.IntN(3) == 0 {
		if extent := 1 + r.IntN(n); n%extent == 0 {
			shape, n = append(shape, extent), n/extent
		}
	}
	return shape
}

// move picks a shape op, and applies it to a view if that can follow.
func move(r *rand.Rand, shape ir.Shape, v view.View) (op ir.Op, moved view.View, ok bool) {
	switch kind := r.IntN(4); {
	case kind == 0:
		perm := r.Perm(len(shape))
		return ir.Transpose{Perm: perm}, v.Transpose(perm), true
	case kind == 1 && len(shape) > 0:
		axis := r.IntN(len(shape))
		slice := ir.Slice{Axis: axis, Start: shape[axis] - 1, Count: (shape[axis] + 1) / 2, Step: -1 - r.IntN(2)}
		return slice, v.Slice(slice), true
	case kind == 2:
		to := append(ir.Shape{2}, shape...)
		return ir.Broadcast{Shape: to}, v.Broadcast(shape, to), true
	}
	to := factors(r, shape.Size())
	moved, ok = v.Reshape(shape, to)
	return ir.Reshape{Shape: to}, moved, ok
}

func TestViewsFollowShapeOps(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	refused := 0
	for range 500 {
		base := ir.NewArray(ir.Type{DType: ir.Int32, Shape: factors(r, 72)})
		for i := range 72 {
			base.SetInt(i, int64(i))
		}
		want, v := base, view.Dense(base.Shape)
		for range 5 {
			op, moved, ok := move(r, want.Shape, v)
			if !ok {
				require.False(t, v.IsDense(want.Shape), "a dense view takes any shape")
				refused++
				continue
			}
			out, err := reference.Eval(op, want)
			require.NoError(t, err)
			want, v = out[0], moved
			require.Equal(t, want.Floats(), v.Copy(want.Type, base.Data).Floats(), "%#v", op)
		}
	}
	assert.Positive(t, refused)
}

func TestChannelsLastSplitsAndMergesWithoutACopy(t *testing.T) {
	image := ir.Shape{2, 6, 4, 5}
	v := view.InOrder(image, []int{0, 2, 3, 1})
	assert.Equal(t, []int{0, 2, 3, 1}, v.Order())
	grouped, ok := v.Reshape(image, ir.Shape{2, 3, 2, 20})
	assert.True(t, ok)
	assert.Equal(t, []int{120, 2, 1, 6}, grouped.Strides)
	_, ok = v.Reshape(image, ir.Shape{2, 120})
	assert.False(t, ok)
}
