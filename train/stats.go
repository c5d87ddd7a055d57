package train

import "github.com/volute-ml/volute/graph"

// Stats returns the counters of the function that takes the steps.
func (t *Trainer) Stats() graph.Stats { return t.function.Stats() }
