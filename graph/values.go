package graph

import (
	"fmt"
	"reflect"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/gorgonia/stockops"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
)

// Element is a Go type that a tensor's elements may have.
type Element interface {
	bool | int | int8 | int16 | int32 | int64 | uint8 | ~uint16 | uint32 | uint64 | float32 | float64
}

// Values returns the elements of a tensor, or of a node's value, in row-major order.
// It takes scalars, empty tensors and views alike, and copies only what does not
// lie in that order. T must be the type of the elements.
func Values[T Element](value gorgonia.Value) ([]T, error) {
	a, err := stockops.Array(value)
	if err != nil {
		return nil, err
	}
	want := reflect.TypeFor[T]()
	if d, err := tensors.DType(tensor.Dtype{Type: want}); err != nil || d != a.DType {
		return nil, fmt.Errorf("the elements are %v, not %v", a.DType, want)
	}
	return ir.As[T](a.Data), nil
}
