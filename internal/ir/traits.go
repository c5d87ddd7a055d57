package ir

// This file holds what the compiler and the tuner may ask of an op, so that they
// need name none. Only [Narrower] is required of a [Kernel].

// Kernel is an op that a device may run as it is. Where the device does not support
// a call, the compiler puts the op's composed form in its place.
type Kernel interface {
	Narrower
	kernel()
}

// Narrowing is what mixed precision does to a float32 operand.
type Narrowing uint8

// The narrowings.
const (
	// StaysWide reads the operand in float32, even if it is stored in 16 bits.
	StaysWide Narrowing = iota
	// Follows reads the operand in whichever type it is stored in.
	Follows
	// Narrows reads the operand in 16 bits.
	Narrows
)

// Narrower is an op that says how it takes part in mixed precision.
type Narrower interface {
	Op
	Narrowing(in []Type, operand int) Narrowing
}

// Saver is an op whose gradient needs more results than its value does.
type Saver interface {
	Op
	// Saving returns the op with those results appended to its own, or without them.
	Saving(save bool) Op
}

// Adjoint is the gradient of a [Saver] as one kernel. Its first operands are the
// forward op's, and it yields the gradient of each at that operand's place, or the
// zero Type for none. It needs no composed form and no gradient of its own: both
// follow from the forward op's composed form.
type Adjoint interface {
	Kernel
	// Forward returns the op that saves for this one.
	Forward() Saver
	Wiring() Wiring
}

// Wiring tells the operands of an [Adjoint] apart.
type Wiring struct {
	// Shared is the number of the forward op's operands.
	Shared int
	// Saved maps each operand that the forward op yields to its place among the
	// results.
	Saved map[int]int
	// Seeds holds, for each of the forward op's own results, the operand that is its
	// gradient. That operand may be absent, for zeros.
	Seeds []int
}

// Bounded is an op whose integer operands must lie in a range. The compiler
// reports a value outside it as an error; the op's kernels need only stay
// within their memory when they meet one.
type Bounded interface {
	Op
	Bounds(in []Type) []Bound
}

// Bound is the range of one operand's elements.
type Bound struct {
	Operand  int
	Min, Max int64  // inclusive
	Ignored  bool   // whether [IgnoredLabel] is allowed too
	What     string // what an element is called in the message
}

// Degenerate is an op whose results are not simply zeros when an operand is empty.
type Degenerate interface {
	Op
	OnEmpty(in []Type) (Trivial, error)
}

// Trivial describes the results of an op with an empty operand.
type Trivial struct {
	// Runs says that there is work to do all the same.
	Runs bool
	// Kept maps results to the operands that they equal, where those are present.
	Kept map[int]int
	// Fill is every element of the first result, unless that is kept.
	Fill float64
}

// Product is a kernel that takes an epilogue. Its first two operands are factors,
// the second of them the weights, and then come [BiasOperand] and [ResidualOperand].
type Product interface {
	Kernel
	// Ending reports whether a rectifier ends the epilogue, and which.
	Ending() (rectified bool, r Rectifier)
	// Rectified returns the op with its epilogue ending in r.
	Rectified(r Rectifier) Product
	// ChannelAxis returns the axis of the weights that becomes the result's last.
	ChannelAxis(weights Type) int
}

// Transposer is an op of one result that can swap the last two axes of a tensor at no cost.
type Transposer interface {
	Kernel
	// ReadingTransposed returns the op that yields the same when an operand comes
	// with those axes swapped, or nil.
	ReadingTransposed(operand int) Transposer
	// YieldingTransposed returns the op that yields the result with those axes
	// swapped, or nil, and the order that it takes the operands in.
	YieldingTransposed(in []Type) (op Transposer, order []int)
}

// Weigher is an op that can multiply one row's vector by weights, within a [FusedScan].
type Weigher interface {
	Kernel
	// Weighing describes that product, but for its buffers.
	Weighing(vector, weights Type) *RowProduct
}

// Stopper is a kernel that may stop before it has written all its results.
type Stopper interface {
	// Finished returns how many of so many results, from the first on, it always writes wholly.
	Finished(results int) int
}

// Contested is a kernel whose composed form may be the faster, even on a device that
// supports it. The tuner times that form too, and checks the kernels against it.
type Contested interface {
	Kernel
	Contested()
}

// Looper is a kernel that stands for a loop which the user wrote. Reports say why, if it
// runs in its composed form.
type Looper interface {
	Contested
	Iterations() int
}

// Iterations implements [Looper].
func (op FusedScan) Iterations() int { return op.Scan.Steps }

// Padder is an op that can put zeros around its first operand at no cost.
type Padder interface {
	Op
	// Padding returns the op that yields the same when that operand lacks so many
	// zeros at the ends of an axis, or nil.
	Padding(axis, before, after int) Padder
	// Reading returns the op for a first operand whose making may show that an axis is time.
	Reading(x *Value) Padder
}

// Router is an op that hands each element of its first operand to the place that its
// second one names.
type Router interface {
	Op
	// RoutesToMaxima reports whether, if source yields those places, they are where
	// source found its first result: the largest elements of its first operand.
	RoutesToMaxima(source Op) bool
}

// Bucketer is an op that knows which of its extents vary with a model's input, such
// as batches, steps and image sizes. The tuner makes one choice for all calls in a
// bucket.
type Bucketer interface {
	Kernel
	// Bucket rounds those extents in the shapes of in, and returns the op with its own
	// rounded. Widths and channels should stay, since kernels are sensitive to them.
	Bucket(in []Type) Kernel
}

// Span is a range to draw test data from. For integers it includes both ends.
type Span struct{ Low, High float64 }

// Sampler is an op that has needs of the data that its kernels are tested on.
type Sampler interface {
	Op
	// FitSpans changes the operands' spans so that the data is valid and the results
	// are near 1 in size. Floats start with a variance of 1, and integers within their
	// [Bound].
	FitSpans(in []Type, spans []Span)
}

// Overtaker is an op of one operand that may go before the product that it follows.
type Overtaker interface {
	Op
	// Overtaking returns the op's result on a product of in, by less work, or nil. The product
	// ends in no rectifier.
	Overtaking(product Product, in []*Value) *Value
}

// Mender is an op whose test data needs more than the right spans.
type Mender interface {
	Op
	// Mend changes integer operands that have been drawn. Pick draws a number below n.
	Mend(in []Array, pick func(n int) int)
}

// Jumper is an op in which a rounding error can change a result by much, as when it
// carries a gate across a corner.
type Jumper interface {
	Op
	Jumps() bool
}
