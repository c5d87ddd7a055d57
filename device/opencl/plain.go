package opencl

import (
	"github.com/volute-ml/volute/device/internal/plain"
	"github.com/volute-ml/volute/internal/ir"
)

func (d *Device) plainTarget() plain.Target {
	return plain.Target{Units: d.chip.Units, Threads: d.threads, Sorters: d.threads, MaxVector: 8}
}

// plain returns the kernel of a program that CUDA runs too.
func (b *builder) plain(p plain.Program) *kernel {
	defines := macros(p.Macros).String() + macros{"THREADS": p.Threads, "W": p.Macros["T"].(ir.DType).Compute()}.String()
	code := b.module(defines + kernelText("plain.cl") + p.Source)
	return &kernel{workspace: p.Workspace, record: func(r *recorder, m operands) {
		for _, l := range p.Launches {
			work := l.Accesses * accessWork * p.Threads
			r.start(code.groups(l.Entry, l.Blocks, p.Threads, work), plain.Arguments(l, m.in, m.out, m.workspace)...)
		}
	}}
}
