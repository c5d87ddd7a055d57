package operator

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

var gatherOperators = []Operator{
	op("Gather", 1, 2, 2, gather).picking(),
	op("GatherElements", 11, 2, 2, gatherElements),
	op("GatherND", 11, 2, 2, gatherND),
	op("OneHot", 9, 3, 3, oneHot).exactTypes(),
	op("ReverseSequence", 10, 2, 2, reverseSequence),
}

// fromEnd counts negative indices from the end. One that is out of range stays
// as it is, for the message.
func fromEnd(indices *ir.Value, extent int) *ir.Value {
	indices = compose.Indices(indices)
	wrapped := compose.Shift(indices, float64(extent))
	return ir.Select.Of(ir.And.Of(negative(indices), ir.Not.Of(negative(wrapped))), wrapped, indices)
}

// knownPlace resolves element i of constant indices.
func knownPlace(indices ir.Array, i, extent int) int {
	index := int(indices.Int(i))
	check(-extent <= index && index < extent, "index %d is out of range for an axis of %d", index, extent)
	return (index + extent) % extent
}

func gather(n *Node) Bound {
	axis := n.int("axis", 0)
	return single(func(c *Call) *ir.Value { return c.take(c.in[0], c.in[1], axis, "index") })
}

// take picks slices of x along an axis. What names an index that is out of range.
func (c *Call) take(x, indices *ir.Value, axis int, what string) *ir.Value {
	indices, axis = compose.Indices(indices), compose.Axis(axis, x.Rank())
	shape := slices.Concat(x.Shape[:axis], indices.Shape, x.Shape[axis+1:])
	if known, ok := c.Peek(indices); ok {
		places := make([]int, known.Shape.Size())
		for i := range places {
			places[i] = knownPlace(known, i, x.Shape[axis])
		}
		return compose.TakeAt(x, axis, places).Reshape(shape...)
	}
	if row := c.steppedRow(x, indices, axis); row != nil {
		return row.Reshape(shape...)
	}
	return compose.Take(x, fromEnd(indices, x.Shape[axis]), axis, what)
}

func gatherElements(n *Node) Bound {
	axis := n.int("axis", 0)
	return single(func(c *Call) *ir.Value {
		x, indices := c.in[0], c.in[1]
		axis := compose.Axis(axis, x.Rank())
		return compose.TakeAlong(compose.Corner(x, indices, axis), fromEnd(indices, x.Shape[axis]), axis, "index")
	})
}

// tupleLength checks indices whose last axis holds coordinates, of which there
// may be at most limit.
func tupleLength(indices *ir.Value, limit int) int {
	checkMinRank("the index", indices, 1)
	length := indices.Shape[indices.Rank()-1]
	check(length <= limit, "the indices have %d coordinates, but there are only %d axes", length, limit)
	return length
}

// rowsOf turns coordinates within extents into row-major positions, and
// anything out of range into -1.
func rowsOf(indices *ir.Value, extents ir.Shape) *ir.Value {
	last := indices.Rank() - 1
	rows, valid := ir.Zeros(ir.TypeOf(ir.Int64, indices.Shape[:last]...)), ir.Int(ir.Bool, 1)
	for i, extent := range extents {
		at := fromEnd(Row(indices, last, i), extent).Cast(ir.Int64)
		valid = ir.And.Of(valid, ir.And.Of(ir.Not.Of(negative(at)), ir.Less.Of(at, at.Like(float64(extent)))))
		rows = ir.Add.Of(times(rows, float64(extent)), at)
	}
	return ir.Select.Of(valid, rows, rows.Like(-1))
}

const flattenedIndex = "flattened index"

func gatherND(n *Node) Bound {
	shared := n.int("batch_dims", 0)
	return single(func(c *Call) *ir.Value {
		x, indices := c.in[0], c.in[1]
		check(0 <= shared && shared < min(x.Rank(), indices.Rank()) && x.Shape[:shared].Equal(indices.Shape[:shared]),
			"%v and %v do not share %d leading axes", x.Shape, indices.Shape, shared)
		end := shared + tupleLength(indices, x.Rank()-shared)
		rows, batch := rowsOf(indices, x.Shape[shared:end]), x.Shape[:shared].Size()
		picked := ir.Apply(ir.Gather{What: flattenedIndex},
			x.Reshape(batch, x.Shape[shared:end].Size(), x.Shape[end:].Size()), rows.Reshape(batch, rows.Shape[shared:].Size(), 1))[0]
		return picked.Reshape(slices.Concat(rows.Shape, x.Shape[end:])...)
	})
}

func oneHot(n *Node) Bound {
	axis := n.int("axis", -1)
	return single(func(c *Call) *ir.Value {
		depth, values := c.int(1, 0), c.in[2]
		checkShape("values", values, 2)
		hot := compose.OneHot(fromEnd(c.in[0].Cast(ir.Int64), depth), depth)
		return ir.Select.Of(compose.MoveAxis(hot, -1, axis), Row(values, 0, 1), Row(values, 0, 0))
	})
}

func reverseSequence(n *Node) Bound {
	batch, time := n.int("batch_axis", 1), n.int("time_axis", 0)
	if batch+time != 1 || batch*time != 0 {
		n.failf("batch_axis and time_axis are %d and %d, want 0 and 1 in some order", batch, time)
	}
	return single(func(c *Call) *ir.Value {
		x := c.in[0]
		checkMinRank("the input", x, 2)
		checkShape("sequence_lens", c.in[1], x.Shape[batch])
		x = compose.MoveAxis(x, time, 1) // so that whole rows are copied
		steps, lengths := compose.Positions(ir.Int64, x.Shape, 1), compose.Along(c.in[1].Cast(ir.Int64), 0, x.Rank())
		mirrored := ir.Sub.Of(compose.Shift(lengths, -1), steps)
		reversed := ir.Or.Of(ir.Less.Of(steps, lengths), negative(lengths)) // a negative length must fail the range check
		return compose.MoveAxis(compose.TakeAlong(x, ir.Select.Of(reversed, mirrored, steps), 1, "last step"), 1, time)
	})
}
