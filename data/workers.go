package data

import (
	"iter"
	"sync"
)

// maker makes one batch.
type maker = func() (Batch, error)

// makeAhead returns the makers' batches in order, of which so many workers make up to depth
// ahead of their use. All have ended when the loop over the result does.
func makeAhead(makers iter.Seq[maker], depth, workers int) Batches {
	if workers <= 1 {
		return Prefetch(made(Stream(makers)), depth)
	}
	return func(yield func(Batch, error) bool) {
		var running sync.WaitGroup
		defer running.Wait()
		seats := make(chan struct{}, workers)
		started := func(yield func(maker, error) bool) {
			for m := range makers {
				seats <- struct{}{}
				result := start(&running, func() (Batch, error) {
					defer func() { <-seats }()
					return m()
				})
				if !yield(result, nil) {
					return
				}
			}
		}
		made(Prefetch(started, max(depth, workers)))(yield)
	}
}

// start calls a maker in a goroutine of the group, and returns one that waits for its result.
func start(group *sync.WaitGroup, m maker) maker {
	var batch Batch
	var err error
	done := make(chan struct{})
	group.Go(func() {
		batch, err = m()
		close(done)
	})
	return func() (Batch, error) {
		<-done
		return batch, err
	}
}

// made calls each maker in its turn.
func made(makers iter.Seq2[maker, error]) Batches {
	return func(yield func(Batch, error) bool) {
		each(makers, yield, func(m maker) bool {
			batch, err := m()
			return yield(batch, err) && err == nil
		})
	}
}
