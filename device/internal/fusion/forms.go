package fusion

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// This file holds the three forms that a loop's code takes.

func (e *emitter) elementwise() {
	if e.team > 0 {
		e.placeTeam()
	} else {
		e.placeThread()
	}
	e.sweep(func() { e.computeAndStore("[u]") })
}

// placeThread declares a thread's fixed coordinates, its first swept point and
// the count of those.
func (e *emitter) placeThread() {
	e.Line("I first = (I)block * THREADS + threadIdx.x;")
	if len(e.fixed) > 0 {
		e.Line("I place = peel(first, %s);", e.divisor("places", e.places(e.fixed)))
	}
	e.Line("if (first >= %s) return;", e.number("step", e.step))
	e.Line("const I count = %s;", e.number("count", e.places(e.swept)))
	e.coordinates("place", e.fixed)
}

// placeTeam is placeThread for teams. One that has no place stays for the
// barriers.
func (e *emitter) placeTeam() {
	places := e.places(e.fixed)
	e.Line("%s", e.declareTeam(e.team, e.adjacent()))
	e.Line("I split = block;")
	tiles := e.divisor("tiles", ceilDiv(places, e.threads/e.team))
	e.Line("I place = peel(split, %s) * %s + %s;", tiles, e.ofTeam("COUNT"), e.ofTeam("index()"))
	e.Line("const bool live = place < %s;", e.number("places", places))
	e.Line("const I first = split * %d + %s, count = live ? %s : 0;", e.team, e.ofTeam("member()"), e.number("count", e.places(e.swept)))
	e.Line("if (!live) place = 0;")
	e.coordinates("place", e.fixed)
}

// sweep strides from first over the swept points. It makes the loads of several
// steps before it uses any, to keep more of them in flight, and the first ones
// before the hoisted work, which hides their latency.
func (e *emitter) sweep(body func()) {
	step := e.number("step", e.step)
	eachStep := func(body func()) {
		e.unrolled("u", e.unroll, func() {
			e.Line("I point = s + u * %s;", step)
			e.Block("if (point < count)", func() {
				e.coordinates("point", e.swept)
				body()
			})
		})
	}
	load := func() {
		for _, r := range e.loads(perPoint) {
			e.Line("x%d[u] = %s;", r, e.load(r))
		}
	}
	for _, r := range e.loads(perPoint) {
		e.Line("%s x%d[%d];", e.pack(e.loadedType(r)), r, e.unroll)
	}
	e.Line("I s = first;")
	eachStep(load)
	if e.sharesHoisting() {
		e.hoist(once)
		e.hoistInTeams()
	} else {
		e.hoist(once, perPlace)
	}
	e.Line("#pragma unroll 1")
	e.Block("for (;;)", func() {
		eachStep(body)
		e.Line("if ((s += %d * %s) >= count) break;", e.unroll, step)
		eachStep(load)
	})
}

func (e *emitter) reduction() {
	// A vector's points have a total each, unless they lie along a reduced axis.
	totals, total := e.vector, "[j]"
	if e.adjacent() {
		totals, total = 1, "[0]"
	}
	e.placeTeam()
	for i, s := range e.Stores {
		e.Line("%s fold%d[%d];", e.runningType(e.foldOf(s)), i, totals)
		e.unrolled("j", totals, func() { e.Line("fold%d[j] = %s;", i, e.startFold(e.foldOf(s))) })
	}
	e.sweep(func() {
		e.compute("[u]", func(i int, value string) {
			e.Line("%s;", e.take(e.foldOf(e.Stores[i]), fmt.Sprint("fold", i, total), value))
		})
	})
	for i, s := range e.Stores {
		e.Line("%s y%d[%d];", e.typeName(e.storedType(s).Compute()), i, totals)
		e.unrolled("j", totals, func() { e.Line("y%d[j] = fold%[1]d[j].total;", i) })
		e.storeTotal(i, s, totals)
		e.shared = max(e.shared, totals*e.storedType(s).Compute().Size()*e.foldSlots(e.mapping))
	}
}

func (e *emitter) foldOf(s ir.Store) fold {
	return fold{fn: s.Reduce, dtype: e.storedType(s).Compute(), long: e.sumsAreLong()}
}

func (e *emitter) storeTotal(i int, s ir.Store, totals int) {
	out := e.pointer(&e.args, fmt.Sprint("out", i), e.out[s.Access.Operand], s.Access.Offset)
	head, tail := e.foldTeam(e.foldOf(s), fmt.Sprint("y", i), totals)
	e.Line("%s", head)
	e.Line("  if (live) %s[split * %s + %s + j * %s] = %s;", out, e.number("results", e.places(e.fixed)*totals),
		e.offset(s.Access), e.stride(s.Access, e.inner()), e.callAs("narrow", e.storedType(s), "total"))
	e.Line("%s", tail)
}

func (e *emitter) transpose() {
	e.Line("I position = block;")
	for axis := e.inner(); axis >= 0; axis-- {
		e.Line("const I tile%d = peel(position, %s);", axis, e.divisor(fmt.Sprint("tiles", axis), e.tiles(axis)))
		if axis != e.cross && axis != e.inner() {
			e.Line("const I i%d = tile%[1]d;", axis)
		}
	}
	for _, r := range e.staged {
		// The odd row length spreads a column over the memory's banks.
		e.Line("%s;", e.sharedRows(fmt.Sprint("staged", r), e.loadedType(r), tile+1, e.shared))
		e.shared += tile * (tile + 1) * e.loadedType(r).Size()
	}
	e.overTile(e.cross, e.inner(), func() {
		for _, r := range e.staged {
			e.Line("staged%d[row][column] = %s;", r, e.load(r))
		}
	})
	e.Line("__syncthreads();")
	e.overTile(e.inner(), e.cross, func() {
		for _, r := range e.loads(perPoint) {
			if slices.Contains(e.staged, r) {
				e.Line("const %s x%d = staged%[2]d[column][row];", e.inferredPack(e.loadedType(r)), r)
			} else {
				e.Line("const %s x%d = %s;", e.inferredPack(e.loadedType(r)), r, e.load(r))
			}
		}
		e.computeAndStore("")
	})
}

// overTile visits a block's tile with each warp lying along the fast axis.
func (e *emitter) overTile(fast, slow int, body func()) {
	rows := e.threads / tile
	e.unrolled("u", tile/rows, func() {
		e.Line("const int column = threadIdx.x %% %d, row = threadIdx.x / %[1]d + u * %d;", tile, rows)
		e.Line("const I i%d = tile%[1]d * %[3]d + column, i%[2]d = tile%[2]d * %[3]d + row;", fast, slow, tile)
		within := func(axis int) string {
			return fmt.Sprintf("i%d < %s", axis, e.number(fmt.Sprint("extent", axis), e.Shape[axis]))
		}
		e.Block(fmt.Sprintf("if (%s && %s)", within(fast), within(slow)), body)
	})
}
