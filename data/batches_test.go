package data_test

import (
	"errors"
	"iter"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/data"
)

func upTo(n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}

func count(n int) iter.Seq2[int, error] { return data.Stream(slices.Values(upTo(n))) }

func collect[T any](items iter.Seq2[T, error]) (all []T, err error) {
	for item, failure := range items {
		if err = errors.Join(err, failure); failure == nil {
			all = append(all, item)
		}
	}
	return all, err
}

func must[T any](t *testing.T, items iter.Seq2[T, error]) []T {
	all, err := collect(items)
	require.NoError(t, err)
	return all
}

func indexBatch(indices []int) (data.Batch, error) {
	return data.Batch{tensor.New(tensor.WithShape(len(indices)), tensor.WithBacking(slices.Clone(indices)))}, nil
}

func indices(t *testing.T, batches data.Batches) (all [][]int) {
	for _, batch := range must(t, batches) {
		all = append(all, batch[0].(*tensor.Dense).Ints())
	}
	return all
}

func TestALoaderServesEachExampleOnceAnEpochFromAnywhere(t *testing.T) {
	for options := range 16 {
		l := data.Loader{
			Examples:  23,
			BatchSize: 5,
			Collate:   indexBatch,
			Epochs:    3,
			Shuffle:   options&1 != 0,
			DropLast:  options&2 != 0,
			Prefetch:  options & 4,
		}
		if options&8 != 0 {
			l.Length = func(i int) int { return i % 4 }
		}
		all := indices(t, l.All())
		require.Len(t, all, map[bool]int{false: 15, true: 12}[l.DropLast])
		for epoch := range slices.Chunk(all, l.PerEpoch()) {
			seen := slices.Sorted(slices.Values(slices.Concat(epoch...)))
			assert.Len(t, seen, map[bool]int{false: 23, true: 20}[l.DropLast])
			assert.Equal(t, slices.Compact(slices.Clone(seen)), seen)
			assert.Subset(t, upTo(23), seen)
		}
		assert.Equal(t, l.Shuffle, !assert.ObjectsAreEqual(all[:l.PerEpoch()], all[l.PerEpoch():][:l.PerEpoch()]), "each epoch has its own order")
		for position := range len(all) {
			assert.Equal(t, all[position:], indices(t, l.From(position)))
		}
		assert.Empty(t, indices(t, l.From(len(all))))
		l.Seed++
		assert.Equal(t, l.Shuffle, !assert.ObjectsAreEqual(all, indices(t, l.All())))
	}
}

func TestSortingByLengthSavesMostPadding(t *testing.T) {
	length := func(i int) int { return i * 37 % 100 }
	padding := func(l data.Loader) (sum int) {
		for _, batch := range indices(t, l.All()) {
			longest := length(slices.MaxFunc(batch, func(a, b int) int { return length(a) - length(b) }))
			for _, i := range batch {
				sum += longest - length(i)
			}
		}
		return sum
	}
	l := data.Loader{Examples: 2000, BatchSize: 16, Collate: indexBatch, Shuffle: true}
	plain := padding(l)
	l.Length = length
	assert.Less(t, padding(l), plain/20)
}

func TestShuffleMixesWithinItsWindow(t *testing.T) {
	mixed := must(t, data.Shuffle(count(100), 10, 1))
	assert.ElementsMatch(t, upTo(100), mixed)
	assert.Equal(t, mixed, must(t, data.Shuffle(count(100), 10, 1)))
	assert.NotEqual(t, mixed, must(t, data.Shuffle(count(100), 10, 2)))
	for place, item := range mixed {
		assert.Less(t, item, place+10)
	}
	orders := map[[3]int]int{}
	for seed := range uint64(6000) {
		orders[[3]int(must(t, data.Shuffle(count(3), 3, seed)))]++
	}
	require.Len(t, orders, 6)
	for _, times := range orders {
		assert.InDelta(t, 1000, times, 120)
	}
}

func TestGroupsAndBuckets(t *testing.T) {
	assert.Equal(t, [][]int{{0, 1, 2}, {3, 4}}, must(t, data.Group(count(5), 3)))
	lengths := []int{1, 9, 4, 5, 8, 3, 2, 12, 6}
	assert.Equal(t, [][]int{{0, 2}, {3, 4}, {5, 6}, {1, 7}, {8}}, must(t, data.Bucket(count(9), 2, 4, func(i int) int { return lengths[i] })))
}

func chain(items iter.Seq2[int, error]) data.Batches {
	return data.Prefetch(data.Collate(data.Group(data.Shuffle(items, 4, 1), 2), indexBatch), 3)
}

func TestAnErrorEndsAChain(t *testing.T) {
	broken := errors.New("broken")
	batches, err := collect(chain(func(yield func(int, error) bool) {
		for i := 0; i < 9 && yield(i, nil); i++ {
		}
		assert.False(t, yield(0, broken))
	}))
	require.ErrorIs(t, err, broken)
	assert.Len(t, batches, 3)
}

func TestLeavingAChainEndsItsSource(t *testing.T) {
	ended := false
	for range chain(func(yield func(int, error) bool) {
		for yield(0, nil) {
		}
		ended = true
	}) {
		break
	}
	assert.True(t, ended)
}

func TestPadAndRows(t *testing.T) {
	padded, lengths, err := data.Pad([][]float32{{1, 2, 3, 4}, {}, {5, 6}}, data.Padding[float32]{Fill: -1, Width: 3, Features: 2})
	require.NoError(t, err)
	assert.Equal(t, tensor.Shape{3, 3, 2}, padded.Shape())
	assert.Equal(t, []float32{1, 2, -1, -1, 5, 6, 3, 4, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1}, padded.Data())
	assert.Equal(t, []int32{2, 0, 1}, lengths.Data())

	columns := tensor.New(tensor.WithShape(2, 3), tensor.WithBacking([]int32{1, 2, 3, 4, 5, 6}))
	require.NoError(t, columns.T())
	batch, err := data.Rows(columns, lengths)([]int{2, 0})
	require.NoError(t, err)
	assert.Equal(t, []int32{3, 6, 1, 4}, batch[0].Data())
	assert.Equal(t, []int32{1, 2}, batch[1].Data())
}

func TestMistakesAreErrors(t *testing.T) {
	three, four := tensor.New(tensor.WithBacking(upTo(3))), tensor.New(tensor.WithBacking(upTo(4)))
	for message, batches := range map[string]data.Batches{
		"no Collate":                 data.Loader{Examples: 3, BatchSize: 1}.All(),
		"3 examples make no batch":   data.Loader{Examples: 3, Collate: indexBatch}.All(),
		"make no batch of 4":         data.Loader{Examples: 3, BatchSize: 4, DropLast: true, Collate: indexBatch}.All(),
		"position (-1) is negative":  data.Loader{Examples: 3, BatchSize: 1, Collate: indexBatch}.From(-1),
		"no example 3 among 3":       data.Loader{Examples: 4, BatchSize: 2, Collate: data.Rows(three), Prefetch: 1}.All(),
		"a first axis of one length": data.Loader{Examples: 3, BatchSize: 2, Collate: data.Rows(three, four)}.All(),
		"the tensor is nil":          data.Loader{Examples: 3, BatchSize: 2, Collate: data.Rows(nil)}.All(),
		"window of 0":                chain(data.Shuffle(count(3), 0, 1)),
		"must be positive":           data.Collate(data.Group(count(3), 0), indexBatch),
	} {
		_, err := collect(batches)
		require.ErrorContains(t, err, message)
	}
	_, _, err := data.Pad([][]int32{{1, 2, 3}}, data.Padding[int32]{Features: 2})
	require.ErrorContains(t, err, "not a whole number of steps")
}

func TestPrefetchedBatchesOutliveTheirMakersBuffers(t *testing.T) {
	for _, buffers := range []int{1, 3} {
		synctest.Test(t, func(t *testing.T) {
			memory := make([]int, 2*buffers)
			loader := data.Loader{Examples: 40, BatchSize: 2, Prefetch: 2, Collate: func(indices []int) (data.Batch, error) {
				buffer := memory[indices[0]%len(memory):][:2]
				copy(buffer, indices)
				return data.Batch{tensor.New(tensor.WithBacking(buffer))}, nil
			}}
			next := 0
			for batch, err := range loader.All() {
				require.NoError(t, err)
				synctest.Wait()
				assert.Equal(t, []int{next, next + 1}, batch[0].(*tensor.Dense).Ints())
				next += 2
			}
		})
	}
}
