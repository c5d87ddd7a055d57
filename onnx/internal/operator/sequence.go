package operator

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

var sequenceOperators = []Operator{
	op("SequenceEmpty", 11, 0, 0, sequenceEmpty).exactTypes(),
	op("SequenceConstruct", 11, 1, many, plain(func(c *Call) *ir.Value { return Sequence(c.in...) })).exactTypes(),
	op("SequenceLength", 11, 1, 1, plainUnary(sequenceLength)).exactTypes(),
	op("SequenceAt", 11, 2, 2, plain(sequenceAt)).exactTypes().picking(),
	op("SequenceInsert", 11, 2, 3, plain(sequenceInsert)).exactTypes().picking(),
	op("SequenceErase", 11, 1, 2, plain(sequenceErase)).exactTypes().picking(),
	op("SplitToSequence", 11, 1, 2, splitToSequence).exactTypes(),
	op("ConcatFromSequence", 11, 1, 1, concatFromSequence).exactTypes(),
}

// sequenceOp holds tensors together while a graph is built. It never reaches
// the compiler.
type sequenceOp struct{}

func (sequenceOp) Name() string { return "Sequence" }

func (sequenceOp) Infer([]ir.Type) ([]ir.Type, error) { return []ir.Type{ir.TypeOf(ir.Opaque)}, nil }

// Sequence returns a list of tensors as one value.
func Sequence(items ...*ir.Value) *ir.Value {
	for _, item := range items {
		check(!IsSequence(item) && item.DType == items[0].DType, "a sequence holds tensors of one element type")
	}
	return ir.Apply(sequenceOp{}, items...)[0]
}

// IsSequence reports whether v came from [Sequence].
func IsSequence(v *ir.Value) bool { return v.DType == ir.Opaque }

// Items returns a sequence's tensors, which must not be changed.
func Items(v *ir.Value) []*ir.Value {
	check(IsSequence(v), "the input is %v, want a sequence", v.Type)
	return v.Node.In
}

func sequenceEmpty(n *Node) Bound {
	n.dtype("dtype", ir.Float32) // the first tensor to be inserted has it too
	return single(func(*Call) *ir.Value { return Sequence() })
}

func sequenceLength(s *ir.Value) *ir.Value { return ir.Int(ir.Int64, int64(len(Items(s)))) }

// position resolves a place among length items; last is the highest allowed.
func position(at, length, last int) int {
	check(-length <= at && at <= last, "position %d is out of range for a sequence of %d", at, length)
	if at < 0 {
		return at + length
	}
	return at
}

func sequenceAt(c *Call) *ir.Value {
	items := Items(c.in[0])
	return items[position(c.int(1, 0), len(items), len(items)-1)]
}

func sequenceInsert(c *Call) *ir.Value {
	items := slices.Clone(Items(c.in[0]))
	at := position(c.int(2, len(items)), len(items), len(items))
	return Sequence(slices.Insert(items, at, c.in[1])...)
}

func sequenceErase(c *Call) *ir.Value {
	items := slices.Clone(Items(c.in[0]))
	at := position(c.int(1, -1), len(items), len(items)-1)
	return Sequence(slices.Delete(items, at, at+1)...)
}

func splitToSequence(n *Node) Bound {
	axis, keep := n.int("axis", 0), n.flag("keepdims", true)
	return single(func(c *Call) *ir.Value {
		x, split := c.in[0], c.optional(1)
		axis := compose.Axis(axis, x.Rank())
		sizes := c.ints(1)
		if split == nil || split.Rank() == 0 {
			sizes = chunks(x.Shape[axis], c.int(1, 1))
		}
		parts := splitInto(x, axis, sizes)
		if split == nil && !keep {
			for i, part := range parts {
				parts[i] = compose.Squeeze(part, axis)
			}
		}
		return Sequence(parts...)
	})
}

func concatFromSequence(n *Node) Bound {
	axis, stacked := n.int(n.needs("axis"), 0), n.flag("new_axis", false)
	return unary(func(s *ir.Value) *ir.Value {
		items := Items(s)
		check(len(items) > 0, "the sequence is empty")
		if stacked {
			return compose.Stack(compose.Axis(axis, items[0].Rank()+1), items...)
		}
		return join(compose.Axis(axis, items[0].Rank()), items...)
	})
}
