package data

import (
	"cmp"
	"encoding/binary"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"github.com/volute-ml/volute/internal/dist/ranks"
	"github.com/volute-ml/volute/internal/runtime/origin"
)

// loop is one loop over a loader's batches. A place counts examples through all
// epochs, and so means the same at any batch size.
type loop struct {
	Loader
	wanted atomic.Int64 // the place given to Seek, or 0
	sought atomic.Bool
}

// run yields the batches from a place on, and from another if it is told to seek.
func (l *loop) run(place int, yield func(Batch, error) bool) {
	for batch, err := range makeAhead(l.makers(place, l.Sought()), l.Prefetch, l.Workers) {
		if !yield(batch, err) || err != nil {
			return
		}
		if l.wanted.Load() != 0 {
			break
		}
	}
	if place := l.wanted.Swap(0); place != 0 {
		l.sought.Store(true)
		l.run(int(place), yield)
	}
}

// Seek implements [origin.Source].
func (l *loop) Seek(place int) { l.wanted.Store(int64(place)) }

// Sought implements [origin.Source].
func (l *loop) Sought() bool { return l.sought.Load() }

// Position implements [origin.Source].
func (l *loop) Position(place int) int {
	epoch, offset := place/l.Examples, place%l.Examples
	within := offset / l.BatchSize
	if l.Length != nil && offset > 0 {
		within = l.PerEpoch() - len(l.rest(epoch, offset))
	}
	return epoch*l.PerEpoch() + min(within, l.PerEpoch()-1)
}

// place returns where the batch at a position starts.
func (l Loader) place(position int) int {
	epoch, within := position/l.PerEpoch(), position%l.PerEpoch()
	offset := within * l.BatchSize
	if l.Length != nil && within > 0 {
		offset = len(slices.Concat(l.rest(epoch, 0)[:within]...))
	}
	return epoch*l.Examples + offset
}

// checkOvershoot refuses a resumed trainer's position that lies past the last batch only
// because the batches are now cut otherwise.
func (l Loader) checkOvershoot(position int) error {
	epochs := cmp.Or(l.Epochs, 1)
	if epochs == Forever || position/l.PerEpoch() < epochs {
		return nil
	}
	bookmark := origin.Posted(position, l.Examples)
	if bookmark == nil || bookmark.Place/l.Examples >= epochs {
		return nil
	}
	return bookmark.Check(l.order().Cut, l.place(position))
}

// makers returns what makes each batch from a place on.
func (l *loop) makers(place int, afterSeek bool) iter.Seq[maker] {
	return func(yield func(maker) bool) {
		divided := ranks.Joined()
		o := origin.Origin{Order: l.order(), End: place, Source: l, AfterSeek: afterSeek}
		for end, indices := range l.groups(place) {
			o.Start = o.End
			o.End = end
			if !yield(l.maker(o, indices, divided)) {
				return
			}
		}
	}
}

func (l Loader) maker(o origin.Origin, indices []int, divided bool) maker {
	epoch := (o.End - 1) / l.Examples
	collate := func(indices []int) (Batch, error) { return l.collate(epoch, indices) }
	if divided {
		collate = shared(collate)
	}
	return func() (Batch, error) {
		batch, err := collate(indices)
		if err != nil {
			return nil, err
		}
		return origin.Mark(batch, o), nil
	}
}

func (l Loader) collate(epoch int, indices []int) (Batch, error) {
	if l.Augment == nil {
		return l.Collate(indices)
	}
	return l.Augment(indices, func(index int) *rand.Rand {
		// ChaCha8 gives unrelated streams for keys that differ by little.
		var key [32]byte
		binary.LittleEndian.PutUint64(key[0:], l.Seed)
		binary.LittleEndian.PutUint64(key[8:], uint64(epoch))
		binary.LittleEndian.PutUint64(key[16:], uint64(index))
		return rand.New(rand.NewChaCha8(key))
	})
}

func (l Loader) order() origin.Order {
	order := origin.Order{
		Cut:      origin.Cut{BatchSize: l.BatchSize, DropLast: l.DropLast},
		Examples: l.Examples,
		Shuffle:  l.Shuffle,
		ByLength: l.Length != nil,
	}
	if l.Shuffle || l.Augment != nil {
		order.Seed = l.Seed
	}
	return order
}

// groups returns the indices of each batch from a place on, with the place after it.
func (l Loader) groups(start int) iter.Seq2[int, []int] {
	epochs := cmp.Or(l.Epochs, 1)
	if epochs == Forever {
		epochs = math.MaxInt
	}
	return func(yield func(int, []int) bool) {
		place := start
		for epoch := start / l.Examples; epoch < epochs; epoch++ {
			groups := l.rest(epoch, place%l.Examples)
			epochEnd := (epoch + 1) * l.Examples
			for i, indices := range groups {
				place += len(indices)
				if i == len(groups)-1 {
					place = epochEnd
				}
				if !yield(place, indices) {
					return
				}
			}
			place = epochEnd
		}
	}
}

// rest returns the indices of an epoch's batches, but for its first so many examples.
func (l Loader) rest(epoch, offset int) [][]int {
	random := rand.New(rand.NewPCG(l.Seed, uint64(epoch)))
	order := make([]int, l.Examples)
	for i := range order {
		order[i] = i
	}
	if l.Shuffle {
		shuffle(random, order)
	}
	if l.Length == nil {
		return l.cut(order[offset:])
	}
	groups := l.cutByLength(order)
	if l.Shuffle {
		shuffle(random, groups)
	}
	for len(groups) > 0 && offset >= len(groups[0]) {
		offset -= len(groups[0])
		groups = groups[1:]
	}
	if len(groups) > 0 {
		groups[0] = groups[0][offset:]
	}
	return groups
}

// kept returns the examples that DropLast leaves.
func (l Loader) kept(order []int) []int {
	if l.DropLast {
		return order[:len(order)-len(order)%l.BatchSize]
	}
	return order
}

func (l Loader) cut(order []int) [][]int {
	return slices.Collect(slices.Chunk(l.kept(order), l.BatchSize))
}

// sortedBatches is how many batches' examples are sorted by length together. More
// would save a little padding, and put the same examples together more often.
const sortedBatches = 64

func (l Loader) cutByLength(order []int) [][]int {
	order = l.kept(order)
	for pool := range slices.Chunk(order, sortedBatches*min(l.BatchSize, l.Examples)) {
		slices.SortStableFunc(pool, func(a, b int) int { return cmp.Compare(l.Length(a), l.Length(b)) })
	}
	return l.cut(order)
}

func shuffle[T any](random *rand.Rand, items []T) {
	random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
}
