package cuda

import "github.com/volute-ml/volute/device/internal/plain"

func (d *Device) plainTarget() plain.Target {
	return plain.Target{Units: d.gpu.SMs, Threads: blockThreads, Sorters: 512, MaxVector: 16}
}

// plain returns the kernel of a program that OpenCL runs too.
func (b *builder) plain(p plain.Program) *kernel {
	code := sourceOf(p.Launches[0].Entry, p.Macros, "plain.cuh")
	code.text += p.Source
	f := b.function(code)
	return &kernel{workspace: p.Workspace, record: func(s *stream, m operands) error {
		for _, l := range p.Launches {
			entry := function{module: f.module, entry: l.Entry, gpu: f.gpu}
			g := grid{blocks: l.Blocks, threads: p.Threads}
			if err := s.start(entry, g, plain.Arguments(l, m.in, m.out, m.workspace)...); err != nil {
				return err
			}
		}
		return nil
	}}
}
