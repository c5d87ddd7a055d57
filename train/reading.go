package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/internal/runtime/origin"
)

// This file takes a program's calls of Fit, FitFrom and Step to the place in the data
// where a checkpoint was written.

// reading is a trainer's relation to its data.
type reading struct {
	cursor cursor
	// behind says that the program has yet to come to the cursor's place, and replayed
	// how many of the earlier passes it has been through on the way.
	behind   bool
	replayed int
	// abandoned says that a new pass takes the place of the current one. A resumed
	// program would not make both.
	abandoned bool
}

// resumeAt makes c the cursor. The program does not repeat the passes that it has
// been through already, as it has when it goes back to its best checkpoint.
func (r *reading) resumeAt(c cursor) {
	through := r.cursor.Passes
	switch {
	case r.behind:
		through = r.replayed
	case r.cursor.Current.Ended:
		through++
	}
	over := c.Current.Ended && through > c.Passes
	*r = reading{cursor: c, behind: c.Current.Batches > 0 && !over, replayed: min(through, c.Passes)}
}

func (r *reading) open(first opening) {
	if r.abandoned {
		r.cursor.Current = pass{}
	}
	r.cursor.open(first)
	r.abandoned = false
}

// RestartData forgets the trainer's place in the data, so that the next Fit or FitFrom
// starts at its first batch. Call it to go on from a checkpoint with other data.
func (t *Trainer) RestartData() {
	t.reading = reading{cursor: cursor{Position: t.cursor.Position}}
	t.overwrite.armed = false
	clear(t.standings)
}

func cannotResume(change error) error {
	return fmt.Errorf("cannot resume in this data: %w\nundo that, or call Trainer.RestartData to start at its first batch", change)
}

func longerThan(p pass) error {
	return fmt.Errorf("it ended after %d batches before, and now goes on", p.Batches)
}

// skipper passes over the start of some batches.
type skipper struct {
	left       int // batches or examples
	byExamples bool
	// splits says that a batch of which only a part is left is made anew.
	splits bool
	asked  origin.Source // to do so
}

func newSkipper(p pass, first opening) *skipper {
	if p.recut(first) {
		return &skipper{left: p.Examples, byExamples: true}
	}
	return &skipper{left: p.Batches}
}

func (s *skipper) skips(batch data.Batch) bool {
	o := origin.Of(batch)
	switch {
	case s.asked != nil && o != nil && o.AfterSeek:
		s.asked = nil
		return false
	case s.asked != nil: // it was made ahead
	case s.left <= 0:
		return false
	case !s.byExamples:
		s.left--
	case s.splits && examples(batch) > s.left:
		o.Source.Seek(o.Start + s.left)
		s.asked = o.Source
		s.left = 0
	default:
		s.left -= examples(batch)
	}
	return true
}

// end returns an error if the batches ran out before one could be split.
func (s *skipper) end() error {
	if s.asked != nil && !s.asked.Sought() {
		return cannotResume(errors.New("the loader's BatchSize has changed, and the batches were read to their end before one could be split"))
	}
	return nil
}

// emit takes a batch to train on, and reports whether more are wanted.
type emit = func(data.Batch) bool

// each gives emit the batches, until they end or fail, or ctx is done.
func each(ctx context.Context, batches data.Batches, emit emit) error {
	for batch, err := range batches {
		if err := cmp.Or(context.Cause(ctx), err); err != nil {
			return err
		}
		if !emit(batch) {
			break
		}
	}
	return nil
}

// peek returns the first of some batches, if there is one.
func peek(ctx context.Context, batches data.Batches) (first data.Batch, found bool, err error) {
	err = each(ctx, batches, func(batch data.Batch) bool {
		first = batch
		found = true
		return false
	})
	return first, found, err
}

// read gives emit those batches of a call of Fit that have not been trained on.
func (f *fitting) read(ctx context.Context, batches data.Batches, emit emit) error {
	switch {
	case !f.behind:
		f.opens = true
		return each(ctx, batches, emit)
	case f.replayed < f.cursor.Passes:
		return f.readEarlier(ctx, batches)
	default:
		return f.readCurrent(ctx, batches, emit)
	}
}

// readEarlier reads and drops a pass that is done, since later ones may share an
// iterator or a random source with it.
func (f *fitting) readEarlier(ctx context.Context, batches data.Batches) error {
	done := f.cursor.earlier(f.replayed)
	var skipper *skipper
	longer := false
	err := each(ctx, batches, func(batch data.Batch) bool {
		if skipper == nil {
			skipper = newSkipper(done, f.opening(batch))
		}
		longer = !skipper.skips(batch)
		return !longer && (done.Ended || skipper.left > 0)
	})
	switch {
	case err != nil:
		return err
	case longer:
		return cannotResume(longerThan(done))
	}
	f.replayed++
	return nil
}

func (f *fitting) readCurrent(ctx context.Context, batches data.Batches, emit emit) error {
	var first opening
	var change error
	var skipper *skipper
	refused := false
	err := each(ctx, batches, func(batch data.Batch) bool {
		if skipper == nil {
			first = f.opening(batch)
			change = f.cursor.change(first)
			skipper = newSkipper(f.cursor.Current, first)
			skipper.splits = true
		}
		// Other data does no harm in a pass that is over, unless there is more of it.
		if (change == nil || f.cursor.Current.Ended) && skipper.skips(batch) {
			return true
		}
		if change != nil {
			refused = true
			return false
		}
		f.catchUp(first)
		return emit(batch)
	})
	switch {
	case refused:
		return cannotResume(change)
	case err != nil || skipper == nil || !f.behind:
		return err
	case change != nil && first.fromLoader():
		return cannotResume(change)
	case skipper.left <= 0 || change != nil:
		if err := skipper.end(); err != nil {
			return err
		}
		f.catchUp(first)
	case !f.cursor.First.known(): // the cursor has counted several passes as one
		dropped := f.cursor.Current.Batches - skipper.left
		f.cursor.file(pass{Batches: dropped, Ended: true})
		f.cursor.Current.Batches = skipper.left
		f.replayed++
	}
	return nil
}

func (f *fitting) catchUp(first opening) {
	if f.behind {
		f.cursor.goOn(first)
		f.behind = false
	}
}

// readFrom is read for a call of FitFrom.
func (f *fitting) readFrom(ctx context.Context, from func(int) data.Batches, emit emit) error {
	if f.cursor.Current.Batches == 0 {
		return f.read(ctx, from(0), emit)
	}
	s := seeker{from: from}
	if current := f.cursor.Current; f.behind || current.counted() || current.Ended {
		batch, found, err := peek(ctx, from(0))
		if !found {
			return err
		}
		s.first = f.opening(batch)
		s.origin = origin.Of(batch)
	}
	switch {
	case !f.behind:
		return f.seekOnOrAnew(ctx, s, emit)
	case f.replayed < f.cursor.Passes:
		return f.seekEarlier(ctx, s)
	default:
		return f.seekCurrent(ctx, s, emit)
	}
}

// seeker reads data that can start anywhere.
type seeker struct {
	from   func(position int) data.Batches
	first  opening
	origin *origin.Origin // of the first batch, if it has one
}

// position returns that of the first batch that a pass has not taken whole.
func (s seeker) position(p pass) int {
	if !p.recut(s.first) {
		return p.Batches
	}
	source := s.origin.Source
	return source.Position(s.first.Start+p.Examples) - source.Position(s.first.Start)
}

// after gives emit the batches that follow a pass, and reports whether there were any.
func (s seeker) after(ctx context.Context, p pass, emit emit) (found bool, err error) {
	skipper := skipper{byExamples: true, splits: true}
	measured := !p.recut(s.first)
	err = each(ctx, s.from(s.position(p)), func(batch data.Batch) bool {
		if o := origin.Of(batch); o != nil && !measured {
			skipper.left = s.first.Start + p.Examples - o.Start
			measured = true
		}
		if skipper.skips(batch) {
			return true
		}
		found = true
		return emit(batch)
	})
	return found, cmp.Or(err, skipper.end())
}

func wantNone(data.Batch) bool { return false }

// seekOnOrAnew goes on with the current pass, or starts one if that is over or the
// data is other data.
func (f *fitting) seekOnOrAnew(ctx context.Context, s seeker, emit emit) error {
	if f.cursor.change(s.first) == nil {
		current := f.cursor.Current
		found, err := s.after(ctx, current, func(batch data.Batch) bool {
			if s.first.known() {
				f.cursor.goOn(s.first)
			}
			f.abandoned = false
			return emit(batch)
		})
		if found || err != nil {
			return err
		}
	}
	return f.read(ctx, s.from(0), emit)
}

func (f *fitting) seekEarlier(ctx context.Context, s seeker) error {
	if done := f.cursor.earlier(f.replayed); done.Ended {
		longer, err := s.after(ctx, done, wantNone)
		if err != nil {
			return err
		}
		if longer {
			return cannotResume(longerThan(done))
		}
	}
	f.replayed++
	return nil
}

func (f *fitting) seekCurrent(ctx context.Context, s seeker, emit emit) error {
	current := f.cursor.Current
	change := f.cursor.change(s.first)
	if change != nil && (!current.Ended || s.first.fromLoader()) {
		return cannotResume(change)
	}
	found, err := s.after(ctx, current, func(batch data.Batch) bool {
		if change != nil {
			return false
		}
		f.catchUp(s.first)
		return emit(batch)
	})
	if found && change != nil {
		return cannotResume(change)
	}
	if found || err != nil {
		return err
	}
	// The data ends at the cursor, or before it.
	_, reaches, err := peek(ctx, s.from(max(s.position(current)-1, 0)))
	if reaches || change != nil {
		f.catchUp(s.first)
	}
	return err
}

// checkStep refuses the first batch that Step is given after a checkpoint, if it comes
// from the middle of a loader that has changed.
func (r *reading) checkStep(o *origin.Origin) error {
	c := &r.cursor
	if !r.behind || o == nil || o.Start == 0 || !c.First.fromLoader() {
		return nil
	}
	change := c.loaderChange(opening{Loader: o.Order, Start: c.First.Start})
	if change == nil {
		change = c.bookmark().Check(o.Cut, o.Start)
	}
	if change != nil {
		return cannotResume(change)
	}
	return nil
}

// stepped counts a batch that Step was given.
func (r *reading) stepped(batch data.Batch) {
	c := &r.cursor
	switch o := origin.Of(batch); {
	case o == nil && c.Current.Batches == 0:
		r.abandoned = true
	case o == nil:
	case c.Current.counted() && o.Start == c.place():
		c.goOn(opening{Loader: o.Order, Start: c.First.Start})
	default:
		r.open(opening{Loader: o.Order, Start: o.Start})
	}
	if r.behind {
		origin.Withdraw()
	}
	r.behind = false
	c.advance(examples(batch))
}
