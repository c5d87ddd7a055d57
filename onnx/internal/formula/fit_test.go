package formula

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFormulasHoldBeyondTheirRows(t *testing.T) {
	const dense, fitted, unseen = 2100, 2400, 1000
	r := rand.New(rand.NewPCG(1, 2))
	sizes := make([]int, fitted+unseen)
	for row := range sizes {
		sizes[row] = row + 1
		if row >= dense {
			sizes[row] = 1 + r.IntN(1<<(1+r.IntN(30)))
		}
	}
	for name, of := range map[string]func(n int) int{
		"window":   func(n int) int { return max(n-200, 0) },
		"padding":  func(n int) int { return (256 - n%256) % 256 },
		"ratio":    func(n int) int { return n * 160 / 441 },
		"frames":   func(n int) int { return max(n-400, 0)/160 + 1 },
		"clamped":  func(n int) int { return min(max(n/3, 10), 500) },
		"periodic": func(n int) int { return min(n%100, 30) + n/4 },
		"rounded":  func(n int) int { return (n%1000 + 7) / 8 * 8 },
		"late":     func(n int) int { return (max(n-1755, 0) + 4095) / 4096 * 4096 },
	} {
		t.Run(name, func(t *testing.T) {
			wanted := make([]int, len(sizes))
			for row, n := range sizes {
				wanted[row] = of(n)
			}
			f := Fit(Cells(wanted[:fitted]), []*Formula{Column(0, sizes)})
			require.NotNil(t, f)
			for row, want := range wanted {
				require.Equal(t, want, f.At(row), "at %d", sizes[row])
			}
		})
	}
}

func TestNoiseHasNoFormula(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	require.Nil(t, Fit(Cells(r.Perm(500)), []*Formula{Column(0, r.Perm(500))}))
}
