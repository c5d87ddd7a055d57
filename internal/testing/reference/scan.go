package reference

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

func scan(op ir.Scan, in, out []ir.Array) error {
	operands := slices.Clone(in)
	bind := func(n *ir.Node) (ir.Array, bool) {
		if i := slices.Index(op.Body.In, n.Out[0]); i >= 0 {
			return operands[i], true
		}
		return ir.Array{}, false
	}
	times := ir.Axes(op.Steps)
	if op.Reverse {
		slices.Reverse(times)
	}
	for _, t := range times {
		for i := op.Carried; i < op.Carried+op.Sliced; i++ {
			operands[i] = stepOf(in[i], t)
		}
		results, err := Graph(op.Body.Out, bind)
		if err != nil {
			return err
		}
		copy(operands, results[:op.Carried])
		for i := op.Carried; i < len(results); i++ {
			copy(stepOf(out[i], t).Data, results[i].Data)
		}
	}
	copy(out, operands[:op.Carried])
	return nil
}

// stepOf returns a view of one step of a sequence.
func stepOf(sequence ir.Array, t int) ir.Array {
	step := ir.Type{DType: sequence.DType, Shape: sequence.Shape[1:]}
	return ir.Array{Type: step, Data: sequence.Data[t*step.Bytes():][:step.Bytes()]}
}
