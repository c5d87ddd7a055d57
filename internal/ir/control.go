package ir

import (
	"fmt"
	"slices"
)

// Custom gives a computation a gradient of the user's. Its operands are the
// computation's Inputs inputs and then its results, which it passes on.
type Custom struct {
	Inputs int
	// Backward takes the operands and then each result's gradient. It yields
	// each input's gradient, or nil for none.
	Backward *Body
}

// Name implements [Op].
func (Custom) Name() string { return "Custom" }

// Infer implements [Op].
func (op Custom) Infer(in []Type) ([]Type, error) {
	if len(op.Backward.Out) != op.Inputs {
		return nil, fmt.Errorf("the backward function returns %d gradients for %d inputs", len(op.Backward.Out), op.Inputs)
	}
	for i, t := range Types(op.Backward.Out) {
		if err := expect(fmt.Sprint("the gradient of input ", i), t, in[i]); err != nil {
			return nil, err
		}
	}
	return in[op.Inputs:], nil
}

// Scan applies Body once for each of Steps steps. Its operands are the first
// Carried states, then Sliced sequences [Steps, …], then values that every step
// shares. The body takes the same, with one slice of each sequence, and yields
// the next states and then any outputs. Scan yields the last states, and then
// each output as a sequence. The body reads no source but constants.
type Scan struct {
	Body            *Body
	Carried, Sliced int
	Steps           int
	Reverse         bool // the last slice comes first
}

// Name implements [Op].
func (Scan) Name() string { return "Scan" }

// Sequence returns the type that holds a t for each step.
func (op Scan) Sequence(t Type) Type { return Type{t.DType, slices.Concat([]int{op.Steps}, t.Shape)} }

// Infer implements [Op].
func (op Scan) Infer(in []Type) ([]Type, error) {
	err := arity(in, len(op.Body.In), len(op.Body.In))
	if err == nil && len(op.Body.Out) < op.Carried {
		err = fmt.Errorf("a step returns %d values for %d states", len(op.Body.Out), op.Carried)
	}
	if err != nil {
		return nil, err
	}
	for i, t := range Types(op.Body.In) {
		if i >= op.Carried && i < op.Carried+op.Sliced {
			t = op.Sequence(t)
		}
		err = first(err, expect(fmt.Sprint("operand ", i), in[i], t))
	}
	out := Types(op.Body.Out)
	for i, t := range out {
		if i < op.Carried {
			err = first(err, expect(fmt.Sprintf("state %d after a step", i), t, in[i]))
		} else {
			out[i] = op.Sequence(t)
		}
	}
	return out, err
}

// TakeRandom sets Sliced. The body's inputs begin with the states and as many
// sequences as given; each [Random] in it becomes a further sequence, and their
// shapes are returned.
func (op *Scan) TakeRandom(sequences int) (shapes []Shape) {
	var drawn []*Value
	out := Rewrite(op.Body.Out, func(n *Node, _ []*Value) []*Value {
		if _, ok := n.Op.(Random); !ok {
			return nil
		}
		drawn, shapes = append(drawn, Apply(Input{Type: n.Out[0].Type})[0]), append(shapes, op.Sequence(n.Out[0].Type).Shape)
		return drawn[len(drawn)-1:]
	})
	in := slices.Insert(slices.Clone(op.Body.In), op.Carried+sequences, drawn...)
	op.Sliced, op.Body = sequences+len(drawn), Trace(Types(in), func(operands []*Value) []*Value { return (&Body{in, out}).Inline(operands...) })
	return shapes
}
