package cpu

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// A state is multiplied three times by a multiple of the identity, which lies in the same buffer.
func TestALoopPacksItsWeightsOnceForEachRun(t *testing.T) {
	const width, times = 32, 3
	for _, rows := range []int{20, minUnrolledBytes / width} {
		for _, doubles := range []bool{false, true} {
			t.Run(fmt.Sprint(rows, doubles), func(t *testing.T) {
				d, size := openBest(t, 2), 4*rows*width
				all, used := newRegion(t, d, 1<<20+(4+times)*size), 0
				take := func(size int) driver.Region {
					used += size
					return driver.Region{Buffer: all.Buffer, Offset: used - size, Size: size}
				}
				numbers := func(r driver.Region) []float32 { return ir.As[float32](all.Buffer.(*buffer).data[r.Offset:][:r.Size]) }
				weights, state := take(4*width*width), driver.State{Current: take(size), Next: take(size)}
				input := driver.Sequence{Slot: take(size), First: take(size), Stride: size}
				take((times - 1) * size)

				task := conformance.Of(ir.MatMul{}, ir.TypeOf(ir.Float32, rows, width), ir.TypeOf(ir.Float32, width, width)).Task
				task[0].Loop.Invariant = []bool{false, !doubles, false, false}
				candidates, err := d.Candidates(task)
				require.NoError(t, err)
				plan, err := candidates[0].Build()
				require.NoError(t, err)
				l := &driver.Loop{Times: times, States: []driver.State{state}, Inputs: []driver.Sequence{input}, Body: []driver.Step{{
					Kernel:    plan.Kernels[0],
					In:        []driver.Region{state.Current, weights, {}, {}},
					Out:       []driver.Region{state.Next},
					Workspace: take(plan.Kernels[0].Workspace()),
				}}}
				if doubles {
					double := kernelOf(func(m *memory) { ir.As[float32](m.out[0])[0] *= 2 })
					l.Body = append(l.Body, driver.Step{Kernel: double, Out: []driver.Region{weights}})
				}
				p := linkSteps(t, d, driver.Step{Loop: l})
				assert.Equal(t, doubles, d.Stats().Allocations == 1, "only weights that stay have a packed copy")
				for _, scale := range []float32{2, 3} {
					for i := range width {
						numbers(weights)[i*width+i] = scale
					}
					numbers(state.Current)[0] = 1
					require.NoError(t, p.Run())
					want := scale * scale * scale
					if doubles {
						want *= 2 * 4
					}
					assert.InDelta(t, want, numbers(state.Current)[0], 0)
				}
			})
		}
	}
}
