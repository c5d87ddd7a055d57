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
type sequenceOp struct {
	// stacked says that the items are the rows of the only operand, so that their
	// number costs nothing.
	stacked bool
}

func (sequenceOp) Name() string { return "Sequence" }

func (sequenceOp) Infer([]ir.Type) ([]ir.Type, error) { return []ir.Type{ir.TypeOf(ir.Opaque)}, nil }

func rowsAsSequence(rows *ir.Value) *ir.Value { return ir.Apply(sequenceOp{stacked: true}, rows)[0] }

// givenRows returns what [rowsAsSequence] made s of, or nil.
func givenRows(s *ir.Value) *ir.Value {
	if op, _ := s.Node.Op.(sequenceOp); op.stacked {
		return s.Node.In[0]
	}
	return nil
}

// asRows returns a sequence's items as one tensor, or nil unless it has some and
// they are alike.
func asRows(s *ir.Value) *ir.Value {
	if rows := givenRows(s); rows != nil {
		return rows
	}
	items := Items(s)
	if len(items) == 0 || slices.ContainsFunc(items, func(v *ir.Value) bool { return !v.Equal(items[0].Type) }) {
		return nil
	}
	return compose.Stack(0, items...)
}

// Extended returns a sequence followed by the rows of a tensor.
func Extended(s, rows *ir.Value) *ir.Value {
	if length(s) == 0 {
		return rowsAsSequence(rows)
	}
	if first := asRows(s); first != nil && first.DType == rows.DType && first.Shape[1:].Equal(rows.Shape[1:]) {
		return rowsAsSequence(ir.Join(0, first, rows))
	}
	return Sequence(slices.Concat(Items(s), Items(rowsAsSequence(rows)))...)
}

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
	rows := givenRows(v)
	if rows == nil {
		return v.Node.In
	}
	compose.CheckTable("the number of items", rows.Shape[0])
	items := make([]*ir.Value, rows.Shape[0])
	for i := range items {
		items[i] = Row(rows, 0, i)
	}
	return items
}

func length(s *ir.Value) int {
	if rows := givenRows(s); rows != nil {
		return rows.Shape[0]
	}
	return len(Items(s))
}

func sequenceEmpty(n *Node) Bound {
	n.dtype("dtype", ir.Float32) // the first tensor to be inserted has it too
	return single(func(*Call) *ir.Value { return Sequence() })
}

func sequenceLength(s *ir.Value) *ir.Value { return ir.Int(ir.Int64, int64(length(s))) }

// position resolves a place among length items; last is the highest allowed.
func position(at, length, last int) int {
	check(-length <= at && at <= last, "position %d is out of range for a sequence of %d", at, length)
	if at < 0 {
		return at + length
	}
	return at
}

func sequenceAt(c *Call) *ir.Value {
	s := c.in[0]
	if _, known := c.Peek(c.in[1]); !known {
		if rows := asRows(s); rows != nil {
			return c.take(rows, c.scalar(1), 0, "position")
		}
	}
	at := position(c.int(1, 0), length(s), length(s)-1)
	if rows := givenRows(s); rows != nil {
		return Row(rows, 0, at)
	}
	return Items(s)[at]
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
		if split != nil && split.Rank() > 0 {
			return Sequence(splitInto(x, axis, c.ints(1))...)
		}
		size := c.int(1, 1)
		switch {
		case size == 1 && !keep: // ONNX Runtime drops the axis even if the size is given, and PyTorch relies on it
			return rowsAsSequence(compose.MoveAxis(x, axis, 0))
		case size > 0 && x.Shape[axis]%size == 0:
			pieces := x.Reshape(slices.Insert(x.Shape.With(axis, size), axis, x.Shape[axis]/size)...)
			return rowsAsSequence(compose.MoveAxis(pieces, axis, 0))
		default:
			return Sequence(splitInto(x, axis, chunks(x.Shape[axis], size))...)
		}
	})
}

func concatFromSequence(n *Node) Bound {
	axis, stacked := n.int(n.needs("axis"), 0), n.flag("new_axis", false)
	return unary(func(s *ir.Value) *ir.Value {
		check(length(s) > 0, "the sequence is empty")
		rows := givenRows(s)
		switch {
		case rows == nil && stacked:
			return compose.Stack(compose.Axis(axis, Items(s)[0].Rank()+1), Items(s)...)
		case rows == nil:
			return concatenated(axis, Items(s))
		case stacked:
			return compose.MoveAxis(rows, 0, axis)
		default:
			item := rows.Shape[1:]
			at := compose.Axis(axis, len(item))
			return compose.MoveAxis(rows, 0, at).Reshape(item.With(at, rows.Shape[0]*item[at])...)
		}
	})
}
