package pass

import (
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// arrange lets a device choose among the composed forms of heavy ops.
func arrange(roots []*ir.Value, device driver.Arranger) []*ir.Value {
	return ir.Rewrite(roots, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		kernel, ok := n.Op.(ir.Kernel)
		if !ok {
			return nil
		}
		op := device.Arrange(driver.Call{Op: kernel, In: ir.Types(in), Out: ir.Types(n.Out)})
		if op == nil {
			return nil
		}
		return ir.Apply(op, in...)
	})
}
