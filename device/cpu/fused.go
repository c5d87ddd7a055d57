package cpu

import (
	"github.com/volute-ml/volute/device/cpu/internal/fused"
	"github.com/volute-ml/volute/internal/ir"
)

func (d *device) fused(op ir.Fused, in []ir.Type) *kernel {
	k := fused.Plan(d.vec, op, in)
	return &kernel{workspace: k.Workspace(), bind: func(m *memory) (func(), error) {
		return k.Bind(d.pool, &m.program.registers, m.in, m.out, m.work), nil
	}}
}
