package train

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/graph"
)

// slotNames returns the names of what is kept for a parameter while it is trained.
func (t *Trainer) slotNames(p *graph.Parameter) []string {
	slots := slices.Clone(t.groups[p].Optimizer.Slots())
	if t.accumulates() {
		slots = append(slots, "accumulated")
	}
	for i, slot := range slots {
		slots[i] = checkpoint.Reserved + "optimizer." + p.Name() + "." + slot
	}
	return slots
}

// refit edits a checkpoint to suit the parameters that are trained now, and returns the
// names of those that were frozen in it. Their slots start at zero. A checkpoint of
// another optimizer is left for Restore to refuse.
func (t *Trainer) refit(f *checkpoint.File) (thawed []string) {
	held := func(name string) bool { return f.Tensors[name] != nil }
	missing := func(name string) bool { return !held(name) }
	var trained []*graph.Parameter // in the checkpoint
	for _, p := range t.parameters {
		if !slices.ContainsFunc(t.slotNames(p), missing) {
			trained = append(trained, p)
		}
	}
	if len(trained) == 0 {
		return nil
	}
	for _, p := range trained {
		if t.learnerOf(p) < 0 {
			for _, name := range t.slotNames(p) {
				delete(f.Tensors, name)
			}
		}
	}
	for _, l := range t.learners {
		names := t.slotNames(l.Parameter)
		if len(names) == 0 || slices.ContainsFunc(names, held) {
			continue
		}
		thawed = append(thawed, l.Name())
		for _, name := range names {
			f.Tensors[name] = tensor.New(tensor.Of(l.Dtype()), tensor.WithShape(l.Shape()...))
		}
	}
	t.refitUses(f, trained)
	return thawed
}

// refitUses lists the pending uses of the parameters that were trained by those that are.
func (t *Trainer) refitUses(f *checkpoint.File, trained []*graph.Parameter) {
	old := f.Tensors[t.pendingUses.Name()]
	if old == nil || old.Dtype() != tensor.Float32 || old.Size() != len(trained) {
		return
	}
	uses := make([]float32, len(t.learners))
	for i, p := range trained {
		if at := t.learnerOf(p); at >= 0 {
			uses[at] = old.GetF32(i)
		}
	}
	f.Tensors[t.pendingUses.Name()] = tensor.New(tensor.WithShape(len(uses)), tensor.WithBacking(uses))
}

// refitAverages edits a checkpoint to suit the averages that are kept now. One that it
// lacks starts at its parameter. It reports whether the checkpoint had any.
func (t *Trainer) refitAverages(f *checkpoint.File) (averaged bool) {
	wanted := map[string]*tensor.Dense{}
	for i, average := range t.averages.copies {
		if value := cmp.Or(f.Tensors[average.Name()], f.Tensors[t.averages.originals[i].Name()]); value != nil {
			wanted[average.Name()] = value
		}
	}
	before := len(f.Tensors)
	maps.DeleteFunc(f.Tensors, func(name string, _ *tensor.Dense) bool { return strings.HasPrefix(name, averagePrefix) })
	averaged = len(f.Tensors) < before
	maps.Copy(f.Tensors, wanted)
	return averaged
}
