package opencl

import (
	"slices"

	"github.com/volute-ml/volute/device/internal/fusion"
	"github.com/volute-ml/volute/internal/ir"
)

// maxBuffers returns how many buffers a kernel may take beside a few other arguments.
func (d *Device) maxBuffers() int {
	const pointerBytes, others, most = 8, 8, 256
	return min(d.chip.MaxParameters/pointerBytes-others, most)
}

// fused generates the kernel of a fused op.
func (b *builder) fused(op ir.Fused, in []ir.Type) *kernel {
	const maxTable = 1 << 16
	limits := fusion.Limits{
		Threads:      b.threads,
		Shared:       b.chip.LocalMemory,
		Buffers:      b.maxBuffers(),
		Work:         b.bounds.group / accessWork,
		LoneBarriers: !b.chip.IsGPU,
	}
	program := fusion.Compile(op, in, fusion.Target{SMs: b.chip.Units, MaxArguments: maxTable, OpenCL: &limits})
	generated := slices.Concat(program.Stages...)
	launches := make([]launch, len(generated))
	for i, l := range generated {
		source := l.Source
		if l.HasRows {
			source = kernelText("share.cl") + source
		}
		launches[i] = launch{module: b.module(source), entry: fusion.Entry, threads: l.Threads}
		for _, s := range l.Shares {
			s.Work *= accessWork
			launches[i].shares = append(launches[i].shares, s)
		}
	}
	return &kernel{workspace: program.Workspace, record: func(r *recorder, m operands) {
		for operand, offset := range program.Gathered {
			r.copy(m.workspace.plus(offset), m.in[operand], in[operand].Bytes())
		}
		addresses := slices.Concat(m.in, m.out, []address{m.workspace})
		offsets := make([]uint64, len(addresses))
		for i, a := range addresses {
			offsets[i] = uint64(a.offset)
		}
		for i, l := range generated {
			args := []any{tabled(l.Argument(offsets))}
			for _, slot := range l.Buffers {
				args = append(args, addresses[slot].memory)
			}
			r.start(launches[i], args...)
		}
	}}
}
