package lower

import (
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// RowStep lowers the body of a scan, for one row, to stages. Its only kernels are [ir.Weigher].
func RowStep(body *ir.Body) *ir.RowStep {
	schedule := Body(body, driver.Info{})
	d := describer{step: &ir.RowStep{Inputs: len(body.In), Outputs: len(body.Out)}, numbers: map[*Buffer]int{}}
	for _, b := range schedule.Inputs {
		d.number(b)
	}
	for _, ref := range schedule.Outputs {
		d.number(ref.Buffer)
	}
	for _, s := range schedule.Steps {
		switch op := schedule.Tasks[s.Task].Calls[s.Call].Op.(type) {
		case ir.Fused:
			d.loops(op, s)
		case ir.Weigher:
			d.product(op, s)
		}
	}
	return d.step
}

type describer struct {
	step    *ir.RowStep
	numbers map[*Buffer]int
}

func (d describer) number(b *Buffer) int {
	if _, known := d.numbers[b]; !known {
		d.numbers[b] = d.add(b.Type)
	}
	return d.numbers[b]
}

func (d describer) add(t ir.Type) int {
	d.step.Buffers = append(d.step.Buffers, t)
	return len(d.step.Buffers) - 1
}

func (d describer) loops(op ir.Fused, s Step) {
	loops := slices.Clone(op.Loops)
	for _, loop := range loops {
		for i, instr := range loop.Body {
			if instr.Fn == ir.Load {
				loop.Body[i].Access.Operand = d.number(s.In[instr.Access.Operand].Buffer)
			}
		}
		for i, store := range loop.Stores {
			loop.Stores[i].Access.Operand = d.number(s.Out[store.Access.Operand].Buffer)
		}
	}
	d.step.Stages = append(d.step.Stages, ir.Stage{Loops: loops})
}

func (d describer) product(op ir.Weigher, s Step) {
	vector, weights, out := s.In[0], s.In[1], s.Out[0]
	p := op.Weighing(vector.Type, weights.Type)
	p.Vector = d.number(vector.Buffer)
	p.Offset = vector.Offset / vector.Type.DType.Size()
	p.Weights = d.number(weights.Buffer)
	sums := ir.TypeOf(out.Type.DType.Compute(), out.Type.Shape.Size())
	p.Result = d.add(sums)
	d.step.Stages = append(d.step.Stages, ir.Stage{Product: p})

	result, isResult := d.numbers[out.Buffer]
	d.numbers[out.Buffer] = p.Result
	if isResult {
		d.step.Stages = append(d.step.Stages, ir.Stage{Loops: []ir.Loop{{
			Shape:  sums.Shape,
			Body:   []ir.Instr{{Fn: ir.Load, DType: sums.DType, Access: ir.Access{Operand: p.Result, Strides: []int{1}}}},
			Stores: []ir.Store{{Access: ir.Access{Operand: result, Strides: []int{1}}}},
		}}})
	}
}
