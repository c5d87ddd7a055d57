package micro

// Rectifier is the function that ends an epilogue. The zero value is the identity.
// Each keeps a NaN.
type Rectifier[T Float] struct {
	kind          int
	first, second T
}

// The kinds. The assembly knows their values.
const (
	_ = iota
	relu
	capped
	leaky
	hardSwish
)

// ReLU returns max(x, 0).
func ReLU[T Float]() Rectifier[T] { return Rectifier[T]{kind: relu} }

// CappedReLU returns min(max(x, 0), ceiling).
func CappedReLU[T Float](ceiling T) Rectifier[T] { return Rectifier[T]{kind: capped, first: ceiling} }

// LeakyReLU returns max(x, slope·x).
func LeakyReLU[T Float](slope T) Rectifier[T] { return Rectifier[T]{kind: leaky, first: slope} }

// HardSwish returns x·min(max(x+3, 0), 6)/6.
func HardSwish[T Float]() Rectifier[T] { return Rectifier[T]{hardSwish, 3, 1.0 / 6} }

func (r *Rectifier[T]) apply(x T) T {
	switch r.kind {
	case relu:
		return max(x, 0)
	case capped:
		return min(max(x, 0), r.first)
	case leaky:
		return max(x, r.first*x)
	case hardSwish:
		return x * (max(min(x, r.first)+r.first, 0) * r.second)
	}
	return x
}
