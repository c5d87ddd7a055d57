package cuda

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/cuda/internal/cublas"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

func TestProductsTakeTurnsInASmallWorkspace(t *testing.T) {
	const count, side, depth = 5, 64, 8192 // so deep that the library splits the sums
	d := openGPU(t)
	c := conformance.MatMul{DType: ir.Float32, Batch: count, M: side, N: side, K: depth}.Case()
	for _, atOnce := range []int{1, 2, count} {
		candidate := d.fallible("turns", 0, func(b *builder) (*kernel, error) {
			a, err := b.gemm(cublas.Problem{M: side, N: side, K: depth, In: ir.Float32, Out: ir.Float32}, 0)
			require.Positive(t, a.Workspace)
			room := atOnce * driver.Aligned(a.Workspace)
			return &kernel{workspace: room, record: func(s *stream, m operands) error {
				list := make([]multiplication, count)
				for i := range list {
					factor := 4 * i * side * depth
					list[i] = multiplication{a, cublas.Operands{A: m.in[0].Add(factor), B: m.in[1].Add(factor), Out: m.out[0].Add(4 * i * side * side)}}
				}
				return s.gemms(list, m.workspace, room)
			}}, err
		})
		s := conformance.New(offering{d, []driver.Candidate{candidate}})
		s.Check(t, c.Named("%d-at-once", atOnce))
		assert.Equal(t, 1, s.Ran()[candidate.Name])
	}
}
