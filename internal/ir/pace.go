package ir

// Pace says how a value in a scan's body changes from step to step.
type Pace uint8

// The paces, each faster than the one before.
const (
	// Invariant values are the same at every step.
	Invariant Pace = iota
	// Sequential values follow from the sequences, so all steps' are known beforehand.
	Sequential
	// Recurrent values depend on a state.
	Recurrent
)

// Paces returns the pace of each value that roots depend on, which lie in the scan's
// body or are computed from it.
func (op Scan) Paces(roots ...*Value) map[*Value]Pace {
	paces := map[*Value]Pace{}
	for i, v := range op.Body.In[:op.Shared()] {
		paces[v] = Sequential
		if i < op.Carried {
			paces[v] = Recurrent
		}
	}
	for _, n := range SortedAfter(op.Body.In, roots) {
		pace := Invariant
		for _, v := range n.In {
			pace = max(pace, paces[v])
		}
		for _, v := range n.Out {
			paces[v] = pace
		}
	}
	return paces
}

// IsMovement reports whether op only rearranges one operand's elements.
func IsMovement(op Op) bool {
	switch op.(type) {
	case Reshape, Transpose, Broadcast, Slice:
		return true
	}
	return false
}

// IsLight reports whether op makes each element of its result from one element of each
// operand, so that it costs next to nothing within another loop.
func IsLight(op Op) bool {
	switch op.(type) {
	case Map, Concat, Identity, Scalar, Iota, Custom:
		return true
	}
	return IsMovement(op)
}
