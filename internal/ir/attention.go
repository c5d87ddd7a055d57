package ir

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// The operands of [Attention]. All but the query, the key and the value may be absent.
const (
	// AttentionStream is the Uint64 scalar that names dropout's stream, as in [UniformAt].
	// It comes first because streams are numbered as they are met, and dropout that is
	// written out meets its own before any of its operand's.
	AttentionStream = iota
	AttentionQuery  // [batch, queries, heads, width]
	AttentionKey    // [batch, keys, key heads, width]; each serves as many heads in a row
	AttentionValue  // [batch, keys, key heads, value width]
	// AttentionBias is added to the scaled scores, [batch, heads, queries, keys], and -Inf
	// hides a key. Its first three extents may be 1.
	AttentionBias
	AttentionMask     // Bool, shaped likewise; false hides a key
	AttentionLengths  // Int32 [batch]: the keys of each row; later ones count for nothing
	AttentionCounters // Uint32 [batch, heads, queries]: where in the stream each query's keys begin
	AttentionOperands // their number
)

// The operands of [AttentionGrad] that follow those of [Attention].
const (
	AttentionGradOutput = AttentionOperands + iota
	AttentionGradReserve
	AttentionGradDY
	attentionGradOperands
)

// Attending is what [Attention] and its gradient share.
//
// A hidden key has no effect on a query, whatever it and its value hold, and a query that
// sees no key yields zeros. One that sees a key or a value that is not finite may yield NaN
// throughout its head.
type Attending struct {
	Scale  float64
	Causal bool // query i sees no key after key i
	// Dropout is the rate at which weights are dropped, if there is a stream.
	Dropout float64

	// Bare asks for the results of attention that is written out: the mask only replaces
	// scores by Fill, zero times NaN is NaN, and so is a softmax of nothing but -Inf.
	Bare bool
	Fill float64

	// Places is for the query, the key and the value. Only lowering sets it.
	Places [AttentionValue + 1]Place
}

// AttentionDims holds the extents of a call.
type AttentionDims struct {
	Batch, Queries, Keys int
	Heads, KeyHeads      int
	Width, ValueWidth    int
}

// Scores returns the shape of the matrices that no kernel needs to store.
func (d AttentionDims) Scores() Shape { return Shape{d.Batch, d.Heads, d.Queries, d.Keys} }

// Place returns where the query, the key or the value lies in its operand.
func (a Attending) Place(in []Type, operand int) Place {
	if place := a.Places[operand]; place.Shape != nil {
		return place
	}
	shape := in[operand].Shape
	return Place{Shape: shape, Strides: shape.Strides()}
}

// Dims returns the extents of a call on valid operands.
func (a Attending) Dims(in []Type) AttentionDims {
	query, value := a.Place(in, AttentionQuery).Shape, a.Place(in, AttentionValue).Shape
	return AttentionDims{
		Batch: query[0], Queries: query[1], Keys: value[1],
		Heads: query[2], KeyHeads: value[2],
		Width: query[3], ValueWidth: value[3],
	}
}

// Hidden returns the score that the mask puts in place of a key's.
func (a Attending) Hidden() float64 {
	if a.Bare {
		return a.Fill
	}
	return math.Inf(-1)
}

// Guards reports whether keys within the lengths may be hidden, and must then not leak.
func (a Attending) Guards(in []Type) bool {
	return !a.Bare && (a.Causal || in[AttentionBias].Present() || in[AttentionMask].Present())
}

// tensor returns the type of the query, the key or the value, wherever it lies.
func (a Attending) tensor(in []Type, operand int) Type {
	return Type{in[operand].DType, a.Place(in, operand).Shape}
}

// infer checks the forward op's operands, and returns the type of its output.
func (a Attending) infer(in []Type) (Type, error) {
	query, key, value := a.tensor(in, AttentionQuery), a.tensor(in, AttentionKey), a.tensor(in, AttentionValue)
	err := first(expectFloat("the query", query, 4), expectFloat("the key", key, 4), expectFloat("the value", value, 4))
	if err != nil {
		return Type{}, err
	}
	d := a.Dims(in)
	switch {
	case key.DType != query.DType || value.DType != query.DType:
		err = errors.New("the query, the key and the value differ in element type; cast them")
	case !key.Shape[:3].Equal(value.Shape[:3]):
		err = errors.New("the key and the value differ in more than their widths")
	case key.Shape[0] != d.Batch:
		err = fmt.Errorf("the query has a batch of %d, and the key of %d", d.Batch, key.Shape[0])
	case key.Shape[3] != d.Width || d.Width == 0:
		err = fmt.Errorf("the query and the key are %d and %d wide, want the same and at least 1", d.Width, key.Shape[3])
	case d.KeyHeads == 0 || d.Heads%d.KeyHeads != 0:
		err = fmt.Errorf("the query's %d heads do not share the key's %d evenly", d.Heads, d.KeyHeads)
	case in[AttentionStream].Present() != in[AttentionCounters].Present():
		err = errors.New("a stream and its counters go together")
	case in[AttentionBias].Present() && in[AttentionBias].DType.Compute() != query.DType.Compute():
		err = fmt.Errorf("the bias is %v, want %v", in[AttentionBias].DType, query.DType)
	case in[AttentionMask].Present() && in[AttentionMask].DType != Bool:
		err = fmt.Errorf("the mask is %v, want bool", in[AttentionMask].DType)
	case a.Bare && a.Causal:
		err = errors.New("bare attention takes its causality as a mask")
	}
	return TypeOf(query.DType, d.Batch, d.Queries, d.Heads, d.ValueWidth), first(
		err,
		expectScores("the bias", in[AttentionBias], d.Scores()),
		expectScores("the mask", in[AttentionMask], d.Scores()),
		expect("the lengths", in[AttentionLengths], TypeOf(Int32, d.Batch)),
		expect("the stream", in[AttentionStream], TypeOf(Uint64)),
		expect("the counters", in[AttentionCounters], Type{Uint32, d.Scores()[:3]}))
}

func expectScores(what string, t Type, scores Shape) error {
	if !t.Present() {
		return nil
	}
	shape, err := BroadcastShapes(t.Shape, scores)
	if err != nil || !shape.Equal(scores) || t.Rank() != len(scores) || t.Shape[3] != scores[3] {
		return fmt.Errorf("%s has shape %v, which does not fit the scores' %v", what, t.Shape, scores)
	}
	return nil
}

// Attention yields softmax(Scale·query·keyᵀ + bias)·value for each head, as [batch, queries,
// heads, value width]. Under Train it also yields a reserve, which holds each query's
// log-sum-exp.
type Attention struct {
	Attending
	Train bool
}

// Name implements [Op].
func (Attention) Name() string { return "Attention" }

// Infer implements [Op].
func (op Attention) Infer(in []Type) ([]Type, error) {
	if err := arity(in, 0, AttentionOperands); err != nil {
		return nil, err
	}
	output, err := op.infer(in)
	if op.Train {
		return []Type{output, {DType: Opaque}}, err
	}
	return []Type{output}, err
}

// AttentionGrad yields the gradients of the query, the key, the value and, under OfBias,
// the bias. They are dense, wherever those lie.
type AttentionGrad struct {
	Attending
	OfBias bool
}

// Name implements [Op].
func (AttentionGrad) Name() string { return "AttentionGrad" }

// Infer implements [Op].
func (op AttentionGrad) Infer(in []Type) ([]Type, error) {
	if err := arity(in, 0, attentionGradOperands); err != nil {
		return nil, err
	}
	output, err := op.infer(in)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(in[AttentionOperands:], func(t Type) bool { return !t.Present() }) {
		return nil, errors.New("the output, the reserve or the output's gradient is missing")
	}
	out := make([]Type, AttentionOperands)
	for operand := AttentionQuery; operand <= AttentionValue; operand++ {
		out[operand] = op.tensor(in, operand)
	}
	if op.OfBias {
		out[AttentionBias] = in[AttentionBias]
	}
	return out, first(
		expect("the output", in[AttentionGradOutput], output),
		expect("the reserve", in[AttentionGradReserve], Type{DType: Opaque}),
		expect("the output's gradient", in[AttentionGradDY], output))
}
