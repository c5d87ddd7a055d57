package cuda

import (
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/internal/fusion"
	"github.com/volute-ml/volute/internal/ir"
)

// rowCluster returns the most blocks that share a row of a generated loop.
func rowCluster(gpu cu.GPU) int {
	const most = 8
	return min(gpu.MaxCluster, most)
}

// fused generates the kernel of a fused op.
func (b *builder) fused(op ir.Fused, in []ir.Type) *kernel {
	target := fusion.Target{SMs: b.gpu.SMs, Cluster: rowCluster(b.gpu), MaxArguments: 4096}
	if b.gpu.Major >= 7 && b.cuda >= 12010 {
		target.MaxArguments = 32764
	}
	program := fusion.Compile(op, in, target)
	k := b.stages(program, program.Stages...)
	if len(program.Stages) > 1 {
		k.halves = &halves{first: b.stages(program, program.Stages[0]), second: b.stages(program, program.Stages[1:]...)}
		for _, l := range slices.Concat(program.Stages[1:]...) {
			for _, slot := range l.Buffers {
				if result := slot - len(in); result < len(op.Out) {
					k.halves.late = append(k.halves.late, result)
				}
			}
		}
	}
	return k
}

// stages returns a kernel that runs some of a program's.
func (b *builder) stages(program fusion.Program, stages ...[]fusion.Launch) *kernel {
	functions := map[string]function{}
	for _, l := range slices.Concat(stages...) {
		code := sourceOf(fusion.Entry, nil)
		if l.HasRows {
			code = sourceOf(fusion.Entry, nil, "share.cuh")
		}
		code.text += l.Source
		functions[l.Source] = b.function(code)
	}
	return &kernel{workspace: program.Workspace, record: func(s *stream, m operands) error {
		at := addresses(m.in, m.out, []cu.Ptr{m.workspace})
		for _, stage := range stages {
			branches := make([]func() error, len(stage))
			for i, l := range stage {
				branches[i] = func() error { return s.startGenerated(functions[l.Source], l, l.Argument(at)) }
			}
			if err := s.parallel(branches...); err != nil {
				return err
			}
		}
		return nil
	}}
}

func (s *stream) startGenerated(f function, l fusion.Launch, argument []byte) error {
	if l.Cluster <= 1 {
		return s.start(f, grid{l.Blocks, l.Threads, l.Shared}, argument)
	}
	launch := cu.Launch{Grid: cu.Dim{X: l.Blocks}, Block: cu.Dim{X: l.Threads}, Cluster: cu.Dim{X: l.Cluster}, Shared: l.Shared}
	return s.startAs(f, launch, argument)
}

// halves divide a kernel, so that what needs only the results of the first does not wait for
// the second. That one reads only the workspace.
type halves struct {
	first, second *kernel
	late          []int // the results that the second writes
}

// whole returns the kernel that the halves divide.
func (h *halves) whole(workspace int) *kernel {
	return &kernel{workspace: workspace, halves: h, record: func(s *stream, m operands) error {
		return s.inOrder(use{h.first, m}, use{h.second, m})
	}}
}

// divided returns a step, or its halves if it has them.
func (s step) divided() []step {
	h := s.kernel.halves
	if h == nil {
		return []step{s}
	}
	workspace := s.writes[len(s.writes)-1]
	second := step{kernel: h.second, operands: s.operands, writes: []extent{workspace}}
	for _, result := range h.late {
		second.writes = append(second.writes, s.writes[result])
	}
	s.kernel = h.first
	return []step{s, second}
}
