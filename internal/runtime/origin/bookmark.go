package origin

import (
	"fmt"
	"sync/atomic"
)

// Bookmark is where a checkpoint left a loader.
type Bookmark struct {
	Order
	Position int  // in batches
	Place    int  // in examples
	Recut    bool // whether those batches were not all cut alike
}

// Check returns an error if a loader that has counted Position batches of its own cut
// has come to another place than the bookmark's.
func (b Bookmark) Check(cut Cut, place int) error {
	const advice = "which FitFrom can follow and a count of batches cannot"
	switch {
	case place == b.Place:
		return nil
	case cut.BatchSize != b.BatchSize:
		return fmt.Errorf("the loader's BatchSize was %d and is now %d, %s", b.BatchSize, cut.BatchSize, advice)
	case cut.DropLast != b.DropLast:
		return fmt.Errorf("the loader's DropLast was %v and is now %v, %s", b.DropLast, cut.DropLast, advice)
	case b.Recut:
		return fmt.Errorf("the loader's BatchSize or DropLast has changed earlier in this run, %s", advice)
	}
	return nil
}

// A resumed program hands a trainer's position to its loader as a plain number. If larger
// batches put that past the loader's end, no batch comes back for the trainer to refuse.
// So the trainer posts what the number stands for, until it trains.
var posted atomic.Pointer[Bookmark]

// Post makes b the bookmark that [Posted] finds.
func Post(b Bookmark) { posted.Store(&b) }

// Withdraw undoes [Post].
func Withdraw() { posted.Store(nil) }

// Posted returns the bookmark for a position among so many examples, or nil.
func Posted(position, examples int) *Bookmark {
	if b := posted.Load(); b != nil && b.Position == position && b.Examples == examples {
		return b
	}
	return nil
}
