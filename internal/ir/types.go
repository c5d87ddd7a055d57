package ir

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// DType is the type of a tensor's elements. The zero value marks an absent
// operand.
type DType uint8

// The element types.
const (
	Bool DType = iota + 1 // one byte, 0 or 1
	Int8
	Int16
	Int32
	Int64
	Uint8
	Uint16
	Uint32
	Uint64
	Float16
	BFloat16
	Float32
	Float64
	// Opaque is state that a forward kernel leaves for its gradient kernel.
	// Its size and layout belong to the pair that was chosen.
	Opaque
)

var dtypes = [...]struct {
	name string
	size int
}{
	0: {"absent", 0}, Bool: {"bool", 1}, Opaque: {"opaque", 0},
	Int8: {"int8", 1}, Int16: {"int16", 2}, Int32: {"int32", 4}, Int64: {"int64", 8},
	Uint8: {"uint8", 1}, Uint16: {"uint16", 2}, Uint32: {"uint32", 4}, Uint64: {"uint64", 8},
	Float16: {"float16", 2}, BFloat16: {"bfloat16", 2}, Float32: {"float32", 4}, Float64: {"float64", 8},
}

func (d DType) String() string { return dtypes[d].name }

// Size returns the bytes in one element.
func (d DType) Size() int { return dtypes[d].size }

// IsFloat reports whether d is a floating-point type of any width.
func (d DType) IsFloat() bool { return Float16 <= d && d <= Float64 }

// IsHalf reports whether d is a 16-bit floating-point type.
func (d DType) IsHalf() bool { return d == Float16 || d == BFloat16 }

// IsInt reports whether d is a signed or unsigned integer type.
func (d DType) IsInt() bool { return Int8 <= d && d <= Uint64 }

// IsUnsigned reports whether d is an unsigned integer type.
func (d DType) IsUnsigned() bool { return Uint8 <= d && d <= Uint64 }

// Compute returns the type that arithmetic on d is done in: 16-bit floats are
// only a way to store float32.
func (d DType) Compute() DType {
	if d.IsHalf() {
		return Float32
	}
	return d
}

// Shape holds a tensor's extents, outermost first. It is empty for a scalar
// and is never changed once shared.
type Shape []int

// MaxElements bounds a tensor, which keeps byte counts far from overflow.
const MaxElements = 1 << 40

// Size returns the number of elements.
func (s Shape) Size() int {
	n := 1
	for _, d := range s {
		n *= d
	}
	return n
}

// Check refuses negative extents and more than [MaxElements] elements.
func (s Shape) Check() error {
	n := int64(1)
	for _, d := range s {
		if d < 0 {
			return fmt.Errorf("shape %v has a negative extent", s)
		}
		if int64(d) > MaxElements/n {
			return fmt.Errorf("shape %v is past the limit of 2^40 elements", s)
		}
		n *= int64(max(d, 1))
	}
	return nil
}

// Equal reports whether s and t have the same rank and extents.
func (s Shape) Equal(t Shape) bool { return slices.Equal(s, t) }

// With returns a copy of s with another extent on one axis.
func (s Shape) With(axis, extent int) Shape {
	t := slices.Clone(s)
	t[axis] = extent
	return t
}

// Strides returns the row-major strides of s, in elements.
func (s Shape) Strides() []int {
	strides := make([]int, len(s))
	for i, n := len(s)-1, 1; i >= 0; i-- {
		strides[i] = n
		n *= s[i]
	}
	return strides
}

// BroadcastStrides is [Shape.Strides] with 0 on the axes of extent 1, which may so stretch.
func (s Shape) BroadcastStrides() []int {
	strides := s.Strides()
	for axis, extent := range s {
		if extent == 1 {
			strides[axis] = 0
		}
	}
	return strides
}

func (s Shape) String() string {
	parts := make([]string, len(s))
	for i, d := range s {
		parts[i] = strconv.Itoa(d)
	}
	return "[" + strings.Join(parts, ",") + "]"
}

// BroadcastShapes returns the shape that all of shapes stretch to, by NumPy's
// rule.
func BroadcastShapes(shapes ...Shape) (Shape, error) {
	rank := 0
	for _, s := range shapes {
		rank = max(rank, len(s))
	}
	out := Shape(slices.Repeat([]int{1}, rank))
	for _, s := range shapes {
		tail := out[rank-len(s):]
		for i, d := range s {
			if tail[i] == 1 {
				tail[i] = d
			} else if d != 1 && d != tail[i] {
				return nil, fmt.Errorf("shapes do not broadcast: %d against %d on axis %d", tail[i], d, i-len(s))
			}
		}
	}
	return out, nil
}

// Type is a tensor's element type and shape. The zero value marks an absent
// operand.
type Type struct {
	DType DType
	Shape Shape
}

// TypeOf returns the type with the given elements and extents.
func TypeOf(d DType, shape ...int) Type { return Type{d, shape} }

// Present reports whether t describes an operand that was given.
func (t Type) Present() bool { return t.DType != 0 }

// Rank returns the number of axes.
func (t Type) Rank() int { return len(t.Shape) }

// Bytes returns the size of a dense tensor of this type.
func (t Type) Bytes() int { return t.DType.Size() * t.Shape.Size() }

// Equal reports whether t and u are the same type.
func (t Type) Equal(u Type) bool { return t.DType == u.DType && t.Shape.Equal(u.Shape) }

// AppendKey appends to key what tells t from any other type.
func (t Type) AppendKey(key []byte) []byte {
	key = binary.AppendUvarint(append(key, byte(t.DType)), uint64(t.Rank()))
	for _, extent := range t.Shape {
		key = binary.AppendUvarint(key, uint64(extent))
	}
	return key
}

func (t Type) String() string {
	if !t.Present() {
		return "none"
	}
	return t.DType.String() + t.Shape.String()
}
