package export

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// limit is a size of one axis past which the model refuses all. The file must too: some of
// ONNX's operators, such as Slice, would make do with what there is.
type limit struct {
	axis, size int
	least      bool // or else it is the largest
}

func (l limit) excludes(s *sample) bool {
	if l.least {
		return s.sizes[l.axis] < l.size
	}
	return s.sizes[l.axis] > l.size
}

// Above largestLimit, a model refuses only because its tensors could not exist.
const largestLimit = 1 << 16

// findLimits notes the ends of each axis that hold whatever the other axes are.
func (p *prober) findLimits() {
	for axis := range p.names {
		least, largest := p.extremes(axis)
		stride := max(p.strides[axis], 1)
		if size := least[axis]; size > stride && p.alwaysRefuses(axis, size-stride) {
			p.limits = append(p.limits, limit{axis: axis, size: size, least: true})
		}
		if size := largest[axis]; size <= largestLimit && p.alwaysRefuses(axis, size+stride) {
			p.limits = append(p.limits, limit{axis: axis, size: size})
		}
	}
}

// extremes returns the sizes of the samples that are least and largest on an axis.
func (p *prober) extremes(axis int) (least, largest []int) {
	along := func(a, b *sample) int { return a.sizes[axis] - b.sizes[axis] }
	return slices.MinFunc(p.samples, along).sizes, slices.MaxFunc(p.samples, along).sizes
}

// alwaysRefuses tries a size of one axis beside ordinary and extreme sizes of the others.
func (p *prober) alwaysRefuses(axis, size int) bool {
	others := slices.Clone(p.seeds[:fewestSeeds])
	allLeast := make([]int, len(p.names))
	for other := range p.names {
		least, largest := p.extremes(other)
		others = append(others, least, largest)
		allLeast[other] = least[other]
	}
	return !slices.ContainsFunc(append(others, allLeast), func(sizes []int) bool { return p.try(with(sizes, axis, size)) })
}

// guards returns a function that makes a tensor depend on the limits being kept.
func (j Job) guards(e *emitter, p *prober) func(tensor string) string {
	var zeros []string
	for _, l := range p.limits {
		if !slices.ContainsFunc(p.samples, l.excludes) {
			zeros = append(zeros, j.check(e, p.names[l.axis], l))
		}
	}
	return func(tensor string) string {
		for _, zero := range zeros {
			tensor = e.node("Squeeze", nil, e.node("Unsqueeze", nil, tensor, zero), e.ints(0))
		}
		return tensor
	}
}

// check returns an int64[1] that is 0 within a limit. ONNX has no assertion, so past the
// limit it is an element that does not exist, and the node's name says why.
func (j Job) check(e *emitter, name string, l limit) string {
	input := j.Inputs[slices.IndexFunc(j.Inputs, func(in Input) bool { return slices.Contains(in.Axes, name) })]
	axis := slices.Index(input.Axes, name)
	extent := e.node("Shape", attributes{"start": axis, "end": axis + 1}, input.Name)
	comparison, bound := "Greater", "most"
	if l.least {
		comparison, bound = "Less", "least"
	}
	past := e.cast(e.node(comparison, nil, extent, e.ints(l.size)), ir.Int64)
	zero := e.node("Gather", nil, e.ints(0), past)
	e.graph.Nodes[len(e.graph.Nodes)-1].Name = e.fresh(fmt.Sprintf("%s_must_be_at_%s_%d", name, bound, l.size))
	return zero
}
