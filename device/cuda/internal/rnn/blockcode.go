package rnn

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/device/internal/fusion"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// blockWriter writes a [Blocks] kernel. In its code bN is buffer N wherever the block keeps it,
// aheadN the thread's part of it for the next step, pN the row's part of source N at the present
// turn, and rN register N of a loop.
type blockWriter struct {
	Blocks
	csource.Writer
	// unshared holds the buffers that have been written since the last barrier, and whether
	// each thread wrote just the elements that [isOwn] gives it.
	unshared map[int]bool
	partials int // declared so far
	// The early stages are done a step ahead of the others.
	stages, early []ir.Stage
}

// Source returns the generated code, which follows the kernel's files.
func (k Blocks) Source() string {
	w := &blockWriter{Blocks: k, unshared: map[int]bool{}}
	w.stages, w.early = k.splitEarly()
	for i, p := range k.products {
		w.Line("typedef Product<Matrix<%d, %d, %d, %d>, %d, %d> Product%d;",
			p.tiles, p.chunks, p.held, p.ways, p.slices, p.Blocks*p.Outputs, i)
	}
	w.Struct("Shared", w.layout)
	w.Line(`static_assert(sizeof(Shared) <= %d, "the host's layout differs");`, k.shared)
	parameters, goesOn := "const GRID_CONSTANT Scan scan", "turn < scan.steps"
	if k.Scan.Stops {
		parameters += ", Votes* votes"
		goesOn += " && b0"
	}
	w.Block(fmt.Sprintf("KERNEL __launch_bounds__(THREADS, 1) sweep(%s)", parameters), func() {
		w.Line("await_inputs();")
		w.Line("Shared& shared = *reinterpret_cast<Shared*>(shared_memory);")
		w.Line("const bool real = blockIdx.x < scan.batch;")
		w.Line("const Cursor at(scan, blockIdx.y * scan.batch + (real ? blockIdx.x : 0));")
		w.begin()
		w.Line("int turn = 0;")
		w.Block(fmt.Sprintf("ROLLED for (; %s; turn++)", goesOn), w.step)
		w.end()
	})
	return w.Text()
}

func (w *blockWriter) size(buffer int) int { return w.Step.Buffers[buffer].Shape.Size() }

func (w *blockWriter) computeType(buffer int) string {
	return csource.Type(w.Step.Buffers[buffer].DType.Compute())
}

// buffers lists those of a role.
func (w *blockWriter) buffers(role ir.Role) []int {
	return slices.DeleteFunc(ir.Axes(len(w.homes)), func(i int) bool { return w.Step.Role(i) != role })
}

func (w *blockWriter) layout() {
	for i := range w.products {
		w.Line("Product%d::Memory product%[1]d;", i)
	}
	for i, at := range w.homes {
		if bytes := w.bytesOf(i); bytes > 0 {
			turns := 1 + count(at == inTurns)
			w.Line("alignas(%d) %s b%d[%d][%d];", sharedAlignment, w.storedType(i), i, turns, bytes/turns/w.Step.Buffers[i].DType.Size())
		}
	}
	w.Line("alignas(%d) char partials[%d][%[1]d];", sharedAlignment, w.partialBytes()/sharedAlignment)
}

// global returns an element of a row's part of an operand or result, at the present turn.
func (w *blockWriter) global(buffer int, index string) string { return w.coming(buffer, 0, index) }

// coming does the same for so many turns later.
func (w *blockWriter) coming(buffer, turns int, index string) string {
	pointer := fmt.Sprint("p", w.sourceOf[buffer])
	for range turns {
		pointer = fmt.Sprintf("after(%s, scan.sources[%d])", pointer, w.sourceOf[buffer])
	}
	port := w.Ports[buffer]
	return fmt.Sprintf("%s[%d + %s]", pointer, port.Offset, spelling.Offset(index, port.Part, port.Strides))
}

func (w *blockWriter) load(buffer int, index string) string {
	switch w.homes[buffer] {
	case inMemory:
		return fmt.Sprintf("widen(%s)", w.global(buffer, index))
	case inRegisters:
		return fmt.Sprint("b", buffer)
	default:
		return fmt.Sprintf("widen(b%d[%s])", buffer, index)
	}
}

// store writes an element. All threads have the value for a register; otherwise those that
// meet the condition write.
func (w *blockWriter) store(buffer int, index, value, condition string) {
	narrowed := fmt.Sprintf("narrow<%s>(%s)", w.storedType(buffer), value)
	switch w.homes[buffer] {
	case inRegisters:
		w.Line("b%d = widen(%s);", buffer, narrowed)
	case inShared, inTurns:
		w.Line("if (%s) b%d[%s] = %s;", condition, buffer, index, narrowed)
	case inMemory, inResults:
	}
	if w.Step.Role(buffer) == ir.StepOutput {
		w.Line("store_global_if<1>(real && %s, &%s, {%s});", condition, w.global(buffer, index), narrowed)
	}
}

// each returns the head of a loop that gives each thread some of so many points, as i.
func each(points int) string {
	const mostUnrolled = 8
	if points > mostUnrolled*BlockThreads {
		return fmt.Sprintf("EACH_OF_MANY(i, %d)", points)
	}
	return fmt.Sprintf("EACH(i, %d)", points)
}

func (w *blockWriter) begin() {
	for i, source := range w.Sources {
		w.Line("auto* p%d = at.of<%s, %d>(%[1]d, 0);", i, csource.Type(source.DType), source.alignment())
	}
	for i, at := range w.homes {
		role := w.Step.Role(i)
		switch {
		case at == inRegisters && role == ir.CurrentState:
			w.Line("%s b%d = widen(%s);", w.computeType(i), i, w.global(i, "0"))
		case at == inRegisters:
			w.Line("%s b%d;", w.computeType(i), i)
		case at != inMemory && i < w.Step.Inputs:
			w.Line("%s shared.b%d[0][i] = %s;", each(w.size(i)), i, w.global(i, "i"))
		}
		if at == inShared {
			w.Line("auto* const b%d = shared.b%[1]d[0];", i)
		}
	}
	for i, p := range w.products {
		port := w.Ports[p.Weights]
		aligned := (p.Inputs|p.Outputs|port.Offset)%Multiple == 0 && w.Sources[w.sourceOf[p.Weights]].alignment() == 16
		piece := fmt.Sprintf("weights_piece<%d, %d, %d, %t, %t>", p.Blocks, p.Inputs, p.Outputs, p.Transposed, aligned)
		w.Line("Product%d b%d(shared.product%[1]d, [&](int output, int input) { return %[3]s(%s, output, input); });",
			i, p.Result, piece, w.part(p.Weights, "0"))
	}
	w.Line("meet();")
	if w.early == nil {
		return
	}
	for _, i := range w.fetched() {
		w.Line("if (scan.steps > 1) %s shared.b%d[1][i] = %s;", each(w.size(i)), i, w.coming(i, 1, "i"))
	}
	w.earlyStages("0")
	w.barrier()
	w.partials = 0
}

func (w *blockWriter) end() {
	for _, state := range w.buffers(ir.CurrentState) {
		last := w.Step.Inputs + state
		value := fmt.Sprintf("shared.b%d[turn %% 2][i]", state)
		if w.homes[state] == inRegisters {
			value = fmt.Sprintf("narrow<%s>(b%d)", w.storedType(state), state)
		}
		w.Line("%s if (real) %s = %s;", each(w.size(state)), w.global(last, "i"), value)
	}
	w.Line("meet();")
}

// fetched lists the step's inputs that are brought to shared memory.
func (w *blockWriter) fetched() []int {
	return slices.DeleteFunc(w.buffers(ir.StepInput), func(i int) bool { return w.homes[i] != inTurns })
}

// lead returns how many turns ahead they are.
func (w *blockWriter) lead() int { return 1 + count(w.early != nil) }

// earlyStages writes them for a turn.
func (w *blockWriter) earlyStages(turn string) {
	w.Block("", func() {
		for _, i := range w.fetched() {
			w.Line("const auto* const b%d = shared.b%[1]d[(%s) %% 2];", i, turn)
		}
		for _, stage := range w.early {
			w.loops(stage.Loops)
		}
	})
}

func (w *blockWriter) step() {
	for i, at := range w.homes {
		switch {
		case at != inTurns:
		case w.Step.Role(i) == ir.NextState:
			w.Line("auto* const b%d = shared.b%d[1 - turn %% 2];", i, i-w.Step.Inputs)
		default:
			w.Line("const auto* const b%d = shared.b%[1]d[turn %% 2];", i)
		}
	}
	staged := slices.DeleteFunc(w.fetched(), func(i int) bool { return w.asyncPiece(i) > 0 })
	for _, i := range staged {
		w.Line("%s ahead%d[%d] = {};", w.storedType(i), i, intmath.CeilDiv(w.size(i), BlockThreads))
	}
	w.allStages()
	for _, i := range staged {
		w.Line("EACH(i, %d) shared.b%d[(turn + %d) %% 2][i] = ahead%[2]d[base / THREADS];", w.size(i), i, w.lead())
	}
	for _, state := range w.buffers(ir.CurrentState) {
		if w.homes[state] == inRegisters {
			w.Line("b%d = b%d;", state, w.Step.Inputs+state)
		}
	}
	if w.Scan.Stops {
		w.Line("b0 = votes->any_goes_on(b0, turn);")
	}
	for i, source := range w.Sources {
		if source.Step != 0 {
			w.Line("p%d = after(p%[1]d, scan.sources[%[1]d]);", i)
		}
	}
	if w.early == nil {
		w.awaitInputs()
	} else {
		w.barrier()
	}
}

// allStages fetches while the first product's operands travel, if they do.
func (w *blockWriter) allStages() {
	if w.Team == 1 {
		w.fetch()
	}
	for _, stage := range w.stages {
		p := stage.Product
		if p == nil {
			w.loops(stage.Loops)
			continue
		}
		w.send(p)
		if w.early != nil {
			w.awaitInputs()
		}
		if w.Team > 1 && p == w.products[0].RowProduct {
			w.fetch()
		}
		w.Line("b%d.multiply(turn);", p.Result)
		if w.early != nil {
			w.earlyStages("turn + 1")
		}
		w.Line("b%d.receive(turn);", p.Result)
	}
}

// fetch starts to bring a coming step's inputs.
func (w *blockWriter) fetch() {
	w.Block(fmt.Sprintf("if (turn + %d < scan.steps)", w.lead()), func() {
		for _, buffer := range w.fetched() {
			size, piece := w.size(buffer), w.asyncPiece(buffer)
			if piece == 0 {
				w.Line("EACH(i, %d) ahead%d[base / THREADS] = %s;", size, buffer, w.coming(buffer, w.lead(), "i"))
				continue
			}
			first := fmt.Sprint("i * ", piece)
			w.Line("EACH(i, %d) copy_async<%d>(&shared.b%d[(turn + %d) %% 2][%s], &%s);",
				size/piece, piece*w.Step.Buffers[buffer].DType.Size(), buffer, w.lead(), first, w.coming(buffer, w.lead(), first))
		}
	})
}

func (w *blockWriter) awaitInputs() {
	if w.copiesAsync {
		w.Line("commit_copies();")
		w.Line("await_copies<0>();")
	}
	w.barrier()
}

func (w *blockWriter) barrier() {
	w.Line("__syncthreads();")
	clear(w.unshared)
}

func (w *blockWriter) send(p *ir.RowProduct) {
	if _, fresh := w.unshared[p.Vector]; fresh {
		w.barrier()
	}
	element := w.load(p.Vector, fmt.Sprint(p.Offset, " + k"))
	w.Line("b%d.send([&](int k) { return k < %d ? %s : 0.0f; });", p.Result, p.Blocks*p.Inputs, element)
}

// A reduction of up to so many terms to one number is made by each warp for itself.
const mostTermsInWarp = 4 * warpSize

// spreadsOut reports whether a loop gives its i-th point to thread i, modulo the block's size.
func spreadsOut(loop ir.Loop) bool {
	if loop.Reduced == nil {
		return loop.Shape.Size() > 1
	}
	return !slices.Contains(loop.Reduced, false) && loop.Shape.Size() > mostTermsInWarp
}

// isOwn reports whether an access has thread i at the elements that are i modulo the block's size.
func isOwn(loop ir.Loop, a ir.Access) bool {
	return spreadsOut(loop) && slices.Equal(a.Strides, loop.Shape.Strides()) && a.Offset%BlockThreads == 0
}

func (w *blockWriter) loops(loops []ir.Loop) {
	for _, loop := range loops {
		for _, instr := range loop.Body {
			if instr.Fn != ir.Load {
				continue
			}
			if own, fresh := w.unshared[instr.Access.Operand]; fresh && (!own || !isOwn(loop, instr.Access)) {
				w.barrier()
			}
		}
	}
	var finishers []func()
	for _, loop := range loops {
		if loop.Reduced == nil {
			w.elementwise(loop)
		} else if finish := w.reduction(loop); finish != nil {
			finishers = append(finishers, finish)
		}
	}
	if len(finishers) > 0 {
		w.barrier()
	}
	for _, finish := range finishers {
		finish()
	}
	for _, loop := range loops {
		for _, store := range loop.Stores {
			buffer := store.Access.Operand
			if own, fresh := w.unshared[buffer]; w.homes[buffer] == inShared || w.homes[buffer] == inTurns {
				w.unshared[buffer] = (own || !fresh) && isOwn(loop, store.Access)
			}
		}
	}
}

func (w *blockWriter) elementwise(loop ir.Loop) {
	head, condition := each(loop.Shape.Size()), "true"
	if loop.Shape.Size() == 1 {
		head, condition = "", "threadIdx.x == 0"
	}
	point := fusion.FoldingOf(loop).Result("i")
	w.Block(head, func() {
		spelling.Evaluate(&w.Writer, loop, w.load, point)
		for _, store := range loop.Stores {
			w.store(store.Access.Operand, spelling.Element(loop, store.Access, point), fusion.Register(store.Register), condition)
		}
	})
}

// reduction writes a loop in which groups of lanes fold the terms j of each result i. If the
// whole block folds one result, it returns what is left to do after a barrier.
func (w *blockWriter) reduction(loop ir.Loop) (finish func()) {
	folding := fusion.FoldingOf(loop)
	results, terms := folding.Results, folding.Terms
	lanes := lanesFor(results, terms, readsRows(loop, folding))
	fold := func(store ir.Store) string { return fmt.Sprint("Fold", store.Reduce) }
	sum := func() {
		for n, store := range loop.Stores {
			w.Line("auto total%d = %s::identity<%s>();", n, fold(store), w.computeType(store.Access.Operand))
		}
		head := fmt.Sprintf(`_Pragma("unroll 8") for (int j = threadIdx.x %% %d, n = 0; n < %d; n++, j += %[1]d) if (%[3]t || j < %d)`,
			lanes, intmath.CeilDiv(terms, lanes), terms%lanes == 0, terms)
		w.Block(head, func() {
			spelling.Evaluate(&w.Writer, loop, w.load, folding.Result("i"), folding.Term("j"))
			for n, store := range loop.Stores {
				w.Line("total%d = %s::of(total%[1]d, r%[3]d);", n, fold(store), store.Register)
			}
		})
		for n, store := range loop.Stores {
			w.Line("total%d = fold_lanes<%s, %d>(total%[1]d);", n, fold(store), min(lanes, warpSize))
		}
	}
	storeTotals := func(condition string) {
		for n, store := range loop.Stores {
			w.store(store.Access.Operand, spelling.Element(loop, store.Access, folding.Result("i")), fmt.Sprint("total", n), condition)
		}
	}

	switch {
	case results > 1:
		groups := BlockThreads / lanes
		w.Block(fmt.Sprintf(`_Pragma("unroll 4") for (int base = 0; base < %d; base += %d)`, results, groups), func() {
			w.Line("const int wanted = base + threadIdx.x / %d, i = min(wanted, %d);", lanes, results-1)
			sum()
			storeTotals(fmt.Sprintf("wanted == i && threadIdx.x %% %d == 0", lanes))
		})
		return nil
	case lanes <= warpSize:
		w.Block("", func() {
			sum()
			storeTotals("threadIdx.x == 0")
		})
		return nil
	}
	first := w.partials
	w.partials += len(loop.Stores)
	partials := func(n int) string {
		return fmt.Sprintf("reinterpret_cast<%s*>(shared.partials[%d])", w.computeType(loop.Stores[n].Access.Operand), first+n)
	}
	w.Block("", func() {
		sum()
		for n := range loop.Stores {
			w.Line("if (threadIdx.x %% 32 == 0) %s[threadIdx.x / 32] = total%d;", partials(n), n)
		}
	})
	return func() {
		w.Block("", func() {
			for n, store := range loop.Stores {
				w.Line("const auto total%d = fold_all<%s, WARPS>(%s);", n, fold(store), partials(n))
			}
			storeTotals("threadIdx.x == 0")
		})
	}
}

// readsRows reports whether neighbouring results have terms of their own, which are neighbours.
func readsRows(loop ir.Loop, folding fusion.Folding) bool {
	if len(folding.Kept) == 0 || !loop.Reduced[len(loop.Reduced)-1] {
		return false
	}
	return slices.ContainsFunc(loop.Body, func(instr ir.Instr) bool {
		strides := instr.Access.Strides
		return instr.Fn == ir.Load && strides[len(strides)-1] != 0 && strides[folding.Kept[len(folding.Kept)-1]] != 0
	})
}

// lanesFor returns how many threads fold the terms of one result. Neighbouring lanes should
// read neighbouring elements, and each have several terms, since shuffles are slow.
func lanesFor(results, terms int, termsAreNeighbours bool) int {
	const termsForLane = 4
	switch {
	case results == 1 && terms > mostTermsInWarp:
		return BlockThreads
	case results == 1:
		return warpSize
	}
	lanes := 1
	for lanes < warpSize && 2*lanes <= terms {
		hasIdleThreads := 2*lanes*results <= BlockThreads
		if !hasIdleThreads && (!termsAreNeighbours || 2*lanes*termsForLane > terms) {
			break
		}
		lanes *= 2
	}
	return lanes
}
