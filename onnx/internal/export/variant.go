package export

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/formula"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// variant is the samples that have the same nodes, but for their numbers. A model
// has several if its Go code branches on a size.
type variant struct {
	samples  []*sample
	explored bool
	// stale says that the first sample has gained nodes which others may lack.
	stale bool
	// origin is where the variant departs from an earlier one.
	origin *ir.Node
}

type variants []*variant

const mostVariants = 16

const loopAdvice = "loop over that axis with ops.Scan, build tables from ops.Range and average over it with ops.Mean"

func (vs *variants) add(s *sample) {
	var departure *ir.Node
	for _, v := range *vs {
		var fits bool
		departure, fits = v.conform(s)
		if fits {
			v.samples = append(v.samples, s)
			return
		}
	}
	if len(*vs) == mostVariants {
		failVaries(departure, "the operations", loopAdvice)
	}
	*vs = append(*vs, &variant{samples: []*sample{s}, origin: departure})
}

// conform gives s the nodes of the variant, or returns where they differ.
func (v *variant) conform(s *sample) (departure *ir.Node, fits bool) {
	first := v.samples[0]
	var m merger
	a, b, fits := m.bodies(first.body, s.body)
	if !fits {
		return m.departure, false
	}
	v.stale = v.stale || a != first.body
	first.body, s.body = a, b
	return nil, true
}

// bodies returns the variant's traces, node for node alike.
func (v *variant) bodies() []*ir.Body {
	const mostPasses = 8
	for pass := 0; v.stale; pass++ {
		v.stale = false
		for _, s := range v.samples[1:] {
			if departure, fits := v.conform(s); !fits || pass == mostPasses {
				failVaries(departure, "the operations", loopAdvice)
			}
		}
	}
	return collect(v.samples, func(s *sample) *ir.Body { return s.body })
}

func (vs variants) samples() []*sample {
	return slices.Concat(collect(vs, func(v *variant) []*sample { return v.samples })...)
}

// write writes the variants into a graph, as branches if there are several, and
// returns the names of the outputs.
func (vs variants) write(f *file, graph *pb.Graph, in []stored) []string {
	e := f.newEmitter(graph, vs.samples())
	if len(vs) == 1 {
		_, outputs := e.emit(vs[0].bodies(), in)
		return collect(outputs, e.plain)
	}
	for i, s := range in {
		e.define(collect(e.samples, func(s *sample) *ir.Value { return s.body.In[i] }), s)
	}
	for i, v := range vs {
		var chosen size
		for _, other := range vs {
			chosen = append(chosen, slices.Repeat(size{flag(other == v)}, len(other.samples))...)
		}
		if condition := e.explain(chosen); condition != nil {
			return e.branch(condition, vs[i:i+1], slices.Delete(slices.Clone(vs), i, i+1), in)
		}
	}
	failVaries(vs[len(vs)-1].origin, "the operations", "branch on one comparison of sizes at a time")
	return nil
}

func (e *emitter) branch(condition *formula.Formula, then, otherwise variants, in []stored) []string {
	as := attributes{}
	for i, vs := range []variants{then, otherwise} {
		inner := e.newEmitter(e.newGraph(), nil)
		for k, name := range vs.write(e.file, inner.graph, in) {
			inner.yield(name, outputOf(vs.samples(), k))
		}
		as[branchNames[i]] = inner.graph
	}
	return e.nodeOf(len(e.samples[0].body.Out), "If", as, e.cast(e.formula(condition), ir.Bool))
}

func outputOf(samples []*sample, i int) traced {
	return collect(samples, func(s *sample) *ir.Value { return s.body.Out[i] })
}

// checkOutputs refuses variants that one signature cannot describe.
func (vs variants) checkOutputs() {
	first := vs[0].samples[0].body.Out
	for _, v := range vs[1:] {
		if !slices.EqualFunc(first, v.samples[0].body.Out, sameKind) {
			failVaries(v.origin, "the number, the ranks or the element types of the outputs", "return the same at every size")
		}
	}
}
