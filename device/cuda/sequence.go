package cuda

import "github.com/volute-ml/volute/internal/ir"

func (b *builder) cumulate(op ir.Cumulate, x ir.Type) *kernel {
	const long, manyColumns, longThreads = 256, 1 << 14, 1024
	ix, n := indexerFor(x), x.Shape[1]
	columns := x.Shape.Size() / n
	entry, g := "cumulate_columns", threadsFor(columns)
	if n >= long && (columns < manyColumns || x.Shape[2] == 1) {
		entry, g = "cumulate_long", grid{blocks: columns, threads: longThreads}
	}
	f := b.function(sourceOf(entry, map[string]any{"T": x.DType, "I": ix.dtype, "COMBINE": "Fold" + op.Fn.String()}, "cumulate.cu"))
	return &kernel{record: func(s *stream, m operands) error {
		return s.start(f, g, m.in[0], m.out[0], ix.number(columns), ix.number(n), ix.divisors(x.Shape[2]))
	}}
}

func (b *builder) argSort(op ir.ArgSort, x ir.Type) *kernel {
	const chunk, entryBytes = 1024, 16
	n, padded := x.Shape[1], ceilPow2(x.Shape[1])
	count := x.Shape.Size() / n * padded
	ix := indexerFor(ir.TypeOf(x.DType, count))
	defines := map[string]any{"T": x.DType, "I": ix.dtype}
	near, far := b.function(sourceOf("sort_near", defines, "sort.cu")), b.function(sourceOf("sort_far", defines, "sort.cu"))
	k := &kernel{record: func(s *stream, m operands) error {
		g := grid{blocks: ceilDiv(count, chunk), threads: chunk / 2}
		sortNear := func(firstRun, lastRun int) error {
			return s.start(near, g, m.in[0], m.out[0], m.workspace, op.Descending, ix.number(count), ix.number(n), ix.number(op.Kept(n)),
				ix.divisors(padded), ix.divisors(x.Shape[2]), ix.number(firstRun), ix.number(lastRun))
		}
		err := sortNear(2, min(padded, chunk))
		for run := 2 * chunk; run <= padded && err == nil; run *= 2 {
			for distance := run / 2; distance >= chunk && err == nil; distance /= 2 {
				err = s.start(far, g, m.workspace, ix.number(distance), ix.number(run), ix.number(padded))
			}
			if err == nil {
				err = sortNear(run, run)
			}
		}
		return err
	}}
	if padded > chunk {
		k.workspace = count * entryBytes
	}
	return k
}
