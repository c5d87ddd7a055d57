// Package data makes batches, and reads the files that they come from.
//
// A [Loader] serves examples that can be had by index, and can start anywhere at
// no cost. For examples that only come in sequence, chain [Shuffle], [Group] or
// [Bucket], and [Collate]. [Prefetch] works ahead of either.
package data

import (
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"

	"gorgonia.org/tensor"
)

// Batch is a model's inputs for one step.
type Batch = []tensor.Tensor

// Batches is a stream of batches. An error ends it.
type Batches = iter.Seq2[Batch, error]

// Forever is the [Loader.Epochs] that repeats the examples without end.
const Forever = -1

// Loader makes batches of numbered examples. Their order follows from its fields
// alone, so a run can be repeated or resumed. A trainer knows a loader's batches as
// long as their slices are handed on, and resumes among them at any batch size.
type Loader struct {
	Examples  int // how many there are
	BatchSize int // over all ranks, which share each batch as in [Collate]
	// Collate makes a batch of the examples with these indices. See [Rows].
	Collate func(indices []int) (Batch, error)
	// Augment takes the place of Collate where examples are varied at random. An
	// example's generator follows from Seed, the epoch and its index alone, so the
	// example is the same in a resumed run, in any batch and on any rank. Any goroutine
	// may ask for one.
	Augment func(indices []int, random func(index int) *rand.Rand) (Batch, error)

	Epochs int // 1 by default, or Forever
	// Shuffle gives each epoch an order of its own, which follows from Seed.
	Shuffle bool
	Seed    uint64
	// DropLast leaves out an epoch's short last batch.
	DropLast bool
	// Length, if set, puts examples of like length together, to save padding.
	Length func(index int) int
	// Prefetch is how many batches another goroutine makes ahead of their use.
	Prefetch int
	// Workers, if above 1, is how many goroutines make batches at once, for steps that take
	// less time than a batch does. The batches and their order stay the same. Collate or Augment
	// must then be safe for concurrent use and return new tensors, as [Rows] does.
	Workers int
}

// PerEpoch returns how many batches an epoch has.
func (l Loader) PerEpoch() int {
	if l.BatchSize < 1 || l.Examples < 1 {
		return 0
	}
	if l.DropLast {
		return l.Examples / l.BatchSize
	}
	return (l.Examples-1)/l.BatchSize + 1
}

// All returns the batches of all epochs.
func (l Loader) All() Batches { return l.From(0) }

// From returns the batches after the first so many, without making those.
func (l Loader) From(position int) Batches {
	switch {
	case l.Collate == nil && l.Augment == nil:
		return failure[Batch](errors.New("the loader has no Collate"))
	case l.Collate != nil && l.Augment != nil:
		return failure[Batch](errors.New("the loader has both Collate and Augment"))
	case l.PerEpoch() == 0:
		return failure[Batch](fmt.Errorf("%d examples make no batch of %d", l.Examples, l.BatchSize))
	case l.Epochs < Forever || position < 0:
		return failure[Batch](fmt.Errorf("the number of epochs (%d) or the position (%d) is negative", l.Epochs, position))
	}
	if err := l.checkOvershoot(position); err != nil {
		return failure[Batch](err)
	}
	return func(yield func(Batch, error) bool) {
		(&loop{Loader: l}).run(l.place(position), yield)
	}
}
