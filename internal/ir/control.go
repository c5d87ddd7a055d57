package ir

import (
	"fmt"
	"slices"
)

// Nested is an op that runs bodies: [Scan], [While] or [If]. A body has an input
// for each of the op's operands, in order, and reads no source but constants.
type Nested interface {
	Op
	Bodies() []*Body
	// WithBodies returns the op with other bodies. They may have further inputs
	// after the old ones, which become further shared operands.
	WithBodies(bodies []*Body) Nested
	// States returns how many of the first operands change from one run of a body
	// to the next. As many of the first results are their last values.
	States() int
	// Shared returns the first of the operands that a body always sees unchanged.
	Shared() int
	// WithOperands returns the op with other values for States and Shared, for bodies
	// that have gained or lost inputs. An If ignores them.
	WithOperands(states, shared int) Nested
}

// Scan applies Body once for each of Steps steps. Its operands are the first
// Carried states, then Sliced sequences [Steps, …], then values that every step
// shares. The body takes the same, with one slice of each sequence, and yields
// the next states and then any outputs. Scan yields the last states, and then
// each output as a sequence.
type Scan struct {
	Body            *Body
	Carried, Sliced int
	Steps           int
	Reverse         bool // the last slice comes first
	// Stops ends the scan before a step whose first state, a Bool scalar, is false, and leaves
	// the remaining outputs unwritten. Only the compiler makes such a scan.
	Stops bool

	// The rest are the compiler's notes, which change no result.
	Chunked bool   // it is one level of a scan that saves only some steps' states
	Trimmed bool   // all that can leave the loop has
	Unfused string // why it is no [FusedScan]
}

// Name implements [Op].
func (Scan) Name() string { return "Scan" }

// Bodies implements [Nested].
func (op Scan) Bodies() []*Body { return []*Body{op.Body} }

// WithBodies implements [Nested].
func (op Scan) WithBodies(bodies []*Body) Nested {
	op.Body = bodies[0]
	return op
}

// States implements [Nested].
func (op Scan) States() int { return op.Carried }

// WithOperands implements [Nested].
func (op Scan) WithOperands(states, shared int) Nested {
	op.Carried = states
	op.Sliced = shared - states
	return op
}

// Shared implements [Nested].
func (op Scan) Shared() int { return op.Carried + op.Sliced }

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
		drawn = append(drawn, Apply(Input{Type: n.Out[0].Type})[0])
		shapes = append(shapes, op.Sequence(n.Out[0].Type).Shape)
		return drawn[len(drawn)-1:]
	})
	in := slices.Insert(slices.Clone(op.Body.In), op.Carried+sequences, drawn...)
	op.Sliced = sequences + len(drawn)
	op.Body = Trace(Types(in), func(operands []*Value) []*Value { return (&Body{in, out}).Inline(operands...) })
	return shapes
}

// While applies Body for as long as its first state, a Bool scalar, is true. Its
// operands are the first Carried states and then values that every step shares.
// The body takes the same and yields the next states. While yields the last ones.
type While struct {
	Body    *Body
	Carried int
}

// Name implements [Op].
func (While) Name() string { return "While" }

// Bodies implements [Nested].
func (op While) Bodies() []*Body { return []*Body{op.Body} }

// WithBodies implements [Nested].
func (op While) WithBodies(bodies []*Body) Nested {
	op.Body = bodies[0]
	return op
}

// States implements [Nested].
func (op While) States() int { return op.Carried }

// WithOperands implements [Nested].
func (op While) WithOperands(states, _ int) Nested {
	op.Carried = states
	return op
}

// Shared implements [Nested].
func (op While) Shared() int { return op.Carried }

// Infer implements [Op].
func (op While) Infer(in []Type) ([]Type, error) {
	if err := checkConditional(op.Body, in); err != nil {
		return nil, err
	}
	if len(op.Body.Out) != op.Carried {
		return nil, fmt.Errorf("a step returns %d values for %d states", len(op.Body.Out), op.Carried)
	}
	out := Types(op.Body.Out)
	for i, t := range out {
		if err := expect(fmt.Sprintf("state %d after a step", i), t, in[i]); err != nil {
			return nil, err
		}
	}
	return out, nil
}

// If yields the results of Then if its first operand, a Bool scalar, is true, and
// else those of Else. Both take all the operands, and only one runs.
type If struct{ Then, Else *Body }

// Name implements [Op].
func (If) Name() string { return "If" }

// Bodies implements [Nested].
func (op If) Bodies() []*Body { return []*Body{op.Then, op.Else} }

// WithBodies implements [Nested].
func (If) WithBodies(bodies []*Body) Nested { return If{Then: bodies[0], Else: bodies[1]} }

// States implements [Nested].
func (If) States() int { return 0 }

// WithOperands implements [Nested].
func (op If) WithOperands(_, _ int) Nested { return op }

// Shared implements [Nested].
func (If) Shared() int { return 0 }

// Infer implements [Op].
func (op If) Infer(in []Type) ([]Type, error) {
	if err := first(checkConditional(op.Then, in), checkConditional(op.Else, in)); err != nil {
		return nil, err
	}
	out := Types(op.Then.Out)
	if other := Types(op.Else.Out); !slices.EqualFunc(out, other, Type.Equal) {
		return nil, fmt.Errorf("one branch yields %v and the other %v", out, other)
	}
	return out, nil
}

// checkConditional checks that a body takes the operands, of which the first is a
// condition.
func checkConditional(body *Body, in []Type) error {
	count := max(len(body.In), 1)
	if err := arity(in, count, count); err != nil {
		return err
	}
	err := expect("the condition", in[0], TypeOf(Bool))
	for i, t := range Types(body.In) {
		err = first(err, expect(fmt.Sprint("operand ", i), in[i], t))
	}
	return err
}
