// Package origin lets a loader tell a trainer where each batch comes from, so that a
// resumed run can find its place in the data, or say what has changed.
//
// A batch is a plain slice of tensors. Its origin lies just past its end, in the
// slice's spare capacity, and so passes through any iterator that hands the slice on.
package origin

import "gorgonia.org/tensor"

// Cut is how a loader divides examples into batches.
type Cut struct {
	BatchSize int
	DropLast  bool
}

// Order is the settings of a loader that decide which examples make each batch.
type Order struct {
	Cut
	Examples int
	Shuffle  bool
	Seed     uint64 // 0 without Shuffle
	ByLength bool
}

// Origin says which of a loader's examples a batch holds.
type Origin struct {
	Order
	// Start and End are places: they count examples through all epochs. Those that
	// DropLast leaves out count with a batch beside them.
	Start, End int
	Source     Source
	// AfterSeek says that the batch was made after a [Source.Seek].
	AfterSeek bool
}

// Source is one loop over a loader's batches. It is safe for concurrent use.
type Source interface {
	// Position returns the number of the loader's batch that holds a place.
	Position(place int) int
	// Seek asks for the batches to go on from a place, which may lie within one.
	Seek(place int)
	// Sought reports whether the loop has done so.
	Sought() bool
}

// mark poses as a tensor, to lie in a batch's slice.
type mark struct {
	tensor.Tensor
	origin Origin
}

// Mark returns the tensors as a batch with an origin.
func Mark(tensors []tensor.Tensor, o Origin) []tensor.Tensor {
	batch := make([]tensor.Tensor, len(tensors)+1)
	copy(batch, tensors)
	batch[len(tensors)] = &mark{origin: o}
	return batch[:len(tensors)]
}

// Of returns a batch's origin, or nil if it has none.
func Of(batch []tensor.Tensor) *Origin {
	if cap(batch) == len(batch) {
		return nil
	}
	if m, ok := batch[:cap(batch)][cap(batch)-1].(*mark); ok {
		return &m.origin
	}
	return nil
}
