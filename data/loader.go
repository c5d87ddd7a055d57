// Package data makes batches, and reads the files that they come from.
//
// A [Loader] serves examples that can be had by index, and can start anywhere at
// no cost. For examples that only come in sequence, chain [Shuffle], [Group] or
// [Bucket], and [Collate]. [Prefetch] works ahead of either.
package data

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"slices"

	"gorgonia.org/tensor"
)

// Batch is a model's inputs for one step.
type Batch = []tensor.Tensor

// Batches is a stream of batches. An error ends it.
type Batches = iter.Seq2[Batch, error]

// Forever is the [Loader.Epochs] that repeats the examples without end.
const Forever = -1

// Loader makes batches of numbered examples. Their order follows from its fields
// alone, so a run can be repeated or resumed.
type Loader struct {
	Examples  int // how many there are
	BatchSize int // over all ranks, which share each batch as in [Collate]
	// Collate makes a batch of the examples with these indices. See [Rows].
	Collate func(indices []int) (Batch, error)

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
	case l.Collate == nil:
		return failure[Batch](errors.New("the loader has no Collate"))
	case l.PerEpoch() == 0:
		return failure[Batch](fmt.Errorf("%d examples make no batch of %d", l.Examples, l.BatchSize))
	case l.Epochs < Forever || position < 0:
		return failure[Batch](fmt.Errorf("the number of epochs (%d) or the position (%d) is negative", l.Epochs, position))
	}
	epochs := cmp.Or(l.Epochs, 1)
	if epochs == Forever {
		epochs = math.MaxInt
	}
	groups := func(yield func([]int, error) bool) {
		for epoch, first := position/l.PerEpoch(), position%l.PerEpoch(); epoch < epochs; epoch, first = epoch+1, 0 {
			for _, indices := range l.epoch(epoch)[first:] {
				if !yield(indices, nil) {
					return
				}
			}
		}
	}
	return Prefetch(Collate(groups, l.Collate), l.Prefetch)
}

// sortedBatches is how many batches' examples are sorted by length together. More
// would save a little padding, and put the same examples together more often.
const sortedBatches = 64

// epoch returns the indices of each batch of an epoch.
func (l Loader) epoch(number int) [][]int {
	random := rand.New(rand.NewPCG(l.Seed, uint64(number)))
	order := make([]int, l.Examples)
	for i := range order {
		order[i] = i
	}
	if l.Shuffle {
		shuffle(random, order)
	}
	size := min(l.BatchSize, l.Examples)
	order = order[:min(l.Examples, l.PerEpoch()*size)]
	if l.Length != nil {
		for pool := range slices.Chunk(order, sortedBatches*size) {
			slices.SortStableFunc(pool, func(a, b int) int { return cmp.Compare(l.Length(a), l.Length(b)) })
		}
	}
	batches := slices.Collect(slices.Chunk(order, size))
	if l.Shuffle && l.Length != nil {
		shuffle(random, batches)
	}
	return batches
}

func shuffle[T any](random *rand.Rand, items []T) {
	random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
}
