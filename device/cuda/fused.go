package cuda

import (
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/fusion"
	"github.com/volute-ml/volute/internal/ir"
)

// fused generates the kernel of a fused op.
func (b *builder) fused(op ir.Fused, in []ir.Type) *kernel {
	target := fusion.Target{SMs: b.gpu.SMs, MaxArguments: 4096}
	if b.gpu.Major >= 7 && b.cuda >= 12010 {
		target.MaxArguments = 32764
	}
	program := fusion.Compile(op, in, target)
	functions := map[string]function{}
	for _, l := range slices.Concat(program.Stages...) {
		generated := sourceOf(fusion.Entry, nil)
		generated.text += l.Source
		functions[l.Source] = b.function(generated)
	}
	return &kernel{workspace: program.Workspace, record: func(s *stream, m operands) error {
		var addresses []uint64
		for _, p := range slices.Concat(m.in, m.out, []cu.Ptr{m.workspace}) {
			addresses = append(addresses, uint64(p))
		}
		for _, stage := range program.Stages {
			branches := make([]func() error, len(stage))
			for i, l := range stage {
				branches[i] = func() error {
					return s.start(functions[l.Source], grid{l.Blocks, l.Threads, l.Shared}, l.Argument(addresses))
				}
			}
			if err := s.parallel(branches...); err != nil {
				return err
			}
		}
		return nil
	}}
}

// epilogue is what follows a product or a convolution.
type epilogue struct{ bias, residual, relu bool }

func epilogueOf(in []ir.Type, relu bool) epilogue {
	return epilogue{in[ir.BiasOperand].Present(), in[ir.ResidualOperand].Present(), relu}
}

// finish returns a kernel that applies an epilogue to a result, whose last axis
// its first operand holds with the given distance between rows. The other two
// operands are the bias and the residual. It may run in place.
func (b *builder) finish(e epilogue, out ir.Type, leading int) *kernel {
	columns := out.Shape[out.Rank()-1]
	loop := ir.Loop{Shape: ir.Shape{out.Shape.Size() / columns, columns}}
	apply := func(in ir.Instr) int {
		in.DType = out.DType.Compute()
		loop.Body = append(loop.Body, in)
		return len(loop.Body) - 1
	}
	load := func(operand, rowStride int) int {
		return apply(ir.Instr{Fn: ir.Load, Access: ir.Access{Operand: operand, Strides: []int{rowStride, 1}}})
	}
	value := load(0, leading)
	if e.bias {
		value = apply(ir.Instr{Fn: ir.Add, Args: [3]int{value, load(1, 0)}})
	}
	if e.residual {
		value = apply(ir.Instr{Fn: ir.Add, Args: [3]int{value, load(2, columns)}})
	}
	if e.relu {
		value = apply(ir.Instr{Fn: ir.ReLU, Args: [3]int{value}})
	}
	loop.Stores = []ir.Store{{Register: value, Access: ir.Access{Strides: []int{columns, 1}}}}
	return b.fused(ir.Fused{Loops: []ir.Loop{loop}, Out: []ir.Type{out}}, []ir.Type{out, out, out})
}

// followedBy returns a kernel that runs k and then an epilogue, in a pass of its
// own. Its operands are those of ir.MatMul and ir.Conv.
func (b *builder) followedBy(k *kernel, e epilogue, out ir.Type) *kernel {
	if e == (epilogue{}) {
		return k
	}
	finish := b.finish(e, out, out.Shape[out.Rank()-1])
	return &kernel{workspace: k.workspace, record: func(s *stream, m operands) error {
		if err := k.record(s, m); err != nil {
			return err
		}
		return finish.record(s, operands{in: []cu.Ptr{m.out[0], m.in[ir.BiasOperand], m.in[ir.ResidualOperand]}, out: m.out})
	}}
}

// convert returns a kernel that copies between types with one compute type. It
// takes an absent operand for zeros.
func (b *builder) convert(from, to ir.Type) *kernel {
	dense := ir.Access{Strides: []int{1}}
	value := ir.Instr{Fn: ir.Const, DType: to.DType.Compute()}
	if from.Present() {
		value.Fn, value.Access = ir.Load, dense
	}
	loop := ir.Loop{Shape: ir.Shape{to.Shape.Size()}, Body: []ir.Instr{value}, Stores: []ir.Store{{Access: dense}}}
	return b.fused(ir.Fused{Loops: []ir.Loop{loop}, Out: []ir.Type{to}}, []ir.Type{from})
}
