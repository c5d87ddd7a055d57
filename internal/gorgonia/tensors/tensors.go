// Package tensors converts between Gorgonia's tensors and Volute's arrays.
package tensors

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"

	"github.com/x448/float16"
	_ "go4.org/unsafe/assume-no-moving-gc" // Gorgonia's own version of it panics at start-up
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/view"
)

// BFloat16 holds the upper half of a float32's bits.
type BFloat16 uint16

// Float32 widens b.
func (b BFloat16) Float32() float32 { return math.Float32frombits(uint32(b) << 16) }

func (b BFloat16) String() string { return strconv.FormatFloat(float64(b.Float32()), 'g', -1, 32) }

var dtypes = [...]tensor.Dtype{
	ir.Bool: tensor.Bool, ir.Float32: tensor.Float32, ir.Float64: tensor.Float64,
	ir.Int8: tensor.Int8, ir.Int16: tensor.Int16, ir.Int32: tensor.Int32, ir.Int64: tensor.Int64,
	ir.Uint8: tensor.Uint8, ir.Uint16: tensor.Uint16, ir.Uint32: tensor.Uint32, ir.Uint64: tensor.Uint64,
	ir.Float16: {Type: reflect.TypeFor[float16.Float16]()}, ir.BFloat16: {Type: reflect.TypeFor[BFloat16]()},
}

// Package tensor would register them at first use, without a lock.
func init() {
	tensor.Register(dtypes[ir.Float16])
	tensor.Register(dtypes[ir.BFloat16])
	for _, d := range slices.Concat(dtypes[ir.Bool:], []tensor.Dtype{tensor.Int, tensor.Uint}) {
		blanks[d] = tensor.New(tensor.Of(d), tensor.WithShape(1))
	}
}

// Dtype returns Gorgonia's name for an element type.
func Dtype(d ir.DType) tensor.Dtype { return dtypes[d] }

// DType returns Volute's name for an element type. Go's int and uint count as
// the sized types that they are.
func DType(d tensor.Dtype) (ir.DType, error) {
	switch {
	case d == tensor.Int && strconv.IntSize == 64:
		return ir.Int64, nil
	case d == tensor.Uint && strconv.IntSize == 64:
		return ir.Uint64, nil
	case d.Type == nil:
		return 0, errors.New("the element type is not set")
	}
	if at := slices.Index(dtypes[:], d); at > 0 {
		return ir.DType(at), nil
	}
	return 0, fmt.Errorf("elements of type %v are not supported", d)
}

// Array returns t's elements in row-major order, whatever view, transposition or
// order t has. It shares t's shape, and its memory if that needs no change.
func Array(t tensor.Tensor) (ir.Array, error) {
	dense, ok := t.(*tensor.Dense)
	switch {
	case t == nil || ok && dense == nil:
		return ir.Array{}, errors.New("the tensor is nil")
	case !ok || !dense.IsNativelyAccessible():
		return ir.Array{}, fmt.Errorf("a %T is not a dense tensor in host memory", t)
	case len(dense.Mask()) > 0: // IsMasked is true of every empty tensor
		return ir.Array{}, errors.New("masked tensors are not supported; fill the masked elements first")
	}
	d, err := DType(dense.Dtype())
	if err != nil {
		return ir.Array{}, err
	}
	typ, strides := ir.Type{DType: d, Shape: ir.Shape(dense.Shape())}, dense.Strides()
	if typ.Shape.Size() == 0 {
		return ir.Array{Type: typ}, nil
	}
	if len(strides) != typ.Rank() {
		// Package tensor keeps one stride, or none, for what is in effect a vector.
		if typ.Rank() > 0 && slices.Max(typ.Shape) != typ.Shape.Size() {
			return ir.Array{}, fmt.Errorf("a tensor of shape %v has the strides %v", typ.Shape, strides)
		}
		strides = slices.Repeat(append(slices.Clip(strides), 1)[:1], typ.Rank())
	}
	last, step, inOrder := 0, 1, true
	for axis, extent := range slices.Backward(typ.Shape) {
		last += (extent - 1) * strides[axis]
		inOrder, step = inOrder && (extent == 1 || strides[axis] == step), step*extent
	}
	switch {
	case (last+1)*d.Size() > len(dense.Raw):
		return ir.Array{}, fmt.Errorf("a tensor of shape %v has only %d elements behind it", typ.Shape, len(dense.Raw)/d.Size())
	case inOrder:
		return ir.Array{Type: typ, Data: dense.Raw[:typ.Bytes()]}, nil
	}
	return view.View{Strides: strides}.Copy(typ, dense.Raw), nil
}

// Arrays appends the [Array] of each tensor to dst.
func Arrays(dst []ir.Array, tensors []tensor.Tensor) ([]ir.Array, error) {
	for i, t := range tensors {
		a, err := Array(t)
		if err != nil {
			return nil, fmt.Errorf("input %d: %w", i, err)
		}
		dst = append(dst, a)
	}
	return dst, nil
}

// Clone returns a copy of a that shares nothing with it.
func Clone(a ir.Array) ir.Array {
	clone := ir.NewArray(ir.Type{DType: a.DType, Shape: slices.Clone(a.Shape)})
	copy(clone.Data, a.Data)
	return clone
}

// Tensor returns a tensor over a's memory, on which Data is safe.
func Tensor(a ir.Array) *tensor.Dense { return TensorOf(dtypes[a.DType], a) }

// TensorOf is [Tensor] with a given name for the element type, such as Go's int.
func TensorOf(d tensor.Dtype, a ir.Array) *tensor.Dense {
	if len(a.Data) == 0 {
		// Data takes the address of the first byte. Less than an element counts as none.
		a.Data = ir.NewArray(ir.TypeOf(a.DType)).Data[:a.DType.Size()-1]
	}
	t := keeping(a.Data)
	*t = *blanks[d]
	t.AP = tensor.MakeAP(append(tensor.Shape{}, a.Shape...), a.Shape.Strides(), 0, 0)
	t.Raw = a.Data
	return t
}

// blanks has a tensor of each element type to copy, which is several times cheaper than
// [tensor.New].
var blanks = map[tensor.Dtype]*tensor.Dense{}
