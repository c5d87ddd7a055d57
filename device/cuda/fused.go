package cuda

import (
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/internal/fusion"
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
		code := sourceOf(fusion.Entry, nil)
		code.text += l.Source
		functions[l.Source] = b.function(code)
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
