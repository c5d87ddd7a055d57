package ir

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
)

// This file holds shorthands that let graph-building code read like its
// formula. They report a mistake by panicking with an error, which [Try] hands
// back at the edge of the public API.

// Failf abandons the graph that is being built.
func Failf(format string, args ...any) { panic(fmt.Errorf(format, args...)) }

// Try calls build and returns the error that it failed with. Any other panic
// comes back with its stack.
func Try(build func()) (err error) {
	defer func() {
		cause := recover()
		_, crashed := cause.(runtime.Error)
		if failure, ok := cause.(error); ok && !crashed {
			err = failure
		} else if cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	build()
	return nil
}

// Apply returns the results of op on in.
func Apply(op Op, in ...*Value) []*Value {
	n, err := NewNode(op, in...)
	if err != nil {
		panic(err)
	}
	return n.Out
}

// Of applies f elementwise.
func (f Fn) Of(in ...*Value) *Value { return Apply(Map{Fn: f}, in...)[0] }

// Over folds f over axes of v, which stay with extent 1.
func (f Fn) Over(v *Value, axes ...int) *Value {
	if len(axes) == 0 {
		return v
	}
	return Apply(Reduce{f, axes}, v)[0]
}

// Float returns the scalar x as a d.
func Float(d DType, x float64) *Value { return Apply(ScalarOf(ArrayOf(TypeOf(d), x)))[0] }

// Int returns the scalar x as a d, exactly if d is an integer type.
func Int(d DType, x int64) *Value {
	a := NewArray(TypeOf(d))
	a.SetInt(0, x)
	return Apply(ScalarOf(a))[0]
}

// Zeros returns zeros of type t.
func Zeros(t Type) *Value { return Float(t.DType, 0).Broadcast(t.Shape...) }

// Like returns the scalar x in v's element type.
func (v *Value) Like(x float64) *Value { return Float(v.DType, x) }

// Cast converts v's elements to d.
func (v *Value) Cast(d DType) *Value {
	if v.DType == d {
		return v
	}
	return Apply(Map{Cast, d}, v)[0]
}

// Reshape gives v another shape.
func (v *Value) Reshape(shape ...int) *Value {
	if v.Shape.Equal(shape) {
		return v
	}
	return Apply(Reshape{shape}, v)[0]
}

// Broadcast stretches v to shape.
func (v *Value) Broadcast(shape ...int) *Value {
	if v.Shape.Equal(shape) {
		return v
	}
	return Apply(Broadcast{shape}, v)[0]
}

// Transpose reorders v's axes.
func (v *Value) Transpose(perm ...int) *Value {
	if slices.IsSorted(perm) && isOrder(perm, v.Rank()) {
		return v
	}
	return Apply(Transpose{perm}, v)[0]
}

// Slice returns count consecutive elements along an axis.
func (v *Value) Slice(axis, start, count int) *Value {
	return Apply(Slice{Axis: axis, Start: start, Count: count, Step: 1}, v)[0]
}

// Join concatenates parts along an axis.
func Join(axis int, parts ...*Value) *Value { return Apply(Concat{axis}, parts...)[0] }

// Placeholders returns an [Input] of each type, and nil for an absent one.
func Placeholders(types []Type) []*Value {
	values := make([]*Value, len(types))
	for i, t := range types {
		if t.Present() {
			values[i] = Apply(Input{i, t})[0]
		}
	}
	return values
}
