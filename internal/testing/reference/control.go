package reference

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

func call(body *ir.Body, operands []ir.Array) ([]ir.Array, error) {
	return Graph(body.Out, func(n *ir.Node) (ir.Array, bool) {
		if i := slices.Index(body.In, n.Out[0]); i >= 0 {
			return operands[i], true
		}
		return ir.Array{}, false
	})
}

func while(op ir.While, in, out []ir.Array) error {
	operands := slices.Clone(in)
	for operands[0].Int(0) != 0 {
		next, err := call(op.Body, operands)
		if err != nil {
			return err
		}
		copy(operands, next)
	}
	copy(out, operands)
	return nil
}

func branch(op ir.If, in, out []ir.Array) error {
	taken := op.Else
	if in[0].Int(0) != 0 {
		taken = op.Then
	}
	results, err := call(taken, in)
	copy(out, results)
	return err
}

func scan(op ir.Scan, in, out []ir.Array) error {
	operands := slices.Clone(in)
	times := ir.Axes(op.Steps)
	if op.Reverse {
		slices.Reverse(times)
	}
	for _, t := range times {
		for i := op.Carried; i < op.Carried+op.Sliced; i++ {
			operands[i] = stepOf(in[i], t)
		}
		results, err := call(op.Body, operands)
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
