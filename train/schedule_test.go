package train_test

import (
	"fmt"
	"testing"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/train"
)

// Logarithms hold the smallest rates to the same standard as the largest.
const torchOneCycle = `
steps = len(x[0])
optimizer = torch.optim.SGD([x[0]])
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1, steps, cycle_momentum=False)
rates = []
for _ in range(steps):
    rates += schedule.get_last_lr()
    optimizer.step()
    schedule.step()
return [torch.tensor(rates, dtype=torch.float64).log()]`

func TestOneCycleIsPyTorchs(t *testing.T) {
	for _, steps := range []int{4, 10, 333} {
		t.Run(fmt.Sprint(steps), func(t *testing.T) {
			done := ir.NewArray(ir.TypeOf(ir.Float32, steps))
			for i := range steps {
				done.SetFloat(i, float64(i))
			}
			testdevice.Each(t, func(t *testing.T, d *device.Device) {
				f := modeltest.Compile(t, d, func(done node) node { return ops.Log(train.OneCycle(steps)(done)) }, graph.Config{})
				pytorchAnswers.Match(t, modeltest.Call(t, f, done), 1e-5, torchOneCycle, done)
			})
		})
	}
}
