package rnn

import (
	"fmt"
	"slices"
	"strings"

	"github.com/volute-ml/volute/device/internal/fusion"
	"github.com/volute-ml/volute/internal/ir"
)

// blockWriter writes a [Blocks] kernel. In its code bN is buffer N wherever the block keeps it,
// aheadN the thread's part of it for the next step, and rN register N of a loop.
type blockWriter struct {
	Blocks
	code
	// unshared holds the buffers that have been written since the last barrier, and whether
	// each thread wrote just the elements that [isOwn] gives it.
	unshared map[int]bool
	partials int // declared so far
}

// Source returns the generated code, which follows the kernel's files.
func (k Blocks) Source() string {
	w := &blockWriter{Blocks: k, unshared: map[int]bool{}}
	for i, p := range k.products {
		w.line("typedef Product<Matrix<%d, %d, %d, %d>, %d> Product%d;", p.tiles, p.chunks, p.held, p.ways, p.slices, i)
	}
	w.structure("Shared", w.layout)
	w.line(`static_assert(sizeof(Shared) <= %d, "the host's layout differs");`, k.shared)
	w.block("KERNEL __launch_bounds__(THREADS, 1) sweep(const GRID_CONSTANT Scan scan)", func() {
		w.line("await_inputs();")
		w.line("Shared& shared = *reinterpret_cast<Shared*>(shared_memory);")
		w.line("const bool real = blockIdx.x < scan.batch;")
		w.line("const Cursor at(scan, blockIdx.y * scan.batch + (real ? blockIdx.x : 0));")
		w.begin()
		w.block("ROLLED for (int turn = 0; turn < scan.steps; turn++)", w.step)
		w.end()
	})
	return w.code.String()
}

func (w *blockWriter) size(buffer int) int { return w.Step.Buffers[buffer].Shape.Size() }

func (w *blockWriter) computeType(buffer int) string {
	return fusion.CType(w.Step.Buffers[buffer].DType.Compute())
}

// buffers lists those of a role.
func (w *blockWriter) buffers(role ir.Role) []int {
	return slices.DeleteFunc(ir.Axes(len(w.homes)), func(i int) bool { return w.Step.Role(i) != role })
}

func (w *blockWriter) layout() {
	for i := range w.products {
		w.line("Product%d::Memory product%[1]d;", i)
	}
	for i, at := range w.homes {
		if bytes := w.bytesOf(i); bytes > 0 {
			turns := 1 + count(at == inTurns)
			w.line("alignas(%d) %s b%d[%d][%d];", sharedAlignment, w.storedType(i), i, turns, bytes/turns/w.Step.Buffers[i].DType.Size())
		}
	}
	w.line("alignas(%d) char partials[%d][%[1]d];", sharedAlignment, w.partialBytes()/sharedAlignment)
}

// offsetOf returns the C for where a point lies, given its row-major position in a shape.
func offsetOf(position string, shape ir.Shape, strides []int) string {
	terms := []string{"0"}
	for axis, inner := range shape.Strides() {
		switch {
		case strides[axis] == 0 || shape[axis] == 1:
		case axis == 0:
			terms = append(terms, fmt.Sprintf("u32(%s) / %d * %d", position, inner, strides[axis]))
		default:
			terms = append(terms, fmt.Sprintf("u32(%s) / %d %% %d * %d", position, inner, shape[axis], strides[axis]))
		}
	}
	return "int(" + strings.Join(terms, " + ") + ")"
}

// global returns an element of a row's part of an operand or result.
func (w *blockWriter) global(buffer int, turn, index string) string {
	port := w.Ports[buffer]
	return fmt.Sprintf("%s[%s]", w.part(buffer, turn), offsetOf(index, port.Part, port.Strides))
}

func (w *blockWriter) load(buffer int, index string) string {
	switch w.homes[buffer] {
	case inMemory:
		return fmt.Sprintf("widen(%s)", w.global(buffer, "turn", index))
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
		w.line("b%d = widen(%s);", buffer, narrowed)
	case inShared, inTurns:
		w.line("if (%s) b%d[%s] = %s;", condition, buffer, index, narrowed)
	case inMemory, inResults:
	}
	if w.Step.Role(buffer) == ir.StepOutput {
		w.line("if (real && %s) %s = %s;", condition, w.global(buffer, "turn", index), narrowed)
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
	for i, at := range w.homes {
		role := w.Step.Role(i)
		switch {
		case at == inRegisters && role == ir.CurrentState:
			w.line("%s b%d = widen(%s);", w.computeType(i), i, w.global(i, "0", "0"))
		case at == inRegisters:
			w.line("%s b%d;", w.computeType(i), i)
		case at != inMemory && i < w.Step.Inputs:
			w.line("%s shared.b%d[0][i] = %s;", each(w.size(i)), i, w.global(i, "0", "i"))
		}
		if at == inShared {
			w.line("auto* const b%d = shared.b%[1]d[0];", i)
		}
	}
	for i, p := range w.products {
		port := w.Ports[p.Weights]
		aligned := (p.Inputs|p.Outputs|port.Offset)%Multiple == 0 && w.Sources[w.sourceOf[p.Weights]].alignment() == 16
		w.line("Product%d b%d(shared.product%[1]d, [&](int output, int input) { return weights_piece<%[3]d, %d, %d, %t, %t>(%s, output, input); });",
			i, p.Result, p.Blocks, p.Inputs, p.Outputs, p.Transposed, aligned, w.part(p.Weights, "0"))
	}
	w.line("meet();")
}

func (w *blockWriter) end() {
	for _, state := range w.buffers(ir.CurrentState) {
		last := w.Step.Inputs + state
		value := fmt.Sprintf("shared.b%d[scan.steps %% 2][i]", state)
		if w.homes[state] == inRegisters {
			value = fmt.Sprintf("narrow<%s>(b%d)", w.storedType(state), state)
		}
		w.line("%s if (real) %s = %s;", each(w.size(state)), w.global(last, "0", "i"), value)
	}
	w.line("meet();")
}

func (w *blockWriter) step() {
	var staged []int
	for i, at := range w.homes {
		switch role := w.Step.Role(i); {
		case at != inTurns:
		case role == ir.NextState:
			w.line("auto* const b%d = shared.b%d[1 - turn %% 2];", i, i-w.Step.Inputs)
		case role == ir.StepInput:
			staged = append(staged, i)
			w.line("%s ahead%d[%d];", w.storedType(i), i, ceilDiv(w.size(i), BlockThreads))
			w.line("EACH(i, %d) ahead%d[base / THREADS] = %s;", w.size(i), i, w.global(i, "turn + 1", "i"))
			fallthrough
		default:
			w.line("const auto* const b%d = shared.b%[1]d[turn %% 2];", i)
		}
	}
	for _, stage := range w.Step.Stages {
		if stage.Product != nil {
			w.product(stage.Product)
		} else {
			w.loops(stage.Loops)
		}
	}
	for _, i := range staged {
		w.line("EACH(i, %d) shared.b%d[1 - turn %% 2][i] = ahead%[2]d[base / THREADS];", w.size(i), i)
	}
	for _, state := range w.buffers(ir.CurrentState) {
		if w.homes[state] == inRegisters {
			w.line("b%d = b%d;", state, w.Step.Inputs+state)
		}
	}
	w.barrier()
}

func (w *blockWriter) barrier() {
	w.line("__syncthreads();")
	clear(w.unshared)
}

func (w *blockWriter) product(p *ir.RowProduct) {
	if _, fresh := w.unshared[p.Vector]; fresh {
		w.barrier()
	}
	w.line("b%d.run(turn, [&](int k) { return k < %d ? %s : 0.0f; });", p.Result, p.Blocks*p.Inputs, w.load(p.Vector, fmt.Sprint(p.Offset, " + k")))
}

// A reduction of up to so many terms to one number is made by each warp for itself.
const mostTermsInWarp = 4 * warpSize

// spreadsOut reports whether a loop gives its i-th point to thread i, modulo the block's size.
func spreadsOut(loop ir.Loop) bool {
	if len(loop.Shape) > 1 || loop.Shape[0] == 1 {
		return false
	}
	return loop.Reduced == nil || loop.Reduced[0] && loop.Shape[0] > mostTermsInWarp
}

// isOwn reports whether an access has thread i at the elements that are i modulo the block's size.
func isOwn(loop ir.Loop, a ir.Access) bool {
	return spreadsOut(loop) && a.Strides[0] == 1 && a.Offset%BlockThreads == 0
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

// evaluate declares a loop's registers, given the C for where an access is.
func (w *blockWriter) evaluate(loop ir.Loop, index func(ir.Access) string) {
	register := func(r int) string { return fmt.Sprint("r", r) }
	for r, instr := range loop.Body {
		var value string
		switch instr.Fn {
		case ir.Load:
			value = w.load(instr.Access.Operand, index(instr.Access))
		case ir.Index:
			value = index(instr.Access)
		default:
			value = expression(instr, register)
		}
		w.line("const %s r%d = %s;", registerType(instr), r, value)
	}
}

func (w *blockWriter) elementwise(loop ir.Loop) {
	head, condition := each(loop.Shape.Size()), "true"
	if loop.Shape.Size() == 1 {
		head, condition = "", "threadIdx.x == 0"
	}
	index := func(a ir.Access) string { return fmt.Sprint(a.Offset, " + ", offsetOf("i", loop.Shape, a.Strides)) }
	w.block(head, func() {
		w.evaluate(loop, index)
		for _, store := range loop.Stores {
			w.store(store.Access.Operand, index(store.Access), fmt.Sprint("r", store.Register), condition)
		}
	})
}

// reduction writes a loop in which groups of lanes fold the terms j of each result i. If the
// whole block folds one result, it returns what is left to do after a barrier.
func (w *blockWriter) reduction(loop ir.Loop) (finish func()) {
	var kept, folded []int
	for axis, reduced := range loop.Reduced {
		if reduced {
			folded = append(folded, axis)
		} else {
			kept = append(kept, axis)
		}
	}
	results, terms := ir.Permute(loop.Shape, kept).Size(), ir.Permute(loop.Shape, folded).Size()
	on := func(position string, axes []int, a ir.Access) string {
		return offsetOf(position, ir.Permute(loop.Shape, axes), ir.Permute(a.Strides, axes))
	}
	lanes := lanesFor(results, terms, loop.Reduced[len(loop.Reduced)-1])
	fold := func(store ir.Store) string { return fmt.Sprint("Fold", store.Reduce) }
	target := func(store ir.Store) string {
		return fmt.Sprint(store.Access.Offset, " + ", on("i", kept, store.Access))
	}
	sum := func() {
		for n, store := range loop.Stores {
			w.line("auto total%d = %s::identity<%s>();", n, fold(store), w.computeType(store.Access.Operand))
		}
		head := fmt.Sprintf(`_Pragma("unroll 8") for (int j = threadIdx.x %% %d, n = 0; n < %d; n++, j += %[1]d) if (%[3]t || j < %d)`,
			lanes, ceilDiv(terms, lanes), terms%lanes == 0, terms)
		w.block(head, func() {
			w.evaluate(loop, func(a ir.Access) string {
				return fmt.Sprint(a.Offset, " + ", on("i", kept, a), " + ", on("j", folded, a))
			})
			for n, store := range loop.Stores {
				w.line("total%d = %s::of(total%[1]d, r%[3]d);", n, fold(store), store.Register)
			}
		})
		for n, store := range loop.Stores {
			w.line("total%d = fold_lanes<%s, %d>(total%[1]d);", n, fold(store), min(lanes, warpSize))
		}
	}
	storeTotals := func(condition string) {
		for n, store := range loop.Stores {
			w.store(store.Access.Operand, target(store), fmt.Sprint("total", n), condition)
		}
	}

	switch {
	case results > 1:
		groups := BlockThreads / lanes
		w.block(fmt.Sprintf(`_Pragma("unroll 4") for (int base = 0; base < %d; base += %d)`, results, groups), func() {
			w.line("const int wanted = base + threadIdx.x / %d, i = min(wanted, %d);", lanes, results-1)
			sum()
			storeTotals(fmt.Sprintf("wanted == i && threadIdx.x %% %d == 0", lanes))
		})
		return nil
	case lanes <= warpSize:
		w.block("", func() {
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
	w.block("", func() {
		sum()
		for n := range loop.Stores {
			w.line("if (threadIdx.x %% 32 == 0) %s[threadIdx.x / 32] = total%d;", partials(n), n)
		}
	})
	return func() {
		w.block("", func() {
			for n, store := range loop.Stores {
				w.line("const auto total%d = fold_all<%s, WARPS>(%s);", n, fold(store), partials(n))
			}
			storeTotals("threadIdx.x == 0")
		})
	}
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
