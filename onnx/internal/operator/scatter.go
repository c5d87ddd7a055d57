package operator

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

var scatterOperators = []Operator{
	op("Scatter", 9, 3, 3, scatterElements),
	op("ScatterElements", 11, 3, 3, scatterElements),
	op("ScatterND", 11, 3, 3, scatterND),
}

func readCombination(n *Node) ir.Fn {
	return choose(n, "reduction", "none", map[string]ir.Fn{"none": 0, "add": ir.Add, "mul": ir.Mul, "max": ir.Max, "min": ir.Min})
}

func scatterElements(n *Node) Bound {
	axis, combine := n.int("axis", 0), readCombination(n)
	return single(func(c *Call) *ir.Value {
		x, indices, updates := c.in[0], c.in[1], c.in[2]
		axis := compose.Axis(axis, x.Rank())
		return compose.ScatterAlong(x, fromEnd(indices, x.Shape[axis]), updates, axis, combine)
	})
}

func scatterND(n *Node) Bound {
	combine := readCombination(n)
	return single(func(c *Call) *ir.Value {
		x, indices, updates := c.in[0], compose.Indices(c.in[1]), c.in[2]
		length := tupleLength(indices, x.Rank())
		extents, rest, tuples := x.Shape[:length], x.Shape[length:], indices.Shape[:indices.Rank()-1]
		checkShape("updates", updates, slices.Concat(tuples, rest)...)
		check(updates.DType == x.DType, "the updates are %v, want %v", updates.DType, x.DType)
		if known, ok := c.Peek(indices); ok && combine == 0 {
			if origin, size, ok := boxOf(known, extents); ok {
				return compose.Replaced(x, updates.Reshape(slices.Concat(size, rest)...), origin)
			}
		}
		return ir.Apply(ir.Scatter{N: extents.Size(), Combine: combine, What: flattenedIndex},
			updates.Reshape(1, tuples.Size(), rest.Size()),
			rowsOf(indices, extents).Reshape(1, tuples.Size(), 1),
			x.Reshape(1, extents.Size(), rest.Size()))[0].Reshape(x.Shape...)
	})
}

// boxOf recognises coordinates that list a box in row-major order, which is how
// exporters spell an assignment to a slice.
func boxOf(indices ir.Array, extents ir.Shape) (origin []int, size ir.Shape, ok bool) {
	length, total := len(extents), indices.Shape.Size()
	if total == 0 {
		return nil, nil, false
	}
	for axis, extent := range extents {
		origin = append(origin, knownPlace(indices, axis, extent))
		size = append(size, max(knownPlace(indices, total-length+axis, extent)-origin[axis]+1, 0))
	}
	if size.Size()*length != total {
		return nil, nil, false
	}
	for axis, stride := range size.Strides() {
		for tuple := range size.Size() {
			if knownPlace(indices, tuple*length+axis, extents[axis]) != origin[axis]+tuple/stride%size[axis] {
				return nil, nil, false
			}
		}
	}
	return origin, size, true
}
