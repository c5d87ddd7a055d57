package ir

import "slices"

// Joint is a kernel of one result that runs the loops beside it on its way, so that they need
// no pass over memory of their own. Before makes the operand at [Joint.Fed], and After goes through its
// result. Each is a [Fused] of one loop, or absent.
//
// The operands are those of Core, Before and After in turn, and so are the results. What one
// part takes from another is absent among the operands, and among the results unless it is kept.
type Joint struct {
	Core, Before, After Part
	// Feed is the result of Before that Core takes, and Drain the operand of After that Core yields.
	Feed, Drain int
	// KeepsFeed and KeepsDrain say that those two tensors are results too.
	KeepsFeed, KeepsDrain bool
}

// Fed returns the operand of Core that Before makes. For a filter's gradient that is the output's
// gradient, since the input was made long before.
func (op Joint) Fed() int {
	if _, ok := op.Core.Op.(ConvFilterGrad); ok {
		return 1
	}
	return 0
}

// Part is a call within a [Joint]. The zero value is absent.
type Part struct {
	Op      Kernel
	In, Out []Type
}

// Present reports whether p is a call.
func (p Part) Present() bool { return p.Op != nil }

// Loop returns that of a part that is a [Fused].
func (p Part) Loop() Loop { return p.Op.(Fused).Loops[0] }

// Places holds something for each operand and result of a [Part].
type Places[T any] struct{ In, Out []T }

// Divide deals what belongs to a joint's operands and results to its parts.
func Divide[T any](op Joint, in, out []T) (core, before, after Places[T]) {
	take := func(p Part) Places[T] {
		own := Places[T]{slices.Clone(in[:len(p.In)]), slices.Clone(out[:len(p.Out)])}
		in, out = in[len(p.In):], out[len(p.Out):]
		return own
	}
	core = take(op.Core)
	before = take(op.Before)
	return core, before, take(op.After)
}

// Unite is the reverse of [Divide]. It puts the zero value where the joint has no tensor.
func Unite[T any](op Joint, core, before, after Places[T]) (in, out []T) {
	var absent T
	in = slices.Concat(core.In, before.In, after.In)
	out = slices.Concat(core.Out, before.Out, after.Out)
	if op.Before.Present() {
		in[op.Fed()] = absent
		if !op.KeepsFeed {
			out[len(core.Out)+op.Feed] = absent
		}
	}
	if op.After.Present() {
		in[len(core.In)+len(before.In)+op.Drain] = absent
		if !op.KeepsDrain {
			out[0] = absent
		}
	}
	return in, out
}

// Types returns those of the operands and the results.
func (op Joint) Types() (in, out []Type) {
	of := func(p Part) Places[Type] { return Places[Type]{p.In, p.Out} }
	return Unite(op, of(op.Core), of(op.Before), of(op.After))
}

// Name implements [Op]. What the tuner is told of an op thus holds for its joints.
func (op Joint) Name() string { return op.Core.Op.Name() }

// Suffix ends the names of a joint's candidates, to tell them from those of its parts.
func (op Joint) Suffix() string {
	switch {
	case !op.Before.Present():
		return "+after"
	case !op.After.Present():
		return "+before"
	default:
		return "+both"
	}
}

// Infer implements [Op].
func (op Joint) Infer([]Type) ([]Type, error) {
	_, out := op.Types()
	return out, nil
}

// Narrowing implements [Narrower].
func (Joint) Narrowing([]Type, int) Narrowing { return StaysWide }

// Contested implements [Contested]. A joint's rival is its parts.
func (Joint) Contested() {}

// FitSpans implements [Sampler].
func (op Joint) FitSpans(_ []Type, spans []Span) {
	if core, ok := op.Core.Op.(Sampler); ok {
		core.FitSpans(op.Core.In, spans)
	}
}

// Jumps implements [Jumper].
func (op Joint) Jumps() bool {
	if !op.After.Present() {
		return false
	}
	body := op.After.Loop().Body
	follows := make([]bool, len(body)) // from the core's result
	for r, instr := range body {
		args := instr.Args[:instr.Fn.Arity()]
		follows[r] = instr.Fn == Load && instr.Access.Operand == op.Drain || slices.ContainsFunc(args, func(a int) bool { return follows[a] })
		if follows[r] && slices.Contains(jumping, instr.Fn) {
			return true
		}
	}
	return false
}

// Bucket implements [Bucketer].
func (op Joint) Bucket(in []Type) Kernel {
	for _, t := range in {
		roundUp(t.Shape)
	}
	core, operands := Bucket(op.Core.Op, op.Core.In)
	op.Core = Part{Op: core, In: operands}
	op.Before = op.Before.outline()
	op.After = op.After.outline()
	return op
}

// outline returns a loop's functions, without all that may follow from its extents.
func (p Part) outline() Part {
	if !p.Present() {
		return p
	}
	var outline Loop
	for _, instr := range p.Loop().Body {
		outline.Body = append(outline.Body, Instr{Fn: instr.Fn, DType: instr.DType, Args: instr.Args})
	}
	for _, s := range p.Loop().Stores {
		outline.Stores = append(outline.Stores, Store{Register: s.Register, Reduce: s.Reduce})
	}
	return Part{Op: Fused{Loops: []Loop{outline}}}
}

func (Joint) kernel() {}
