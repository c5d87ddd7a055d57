package engine_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/device/cpu"
	"github.com/volute-ml/volute/internal/compiler/kernelbench"
	"github.com/volute-ml/volute/internal/compiler/lower"
	"github.com/volute-ml/volute/internal/compiler/pass"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/grad"
	"github.com/volute-ml/volute/internal/runtime/devices"
	"github.com/volute-ml/volute/internal/runtime/engine"
	"github.com/volute-ml/volute/internal/testing/cells"
	"github.com/volute-ml/volute/internal/testing/reference"
)

// checkCell compares a scan's results and gradients with those of its steps written out
// in float64.
func checkCell(t *testing.T, d *device.Device, precision device.Precision, c cells.Cell, size cells.Size) {
	plain := c.Unrolled(size, 1)
	want, err := reference.Graph(plain.Roots, reference.Inputs(plain.Inputs...))
	require.NoError(t, err)

	m := c.Scanned(size, 1)
	e, err := engine.New(d, engine.Config{Precision: precision, Tuning: autotune.Config{Mode: autotune.Off}})
	require.NoError(t, err)
	defer func() { assert.NoError(t, e.Close()) }()
	p, err := e.Program(nil, func() ir.Graph { return ir.Graph{Outputs: m.Roots} })
	require.NoError(t, err)
	defer p.Release()
	got, err := p.Run(t.Context(), m.Inputs)
	require.NoError(t, err)

	tolerance := kernelbench.Tolerance{Relative: 1e-4, Floor: 1, Summed: true}
	if precision == device.F16 {
		tolerance.Relative = 2e-2
	}
	for i, w := range want {
		assert.NoError(t, tolerance.Compare(got[i], ir.ArrayOf(got[i].Type, w.Floats()...)), "root %d", i)
	}
}

var cellSizes = []cells.Size{
	{Steps: 5, Batch: 3, Input: 5, Hidden: 16},
	{Steps: 4, Batch: 5, Input: 3, Hidden: 6, Reverse: true, Ragged: true},
	{Steps: 3, Batch: 1, Input: 2, Hidden: 10},
}

func TestKnownCellsMatchTheirStepsWrittenOut(t *testing.T) {
	eachCompiler(t, func(t *testing.T, d *device.Device, _ int) {
		for _, c := range slices.Concat(cells.Known, cells.Unfused) {
			for i, size := range cellSizes {
				t.Run(fmt.Sprintf("%s/%d", c.Name, i), func(t *testing.T) {
					checkCell(t, d, []device.Precision{device.F16, device.F32, device.F32}[i], c, size)
				})
			}
		}
	})
}

func TestScansInGroupsOfRowsMatchTheirStepsWrittenOut(t *testing.T) {
	for _, cores := range []int{2, 3} {
		processor, err := cpu.Open(cores)
		require.NoError(t, err)
		d := (*device.Device)(devices.Share(processor, nil))
		for _, c := range cells.Unfused {
			size := cells.Size{Steps: 25 + cores, Batch: 30, Input: 5, Hidden: 4, Reverse: cores == 3, Ragged: cores == 2}
			if c.Name == "ordered" {
				size.Batch = 66
				size.Hidden = 30
			}
			t.Run(fmt.Sprint(c.Name, cores), func(t *testing.T) {
				var groups []int
				optimized := pass.Optimize(c.Scanned(size, 1).Roots, pass.Options{Supports: processor.Supports, OnCores: true})
				for _, s := range lower.Lower(optimized, nil, processor.Info()).Steps {
					if s.Loop != nil {
						groups = append(groups, s.Loop.Groups.Count)
					}
				}
				require.Equal(t, []int{cores, cores}, groups)
				checkCell(t, d, device.F32, c, size)
			})
		}
		assert.Zero(t, processor.Stats().LiveBytes)
		assert.NoError(t, d.Close())
	}
}

// These states are too large to save at every step, so the gradient runs the steps again.
func TestScansInChunksMatchTheirStepsWrittenOut(t *testing.T) {
	defer func(bytes int) { grad.ChunkBytes = bytes }(grad.ChunkBytes)
	grad.ChunkBytes = 1
	eachCompiler(t, func(t *testing.T, d *device.Device, _ int) {
		for _, c := range cells.Known {
			if c.Name != "mamba" && c.Name != "mlstm" && c.Name != "delta-rule" {
				continue
			}
			even, odd := cells.Size{
				Steps:  12,
				Batch:  3,
				Input:  3,
				Hidden: 16,
			}, cells.Size{
				Steps:   11,
				Batch:   2,
				Input:   2,
				Hidden:  18,
				Reverse: true,
				Ragged:  true,
			}
			require.True(t, slices.ContainsFunc(ir.Sorted(c.Scanned(even, 1).Roots...), func(n *ir.Node) bool {
				scan, ok := n.Op.(ir.Scan)
				return ok && scan.Chunked
			}))
			t.Run(c.Name+"/even", func(t *testing.T) { checkCell(t, d, device.F32, c, even) })
			t.Run(c.Name+"/odd", func(t *testing.T) { checkCell(t, d, device.F32, c, odd) })
			t.Run(c.Name+"/half", func(t *testing.T) { checkCell(t, d, device.F16, c, even) })
		}
	})
}

func TestRandomCellsMatchTheirStepsWrittenOut(t *testing.T) {
	eachCompiler(t, func(t *testing.T, d *device.Device, count int) {
		for seed := range count / 2 {
			c := cells.Random(uint64(seed))
			t.Run(c.Name, func(t *testing.T) {
				size := cellSizes[seed%len(cellSizes)]
				size.Hidden += seed % 5
				checkCell(t, d, device.F32, c, size)
			})
		}
	})
}
