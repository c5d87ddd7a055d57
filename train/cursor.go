package train

import (
	"sort"

	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/internal/runtime/origin"
)

// cursor is how far a trainer has come through its data. A pass is one way through
// some batches, mostly one call of Fit. A resumed program makes its calls again from
// the first, and the cursor says which are done.
//
// A copy stays valid as the original goes on. Checkpoints hold it as JSON.
type cursor struct {
	Position int       `json:"-"` // batches taken in all
	Passes   int       // before the current one
	Earlier  []stretch `json:",omitempty"`
	Current  pass
	First    opening // of the current pass
}

// pass is how much one pass has taken.
type pass struct {
	Batches  int
	Examples int // a batch from no loader counts as one
	// Cut is zero unless the batches come from a loader, and mixedCut if its batch
	// size has changed on the way.
	Cut origin.Cut `json:",omitzero"`
	// Ended says that the batches ran out.
	Ended bool
}

var mixedCut = origin.Cut{BatchSize: -1}

// stretch is a row of equal passes, from the one with a number on.
type stretch struct {
	From int
	Pass pass
}

// valid reports whether a cursor from a file is safe to use.
func (c *cursor) valid() bool {
	listed := c.Passes == 0 || len(c.Earlier) > 0 && c.Earlier[0].From == 0
	return listed && c.Passes >= 0 && (!c.Current.counted() || c.First.fromLoader())
}

// earlier returns the pass with a number.
func (c *cursor) earlier(number int) pass {
	next := sort.Search(len(c.Earlier), func(i int) bool { return c.Earlier[i].From > number })
	return c.Earlier[next-1].Pass
}

// file adds a pass to the earlier ones.
func (c *cursor) file(p pass) {
	if p.Batches == 0 {
		return
	}
	if c.Passes == 0 || c.earlier(c.Passes-1) != p {
		c.Earlier = append(c.Earlier, stretch{From: c.Passes, Pass: p})
	}
	c.Passes++
}

// open starts the next pass.
func (c *cursor) open(first opening) {
	c.file(c.Current)
	c.Current = pass{Cut: first.Loader.Cut}
	c.First = first
}

// advance counts a batch of so many examples.
func (c *cursor) advance(examples int) {
	c.Position++
	c.Current.Batches++
	c.Current.Examples += examples
	c.Current.Ended = false
}

// goOn notes that the current pass continues on data that may be cut otherwise.
func (c *cursor) goOn(first opening) {
	if c.Current.recut(first) {
		c.Current.Cut = mixedCut
	}
	if !first.fromLoader() {
		c.Current.Cut = origin.Cut{}
	}
	c.First = first
}

// place returns the loader's place after the last batch.
func (c *cursor) place() int { return c.First.Start + c.Current.Examples }

// bookmark returns the place in a loader that the count of batches stands for.
func (c *cursor) bookmark() origin.Bookmark {
	return origin.Bookmark{
		Order:    c.First.Loader,
		Position: c.Position,
		Place:    c.place(),
		Recut:    c.Current.Cut == mixedCut,
	}
}

// betweenEpochs reports whether the last batch is known to have ended a loader's epoch.
func (c *cursor) betweenEpochs() bool {
	return c.Current.counted() && c.place()%c.First.Loader.Examples == 0
}

// counted reports whether Examples are a loader's.
func (p pass) counted() bool { return p.Cut != origin.Cut{} }

// recut reports whether the data that opens so has other batches than the pass had,
// so that its examples must be counted instead.
func (p pass) recut(first opening) bool {
	return p.counted() && first.fromLoader() && p.Cut != first.Loader.Cut
}

// examples returns what a batch counts for.
func examples(batch data.Batch) int {
	if o := origin.Of(batch); o != nil {
		return o.End - o.Start
	}
	return 1
}
