package inspect

import (
	"iter"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// stepsPerMark is how far apart the states are that a loop keeps, to run again from.
const stepsPerMark = 32

// loop runs the body of a Scan, a While or an If one step at a time.
type loop struct {
	frame    *frame
	node     *ir.Node
	body     *plan
	operands []ir.Array
	carried  int
	scan     *ir.Scan // nil for the others
	goesOn   func(turn int, states []ir.Array) bool
}

func (f *frame) loop(n *ir.Node, op ir.Nested) *loop {
	l := &loop{frame: f, node: n, operands: f.values(n.In), carried: op.States()}
	body := op.Bodies()[0]
	switch op := op.(type) {
	case ir.Scan:
		l.scan = &op
		l.goesOn = func(turn int, _ []ir.Array) bool { return turn < op.Steps }
	case ir.While:
		l.goesOn = func(_ int, states []ir.Array) bool { return states[0].Int(0) != 0 }
	case ir.If:
		l.goesOn = func(turn int, _ []ir.Array) bool { return turn == 0 }
		if l.operands[0].Int(0) == 0 {
			body = op.Else
		}
	}
	l.body = f.bodyPlan(body)
	return l
}

// time returns the slice of its sequences that a scan takes at a turn.
func (l *loop) time(turn int) int {
	if l.scan.Reverse {
		return l.scan.Steps - 1 - turn
	}
	return turn
}

func (l *loop) isSliced(operand int) bool {
	return l.scan != nil && operand >= l.carried && operand < l.scan.Shared()
}

func (l *loop) inputs(turn int, states []ir.Array) []ir.Array {
	inputs := slices.Concat(states, l.operands[l.carried:])
	for i, a := range inputs {
		if l.isSliced(i) {
			t := ir.Type{DType: a.DType, Shape: a.Shape[1:]}
			inputs[i] = ir.Array{Type: t, Data: a.Data[l.time(turn)*t.Bytes():][:t.Bytes()]}
		}
	}
	return inputs
}

// stretch runs at most stepsPerMark steps, and returns the states before each and after all.
func (l *loop) stretch(first int, states []ir.Array) (before [][]ir.Array, after []ir.Array) {
	for turn := first; turn < first+stepsPerMark && l.goesOn(turn, states); turn++ {
		before = append(before, states)
		states = l.body.results(l.inputs(turn, states))[:l.carried]
	}
	return before, states
}

// backward yields each turn with its frame, from the last.
func (l *loop) backward() iter.Seq2[int, *frame] {
	return func(yield func(int, *frame) bool) {
		var marks [][]ir.Array
		for states := l.operands[:l.carried]; ; {
			marks = append(marks, states)
			var before [][]ir.Array
			if before, states = l.stretch((len(marks)-1)*stepsPerMark, states); len(before) < stepsPerMark {
				break
			}
		}
		for mark, states := range slices.Backward(marks) {
			before, _ := l.stretch(mark*stepsPerMark, states)
			for i, states := range slices.Backward(before) {
				turn := mark*stepsPerMark + i
				if !yield(turn, l.frameAt(turn, states)) {
					return
				}
			}
		}
	}
}

func (l *loop) frameAt(turn int, states []ir.Array) *frame {
	f := l.frame.enter(l.node, l.body, l.inputs(turn, states))
	if l.scan != nil {
		f.steps = append(slices.Clip(f.steps), l.time(turn))
	}
	return f
}
