package train

import (
	"context"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/graph"
)

// Warm is [graph.Function.Warm] for the step, given the smallest and the largest batch.
func (t *Trainer) Warm(ctx context.Context, smallest, largest []tensor.Tensor) error {
	return t.function.Warm(ctx, smallest, largest)
}

// Stats returns the counters of the function that takes the steps.
func (t *Trainer) Stats() graph.Stats { return t.function.Stats() }
