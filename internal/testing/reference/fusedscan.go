package reference

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// fusedScan runs the description of a step, row by row. Comparing it with the scan that it
// came from checks the compiler.
func fusedScan(op ir.FusedScan, in, out []ir.Array) {
	step := op.Step
	times := ir.Axes(op.Scan.Steps)
	if op.Scan.Reverse {
		slices.Reverse(times)
	}
	for _, row := range points(op.Rows) {
		buffers := make([]ir.Array, len(step.Buffers))
		for i, t := range step.Buffers {
			buffers[i] = ir.NewArray(t)
		}
		transfer := func(role ir.Role, t int) {
			for i, p := range op.Ports {
				if step.Role(i) != role {
					continue
				}
				start := locate(ir.Access{Offset: p.Offset + t*p.Step, Strides: p.Rows}, row)
				for element := range p.Part.Size() {
					if i < step.Inputs {
						move(buffers[i], element, in[p.Tensor], start+p.At(element))
					} else {
						move(out[p.Tensor], start+p.At(element), buffers[i], element)
					}
				}
			}
		}
		transfer(ir.CurrentState, 0)
		transfer(ir.SharedInput, 0)
		for _, t := range times {
			transfer(ir.StepInput, t)
			runStages(step, buffers)
			transfer(ir.StepOutput, t)
			for i := range step.States {
				copy(buffers[i].Data, buffers[step.Inputs+i].Data)
			}
		}
		transfer(ir.NextState, 0)
	}
}

func runStages(step *ir.RowStep, buffers []ir.Array) {
	for _, stage := range step.Stages {
		p := stage.Product
		if p == nil {
			for _, loop := range stage.Loops {
				runLoop(loop, buffers, buffers)
			}
			continue
		}
		for i, at := range points(ir.Shape{p.Blocks, p.Outputs}) {
			block, output := at[0], at[1]
			sum := 0.0
			for input := range p.Inputs {
				weight := input*p.Outputs + output
				if p.Transposed {
					weight = output*p.Inputs + input
				}
				sum += buffers[p.Vector].Float(p.Offset+block*p.Inputs+input) * buffers[p.Weights].Float(block*p.Inputs*p.Outputs+weight)
			}
			buffers[p.Result].SetFloat(i, sum)
		}
	}
}
