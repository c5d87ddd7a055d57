package cuda

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/ir"
)

// attention is a task of ir.Attention, perhaps with its gradient.
type attention struct {
	ir.Attending
	ir.AttentionDims
	in    []ir.Type // of the forward call
	dtype ir.DType
	// saves says that there is a reserve, and gradient that the task has the call which reads it.
	saves, gradient, ofBias bool
}

func attentionOf(task driver.Task) attention {
	var a attention
	for _, call := range task {
		switch op := call.Op.(type) {
		case ir.Attention:
			a.Attending = op.Attending
			a.saves = op.Train
		case ir.AttentionGrad:
			a.Attending = op.Attending
			a.saves = true
			a.gradient = true
			a.ofBias = op.OfBias
		}
	}
	a.in = task[0].In[:ir.AttentionOperands]
	a.AttentionDims = a.Dims(a.in)
	a.dtype = a.in[ir.AttentionQuery].DType
	return a
}

func (a attention) has(operand int) bool { return a.in[operand].Present() }

// allQueries returns the number of queries in all rows and heads.
func (a attention) allQueries() int { return a.Batch * a.Heads * a.Queries }

// piece returns how many elements of any vector can be read at once.
func (a attention) piece() int {
	multiples := a.Width | a.ValueWidth
	for operand := ir.AttentionQuery; operand <= ir.AttentionValue; operand++ {
		s := a.strides(operand)
		multiples |= a.Place(a.in, operand).Offset | s.row | s.head | s.step
	}
	return csource.VectorWidth(a.dtype, multiples)
}

// attentionStrides is Strides in call.cuh.
type attentionStrides struct{ row, head, step int }

// strides says where an operand's vectors, or its rows of scores, lie.
func (a attention) strides(operand int) attentionStrides {
	if !a.has(operand) {
		return attentionStrides{}
	}
	if operand > ir.AttentionValue {
		s := a.in[operand].Shape.BroadcastStrides()
		return attentionStrides{row: s[0], head: s[1], step: s[2]}
	}
	s := a.Place(a.in, operand).Strides
	return attentionStrides{row: s[0], step: s[1], head: s[2]}
}

// attentionArgument is Call in call.cuh.
type attentionArgument struct {
	query, key, value, bias, mask, lengths, stream, counters cu.Ptr
	inQuery, inKey, inValue, inBias, inMask                  attentionStrides
	batch, queries, keys, heads, group                       int32
	leastKept                                                uint32
	scale, fill, keptScale                                   float32
}

func (a attention) argument(m operands) attentionArgument {
	start := func(operand int) cu.Ptr { return m.in[operand].Add(a.Place(a.in, operand).Offset * a.dtype.Size()) }
	c := attentionArgument{
		query:     start(ir.AttentionQuery),
		key:       start(ir.AttentionKey),
		value:     start(ir.AttentionValue),
		bias:      m.in[ir.AttentionBias],
		mask:      m.in[ir.AttentionMask],
		lengths:   m.in[ir.AttentionLengths],
		stream:    m.in[ir.AttentionStream],
		counters:  m.in[ir.AttentionCounters],
		inQuery:   a.strides(ir.AttentionQuery),
		inKey:     a.strides(ir.AttentionKey),
		inValue:   a.strides(ir.AttentionValue),
		inBias:    a.strides(ir.AttentionBias),
		inMask:    a.strides(ir.AttentionMask),
		batch:     int32(a.Batch),
		queries:   int32(a.Queries),
		keys:      int32(a.Keys),
		heads:     int32(a.Heads),
		group:     int32(a.Heads / a.KeyHeads),
		scale:     float32(a.Scale),
		fill:      float32(a.Hidden()),
		keptScale: 1,
	}
	if a.has(ir.AttentionStream) {
		c.leastKept, c.keptScale = keeping(a.Dropout)
	}
	return c
}

// keeping returns the least random bits whose uniform number dropout keeps, and the scale of what it keeps.
func keeping(rate float64) (least uint32, scale float32) {
	const uniformBits = 24
	steps := math.Ceil(float64(float32(rate)) * (1 << uniformBits))
	if steps >= 1<<uniformBits {
		return 0, 0
	}
	return uint32(steps) << (32 - uniformBits), float32(1 / (1 - rate))
}

// defines returns the macros of call.cuh.
func (a attention) defines() map[string]any {
	bias := a.dtype
	if a.has(ir.AttentionBias) {
		bias = a.in[ir.AttentionBias].DType
	}
	dense := ir.TypeOf(a.dtype, a.allQueries(), max(a.Width, a.ValueWidth))
	return map[string]any{
		"T":           a.dtype,
		"BIAS":        bias,
		"I":           csource.IndexerFor(append(slices.Clone(a.in), dense)...).I,
		"WIDTH":       a.Width,
		"VALUE_WIDTH": a.ValueWidth,
		"BIASED":      a.has(ir.AttentionBias),
		"MASKED":      a.has(ir.AttentionMask),
		"BIAS_VARIES": a.strides(ir.AttentionBias).step != 0,
		"MASK_VARIES": a.strides(ir.AttentionMask).step != 0,
		"DROPS":       a.has(ir.AttentionStream),
		"CAUSAL":      a.Causal,
		"BARE":        a.Bare,
		"GUARDS":      a.Guards(a.in),
		"UNSCALED":    float32(a.Scale) > 0 && !a.has(ir.AttentionBias) && !a.has(ir.AttentionMask),
	}
}
