package export

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// Input is an input whose named axes are dynamic. On those the type holds a size
// that the model accepts, or 0.
type Input struct {
	Name string
	Type ir.Type
	Axes []string
}

// Strides and rounding make padding depend on remainders of the sizes, deep in
// a model. This many traces are all but sure to show it.
const (
	traceCount   = 32
	fewestTraces = 8
)

// traces applies the model to inputs of many sizes.
func (j Job) traces() []*ir.Body {
	var names []string
	least := map[string]int{}
	for _, in := range j.Inputs {
		for axis, name := range in.Axes {
			if _, met := least[name]; name != "" && !met {
				names = append(names, name)
			}
			least[name] = max(least[name], in.Type.Shape[axis], 2) // an extent of 1 takes short cuts
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	var failure error
	// A model may refuse large sizes, or all but multiples of the one given.
	for _, grow := range []func(n int) int{
		func(n int) int { return n + random.IntN(199) },
		func(n int) int { return n + random.IntN(11) },
		func(n int) int { return n * (1 + random.IntN(11)) },
	} {
		var traces []*ir.Body
		for range traceCount {
			body, err := j.Trace(typesAt(j.Inputs, distinctSizes(names, least, grow)))
			if failure = cmp.Or(failure, err); err == nil {
				traces = append(traces, body)
			}
			if len(names) == 0 {
				break
			}
		}
		if len(traces) >= fewestTraces || len(names) == 0 && failure == nil {
			return traces
		}
	}
	panic(failure)
}

// distinctSizes avoids equal sizes, which would make some reshapes vanish.
func distinctSizes(names []string, least map[string]int, grow func(int) int) map[string]int {
	sizes := map[string]int{}
	for _, name := range names {
		size := grow(least[name])
		for slices.Contains(slices.Collect(maps.Values(sizes)), size) {
			size += least[name]
		}
		sizes[name] = size
	}
	return sizes
}

func typesAt(inputs []Input, sizes map[string]int) []ir.Type {
	return collect(inputs, func(in Input) ir.Type {
		t := in.Type
		for axis, name := range in.Axes {
			if name != "" {
				t.Shape = t.Shape.With(axis, sizes[name])
			}
		}
		return t
	})
}
