package ir

// This file holds shorthands for code that derives graphs from valid graphs:
// gradient rules, passes and tests. A type error there is a fault of Volute's,
// so they panic; the public API turns that into an error.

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
func (v *Value) Transpose(perm ...int) *Value { return Apply(Transpose{perm}, v)[0] }

// Slice returns count consecutive elements along an axis.
func (v *Value) Slice(axis, start, count int) *Value {
	return Apply(Slice{Axis: axis, Start: start, Count: count, Step: 1}, v)[0]
}
