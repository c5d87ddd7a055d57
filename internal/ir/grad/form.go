package grad

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/decompose"
)

// Form is an op's composed form on some operands, ready to be differentiated.
type Form struct {
	in []*ir.Value // stand-ins for the operands, none of which depends on another
	// Out holds the op's results, with nil for a reserve.
	Out []*ir.Value
}

// FormOf returns the composed form of op on in, or nil if it has none. That of an
// [ir.Adjoint] is the gradient of its forward op's.
func FormOf(op ir.Op, in []*ir.Value) *Form {
	f := &Form{in: make([]*ir.Value, len(in))}
	for i, v := range in {
		if v != nil {
			f.in[i] = ir.Apply(ir.Identity{}, v)[0]
		}
	}
	adjoint, isAdjoint := op.(ir.Adjoint)
	if !isAdjoint {
		f.Out = decompose.Form(op, f.in)
	} else if forward := FormOf(adjoint.Forward(), f.in[:adjoint.Wiring().Shared]); forward != nil {
		f.Out = forward.Adjoint(adjoint, f.in)
	}
	if f.Out == nil {
		return nil
	}
	return f
}

// Adjoint returns the results of op on in, where f is the form of its forward op. It
// does not read the operands that the forward op saves.
func (f *Form) Adjoint(op ir.Adjoint, in []*ir.Value) []*ir.Value {
	wiring := op.Wiring()
	types := ir.Types(in)
	saved := ir.Apply(op.Forward(), in[:wiring.Shared]...)
	for operand, result := range wiring.Saved {
		types[operand] = saved[result].Type
	}
	results, err := ir.Infer(op, types)
	if err != nil {
		panic(err)
	}
	want := make([]bool, len(results))
	for i, t := range results {
		want[i] = t.Present()
	}
	gradients := f.gradients(ir.Permute(in, wiring.Seeds), want)
	for i, wanted := range want {
		if wanted {
			gradients[i] = OrZeros(gradients[i], f.in[i])
		}
	}
	return gradients
}

// gradients returns those of the wanted operands, given those of the first results.
func (f *Form) gradients(seeds []*ir.Value, want []bool) []*ir.Value {
	wrt := slices.Clone(f.in)
	for i, wanted := range want {
		if !wanted {
			wrt[i] = nil
		}
	}
	outputs := f.Out[:len(seeds)]
	return over(ir.SortedAfter(f.in, outputs), outputs, seeds, wrt)
}

// throughForm differentiates the node's composed form in its place.
func (b backward) throughForm() []*ir.Value {
	f := FormOf(b.Op, b.In)
	if f == nil {
		return b.undefined()
	}
	return f.gradients(b.dy, b.want)
}
