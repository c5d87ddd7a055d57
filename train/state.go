package train

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/dist/ranks"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// state is the tensors that a checkpoint holds.
type state struct {
	all              []*graph.Parameter
	position, random *graph.Parameter
}

func (t *Trainer) state(withBest bool) state {
	random := variables.NewParameter(checkpoint.Reserved+"random", (*variables.Parameter)(t.function.Random()).Variable(), nil)
	s := state{
		position: graph.NewParameter(positionName, scalar(int64(t.savedCursor().Position))),
		random:   (*graph.Parameter)(random),
	}
	s.all = append(slices.Clone(t.parameters), s.position, s.random, t.batches, t.updates, t.rateFactor, t.lossScale, t.streak)
	if t.accumulates() {
		s.all = append(s.all, t.pending, t.pendingTerms, t.pendingUses)
	}
	s.all = append(s.all, t.averages.copies...)
	if withBest {
		s.all = append(s.all, t.best.copies...)
	}
	for _, l := range t.learners {
		s.all = append(s.all, l.slots...)
		if t.accumulates() {
			s.all = append(s.all, l.accumulated)
		}
	}
	return s
}

// savedCursor returns the place in the data to resume from. After a failure that is
// the batch that failed.
func (t *Trainer) savedCursor() cursor {
	if t.watch.setback != nil {
		return t.watch.setback.before
	}
	return t.cursor
}

// Save writes a checkpoint, whole or not at all: the parameters, the optimizer's
// state, the random state and the positions in the schedule and the data. If a step
// has failed, it returns that error and writes nothing.
func (t *Trainer) Save(path string) error {
	return t.save(func(f *checkpoint.File) error { return f.Write(path) })
}

// save has rank 0 write the state, if that is sound on all ranks.
func (t *Trainer) save(write func(*checkpoint.File) error) error {
	_, err := t.wait()
	if err := t.team.Agree(ranks.Saving, cmp.Or(err, t.team.diverged)); err != nil {
		return err
	}
	others, err := t.gatherMemories()
	if err == nil && t.team.Rank() == 0 {
		err = t.write(others, write)
	}
	return t.team.Agree(ranks.Saving, err)
}

// write gives the state to a function that writes it.
func (t *Trainer) write(others memories, write func(*checkpoint.File) error) error {
	n, err := t.progressNotes()
	if err != nil {
		return err
	}
	s := t.state(t.keepsBest)
	f, err := checkpoint.Capture(s.all)
	if err != nil {
		return err
	}
	maps.Copy(f.Tensors, others)
	if err := t.checkFinite(f); err != nil {
		return err
	}
	n.Data = t.savedCursor()
	n.ThawedAt = t.thawedAt
	n.AveragedAfter = t.averagedAfter
	n.Optimizer = optimizerNote(t.config.Optimizer)
	f.Metadata[notesKey] = n.String()
	if setback := t.watch.setback; setback != nil { // steps without effect drew numbers too
		random := f.Tensors[s.random.Name()].GetU64(0)
		f.Tensors[s.random.Name()] = scalar(random - uint64(setback.lost))
	}
	return write(f)
}

// checkFinite catches what a finite gradient can still do, such as overflow in the
// optimizer or in a running statistic. A frozen parameter, which may be a mask, can
// be infinite.
func (t *Trainer) checkFinite(f *checkpoint.File) error {
	mayBeInfinite := map[string]bool{}
	for _, p := range slices.Concat(t.parameters, t.best.copies) {
		mayBeInfinite[p.Name()] = true
	}
	for _, l := range t.learners {
		mayBeInfinite[l.Name()] = false
	}
	for name, value := range f.Tensors {
		a, err := tensors.Array(value)
		if err != nil {
			return err
		}
		if x, found := nonFinite(a, mayBeInfinite[name]); found {
			return fmt.Errorf("%s holds %v after step %d, so no checkpoint was written", name, x, t.step)
		}
	}
	return nil
}

func nonFinite(a ir.Array, mayBeInfinite bool) (float64, bool) {
	if a.DType == ir.Float32 && !slices.ContainsFunc(ir.As[float32](a.Data), func(x float32) bool { return x*0 != 0 }) {
		return 0, false // the usual case, at the speed of memory
	}
	for i := range a.Shape.Size() {
		if x := a.Float(i); math.IsNaN(x) || math.IsInf(x, 0) && !mayBeInfinite {
			return x, true
		}
	}
	return 0, false
}

// Load continues from a checkpoint that a trainer with the same parameters and
// kind of optimizer saved, on any device and any number of ranks. Other parameters
// may be frozen than were then. If it fails, nothing has changed. To take the weights
// alone, use [checkpoint.Load].
func (t *Trainer) Load(path string) error {
	if err := t.function.Wait(); errors.Is(err, graph.ErrClosed) {
		return err // any other is of steps that are about to be undone
	}
	return t.adopt(func() (notes, error) { return t.load(path) })
}

// load restores a checkpoint's tensors, and returns its notes.
func (t *Trainer) load(path string) (notes, error) {
	f, err := checkpoint.Read(path)
	if err != nil {
		return notes{}, err
	}
	if f.Tensors[positionName] == nil {
		return notes{}, fmt.Errorf("%s holds no trainer's state; give weights alone to checkpoint.Load", path)
	}
	n := notes{ThawedAt: map[string]int{}}
	text, noted := f.Metadata[notesKey]
	if noted && (json.Unmarshal([]byte(text), &n) != nil || !n.Data.valid()) {
		return notes{}, fmt.Errorf("%s: the metadata %s is corrupt", path, notesKey)
	}
	if now := optimizerNote(t.config.Optimizer); now != "" && n.Optimizer != "" && now != n.Optimizer {
		return notes{}, fmt.Errorf("%s: the optimizer was %s and is now %s; give weights alone to checkpoint.Load", path, n.Optimizer, now)
	}
	if err := t.checkSavedState(n.State); err != nil {
		return notes{}, fmt.Errorf("%s: its state does not fit Config.State: %w", path, err)
	}
	n.memories = takeMemories(f)
	thawed := t.refit(f)
	averaged := t.refitAverages(f)
	s := t.state(n.KeepsBest)
	if err := f.Restore(s.all); err != nil {
		return notes{}, fmt.Errorf("%s: %w", path, err)
	}
	var r reader
	n.Data.Position = int(r.number(s.position))
	if !noted { // the first files of format 1 have only a count of batches
		n.Data.Current.Batches = n.Data.Position
	}
	for _, name := range thawed {
		n.ThawedAt[name] = int(r.number(t.updates))
	}
	switch {
	case t.config.Average == 0:
		n.AveragedAfter = 0
	case !averaged:
		n.AveragedAfter = int(r.number(t.updates))
	}
	return n, r.err
}

// adopt has rank 0 load a state, and makes that the state of all ranks.
func (t *Trainer) adopt(load func() (notes, error)) error {
	revisions := variables.Revisions()
	var n notes
	var err error
	if t.team.Rank() == 0 {
		n, err = load()
	}
	if err := t.team.Agree(ranks.Loading, err); err != nil {
		return err
	}
	if n, err = t.share(n); err != nil {
		return err
	}
	var r reader
	t.step = int(r.number(t.batches))
	t.learnt = t.step > 0
	t.overwrite.armed = false
	t.resumeAt(n.Data)
	t.watch = watch{count: (*variables.Parameter)(t.batches).Variable()}
	t.savedAt = n.Data.Position
	t.saved = time.Now()
	t.unsaved = false
	t.diagnosed = nil
	t.unread = means{}
	t.unreported = means{}

	random, err := t.function.Random().Value()
	if err != nil {
		return err
	}
	outdated := !maps.Equal(t.thawedAt, n.ThawedAt) || t.averagedAfter != n.AveragedAfter || variables.Revisions() != revisions
	t.thawedAt = n.ThawedAt
	t.averagedAfter = n.AveragedAfter
	if t.findDormant() || outdated {
		if err := t.recompile(); err != nil {
			return err
		}
	}
	const streamLength = 1 << 48 // ranks must not draw the same dropout masks
	own := scalar(random.GetU64(0) + uint64(t.team.Rank())*streamLength)
	return errors.Join(r.err, t.adoptNotes(n), t.function.Random().Set(own), zero(t.failedAt, t.overflows), t.clearSums())
}

// share gives all ranks the state and the notes of rank 0.
func (t *Trainer) share(n notes) (notes, error) {
	if t.team.Size() == 1 {
		return n, nil
	}
	text, err := t.team.Text(n.String(), 0)
	if err != nil {
		return n, err
	}
	if err := json.Unmarshal([]byte(text), &n); err != nil {
		return n, t.team.Abandon(err)
	}
	s := t.state(n.KeepsBest)
	if err := s.position.Set(scalar(int64(n.Data.Position))); err != nil {
		return n, t.team.Abandon(err)
	}
	if err := t.team.share(s.all); err != nil {
		return n, err
	}
	for _, p := range t.parameters {
		if err := t.shareAnnex((*variables.Parameter)(p)); err != nil {
			return n, t.team.Abandon(err)
		}
	}
	var r reader
	n.Data.Position = int(r.number(s.position))
	if r.err != nil || n.Data.Position == 0 {
		return n, t.team.Abandon(r.err)
	}
	return n, t.scatterMemories(n.memories)
}

func (t *Trainer) shareAnnex(p *variables.Parameter) error {
	if p.Traits().Annex == nil {
		return nil
	}
	text, err := t.team.Text(p.Traits().Annex.Text(), 0)
	if err != nil || text == p.Traits().Annex.Text() {
		return err
	}
	value, err := p.Load()
	if err != nil {
		return err
	}
	return variables.Restore(map[*variables.Parameter]variables.Content{p: {Array: value, Annex: text}})
}
