package grad

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// scan differentiates a scan with another that runs the other way, on what the first
// saves of each step.
func (b backward) scan(op ir.Scan) []*ir.Value {
	in := detached(b.In)
	if results := compose.WithoutDelays(op, in); results != nil {
		return b.instead(in, results)
	}
	if chunk := chunkSteps(op); chunk > 0 {
		return b.instead(in, inChunks(op, in, chunk))
	}
	r := b.reversalOf(op)

	// Differentiating changes nodes, so it works on a copy of the body.
	inputs := ir.Placeholders(ir.Types(op.Body.In))
	op.Body = &ir.Body{In: inputs, Out: op.Body.Inline(inputs...)}
	sums := ir.Placeholders(ir.Types(r.first))
	given := ir.Placeholders(ir.Types(ir.Permute(op.Body.Out, r.seeded)))
	gradients := r.step(inputs, op.Body.Out, sums, given)

	saved, sequences := b.save(op, gradients)
	shared := inputs[op.Shared():]
	reverse := ir.Scan{
		Body:    ir.Enclose(slices.Concat(sums, given, saved, shared), gradients),
		Carried: len(sums),
		Sliced:  len(given) + len(saved),
		Steps:   op.Steps,
		Reverse: !op.Reverse,
		Chunked: op.Chunked,
	}
	operands := slices.Concat(r.first, ir.Permute(b.dy, r.seeded), sequences, b.In[op.Shared():])
	return b.spread(r.wrt(), ir.Apply(reverse, operands...))
}

// reversal says what the scan that runs the other way takes and yields.
type reversal struct {
	ir.Scan // the old one
	// It carries the states' gradients and the shared values' sums, and yields the sequences'
	// gradients. These are operands of the old one.
	carried, sliced []int
	first           []*ir.Value // of what it carries
	seeded          []int       // the old one's outputs that have a gradient
}

func (b backward) reversalOf(op ir.Scan) reversal {
	r := reversal{Scan: op}
	for i, v := range b.In {
		switch {
		case i < op.Carried && v.DType.IsFloat():
			r.carried = append(r.carried, i)
			r.first = append(r.first, OrZeros(b.dy[i], v))
		case i >= op.Shared() && b.want[i]:
			r.carried = append(r.carried, i)
			r.first = append(r.first, ir.Zeros(v.Type))
		case b.want[i]:
			r.sliced = append(r.sliced, i)
		}
	}
	for i := op.Carried; i < len(b.dy); i++ {
		if b.dy[i] != nil {
			r.seeded = append(r.seeded, i)
		}
	}
	return r
}

// wrt returns the old scan's operand for each result of the new one.
func (r reversal) wrt() []int { return slices.Concat(r.carried, r.sliced) }

// step returns the results of the new scan's step, given the old step's inputs and results,
// what is carried, and the gradients of the seeded outputs.
func (r reversal) step(in, out, sums, given []*ir.Value) []*ir.Value {
	seeds := make([]*ir.Value, len(out))
	for k, i := range r.carried {
		if i < r.Carried {
			seeds[i] = sums[k]
		}
	}
	for k, i := range r.seeded {
		seeds[i] = given[k]
	}
	gradients := ofAll(out, seeds, ir.Permute(in, r.wrt()))
	for k, i := range r.carried {
		if i >= r.Shared() {
			gradients[k] = add(sums[k], gradients[k])
		}
	}
	return gradients
}

// maxSavedBytes is the most that a scan saves to spare its gradient from running heavy
// ops again.
const maxSavedBytes = 1 << 30

// save makes the scan yield what the gradients need of each step. It returns those values
// as the body has them, and as sequences.
func (b backward) save(op ir.Scan, gradients []*ir.Value) (saved, sequences []*ir.Value) {
	everything := slices.Concat(op.Body.In, op.Body.Out)
	needed := Needed(ir.Sorted(everything...), gradients)
	paces := op.Paces(everything...)
	saved = cheapestOfStep(needed, paces, false)
	if op.Steps*bytesOf(saved) > maxSavedBytes {
		saved = cheapestOfStep(needed, paces, true)
	}

	body := &ir.Body{In: op.Body.In, Out: slices.Clip(op.Body.Out)}
	given := op.Body.In[op.Carried:op.Shared()]
	for _, v := range saved {
		if !slices.Contains(given, v) {
			body.Out = append(body.Out, v)
		}
	}
	own := len(op.Body.Out)
	op.Body = body
	yielded := b.grow(op)[own:]
	for _, v := range saved {
		if i := slices.Index(given, v); i >= 0 {
			sequences = append(sequences, b.In[op.Carried+i])
		} else {
			sequences = append(sequences, yielded[0])
			yielded = yielded[1:]
		}
	}
	return saved, sequences
}

// cheapestOfStep returns the values to save that move the fewest bytes. Unless memory is
// short, only light ops run again.
func cheapestOfStep(needed []*ir.Value, paces map[*ir.Value]ir.Pace, frugal bool) []*ir.Value {
	prices := Prices{
		Save: func(v *ir.Value) int {
			// Kernels move no less than four bytes at a time.
			read := v.Shape.Size() * max(v.DType.Size(), 4)
			switch {
			case !v.Present() || paces[v] == ir.Invariant:
				return 0
			case v.DType == ir.Opaque, isExtreme(v.Node.Op):
				return Unsaveable
			case !v.DType.IsFloat():
				return 3 * read
			case paces[v] == ir.Recurrent:
				return 2 * read // it must be written too
			case ir.IsLight(v.Node.Op):
				return 2*read + 1
			default:
				return read // it is in memory anyway
			}
		},
		Recomputes: func(n *ir.Node) bool {
			if _, isInput := n.Op.(ir.Input); isInput {
				return paces[n.Out[0]] == ir.Invariant
			}
			_, nested := n.Op.(ir.Nested)
			cheap := ir.IsLight(n.Op) || isOuterProduct(n) || paces[n.Out[0]] == ir.Invariant
			return frugal || nested || n.HasReserve() || isExtreme(n.Op) || cheap
		},
	}
	return slices.DeleteFunc(prices.Cheapest(needed), func(v *ir.Value) bool { return !v.Present() || paces[v] == ir.Invariant })
}

func isOuterProduct(n *ir.Node) bool {
	op, ok := n.Op.(ir.MatMul)
	if !ok {
		return false
	}
	_, _, _, depth := op.Dims(n.In[0].Shape, n.In[1].Shape)
	return depth == 1
}

// isExtreme reports whether op takes maxima or minima. Their gradients find the source by
// equality, so they must be taken again from the very numbers that are compared.
func isExtreme(op ir.Op) bool {
	var fn ir.Fn
	switch op := op.(type) {
	case ir.Map:
		fn = op.Fn
	case ir.Reduce:
		fn = op.Fn
	}
	return fn == ir.Max || fn == ir.Min
}

func bytesOf(values []*ir.Value) (total int) {
	for _, v := range values {
		total += v.Bytes()
	}
	return total
}

// A state that is much larger than what a step reads and yields, as a selective state
// space's is, is saved only at the start of each chunk of steps.
const (
	expansion        = 4
	minChunksInSteps = 3
)

// ChunkBytes is the size of a chunk's states, which fit a large cache. Tests lower it.
var ChunkBytes = 16 << 20

// chunkSteps returns the steps in a chunk, or 0 to save every step's state.
func chunkSteps(op ir.Scan) int {
	largest := func(values []*ir.Value) (bytes int) {
		for _, v := range values {
			bytes = max(bytes, v.Bytes())
		}
		return bytes
	}
	state := largest(op.Body.In[:op.Carried])
	passing := max(largest(op.Body.In[op.Carried:op.Shared()]), largest(op.Body.Out[op.Carried:]))
	if op.Chunked || state == 0 || state < expansion*passing || weighsItsState(op) {
		return 0
	}
	bytes := ChunkBytes
	if slices.ContainsFunc(op.Body.In[:op.Carried], func(v *ir.Value) bool { return v.Bytes() == state && isManyMatrices(v.Shape) }) {
		bytes *= matrixChunks
	}
	chunk := max(bytes/state, int(math.Sqrt(float64(op.Steps))))
	if op.Steps < minChunksInSteps*chunk {
		return 0
	}
	// Steps that are left over need kernels of their own.
	for even := chunk; 3*even >= 2*chunk; even-- {
		if op.Steps%even == 0 {
			return even
		}
	}
	return chunk
}

// The gradient of many small matrices, as of linear attention's heads, stores nothing of their size
// but the saved states, and gains little from a cache. So its chunks are this many times as large.
const matrixChunks = 5

func isManyMatrices(state ir.Shape) bool {
	const leastMatrices, longestSide, mostOblong = 32, 128, 4
	outer := len(state) - 2
	if outer < 1 {
		return false
	}
	long, short := slices.Max(state[outer:]), slices.Min(state[outer:])
	return state[:outer].Size() >= leastMatrices && long <= min(longestSide, mostOblong*short)
}

// weighsItsState reports whether a step applies weights to a state, which costs too much
// to do twice.
func weighsItsState(op ir.Scan) bool {
	paces := op.Paces(op.Body.Out...)
	return slices.ContainsFunc(ir.Sorted(op.Body.Out[:op.Carried]...), func(n *ir.Node) bool {
		_, isProduct := n.Op.(ir.Product)
		return isProduct && paces[n.Out[0]] == ir.Recurrent && min(paces[n.In[0]], paces[n.In[1]]) == ir.Invariant
	})
}

// inChunks returns a scan's results by a scan of scans.
func inChunks(op ir.Scan, in []*ir.Value, chunk int) []*ir.Value {
	states, sequences, shared := in[:op.Carried], in[op.Carried:op.Shared()], in[op.Shared():]
	whole := op.Steps / chunk * chunk
	stretches := []struct{ start, chunks, steps int }{{0, op.Steps / chunk, chunk}, {whole, 1, op.Steps - whole}}
	if op.Reverse {
		slices.Reverse(stretches)
	}
	parts := make([][]*ir.Value, len(op.Body.Out)-op.Carried)
	for _, s := range stretches {
		if s.steps == 0 {
			continue
		}
		var cut []*ir.Value
		for _, v := range sequences {
			cut = append(cut, v.Slice(0, s.start, s.chunks*s.steps).Reshape(slices.Concat([]int{s.chunks, s.steps}, v.Shape[1:])...))
		}
		out := ir.Apply(chunked(op, s.chunks, s.steps), slices.Concat(states, cut, shared)...)
		states = out[:op.Carried]
		for i, v := range out[op.Carried:] {
			parts[i] = append(parts[i], v.Reshape(v.Shape[1:].With(0, s.chunks*s.steps)...))
		}
	}
	results := slices.Clone(states)
	for _, p := range parts {
		if op.Reverse {
			slices.Reverse(p)
		}
		results = append(results, ir.Join(0, p...))
	}
	return results
}

// instead puts other results in the node's place, and differentiates those. In stands for the
// node's operands.
func (b backward) instead(in, results []*ir.Value) []*ir.Value {
	b.replace(results)
	wanted := b.wanted()
	return b.spread(wanted, over(ir.SortedAfter(in, results), results, b.dy, ir.Permute(in, wanted)))
}

// chunked returns a scan over chunks whose step is op over one chunk.
func chunked(op ir.Scan, chunks, steps int) ir.Scan {
	op.Chunked = true
	inner := op
	inner.Steps = steps
	types := ir.Types(op.Body.In)
	for i := op.Carried; i < op.Shared(); i++ {
		types[i] = inner.Sequence(types[i])
	}
	op.Steps = chunks
	op.Body = ir.Trace(types, func(in []*ir.Value) []*ir.Value { return ir.Apply(inner, in...) })
	return op
}

// replace makes the node's results come from others of the same types.
func (b backward) replace(results []*ir.Value) {
	count := len(results)
	types := ir.Types(slices.Concat(results, results, results))
	passOn := ir.Custom{Inputs: count, Backward: ir.Trace(types, func(in []*ir.Value) []*ir.Value { return in[2*count:] })}
	n := ir.Apply(passOn, slices.Concat(results, results)...)[0].Node
	n.Out = b.Out
	n.Site = b.Site
	for _, v := range b.Out {
		v.Node = n
	}
	ir.Stamp(b.Site, results...)
}
