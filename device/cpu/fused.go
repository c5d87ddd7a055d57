package cpu

import (
	"github.com/volute-ml/volute/device/cpu/internal/fused"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

func (d *device) fused(op ir.Fused, call driver.Call) *kernel {
	k := fused.Plan(d.vec, op, call.In, call.InLoop())
	return &kernel{workspace: k.Workspace(), bind: func(m *memory) (func(), error) {
		return k.Bind(d.pool, &m.program.registers, m.in, m.out, m.work), nil
	}}
}
