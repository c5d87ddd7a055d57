package ir

// Place says where a tensor lies within a vector: the element at index p is at Offset plus
// the sum of p[i]*Strides[i]. No stride is negative.
type Place struct {
	Shape   Shape
	Strides []int
	Offset  int
}

// Span returns the length of the shortest vector that holds the tensor.
func (p Place) Span() int {
	last := p.Offset
	for axis, extent := range p.Shape {
		last += (extent - 1) * p.Strides[axis]
	}
	return last + 1
}

// Strider is a kernel that can read a slice or a transposition of a tensor where it lies.
type Strider interface {
	Kernel
	// ReadingAt returns the op that yields the same when an operand is a vector that holds
	// the tensor at a place, or nil.
	ReadingAt(operand int, place Place) Strider
}
