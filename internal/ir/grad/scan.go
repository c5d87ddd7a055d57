package grad

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// scan differentiates a scan with another that runs the other way. Only the
// states are saved; each step recomputes the rest from them.
func (b backward) scan(op ir.Scan) []*ir.Value {
	dy, results, shared := b.dy, len(op.Body.Out), op.Carried+op.Sliced
	op.Body = &ir.Body{In: op.Body.In, Out: slices.Concat(op.Body.Out, op.Body.In[:op.Carried])}
	states := b.grow(op)[results:]

	// The new scan carries the states' gradients and the shared values' sums.
	var carried, sliced, seeded []int // operands, operands and results of the old one
	var first, seeds []*ir.Value
	for i, v := range b.In {
		switch {
		case i < op.Carried && v.DType.IsFloat():
			carried, first = append(carried, i), append(first, OrZeros(dy[i], v))
		case i >= shared && b.want[i]:
			carried, first = append(carried, i), append(first, ir.Zeros(v.Type))
		case b.want[i]:
			sliced = append(sliced, i)
		}
	}
	for i := op.Carried; i < results; i++ {
		if dy[i] != nil {
			seeded, seeds = append(seeded, i), append(seeds, dy[i])
		}
	}
	types := ir.Types(slices.Concat(first, ir.Permute(op.Body.Out, seeded), op.Body.In))
	body := ir.Trace(types, func(in []*ir.Value) []*ir.Value {
		sums, given, operands := in[:len(first)], in[len(first):], in[len(first)+len(seeds):]
		stepSeeds := make([]*ir.Value, len(op.Body.Out))
		for k, i := range carried {
			if i < op.Carried {
				stepSeeds[i] = sums[k]
			}
		}
		for k, i := range seeded {
			stepSeeds[i] = given[k]
		}
		wrt := ir.Permute(operands, slices.Concat(carried, sliced))
		out := Of(op.Body.Inline(operands...), stepSeeds, wrt)
		for k := range out {
			if out[k] = OrZeros(out[k], wrt[k]); k < len(carried) && carried[k] >= shared {
				out[k] = add(sums[k], out[k])
			}
		}
		return out
	})
	reverse := ir.Scan{Body: body, Carried: len(first), Sliced: len(seeds) + shared, Steps: op.Steps, Reverse: !op.Reverse}
	gradients := make([]*ir.Value, len(b.In))
	for k, dx := range ir.Apply(reverse, slices.Concat(first, seeds, states, b.In[op.Carried:])...) {
		gradients[slices.Concat(carried, sliced)[k]] = dx
	}
	return gradients
}
