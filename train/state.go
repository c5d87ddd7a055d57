package train

import (
	"cmp"
	"errors"
	"fmt"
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

// state is all that a checkpoint holds.
type state struct {
	all              []*graph.Parameter
	position, random *graph.Parameter
}

func (t *Trainer) state() state {
	random := variables.NewParameter(checkpoint.Reserved+"random", (*variables.Parameter)(t.function.Random()).Variable(), nil)
	s := state{position: counter("position", int64(t.position)), random: (*graph.Parameter)(random)}
	s.all = append(slices.Clone(t.parameters), s.position, s.random, t.batches, t.updates, t.rateFactor, t.lossScale, t.streak)
	if t.accumulates() {
		s.all = append(s.all, t.pending, t.pendingTerms, t.pendingUses)
	}
	for _, l := range t.learners {
		if s.all = append(s.all, l.slots...); t.accumulates() {
			s.all = append(s.all, l.accumulated)
		}
	}
	return s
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
	if t.team.Rank() == 0 {
		var f *checkpoint.File
		if f, err = checkpoint.Capture(t.state().all); err == nil {
			err = t.checkFinite(f)
		}
		if err == nil {
			err = write(f)
		}
	}
	return t.team.Agree(ranks.Saving, err)
}

// checkFinite catches what a finite gradient can still do, such as overflow in the
// optimizer or in a running statistic. A frozen parameter, which may be a mask, can
// be infinite.
func (t *Trainer) checkFinite(f *checkpoint.File) error {
	mayBeInfinite := map[string]bool{}
	for _, p := range t.parameters {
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
// kind of optimizer saved, on any device and any number of ranks. If it fails,
// nothing has changed. To take the weights alone, use [checkpoint.Load].
func (t *Trainer) Load(path string) error {
	if err := t.function.Wait(); errors.Is(err, graph.ErrClosed) {
		return err // any other is of steps that are about to be undone
	}
	var err error
	if t.team.Rank() == 0 {
		err = t.load(path)
	}
	return t.adopt(err)
}

func (t *Trainer) load(path string) error {
	f, err := checkpoint.Read(path)
	if err != nil {
		return err
	}
	s := t.state()
	if f.Tensors[s.position.Name()] == nil {
		return fmt.Errorf("%s holds no trainer's state; give weights alone to checkpoint.Load", path)
	}
	if err := f.Restore(s.all); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	var r reader
	t.position = int(r.number(s.position))
	return r.err
}

// adopt makes rank 0's state that of all ranks, unless it failed to load one.
func (t *Trainer) adopt(failure error) error {
	if err := t.team.Agree(ranks.Loading, failure); err != nil {
		return err
	}
	s := t.state()
	if err := t.team.share(s.all); err != nil {
		return err
	}
	var r reader
	t.step, t.position = int(r.number(t.batches)), int(r.number(s.position))
	t.skip, t.savedAt, t.saved = t.position, t.position, time.Now()
	t.unread, t.unreported = meanLoss{}, meanLoss{}
	random, err := s.random.Value()
	if err != nil {
		return err
	}
	const streamLength = 1 << 48 // ranks must not draw the same dropout masks
	return errors.Join(r.err, s.random.Set(scalar(random.GetU64(0)+uint64(t.team.Rank())*streamLength)),
		t.failedAt.Set(scalar[int64](0)), t.lossSum.Set(scalar[float32](0)), t.termSum.Set(scalar[float32](0)))
}
