package conv

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/ir"
)

const heavyTap = 1 << 20 // multiply-adds, as with a thousand channels

func passOver(rows, cols axis) pass {
	g := grid{single, single, rows, cols}
	return pass{grid: g, taps: ir.Axes(g.kernel().size()), step: g.output().strides(1)}
}

// terms lists the output, tap and input of each product that is not with padding, and counts all.
func terms(passes ...pass) (inside [][3]int, all int) {
	for _, p := range passes {
		rows, cols := p.grid[last-1], p.grid[last]
		for out := range rows.out * cols.out {
			row, col := out/cols.out, out%cols.out
			for place, tap := range p.taps {
				all++
				i, j := rows.at(row, place/cols.kernel), cols.at(col, place%cols.kernel)
				if i >= 0 && i < rows.in && j >= 0 && j < cols.in {
					inside = append(inside, [3]int{p.start + p.step.dot(point{0, 0, row, col}), tap, i*cols.in + j})
				}
			}
		}
	}
	return inside, all
}

func randomAxis(r *rand.Rand) axis {
	return axis{
		in:       1 + r.IntN(12),
		out:      4 + r.IntN(12),
		kernel:   1 + r.IntN(4),
		stride:   1 + r.IntN(2),
		dilation: 1 + r.IntN(9),
		before:   r.IntN(20),
	}
}

func TestAStretchHasTheTapsOfEachOfItsOutputs(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		a, out := randomAxis(r), 0
		for _, s := range a.stretches() {
			require.Equal(t, out, s.first, "%+v", a)
			require.LessOrEqual(t, s.tapEnd, a.kernel, "%+v", a)
			for ; out < s.first+s.count; out++ {
				for tap := range a.kernel {
					at := a.at(out, tap)
					require.Equal(t, at >= 0 && at < a.in, tap >= s.tap && tap < s.tapEnd, "%+v", a)
				}
			}
		}
		require.Equal(t, a.out, out, "%+v", a)
	}
}

func TestZonesHaveEachTermOnce(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	cut := 0
	for range 200 {
		p := passOver(randomAxis(r), randomAxis(r))
		zones := p.zones(heavyTap)
		want, _ := terms(p)
		got, _ := terms(zones...)
		require.ElementsMatch(t, want, got, "%+v", p.grid)
		outputs := 0
		for _, zone := range zones {
			outputs += zone.grid.output().size()
		}
		require.Equal(t, p.grid.output().size(), outputs, "%+v", p.grid)
		cut += min(len(zones)-1, 1)
	}
	assert.Greater(t, cut, 100)
}

func TestZonesAreCutOnlyWhereThatPays(t *testing.T) {
	dilated := axis{in: 20, out: 20, kernel: 3, stride: 1, dilation: 12, before: 12}
	inside, all := terms(passOver(dilated, dilated).zones(heavyTap)...)
	assert.Len(t, inside, all, "no product is with padding")
	assert.Len(t, passOver(dilated, dilated).zones(64), 1, "few channels")

	plain := axis{in: 14, out: 14, kernel: 3, stride: 1, dilation: 1, before: 1}
	assert.Len(t, passOver(plain, plain).zones(heavyTap), 1, "little padding")
}
