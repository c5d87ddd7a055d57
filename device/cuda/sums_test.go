package cuda

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// The shared suite's sums leave each thread only a few terms. These leave it tens
// of thousands, which a broadcast operand supplies without the memory.
func TestBillionsOfTermsDoNotDrift(t *testing.T) {
	const tenth = float32(0.1)
	d := openGPU(t)
	for _, shape := range []ir.Shape{{1 << 31, 1}, {1 << 20, 4096}} {
		l := conformance.NewLoop(shape...)
		l.Reduce(ir.Add, ir.Float32, l.Load(l.Operand(ir.Float32, shape[1])), 0)
		k := firstKernel(t, d, l.Case())
		terms := ir.NewArray(ir.TypeOf(ir.Float32, shape[1]))
		for i := range shape[1] {
			terms.SetFloat(i, float64(tenth))
		}
		sums := region(t, d, terms.Bytes())
		step := driver.Step{
			Kernel:    k,
			In:        []driver.Region{holding(t, d, terms.Data)},
			Out:       []driver.Region{sums},
			Workspace: region(t, d, k.Workspace()),
		}
		require.NoError(t, link(t, d, step).Run())
		for _, sum := range contents[float32](t, sums) {
			assert.InEpsilon(t, float64(shape[0])*float64(tenth), sum, 2e-6, "%v", shape)
		}
	}
}
