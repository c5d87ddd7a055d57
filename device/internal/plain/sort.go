package plain

import (
	"math/bits"

	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

const (
	entryBytes = 16
	// exchangeAccesses is the words that a thread moves to order a pair of entries.
	exchangeAccesses = 4 * entryBytes / 4
)

// ArgSort plans a sort of x.
func (t Target) ArgSort(op ir.ArgSort, x ir.Type) Program {
	chunk := 2 * t.Sorters
	n := x.Shape[1]
	padded := 1 << bits.Len(uint(n-1))
	count := x.Shape.Size() / n * padded
	ix := csource.IndexerUpTo(count)
	p := Program{
		Source: text("sort.h"),
		Macros: map[string]any{
			"T":         x.DType,
			"I":         ix.I,
			"CHUNK":     chunk,
			"IS_FLOAT":  x.DType.IsFloat(),
			"IS_SIGNED": x.DType.IsInt() && !x.DType.IsUnsigned(),
		},
		Threads: t.Sorters,
	}
	descending := []byte{0}
	if op.Descending {
		descending[0] = 1
	}
	start := func(entry string, exchanges int, arguments ...any) {
		l := Launch{Entry: entry, Blocks: intmath.CeilDiv(count, chunk), Accesses: exchanges * exchangeAccesses, arguments: arguments}
		p.Launches = append(p.Launches, l)
	}
	sortNear := func(firstRun, lastRun int) {
		start("sort_near", bits.Len(uint(chunk)),
			operand(0), result(0), workspace{}, descending,
			ix.Numbers(count), ix.Numbers(n), ix.Numbers(op.Kept(n)),
			ix.Divisors(padded), ix.Divisors(x.Shape[2]),
			ix.Numbers(firstRun), ix.Numbers(lastRun))
	}
	sortNear(2, min(padded, chunk))
	for run := 2 * chunk; run <= padded; run *= 2 {
		for distance := run / 2; distance >= chunk; distance /= 2 {
			start("sort_far", 1, workspace{}, ix.Numbers(distance), ix.Numbers(run), ix.Numbers(padded))
		}
		sortNear(run, run)
	}
	if padded > chunk {
		p.Workspace = count * entryBytes
	}
	return p
}
