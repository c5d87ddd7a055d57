// Package attention computes attention and its gradient in tiles, so that its memory grows
// only linearly with the length.
//
// A worker takes one key head of one row. It packs a block of its keys and values at a time,
// and passes tiles of the queries over it. The softmax runs along with the blocks: each
// query keeps its highest score so far, and the sum of its exponentials below that.
package attention

import (
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/isa"
	"github.com/volute-ml/volute/device/cpu/internal/micro"
	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/device/cpu/internal/workers"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// Host is what a kernel runs on.
type Host struct {
	Level isa.Level
	Pool  *workers.Pool
	// BFloats rounds the products' factors.
	BFloats bool
}

// Memory is a step's operands, results and workspace. Absent ones are nil.
type Memory struct {
	In, Out [][]byte
	Work    []byte
}

// Kernel is the code for one call.
type Kernel struct {
	Workspace, Reserve int // bytes
	// Bind returns the function that runs the call. It does not touch the memory itself.
	Bind func(Memory) func()
}

// A tile of scores, and a block of keys and values, stay in the second-level cache together.
const (
	tileQueries = 16 * micro.TileRows
	// causalQueries is fewer, since half of a tile on the diagonal is wasted.
	causalQueries = 8 * micro.TileRows
	blockKeys     = 256
	blockElements = 1 << 17
)

// plan is what the two kernels know of a call beforehand.
type plan[T gemm.Float] struct {
	ir.Attending
	// AttentionDims has, where there is one query, the heads that share a key head as its queries.
	ir.AttentionDims
	routines[T]
	engine gemm.Engine[T]
	pool   *workers.Pool

	query, key, value, bias, mask layout
	// These are dense: the output and its gradient, the query's gradient, and whatever has a number for each query.
	output, dQuery, perQuery layout

	guards, drops, bfloats bool
	keptScale              T        // by which dropout keeps the mean
	places                 []uint32 // 0, 1, … for each key, under dropout
	zeros                  []T      // a vector of either width
	// rows is the most queries in a tile, and block the most keys in a block.
	rows, block int
}

func newPlan[T gemm.Float](h Host, op ir.Attending, in []ir.Type) *plan[T] {
	d := op.Dims(in)
	p := &plan[T]{
		Attending:     op,
		AttentionDims: d,
		routines:      routinesOf[T](vec.For(h.Level), in[ir.AttentionQuery].DType),
		engine:        gemm.New[T](h.Level),
		pool:          h.Pool,
		query:         placed(op.Place(in, ir.AttentionQuery)),
		key:           placed(op.Place(in, ir.AttentionKey)),
		value:         placed(op.Place(in, ir.AttentionValue)),
		bias:          overScores(in[ir.AttentionBias].Shape),
		mask:          overScores(in[ir.AttentionMask].Shape),
		output:        dense(d.Queries, d.Heads, d.ValueWidth),
		dQuery:        dense(d.Queries, d.Heads, d.Width),
		perQuery:      overScores(d.Scores().With(3, 1)),
		guards:        op.Guards(in),
		drops:         in[ir.AttentionStream].Present(),
		bfloats:       h.BFloats,
		zeros:         make([]T, max(d.Width, d.ValueWidth)),
		keptScale:     1,
	}
	if h.BFloats {
		p.engine = p.engine.InBFloats()
	}
	if p.drops {
		p.prepareDropout()
	}
	if d.Queries == 1 && !op.Causal {
		p.headsAsQueries()
	}
	return p
}

func (p *plan[T]) prepareDropout() {
	if p.Dropout < 1 {
		p.keptScale = T(1 / (1 - p.Dropout))
	}
	p.places = make([]uint32, p.Keys)
	for i := range p.places {
		p.places[i] = uint32(i)
	}
}

// headsAsQueries makes one tile of the heads that share a key head.
func (p *plan[T]) headsAsQueries() {
	group := p.group()
	for _, l := range []*layout{&p.query, &p.bias, &p.mask, &p.output, &p.dQuery, &p.perQuery} {
		l.step = l.head
		l.head *= group
	}
	p.Queries = group
	p.Heads = p.KeyHeads
}

// group returns how many heads share a key head.
func (p *plan[T]) group() int { return p.Heads / p.KeyHeads }

// allQueries returns the number of queries in all rows and heads.
func (p *plan[T]) allQueries() int { return p.Batch * p.Heads * p.Queries }

// team is how a call is shared out. Its items are the key heads of all rows, each in so many shares.
type team struct{ workers, shares, items int }

// divide sizes the tiles and the blocks for the work of so many pairs of products. Where there
// are too few key heads for the workers, they share each one's queries, or else its keys.
func (p *plan[T]) divide(pairs int, byQueries bool) team {
	const softmaxWork = 32 // in multiply-adds
	// Few queries take as long as several, since they wait for the keys.
	scores := p.Batch * p.Heads * max(p.Queries, micro.TileRows) * p.engine.Whole(p.Keys)
	threads := p.pool.Workers(p.engine.Nanoseconds(scores * (pairs*(p.Width+p.ValueWidth) + softmaxWork)))
	heads := p.Batch * p.KeyHeads
	shares := workers.PartsEach(threads, heads)
	mostRows := tileQueries
	if p.Causal {
		mostRows = causalQueries
	}
	mostKeys := min(blockKeys, intmath.CeilDiv(blockElements, p.Width+p.ValueWidth))
	if byQueries {
		p.rows = stepFor(p.Queries, mostRows, micro.TileRows, shares)
		p.block = stepFor(p.Keys, mostKeys, p.engine.Panel(), 1)
		shares = min(shares, p.tiles())
	} else {
		p.rows = stepFor(p.Queries, mostRows, micro.TileRows, 1)
		p.block = stepFor(p.Keys, mostKeys, p.engine.Panel(), shares)
		shares = min(shares, intmath.CeilDiv(p.Keys, p.block))
	}
	return team{workers: min(threads, heads*shares), shares: shares, items: heads * shares}
}

// stepFor returns a step of whole units, and of about limit at most, that cuts n into even shares.
func stepFor(n, limit, unit, shares int) int {
	steps := intmath.CeilDiv(n, limit*shares) * shares
	return min(intmath.RoundUp(intmath.CeilDiv(n, steps), unit), n)
}

// item is a share of one key head of one row.
type item struct{ row, keyHead, share int }

func (p *plan[T]) itemOf(t team, index int) item {
	head := index / t.shares
	return item{row: head / p.KeyHeads, keyHead: head % p.KeyHeads, share: index % t.shares}
}

// tile is some queries of one head.
type tile struct{ row, head, first, count int }

// tiles returns how many tiles use a key head.
func (p *plan[T]) tiles() int { return p.group() * intmath.CeilDiv(p.Queries, p.rows) }

func (p *plan[T]) tileOf(it item, index int) tile {
	perHead := intmath.CeilDiv(p.Queries, p.rows)
	first := index % perHead * p.rows
	return tile{row: it.row, head: it.keyHead*p.group() + index/perHead, first: first, count: min(p.rows, p.Queries-first)}
}

// layout says where the vectors of a tensor start, in elements.
type layout struct{ offset, row, head, step int }

func placed(p ir.Place) layout {
	return layout{offset: p.Offset, row: p.Strides[0], step: p.Strides[1], head: p.Strides[2]}
}

func dense(steps, heads, width int) layout {
	return layout{row: steps * heads * width, step: heads * width, head: width}
}

// overScores returns the layout of a tensor that broadcasts to the scores.
func overScores(shape ir.Shape) layout {
	if shape == nil {
		return layout{}
	}
	strides := shape.BroadcastStrides()
	return layout{row: strides[0], head: strides[1], step: strides[2]}
}

// at returns where a tile's first vector starts.
func (l layout) at(t tile) int { return l.offset + t.row*l.row + t.head*l.head + t.first*l.step }

// matrix views a tile's vectors.
func matrix[T gemm.Float](data []T, l layout, t tile, width int) gemm.Matrix[T] {
	return gemm.RowMajor(data[l.at(t):], t.count, width, l.step)
}

// carver hands out parts of a workspace. Without one it only counts.
type carver struct {
	work []byte
	used int
}

func carve[T ir.Element](c *carver, n int) []T {
	const line = 64
	start := c.used
	size := n * sizeOf[T]()
	c.used += intmath.RoundUp(size, line)
	if c.work == nil || n == 0 {
		return nil
	}
	return ir.As[T](c.work[start:][:size])
}

// elements views an operand or a result, and is nil for an absent one.
func elements[T ir.Element](data []byte) []T {
	if len(data) == 0 {
		return nil
	}
	return ir.As[T](data)
}
