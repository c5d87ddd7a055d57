package data

import (
	"slices"
	"unsafe"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/runtime/origin"
)

// reuseGuard copies batches that are made ahead of their use, if their maker fills the same
// tensors again. It copies the first ones in any case, and learns from those.
type reuseGuard struct {
	trials int     // batches that are yet to be learnt from
	seen   []*byte // the memory of those so far
	reused bool
}

// newReuseGuard returns one for as many batches as may be in use at once.
func newReuseGuard(inUse int) *reuseGuard { return &reuseGuard{trials: inUse} }

// protect returns a batch that later ones leave alone.
func (g *reuseGuard) protect(batch Batch) Batch {
	if g.trials == 0 && !g.reused {
		g.seen = nil
		return batch
	}
	earlier := g.seen
	copies := slices.Clone(batch)
	for i, t := range batch {
		a, err := tensors.Array(t)
		if err != nil || len(a.Data) == 0 { // whoever uses the batch reports the first
			continue
		}
		copies[i] = tensors.TensorOf(t.Dtype(), tensors.Clone(a))
		if !g.reused {
			memory := unsafe.SliceData(t.(*tensor.Dense).Raw)
			g.reused = slices.Contains(earlier, memory)
			g.seen = append(g.seen, memory)
		}
	}
	g.trials = max(g.trials-1, 0)
	if o := origin.Of(batch); o != nil {
		return origin.Mark(copies, *o)
	}
	return copies
}
