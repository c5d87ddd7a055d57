package attention

import (
	"slices"

	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/device/cpu/internal/workers"
	"github.com/volute-ml/volute/internal/ir"
)

// gradient is one worker's state. The shares of a key head take its blocks in turn.
type gradient[T gemm.Float] struct {
	scorer[T]
	team              team
	outputs, dy       []T
	logSums           logSums[T]
	dKeys, dValues    []T
	dQueries, dBiases partialSums[T]

	packedKeyRows, packedValues gemm.Packed[T]
	// Scratch.
	keyPacking, valuePacking, tilePacking []T
	blockDKeys, blockDValues              []T
	dScores, seeds, means, factors        []T
	rounded                               []uint16
}

// partialSums is a result, and then as many more tensors like it as workers add to at once.
type partialSums[T gemm.Float] [][]T

func carvePartialSums[T gemm.Float](c *carver, result []byte, size, count int) partialSums[T] {
	sums := partialSums[T]{elements[T](result)}
	for range count - 1 {
		sums = append(sums, carve[T](c, size))
	}
	return sums
}

// total adds one part of the others to the result.
func (sums partialSums[T]) total(add vec.Map, parts, part int) {
	lo, hi := workers.Split(len(sums[0]), parts, part)
	for _, other := range sums[1:] {
		if lo < hi {
			apply(add, sums[0][lo:hi], sums[0][lo:hi], other[lo:hi])
		}
	}
}

// Gradient returns the kernel of an [ir.AttentionGrad].
func Gradient[T gemm.Float](h Host, op ir.AttentionGrad, in []ir.Type) Kernel {
	p := newPlan[T](h, op.Attending, in)
	team := p.divide(3, false)
	// A part is a fixed run of items. Those that add to the same elements of the bias's
	// gradient need a sum each, whoever runs them.
	parts, biasSums := team.items, 1
	if op.OfBias && (p.bias.row == 0 && p.Batch > 1 || p.bias.head == 0 && p.KeyHeads > 1) {
		parts, biasSums = team.workers, team.workers
	}
	staff := func(work *carver, m Memory) []*gradient[T] {
		dQueries := carvePartialSums[T](work, m.Out[ir.AttentionQuery], p.allQueries()*p.Width, team.shares)
		dBiases := carvePartialSums[T](work, m.Out[ir.AttentionBias], in[ir.AttentionBias].Shape.Size(), biasSums)
		all := make([]*gradient[T], team.workers)
		for i := range all {
			all[i] = p.newGradient(work, m)
			all[i].team = team
			all[i].dQueries = dQueries
			all[i].dBiases = dBiases
		}
		return all
	}
	var sizes carver
	staff(&sizes, Memory{In: make([][]byte, len(in)), Out: make([][]byte, ir.AttentionOperands)})
	return Kernel{Workspace: sizes.used, Bind: func(m Memory) func() {
		all := staff(&carver{work: m.Work}, m)
		dQueries, dBiases := all[0].dQueries, all[0].dBiases
		start := func(_, part int) {
			for _, sum := range dBiases {
				lo, hi := workers.Split(len(sum), team.workers, part)
				clear(sum[lo:hi])
			}
		}
		body := func(worker, part int) {
			lo, hi := workers.Split(team.items, parts, part)
			for index := lo; index < hi; index++ {
				all[worker].run(p.itemOf(team, index), dBiases[part%biasSums])
			}
		}
		finish := func(_, part int) {
			dQueries.total(p.add, team.workers, part)
			dBiases.total(p.add, team.workers, part)
		}
		return func() {
			if op.OfBias {
				p.pool.For(team.workers, team.workers, start)
			}
			p.pool.For(parts, team.workers, body)
			if team.shares > 1 || biasSums > 1 {
				p.pool.For(team.workers, team.workers, finish)
			}
		}
	}}
}

func (p *plan[T]) newGradient(c *carver, m Memory) *gradient[T] {
	return &gradient[T]{
		scorer:       p.newScorer(c, m.In),
		outputs:      elements[T](m.In[ir.AttentionGradOutput]),
		dy:           elements[T](m.In[ir.AttentionGradDY]),
		logSums:      p.carveLogSums(&carver{work: m.In[ir.AttentionGradReserve]}),
		dKeys:        elements[T](m.Out[ir.AttentionKey]),
		dValues:      elements[T](m.Out[ir.AttentionValue]),
		keyPacking:   carve[T](c, p.engine.PackedLen(p.block, p.Width)),
		valuePacking: carve[T](c, p.engine.PackedLen(p.ValueWidth, p.block)),
		tilePacking:  carve[T](c, p.engine.PackedLen(p.rows, max(p.Width, p.ValueWidth))),
		blockDKeys:   carve[T](c, p.block*p.Width),
		blockDValues: carve[T](c, p.block*p.ValueWidth),
		dScores:      carve[T](c, p.rows*p.block),
		seeds:        carve[T](c, p.rows*p.ValueWidth),
		rounded:      carve[uint16](c, p.rows*p.ValueWidth),
		means:        carve[T](c, p.rows),
		factors:      carve[T](c, p.rows),
	}
}

// run adds to the bias's gradient, unless that is nil.
func (g *gradient[T]) run(it item, dBias []T) {
	dQueries := g.dQueries[it.share]
	for i := range g.tiles() {
		g.clearRows(matrix(dQueries, g.dQuery, g.tileOf(it, i), g.Width))
	}
	for first := it.share * g.block; first < g.Keys; first += g.team.shares * g.block {
		whole := tile{row: it.row, head: it.keyHead, first: first, count: min(g.block, g.Keys-first)}
		dKeys := compact(g.blockDKeys, whole.count, g.Width)
		dValues := compact(g.blockDValues, whole.count, g.ValueWidth)
		clear(dKeys.Data)
		clear(dValues.Data)
		if first < g.length(it.row) {
			g.load(it, first)
			if g.guards {
				g.guard()
			}
			g.packKeys()
			g.packedKeyRows = g.engine.Pack(g.keyPacking, g.current.keys)
			g.packedValues = g.engine.Pack(g.valuePacking, g.current.values.T())
			for i := range g.tiles() {
				g.visit(g.tileOf(it, i), dQueries, dBias)
			}
		}
		g.copy(matrix(g.dKeys, dense(g.Keys, g.KeyHeads, g.Width), whole, g.Width), dKeys)
		g.copy(matrix(g.dValues, dense(g.Keys, g.KeyHeads, g.ValueWidth), whole, g.ValueWidth), dValues)
	}
	for i := range g.tiles() {
		dQuery := matrix(dQueries, g.dQuery, g.tileOf(it, i), g.Width)
		g.scaleRows(dQuery, dQuery, everyRow(&g.scale))
	}
}

// visit adds what passes between a tile and the current block to all gradients.
func (g *gradient[T]) visit(t tile, dQueries, dBias []T) {
	keys := g.reach(t)
	if keys == 0 {
		return
	}
	peaks, _ := g.logSums.of(g.plan, t)
	scaled := g.scaledQueries(t)
	weights := g.score(t, scaled, keys)
	g.exponentiate(weights, peaks, g.factors) // the sums are of no use

	seeds, means := g.seedsOf(t)
	dScores := compact(g.dScores, t.count, keys)
	g.engine.MulPacked(dScores, seeds, g.packedValues.Columns(0, keys), gemm.Epilogue[T]{})
	g.throughSoftmax(t, dScores, weights, means)

	g.accumulate(compact(g.blockDValues, keys, g.ValueWidth), weights.T(), g.engine.Pack(g.tilePacking, seeds))
	g.accumulate(compact(g.blockDKeys, keys, g.Width), dScores.T(), g.engine.Pack(g.tilePacking, scaled))
	g.accumulate(matrix(dQueries, g.dQuery, t, g.Width), dScores, g.packedKeyRows)
	for i := 0; dBias != nil && i < t.count; i++ {
		sum := rowOf(g.overBlock(dBias, t, keys), i)
		apply(g.add, sum, sum, rowOf(dScores, i))
	}
}

func (g *gradient[T]) accumulate(sum, a gemm.Matrix[T], b gemm.Packed[T]) {
	g.engine.MulPacked(sum, a, b, gemm.Epilogue[T]{Add: sum.Data})
}

// seedsOf returns the gradient of a tile's output, and the weighted mean of its weights'
// gradients. Both are divided by the totals, which spares dividing the weights.
func (g *gradient[T]) seedsOf(t tile) (seeds gemm.Matrix[T], means []T) {
	_, reciprocals := g.logSums.of(g.plan, t)
	dy := matrix(g.dy, g.output, t, g.ValueWidth)
	output := matrix(g.outputs, g.output, t, g.ValueWidth)
	seeds = compact(g.seeds, t.count, g.ValueWidth)
	means = g.means[:t.count]
	for i, reciprocal := range reciprocals {
		g.factors[i] = reciprocal * g.keptScale
	}
	g.scaleRows(seeds, dy, column(g.factors))
	if g.bfloats { // as the products will, or the means would not cancel them
		g.toBFloats(vec.At(g.rounded), vec.At(seeds.Data), nil, nil, len(seeds.Data), 0)
		g.fromBFloats(vec.At(seeds.Data), vec.At(g.rounded), nil, nil, len(seeds.Data), 0)
	}
	g.softmax.Dot(t.count, g.ValueWidth, rowsOf(seeds), rowsOf(output), column(means))
	for i := 0; g.drops && i < t.count; i++ {
		means[i] /= g.keptScale // both factors hold it
	}
	return seeds, means
}

// throughSoftmax turns the gradient of the weights after dropout into that of the scores, and
// applies that dropout to the weights.
func (g *gradient[T]) throughSoftmax(t tile, gradients, weights gemm.Matrix[T], means []T) {
	if g.current.poison != nil {
		clearWhereZero(gradients, weights) // they may have overflowed
	}
	if !g.drops {
		g.softmax.Gradient(t.count, weights.Cols, rowsOf(gradients), rowsOf(weights), column(means))
	}
	for i := 0; g.drops && i < t.count; i++ {
		row, weight := rowOf(gradients, i), rowOf(weights, i)
		g.draw(t, i, len(row))
		g.drop(row)
		g.softmax.Gradient(1, len(row), vec.Rows{At: vec.At(row)}, vec.Rows{At: vec.At(weight)}, column(means[i:]))
		g.drop(weight)
	}
	// A weight of zero stops the gradient by itself, unless that is not finite.
	if g.masks != nil && (g.hidden != g.never || g.Bare && !allFinite(means)) {
		g.fillMasked(t, gradients, &g.zero)
	}
}

func allFinite[T gemm.Float](values []T) bool {
	return !slices.ContainsFunc(values, func(x T) bool { return !isFinite(x) })
}

func clearWhereZero[T gemm.Float](m, weights gemm.Matrix[T]) {
	for i, weight := range weights.Data {
		if weight == 0 {
			m.Data[i] = 0
		}
	}
}
