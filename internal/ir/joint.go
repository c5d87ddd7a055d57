package ir

import "slices"

// Joint is a kernel of one result that does the work beside it on its way, so that this needs
// no pass over memory of its own. Before makes the operand at [Joint.Fed], and After goes through the
// result. Each is a [Fused] of one loop, or absent. Twin is another kernel that takes that operand, or absent.
//
// The operands are those of Core, Before, After and Twin in turn, and so are the results. What one
// part takes from another is absent among the operands, and among the results unless it is kept.
type Joint struct {
	Core, Before, After, Twin Part
	// Feed is the result of Before that Core takes, and Drain the operand of After that Core yields.
	Feed, Drain int
	// KeepsFeed and KeepsDrain say that those two tensors are results too.
	KeepsFeed, KeepsDrain bool
	// Shared is the operand of Twin that Core takes too.
	Shared int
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

// Division holds the places of each part of a [Joint].
type Division[T any] struct{ Core, Before, After, Twin Places[T] }

// Divide deals what belongs to a joint's operands and results to its parts.
func Divide[T any](op Joint, in, out []T) Division[T] {
	take := func(p Part) Places[T] {
		own := Places[T]{slices.Clone(in[:len(p.In)]), slices.Clone(out[:len(p.Out)])}
		in, out = in[len(p.In):], out[len(p.Out):]
		return own
	}
	return Division[T]{take(op.Core), take(op.Before), take(op.After), take(op.Twin)}
}

// Unite is the reverse of [Divide]. It puts the zero value where the joint has no tensor.
func (d Division[T]) Unite(op Joint) (in, out []T) {
	var absent T
	in = slices.Concat(d.Core.In, d.Before.In, d.After.In, d.Twin.In)
	out = slices.Concat(d.Core.Out, d.Before.Out, d.After.Out, d.Twin.Out)
	if op.Before.Present() {
		in[op.Fed()] = absent
		if !op.KeepsFeed {
			out[len(d.Core.Out)+op.Feed] = absent
		}
	}
	if op.After.Present() {
		in[len(d.Core.In)+len(d.Before.In)+op.Drain] = absent
		if !op.KeepsDrain {
			out[0] = absent
		}
	}
	if op.Twin.Present() {
		in[len(in)-len(d.Twin.In)+op.Shared] = absent
	}
	return in, out
}

// Types returns those of the operands and the results.
func (op Joint) Types() (in, out []Type) {
	of := func(p Part) Places[Type] { return Places[Type]{p.In, p.Out} }
	return Division[Type]{of(op.Core), of(op.Before), of(op.After), of(op.Twin)}.Unite(op)
}

// Name implements [Op]. What the tuner is told of an op thus holds for its joints.
func (op Joint) Name() string { return op.Core.Op.Name() }

// Suffix ends the names of a joint's candidates, to tell them from those of its parts.
func (op Joint) Suffix() (suffix string) {
	switch {
	case op.Before.Present() && op.After.Present():
		suffix = "+both"
	case op.Before.Present():
		suffix = "+before"
	case op.After.Present():
		suffix = "+after"
	}
	if op.Twin.Present() {
		suffix += "+twin"
	}
	return suffix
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
	if twin, ok := op.Twin.Op.(Sampler); ok {
		own := spans[len(spans)-len(op.Twin.In):]
		twin.FitSpans(op.Twin.In, own)
		own[0] = own[op.Shared] // which is the core's, so the other factor must shrink for it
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
	op.Core = op.Core.bucket()
	op.Twin = op.Twin.bucket()
	op.Before = op.Before.outline()
	op.After = op.After.outline()
	return op
}

// bucket returns a kernel as the tuner tells it from others.
func (p Part) bucket() Part {
	if !p.Present() {
		return p
	}
	op, in := Bucket(p.Op, p.In)
	return Part{Op: op, In: in}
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
