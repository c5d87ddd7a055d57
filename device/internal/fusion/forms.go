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
	e.line("I first = (I)block * THREADS + threadIdx.x;")
	if len(e.fixed) > 0 {
		e.line("I place = peel(first, %s);", e.divisor("places", e.places(e.fixed)))
	}
	e.line("if (first >= %s) return;", e.number("step", e.step))
	e.line("const I count = %s;", e.number("count", e.places(e.swept)))
	e.coordinates("place", e.fixed)
}

// placeTeam is placeThread for teams. One that has no place stays for the
// barriers.
func (e *emitter) placeTeam() {
	places := e.places(e.fixed)
	e.line("typedef Team<THREADS, %d, %t> team;", e.team, e.adjacent())
	e.line("I split = block;")
	e.line("I place = peel(split, %s) * team::COUNT + team::index();", e.divisor("tiles", ceilDiv(places, e.threads/e.team)))
	e.line("const bool live = place < %s;", e.number("places", places))
	e.line("const I first = split * %d + team::member(), count = live ? %s : 0;", e.team, e.number("count", e.places(e.swept)))
	e.line("if (!live) place = 0;")
	e.coordinates("place", e.fixed)
}

// sweep strides from first over the swept points. It makes the loads of several
// steps before it uses any, to keep more of them in flight, and the first ones
// before the hoisted work, which hides their latency.
func (e *emitter) sweep(body func()) {
	step := e.number("step", e.step)
	eachStep := func(body func()) {
		e.unrolled("u", e.unroll, func() {
			e.line("I point = s + u * %s;", step)
			e.block("if (point < count)", func() {
				e.coordinates("point", e.swept)
				body()
			})
		})
	}
	load := func() {
		for _, r := range e.loads(perPoint) {
			e.line("x%d[u] = %s;", r, e.load(r))
		}
	}
	for _, r := range e.loads(perPoint) {
		e.line("Pack<%s, V> x%d[%d];", CType(e.loadedType(r)), r, e.unroll)
	}
	e.line("I s = first;")
	eachStep(load)
	if e.sharesHoisting() {
		e.hoist(once)
		e.hoistInTeams()
	} else {
		e.hoist(once, perPlace)
	}
	e.line("#pragma unroll 1")
	e.block("for (;;)", func() {
		eachStep(body)
		e.line("if ((s += %d * %s) >= count) break;", e.unroll, step)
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
		d := CType(e.storedType(s).Compute())
		e.line("Running<Fold%v, %s, %t> fold%d[%d];", s.Reduce, d, e.sumsAreLong(), i, totals)
		e.unrolled("j", totals, func() { e.line("fold%d[j] = {Fold%v::identity<%s>()};", i, s.Reduce, d) })
	}
	e.sweep(func() {
		e.compute("[u]", func(i int, value string) {
			e.line("fold%d%s.take(%s);", i, total, value)
		})
	})
	for i, s := range e.Stores {
		e.line("%s y%d[%d];", CType(e.storedType(s).Compute()), i, totals)
		e.unrolled("j", totals, func() { e.line("y%d[j] = fold%[1]d[j].total;", i) })
		e.storeTotal(i, s, e.places(e.fixed)*totals)
		e.shared = max(e.shared, totals*e.storedType(s).Compute().Size()*e.foldSlots())
	}
}

// foldSlots returns the values that a block passes through shared memory for
// each total: one for each team in each warp.
func (e *emitter) foldSlots() int {
	if e.adjacent() {
		return e.threads / warp
	}
	return e.threads / warp * min(e.threads/e.team, warp)
}

func (e *emitter) storeTotal(i int, s ir.Store, perSplit int) {
	d := e.storedType(s)
	out := e.args.pointer(fmt.Sprint("out", i), e.out[s.Access.Operand], s.Access.Offset)
	e.line("team::fold<Fold%v>(y%d, [&](int j, %s total) {", s.Reduce, i, CType(d.Compute()))
	e.line("  if (live) %s[split * %s + %s + j * %s] = narrow<%s>(total);",
		out, e.number("results", perSplit), e.offset(s.Access), e.stride(s.Access, e.inner()), CType(d))
	e.line("});")
}

func (e *emitter) transpose() {
	e.line("I position = block;")
	for axis := e.inner(); axis >= 0; axis-- {
		e.line("const I tile%d = peel(position, %s);", axis, e.divisor(fmt.Sprint("tiles", axis), e.tiles(axis)))
		if axis != e.cross && axis != e.inner() {
			e.line("const I i%d = tile%[1]d;", axis)
		}
	}
	for _, r := range e.staged {
		// The odd row length spreads a column over the memory's banks.
		t := CType(e.loadedType(r))
		e.line("auto staged%d = (Pack<%s, V>(*)[%d])((u8*)dynamic_shared + %d);", r, t, tile+1, e.shared)
		e.shared += tile * (tile + 1) * e.loadedType(r).Size()
	}
	e.overTile(e.cross, e.inner(), func() {
		for _, r := range e.staged {
			e.line("staged%d[row][column] = %s;", r, e.load(r))
		}
	})
	e.line("__syncthreads();")
	e.overTile(e.inner(), e.cross, func() {
		for _, r := range e.loads(perPoint) {
			if slices.Contains(e.staged, r) {
				e.line("const auto x%d = staged%[1]d[column][row];", r)
			} else {
				e.line("const auto x%d = %s;", r, e.load(r))
			}
		}
		e.computeAndStore("")
	})
}

// overTile visits a block's tile with each warp lying along the fast axis.
func (e *emitter) overTile(fast, slow int, body func()) {
	rows := e.threads / tile
	e.unrolled("u", tile/rows, func() {
		e.line("const int column = threadIdx.x %% %d, row = threadIdx.x / %[1]d + u * %d;", tile, rows)
		e.line("const I i%d = tile%[1]d * %[3]d + column, i%[2]d = tile%[2]d * %[3]d + row;", fast, slow, tile)
		within := func(axis int) string {
			return fmt.Sprintf("i%d < %s", axis, e.number(fmt.Sprint("extent", axis), e.Shape[axis]))
		}
		e.block(fmt.Sprintf("if (%s && %s)", within(fast), within(slow)), body)
	})
}
