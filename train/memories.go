package train

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/dist/ranks"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// memories holds what the ranks after the first carry from batch to batch, by its names in a
// checkpoint. Unlike all other state, it belongs to a rank's own rows.
type memories map[string]*tensor.Dense

const memoryPrefix = checkpoint.Reserved + "rank."

func memoryName(rank int, p *graph.Parameter) string {
	return fmt.Sprint(memoryPrefix, rank, ".", p.Name())
}

func (t *Trainer) carried() []*graph.Parameter {
	return slices.DeleteFunc(slices.Clone(t.parameters), func(p *graph.Parameter) bool { return !isCarried(p) })
}

// gatherMemories returns them on rank 0. All ranks must call it.
func (t *Trainer) gatherMemories() (memories, error) {
	if t.team.Size() == 1 {
		return nil, nil
	}
	gathered := memories{}
	for _, p := range t.carried() {
		own, err := (*variables.Parameter)(p).Load()
		if err := t.team.Agree(ranks.Saving, err); err != nil {
			return nil, err
		}
		for rank := 1; rank < t.team.Size(); rank++ {
			data, err := t.team.Text(string(own.Data), rank)
			if err != nil {
				return nil, err
			}
			if t.team.Rank() == 0 {
				gathered[memoryName(rank, p)] = tensors.Tensor(arrayOf(own.Type, data))
			}
		}
	}
	return gathered, nil
}

// arrayOf returns zeros if there is no data.
func arrayOf(t ir.Type, data string) ir.Array {
	a := ir.NewArray(t)
	copy(a.Data, data)
	return a
}

// takeMemories removes them from a file.
func takeMemories(f *checkpoint.File) memories {
	taken := memories{}
	maps.DeleteFunc(f.Tensors, func(name string, value *tensor.Dense) bool {
		if strings.HasPrefix(name, memoryPrefix) {
			taken[name] = value
		}
		return taken[name] != nil
	})
	return taken
}

// of returns a rank's memory, or nothing if the batch was divided otherwise when it was saved.
func (m memories) of(rank, size int, p *graph.Parameter) string {
	if m[memoryName(size-1, p)] == nil || m[memoryName(size, p)] != nil {
		return ""
	}
	a, err := tensors.Array(m[memoryName(rank, p)])
	if err != nil || !a.Equal((*variables.Parameter)(p).Type()) {
		return ""
	}
	return string(a.Data)
}

// scatterMemories gives the other ranks theirs, from those that rank 0 has read.
func (t *Trainer) scatterMemories(saved memories) (failure error) {
	for _, p := range t.carried() {
		for rank := 1; rank < t.team.Size(); rank++ {
			data, err := t.team.Text(saved.of(rank, t.team.Size(), p), 0)
			if err != nil {
				return err
			}
			if inner := (*variables.Parameter)(p); rank == t.team.Rank() {
				failure = errors.Join(failure, inner.Store(arrayOf(inner.Type(), data)))
			}
		}
	}
	return failure
}
