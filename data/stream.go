package data

import (
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/volute-ml/volute/internal/dist/ranks"
	"github.com/volute-ml/volute/internal/intmath"
)

func failure[T any](err error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var none T
		yield(none, err)
	}
}

// Stream returns a sequence that cannot fail as one that can.
func Stream[T any](items iter.Seq[T]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for item := range items {
			if !yield(item, nil) {
				return
			}
		}
	}
}

// each calls use for the items of a stream, and passes an error on to yield. It
// reports whether the stream came to its end.
func each[T, U any](items iter.Seq2[T, error], yield func(U, error) bool, use func(T) bool) bool {
	for item, err := range items {
		if err != nil {
			failure[U](err)(yield)
			return false
		}
		if !use(item) {
			return false
		}
	}
	return true
}

// Shuffle mixes a stream by drawing each item from a window of the next ones.
// The same seed gives the same order, so give each epoch its own.
func Shuffle[T any](items iter.Seq2[T, error], window int, seed uint64) iter.Seq2[T, error] {
	if window < 1 {
		return failure[T](fmt.Errorf("cannot shuffle in a window of %d", window))
	}
	return func(yield func(T, error) bool) {
		random := rand.New(rand.NewPCG(seed, 0))
		var held []T
		draw := func() bool {
			at, last := random.IntN(len(held)), len(held)-1
			item := held[at]
			held[at], held = held[last], held[:last]
			return yield(item, nil)
		}
		more := each(items, yield, func(item T) bool {
			held = append(held, item)
			return len(held) < window || draw()
		})
		for more && len(held) > 0 {
			more = draw()
		}
	}
}

// Group gathers a stream's items in groups of a size. The last may be smaller.
func Group[T any](items iter.Seq2[T, error], size int) iter.Seq2[[]T, error] {
	return Bucket(items, size, 1, func(T) int { return 1 })
}

// Bucket is like [Group], but keeps apart items whose lengths round up to
// different multiples of width. Give [Pad] the same width.
func Bucket[T any](items iter.Seq2[T, error], size, width int, length func(T) int) iter.Seq2[[]T, error] {
	if size < 1 || width < 1 {
		return failure[[]T](fmt.Errorf("a group's size (%d) and a bucket's width (%d) must be positive", size, width))
	}
	return func(yield func([]T, error) bool) {
		buckets := map[int][]T{}
		more := each(items, yield, func(item T) bool {
			key := intmath.RoundUp(length(item), width)
			group := append(buckets[key], item) //nolint:gocritic // it is stored or handed on below
			if len(group) < size {
				buckets[key] = group
				return true
			}
			delete(buckets, key)
			return yield(group, nil)
		})
		for _, key := range slices.Sorted(maps.Keys(buckets)) {
			more = more && yield(buckets[key], nil)
		}
	}
}

// Collate makes a batch of each group of examples.
//
// Once a process has made a trainer or an evaluator under mpirun or srun, all ranks
// must have the same groups. Each makes a batch of its own share of a group, or an
// empty one if the group is too small to go round. Until then it gets whole batches.
func Collate[T any](groups iter.Seq2[[]T, error], collate func([]T) (Batch, error)) Batches {
	return func(yield func(Batch, error) bool) {
		collate := shared(collate)
		each(groups, yield, func(group []T) bool {
			batch, err := collate(group)
			return yield(batch, err) && err == nil
		})
	}
}

// shared returns collate for this rank's share of a group, if ranks work together now.
func shared[T any](collate func([]T) (Batch, error)) func([]T) (Batch, error) {
	if !ranks.Joined() {
		return collate
	}
	return func(group []T) (Batch, error) {
		start, end := ranks.Here().Share(len(group))
		if start == end && len(group) > 0 {
			return nil, nil
		}
		return collate(group[start:end])
	}
}

// Prefetch runs a stream in another goroutine, up to depth items ahead. Batches whose maker
// refills the same tensors are copied; other items must not share memory. That goroutine has
// ended when the loop over the result does. A depth of 0 leaves the stream as it is.
func Prefetch[T any](items iter.Seq2[T, error], depth int) iter.Seq2[T, error] {
	if depth < 1 {
		return items
	}
	return func(yield func(T, error) bool) {
		ready, stop := make(chan T, depth), make(chan struct{})
		var failed error
		go func() {
			defer close(ready)
			guard := newReuseGuard(depth + 2) // with the one being used and the one being made
			for item, err := range items {
				if failed = err; err != nil || isClosed(stop) {
					return
				}
				if batch, ok := any(&item).(*Batch); ok {
					*batch = guard.protect(*batch)
				}
				ready <- item
			}
		}()
		defer func() {
			close(stop)
			for range ready {
			}
		}()
		for item := range ready {
			if !yield(item, nil) {
				return
			}
		}
		if failed != nil {
			failure[T](failed)(yield)
		}
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
