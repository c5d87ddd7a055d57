package stockops

import (
	"errors"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
)

// Array returns a Gorgonia value's elements, as [tensors.Array] does.
func Array(v gorgonia.Value) (ir.Array, error) {
	switch v := v.(type) {
	case nil:
		return ir.Array{}, errors.New("no value is bound")
	case tensor.Tensor:
		return tensors.Array(v)
	default:
		return tensors.Array(tensor.New(tensor.FromScalar(v.Data())))
	}
}

// Value returns a as Gorgonia holds it, over the same memory: a scalar type at
// rank 0 if there is one, and otherwise a tensor.
func Value(a ir.Array) gorgonia.Value {
	if a.Rank() == 0 {
		switch a.DType {
		case ir.Float32:
			return &ir.As[gorgonia.F32](a.Data)[0]
		case ir.Float64:
			return &ir.As[gorgonia.F64](a.Data)[0]
		case ir.Int32:
			return &ir.As[gorgonia.I32](a.Data)[0]
		case ir.Int64:
			return &ir.As[gorgonia.I64](a.Data)[0]
		case ir.Uint8:
			return &ir.As[gorgonia.U8](a.Data)[0]
		case ir.Bool:
			return &ir.As[gorgonia.B](a.Data)[0]
		}
	}
	return tensors.Tensor(a)
}

// TypeOf returns the type of a node's value.
func TypeOf(n *gorgonia.Node) (ir.Type, error) {
	d, err := tensors.DType(n.Dtype())
	if n.IsScalar() {
		return ir.TypeOf(d), err
	}
	return ir.Type{DType: d, Shape: ir.Shape(n.Shape())}, err
}

// Typed returns the options that give a new node the type t.
func Typed(t ir.Type) []gorgonia.NodeConsOpt {
	if t.Rank() == 0 {
		return []gorgonia.NodeConsOpt{gorgonia.WithType(tensors.Dtype(t.DType)), gorgonia.WithShape()}
	}
	tensorType := gorgonia.TensorType{Dims: t.Rank(), Of: tensors.Dtype(t.DType)}
	return []gorgonia.NodeConsOpt{gorgonia.WithType(tensorType), gorgonia.WithShape(t.Shape...)}
}

// ValueOf is [Value] in a node's own element type, which may be Go's int or uint.
func ValueOf(n *gorgonia.Node, a ir.Array) gorgonia.Value {
	switch d := n.Dtype(); {
	case d == tensors.Dtype(a.DType):
		return Value(a)
	case d == tensor.Int && a.Rank() == 0:
		return &ir.As[gorgonia.I](a.Data)[0]
	default:
		return tensors.TensorOf(d, a)
	}
}

// Fit gives a the type t if they differ only in axes of extent 1, which Gorgonia
// adds and drops freely.
func Fit(a ir.Array, t ir.Type) ir.Array {
	squeezed := func(shape ir.Shape) ir.Shape {
		return slices.DeleteFunc(slices.Clone(shape), func(extent int) bool { return extent == 1 })
	}
	if a.DType == t.DType && squeezed(a.Shape).Equal(squeezed(t.Shape)) {
		a.Type = t
	}
	return a
}
