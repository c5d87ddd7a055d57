package rnn

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/ir"
)

var (
	h100    = Chip{Major: 9, SMs: 132, MaxShared: 227 << 10, MaxCluster: 16, StartsEarly: true}
	rtx5080 = Chip{Major: 12, SMs: 84, MaxShared: 99 << 10, MaxCluster: 8, StartsEarly: true}
	a100    = Chip{Major: 8, SMs: 108, MaxShared: 163 << 10}
	l4      = Chip{Major: 8, SMs: 58, MaxShared: 99 << 10}
)

func layerOf(cell ir.Cell, dtype ir.DType, layers, hidden int) Layer {
	l := Layer{DType: dtype}
	activations := [2][3]ir.Activation{cell.Activations(), cell.Activations()}
	l.Recurrence = ir.Recurrence{Cell: cell, Layers: layers, Hidden: hidden, Activations: activations}
	l.Train = true
	return l
}

func TestDesignsFitTheirChip(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	checked := 0
	for range 150 {
		dtype := []ir.DType{ir.Float32, ir.Float16}[rng.IntN(2)]
		l := layerOf(ir.Cell(rng.IntN(4)), dtype, 1+rng.IntN(3), Multiple*(1+rng.IntN(1<<rng.IntN(9))))
		l.Direction, l.KeepHidden, l.TF32 = ir.Direction(rng.IntN(3)), rng.IntN(2) == 0, dtype == ir.Float32 && rng.IntN(2) == 0
		chip, batch := []Chip{h100, rtx5080, a100, l4}[rng.IntN(4)], 1+rng.IntN(1<<rng.IntN(10))
		seen := map[Shape]bool{}
		for _, d := range Designs(l.Sweeps().All, 100, batch, chip) {
			require.False(t, seen[d.Shape], "%v is listed twice", d.Shape)
			seen[d.Shape] = true
			for _, k := range d.Kernels {
				checkKernel(t, k, batch, chip)
				if d.Team == Grid {
					require.LessOrEqual(t, k.Blocks()*k.Teams(batch, chip)*min(l.Layers, d.Windows), chip.SMs, "the layers would wait for room")
				}
				checked++
			}
		}
	}
	assert.Greater(t, checked, 1000)
}

func checkKernel(t *testing.T, k Kernel, batch int, chip Chip) {
	t.Helper()
	require.LessOrEqual(t, k.Shared(), chip.MaxShared)
	require.LessOrEqual(t, k.Threads()*k.Registers(), 64<<10)
	require.GreaterOrEqual(t, k.cellWarps()*warpSize*k.sites(), k.Units/2*k.Rows, "some units have no thread")
	switch k.Team {
	case Cluster:
		require.LessOrEqual(t, k.Blocks(), chip.MaxCluster)
	case Grid:
		require.LessOrEqual(t, k.Blocks()*k.Teams(batch, chip)*k.sweep.Groups, chip.SMs, "some blocks would not be resident")
	}
	if k.TradesRegisters() { // a warp that asks for more than the others give up waits for ever
		own := k.warps / groupWarps
		require.LessOrEqual(t, own*k.matrixRegs+(k.groups()-own)*k.cellRegs, k.groups()*k.Registers())
		require.LessOrEqual(t, k.cellRegs, k.Registers())
		require.GreaterOrEqual(t, k.matrixRegs, k.Registers())
	}
}

func TestEveryWidthUpTo1024HasADesign(t *testing.T) {
	for hidden := Multiple; hidden <= 1024; hidden += Multiple {
		for _, dtype := range []ir.DType{ir.Float32, ir.BFloat16} {
			batch := []int{1, 3, 64, 1000}[hidden/Multiple%4]
			assert.NotEmpty(t, Designs(layerOf(ir.LSTM, dtype, 1, hidden).Sweeps().All, 50, batch, h100), "%d units of %v", hidden, dtype)
		}
	}
}

func TestWhatDoesNotFitHasNoDesign(t *testing.T) {
	assert.Empty(t, Designs(layerOf(ir.LSTM, ir.Float16, 1, 4096).Sweeps().All, 50, 8, h100))
	assert.Empty(t, Designs(layerOf(ir.LSTM, ir.Float16, 1, 64).Sweeps().All, 50, 8, Chip{Major: 7, SMs: 40, MaxShared: 64 << 10}))
}

func TestShortlistKeepsADesignWithoutAWavefront(t *testing.T) {
	designs := Designs(layerOf(ir.GRU, ir.Float16, 6, 128).Sweeps().All, 2000, 1, h100)
	list := Shortlist(designs, 3)
	require.Len(t, list, 3)
	assert.Equal(t, designs[0].Shape, list[0].Shape)
	assert.Greater(t, list[0].Windows, 1)
	assert.NotEqual(t, list[0].Units, list[1].Units)
	assert.True(t, slices.ContainsFunc(list, func(d Design) bool { return d.Windows == 1 }))
}
