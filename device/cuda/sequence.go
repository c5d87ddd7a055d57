package cuda

import (
	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/ir"
)

func (b *builder) cumulate(op ir.Cumulate, x ir.Type) *kernel {
	const long, manyColumns, longThreads = 256, 1 << 14, 1024
	ix, n := csource.IndexerFor(x), x.Shape[1]
	columns := x.Shape.Size() / n
	entry, g := "cumulate_columns", threadsFor(columns)
	if n >= long && (columns < manyColumns || x.Shape[2] == 1) {
		entry, g = "cumulate_long", grid{blocks: columns, threads: longThreads}
	}
	f := b.function(sourceOf(entry, map[string]any{"T": x.DType, "I": ix.I, "COMBINE": "Fold" + op.Fn.String()}, "cumulate.cu"))
	return &kernel{record: func(s *stream, m operands) error {
		return s.start(f, g, m.in[0], m.out[0], ix.Numbers(columns), ix.Numbers(n), ix.Divisors(x.Shape[2]))
	}}
}
