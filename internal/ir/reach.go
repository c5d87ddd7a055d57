package ir

// reach is a set of kinds of op that a node depends on, itself included. A pass
// over such ops is spared the walk of a graph that has none.
type reach uint8

const (
	aNested reach = 1 << iota
	aRandom
	aBounded
	aSubroutine
	anInput
)

func reachOf(op Op) reach {
	switch op.(type) {
	case Nested:
		return aNested
	case Random:
		return aRandom
	case Bounded:
		return aBounded
	case Input:
		return anInput
	case Subroutine:
		return aSubroutine
	}
	return 0
}

func reached(roots []*Value) (all reach) {
	for _, v := range roots {
		if v != nil {
			all |= v.Node.reach
		}
	}
	return all
}

// ReachesNested reports whether roots depend on a [Nested] op. It does not walk the graph.
func ReachesNested(roots []*Value) bool { return reached(roots)&aNested != 0 }

// MayReachRandom is false if roots depend on no [Random], even in a body. It does not walk the graph.
func MayReachRandom(roots []*Value) bool { return reached(roots)&(aRandom|aNested) != 0 }

// Varies reports whether v depends on an [Input] or a [Random]. It does not walk the graph.
func (v *Value) Varies() bool { return v.Node.reach&(anInput|aRandom) != 0 }
