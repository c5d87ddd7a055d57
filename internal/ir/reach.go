package ir

// Reach is a set of kinds of op. Each node knows which it depends on, itself included but
// not its bodies, so a pass over such ops is spared the rest of the graph.
type Reach uint8

// The kinds.
const (
	Inputs Reach = 1 << iota
	Randoms
	Products // [MatMul]
	BoundedOps
	NestedOps
	Subroutines
	Quantized // [IntConv] and [Dequantize]

	// Data is all that may differ from run to run, but for variables.
	Data = Inputs | Randoms
)

func reachOf(op Op) Reach {
	switch op.(type) {
	case Input:
		return Inputs
	case Random:
		return Randoms
	case MatMul:
		return Products
	case Subroutine:
		return Subroutines
	case IntConv, Dequantize:
		return Quantized
	case Nested:
		return NestedOps
	case Bounded:
		return BoundedOps
	}
	return 0
}

func reached(roots []*Value) (all Reach) {
	for _, v := range roots {
		if v != nil {
			all |= v.Node.reach
		}
	}
	return all
}

// Under reports whether any of roots depends on an op of the kinds. It does not walk the graph.
func (r Reach) Under(roots ...*Value) bool { return reached(roots)&r != 0 }

// Sorted is [Sorted] for the nodes that depend on an op of the kinds.
func (r Reach) Sorted(roots ...*Value) []*Node { return sorted(nil, roots, r) }
