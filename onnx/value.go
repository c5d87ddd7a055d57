package onnx

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/flow"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// Dynamic is the size of an axis that a model leaves open.
const Dynamic = -1

// Value is what a model says of one of its inputs or outputs.
type Value struct {
	Name string
	// Dtype is zero if the file does not say.
	Dtype tensor.Dtype
	// Shape may hold [Dynamic]. It is nil if the file does not give the rank.
	Shape []int
	// Axes holds the file's names for the axes, such as "batch", or "".
	Axes []string
}

func describe(infos []*pb.ValueInfo) []Value {
	values := make([]Value, len(infos))
	for i, info := range infos {
		t := flow.Declared(info, Dynamic)
		values[i] = Value{Name: info.Name, Dtype: tensors.Dtype(t.DType), Shape: t.Shape}
		for _, dim := range info.GetType().GetTensor().GetShape().GetDims() {
			values[i].Axes = append(values[i].Axes, dim.Name)
		}
	}
	return values
}

// Type spells the element type and shape, as in "float32[batch,3,?,?]".
func (v Value) Type() string {
	element := "tensor"
	if d, err := tensors.DType(v.Dtype); err == nil {
		element = d.String()
	}
	if v.Shape == nil {
		return element + "[…]"
	}
	axes := make([]string, len(v.Shape))
	for i, size := range v.Shape {
		switch {
		case size != Dynamic:
			axes[i] = strconv.Itoa(size)
		case i < len(v.Axes) && v.Axes[i] != "":
			axes[i] = v.Axes[i]
		default:
			axes[i] = "?"
		}
	}
	return element + "[" + strings.Join(axes, ",") + "]"
}

// check refuses a type that v does not allow.
func (v Value) check(t ir.Type) error {
	if !flow.Allows(ir.Type{Shape: v.Shape}, t) || v.Dtype.Type != nil && v.Dtype != tensors.Dtype(t.DType) {
		return fmt.Errorf("input %q is %v, want %s", v.Name, t, v.Type())
	}
	return nil
}

// Zeros returns zeros of v's type, with size 1 on each dynamic axis.
func (v Value) Zeros() (tensor.Tensor, error) {
	d, err := tensors.DType(v.Dtype)
	if err != nil || v.Shape == nil {
		return nil, fmt.Errorf("the model does not give the type and rank of %q", v.Name)
	}
	shape := ir.Shape(slices.Clone(v.Shape))
	for i, size := range shape {
		if size == Dynamic {
			shape[i] = 1
		}
	}
	if shape.Check() != nil || shape.Size() > 1<<28 {
		return nil, fmt.Errorf("%q is %s, which is past the limit of 2^28 elements for made-up input", v.Name, v.Type())
	}
	zeros, err := ir.Allocate(ir.TypeOf(d, shape...))
	if err != nil {
		return nil, err
	}
	return tensors.Tensor(zeros), nil
}

func listed(values []Value) string {
	parts := make([]string, len(values))
	for i, v := range values {
		parts[i] = fmt.Sprintf("%q %s", v.Name, v.Type())
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

func indexOf(values []Value, name string) int {
	return slices.IndexFunc(values, func(v Value) bool { return v.Name == name })
}
