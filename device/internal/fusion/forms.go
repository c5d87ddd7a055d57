package fusion

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// This file holds three of the forms that a loop's code takes; folds.go has the fourth.

func (e *emitter) elementwise() {
	if e.team > 0 {
		e.placeTeam()
	} else {
		e.placeThread()
	}
	e.sweep(func() { e.compute("[u]", "", e.allStores(), nil) })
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
	tiles := e.divisor("tiles", intmath.CeilDiv(places, e.threads/e.team))
	e.Line("I place = peel(split, %s) * %s + %s;", tiles, e.ofTeam("COUNT"), e.ofTeam("index()"))
	e.Line("const bool live = place < %s;", e.number("places", places))
	start := fmt.Sprint("split * ", e.team)
	count := e.number("count", e.places(e.swept))
	if e.stretch > 0 {
		stretch := e.number("stretch", e.stretch)
		start = "split * " + stretch
		count = fmt.Sprintf("min(%s, %s + %s)", count, start, stretch)
	}
	e.Line("const I first = %s + %s, count = live ? %s : 0;", start, e.ofTeam("member()"), count)
	e.Line("if (!live) place = 0;")
	e.coordinates("place", e.fixed)
}

// sweep strides from first over the swept points. It makes the loads of several
// steps before it uses any, to keep more of them in flight, and the first ones
// before the hoisted work, which hides their latency.
func (e *emitter) sweep(body func()) {
	step := fmt.Sprint(e.team)
	if e.stretch == 0 {
		step = e.number("step", e.step)
	}
	eachStep := func(body func()) {
		e.unrolled("u", e.unroll, func() {
			e.Line("I point = s + u * %s;", step)
			e.Block("if (point < count)", func() {
				if e.backwards {
					e.Line("point = count - 1 - point;")
				}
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

// totals returns how many a thread has of each fold, and the one that point j goes to. A vector's
// points have one each, unless they lie along a swept axis.
func (e *emitter) totals() (count int, index string) {
	if e.adjacent() {
		return 1, "0"
	}
	return e.vector, "j"
}

func (e *emitter) reduction() {
	totals, total := e.totals()
	e.placeTeam()
	for _, i := range e.reducing() {
		e.startFolds(fmt.Sprint("fold", i), e.foldOf(i, e.sumsAreLong()), totals)
	}
	e.sweep(func() {
		e.compute("[u]", "", e.allStores(), func() {
			for _, i := range e.reducing() {
				e.Line("%s;", e.take(e.foldOf(i, e.sumsAreLong()), fmt.Sprintf("fold%d[%s]", i, total), e.register(e.Stores[i].Register)))
			}
		})
	})
	e.storeTotals("fold%d[j]", totals, e.foldSlots(e.threads, e.team, e.adjacent()))
}

// foldOf returns that of a store.
func (e *emitter) foldOf(i int, long bool) fold {
	return fold{fn: e.Stores[i].Reduce, dtype: e.storedType(e.Stores[i]).Compute(), long: long}
}

// startFolds declares an array of a thread's running totals.
func (e *emitter) startFolds(name string, f fold, count int) {
	e.Line("%s %s[%d];", e.runningType(f), name, count)
	e.unrolled("j", count, func() { e.Line("%s[j] = %s;", name, e.startFold(f)) })
}

// batch is folds that a team makes together, which spares it barriers.
type batch struct {
	fold
	members []int // stores or registers
}

// batches groups folds of one kind, as far as each has so many values' room in shared memory.
func (e *emitter) batches(members []int, foldOf func(member int) fold, values int) []batch {
	var batches []batch
	for _, member := range members {
		f := foldOf(member)
		i := slices.IndexFunc(batches, func(b batch) bool {
			return b.fold == f && (len(b.members)+1)*values*f.dtype.Size() <= e.room
		})
		if i < 0 {
			i = len(batches)
			batches = append(batches, batch{fold: f})
		}
		batches[i].members = append(batches[i].members, member)
	}
	return batches
}

// gatherTotals declares an array with so many totals of each of a batch's members in turn, given
// the format of a member's running fold at j. It makes room for so many slots for each.
func (e *emitter) gatherTotals(name string, b batch, running string, count, slots int) {
	e.Line("%s %s[%d];", e.typeName(b.dtype), name, len(b.members)*count)
	e.unrolled("j", count, func() {
		for n, member := range b.members {
			e.Line("%s[%s] = %s.total;", name, shifted("j", n*count), fmt.Sprintf(running, member))
		}
	})
	e.shared = max(e.shared, len(b.members)*count*b.dtype.Size()*slots)
}

func shifted(variable string, by int) string {
	if by == 0 {
		return variable
	}
	return fmt.Sprintf("(%s + %d)", variable, by)
}

// storeTotals folds the running totals of a team's members for the stores that reduce. It stores
// them for its split if it is live.
func (e *emitter) storeTotals(running string, count, slots int) {
	for _, b := range e.batches(e.reducing(), func(i int) fold { return e.foldOf(i, false) }, count*slots) {
		values := fmt.Sprint("y", b.members[0])
		e.gatherTotals(values, b, running, count, slots)
		head, tail := e.foldTeam(b.fold, values, len(b.members)*count)
		e.Line("%s", head)
		for n, i := range b.members {
			condition := "live"
			if len(b.members) > 1 {
				condition = fmt.Sprintf("live && j / %d == %d", count, n)
			}
			s := e.Stores[i]
			out := e.pointer(&e.args, fmt.Sprint("out", i), e.out[s.Access.Operand], s.Access.Offset)
			results := e.number("results", ir.Permute(e.Shape, axes(e.Reduced, false)).Size())
			e.Line("  if (%s) %s[split * %s + %s + %s * %s] = %s;", condition, out, results, e.offset(s.Access),
				shifted("j", -n*count), e.stride(s.Access, e.inner()), e.callAs("narrow", e.storedType(s), "total"))
		}
		e.Line("%s", tail)
	}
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
		e.compute("", "", e.allStores(), nil)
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
