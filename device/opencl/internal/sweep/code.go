package sweep

import (
	"fmt"
	"slices"
	"strings"

	"github.com/volute-ml/volute/device/internal/fusion"
	"github.com/volute-ml/volute/internal/ir"
)

// writer writes a kernel. In its code bN is buffer N where the lanes keep it, pN the row's
// part of that buffer's tensor at step 0, wN the row's weights for result N, and rN register
// N of a loop.
type writer struct {
	*Kernel
	code  strings.Builder
	depth int
}

// Source returns the generated code for a scan of so many operands and results. It follows
// sweep.cl.
func (k *Kernel) Source(operands, results int) string {
	w := &writer{Kernel: k}
	w.line("#line 1 \"generated\"\n#define THREADS %d\n#define LANES %d\n#define I %s", k.Threads, k.Lanes, name(k.index))
	for _, weights := range k.Weights() {
		w.packer(weights)
	}
	var tensors []string
	for i := range operands {
		tensors = append(tensors, fmt.Sprintf("TENSOR(in%d)", i))
	}
	for i := range results {
		tensors = append(tensors, fmt.Sprintf("TENSOR(out%d)", i))
	}
	w.block(fmt.Sprintf("KERNEL %s(%s, TENSOR(workspace), Span span)", Entry, strings.Join(tensors, ", ")), func() {
		w.declare()
		w.begin()
		// PoCL miscompiles some barriers that might not be reached.
		w.line("int turn = span.first;")
		w.block("do", w.step)
		w.line("while (++turn < span.end);")
		w.end()
	})
	return w.code.String()
}

func name(d ir.DType) string { return fusion.OpenCLType(d) }

func (w *writer) line(format string, args ...any) {
	w.code.WriteString(strings.Repeat("  ", w.depth))
	fmt.Fprintf(&w.code, format+"\n", args...)
}

func (w *writer) block(head string, body func()) {
	w.line("%s {", head)
	w.depth++
	body()
	w.depth--
	w.line("}")
}

// each shares some points among the lanes, as i.
func (w *writer) each(points int, body func()) { w.block(fmt.Sprintf("EACH(i, %d)", points), body) }

func (w *writer) meet() {
	if w.Lanes > 1 {
		w.line("MEET();")
	}
}

// offsetOf returns the C for where a point lies, given its row-major position in a shape.
func offsetOf(position string, shape ir.Shape, strides []int) string {
	terms := []string{"0"}
	for axis, inner := range shape.Strides() {
		switch {
		case strides[axis] == 0 || shape[axis] == 1:
		case axis == 0:
			terms = append(terms, fmt.Sprintf("(I)((u32)(%s) / %d) * %d", position, inner, strides[axis]))
		default:
			terms = append(terms, fmt.Sprintf("(I)((u32)(%s) / %d %% %d) * %d", position, inner, shape[axis], strides[axis]))
		}
	}
	return "(" + strings.Join(terms, " + ") + ")"
}

func (w *writer) packer(p Weights) {
	port := w.Ports[p.Weights]
	t := name(w.stored(p.Weights))
	element := fmt.Sprintf("(block * %d + input) * %d + output", p.Inputs, p.Outputs)
	if p.Transposed {
		element = fmt.Sprintf("(block * %d + output) * %d + input", p.Outputs, p.Inputs)
	}
	w.block(fmt.Sprintf("KERNEL %s(TENSOR(weights), TENSOR(workspace))", p.Entry), func() {
		w.line("const i64 index = get_global_id(0);")
		w.line("if (index >= %d) return;", p.Elements)
		w.line("const int copy = index / %d, within = index %% %[1]d;", p.perCopy())
		w.line("const int output = within %% %d, input = within / %[1]d %% %d, block = within / %[1]d / %[2]d;", p.rowLength(), p.Inputs)
		w.line("((global %s*)(AT(u8, workspace) + %d))[index] = output < %d ? AT(%[1]s, weights)[%[4]d + %s + %s] : 0;", t, p.offset, p.Outputs,
			port.Offset, offsetOf("copy", ir.Permute(w.Rows, p.axes), ir.Permute(port.Rows, p.axes)), offsetOf(element, port.Part, port.Strides))
	})
}

func (w *writer) declare() {
	w.line("const int lane = get_local_id(0) %% LANES, slot = get_local_id(0) / LANES;")
	w.line("// Lanes without a row repeat the first, for the barriers' sake.")
	w.line("const bool real = GROUP * SLOTS + slot < %d;", w.Rows.Size())
	w.line("const int row = real ? GROUP * SLOTS + slot : 0;")
	for _, v := range w.kept() {
		if w.Lanes == 1 {
			w.line("%s %s[%d];", name(v.dtype), v.name, v.size)
		} else {
			w.line("KEEP(%s, %s, %d);", name(v.dtype), v.name, v.size)
		}
	}
	for i, port := range w.Ports {
		tensor := fmt.Sprint("in", port.Tensor)
		if i >= w.Step.Inputs {
			tensor = fmt.Sprint("out", port.Tensor)
		}
		w.line("global %s* const p%d = AT(%[1]s, %[3]s) + (%d + %s);", name(w.stored(i)), i, tensor, port.Offset, offsetOf("row", w.Rows, port.Rows))
	}
	for _, p := range w.Weights() {
		copies := make([]int, len(w.Rows))
		for i, stride := range ir.Permute(w.Rows, p.axes).Strides() {
			copies[p.axes[i]] = stride
		}
		w.line("const global %s* const w%d = (global %[1]s*)(AT(u8, workspace) + %[3]d) + (i64)%s * %d;",
			name(w.stored(p.Weights)), p.Result, p.offset, offsetOf("row", w.Rows, copies), p.perCopy())
	}
}

// inTensor returns an element of the row's part of an operand or a result.
func (w *writer) inTensor(buffer int, index string) string {
	port := w.Ports[buffer]
	at := offsetOf(index, port.Part, port.Strides)
	if role := w.Step.Role(buffer); role == ir.StepInput || role == ir.StepOutput {
		at += fmt.Sprint(" + step * ", port.Step)
	}
	return fmt.Sprintf("p%d[%s]", buffer, at)
}

// carried returns element i of a state between two launches.
func (w *writer) carried(state int) string {
	return fmt.Sprintf("((global %s*)(AT(u8, workspace) + %d))[(i64)row * %d + i]",
		name(w.stored(state).Compute()), w.WeightBytes()+w.stateOffset(state), w.size(state))
}

func (w *writer) load(buffer int, index string) string {
	if w.isKept(buffer) {
		return fmt.Sprintf("b%d[%s]", buffer, index)
	}
	return fmt.Sprintf("widen_%s(%s)", name(w.stored(buffer)), w.inTensor(buffer, index))
}

func (w *writer) store(buffer int, index, value string) {
	t := name(w.stored(buffer))
	if w.isKept(buffer) {
		w.line("b%d[%s] = Cast_%s(%s);", buffer, index, t, value)
	}
	if w.Step.Role(buffer) == ir.StepOutput {
		w.line("if (real) %s = narrow_%s(%s);", w.inTensor(buffer, index), t, value)
	}
}

func (w *writer) begin() {
	for state := range w.Step.States {
		w.each(w.size(state), func() {
			w.line("b%d[i] = span.first == 0 ? widen_%s(%s) : real ? %s : 0;", state, name(w.stored(state)), w.inTensor(state, "i"), w.carried(state))
		})
	}
	w.meet()
}

func (w *writer) end() {
	for state := range w.Step.States {
		last := w.Step.Inputs + state
		w.each(w.size(state), func() {
			w.line("if (real && span.end == span.steps) %s = narrow_%s(b%d[i]);", w.inTensor(last, "i"), name(w.stored(last)), state)
			w.line("if (real && span.end < span.steps) %s = b%d[i];", w.carried(state), state)
		})
	}
}

func (w *writer) step() {
	if w.Scan.Reverse {
		w.line("const I step = span.steps - 1 - turn;")
	} else {
		w.line("const I step = turn;")
	}
	for s, stage := range w.Step.Stages {
		if stage.Product != nil {
			w.product(stage.Product, partials(s, 0, 0))
		} else {
			w.loops(s, stage.Loops)
		}
		w.meet()
	}
	for state := range w.Step.States {
		w.line("EACH(i, %d) b%d[i] = b%d[i];", w.size(state), state, w.Step.Inputs+state)
	}
	w.meet()
}

func (w *writer) product(p *ir.RowProduct, partials string) {
	t := w.stored(p.Weights)
	wide := name(t.Compute())
	parts := w.slices(p)
	rowLength := roundUp(p.Outputs, quad)
	target := partials
	if parts == 1 {
		target = fmt.Sprint("b", p.Result)
	}
	w.each(parts*quadsOf(p), func() {
		w.line("const int slice = i / %d, block = i %% %[1]d / %d, output = i %% %[2]d * 4;", quadsOf(p), rowLength/quad)
		w.line("%s sums[4] = {0};", wide)
		w.line("WEIGH(%s, %s, sums, w%d + block * %d + output, %d, slice, %d, %d, %s)", name(t), wide, p.Result, p.Inputs*rowLength,
			rowLength, parts, p.Inputs, w.load(p.Vector, fmt.Sprintf("%d + block * %d + k", p.Offset, p.Inputs)))
		w.line("UNROLLED for (int j = 0; j < 4; j++)")
		w.line("  if (output + j < %d) %s[(slice * %d + block) * %[1]d + output + j] = sums[j];", p.Outputs, target, p.Blocks)
	})
	if parts == 1 {
		return
	}
	w.meet()
	results := p.Blocks * p.Outputs
	w.each(results, func() {
		w.line("%s total = 0;", wide)
		w.line("for (int slice = 0; slice < %d; slice++) total += %s[slice * %d + i];", parts, partials, results)
		w.line("b%d[i] = total;", p.Result)
	})
}

func (w *writer) loops(stage int, loops []ir.Loop) {
	for l, loop := range loops {
		if loop.Reduced == nil {
			w.elementwise(loop)
		} else {
			w.reduction(stage, l, loop)
		}
	}
	isShared := func(loop ir.Loop) bool { return w.foldingOf(loop).sharers > 1 }
	if !slices.ContainsFunc(loops, isShared) {
		return
	}
	w.meet()
	for l, loop := range loops {
		if isShared(loop) {
			w.foldPartials(stage, l, loop)
		}
	}
}

// along returns the C for how far a position on some of a loop's axes moves an access.
func along(position string, loop ir.Loop, axes []int, a ir.Access) string {
	return offsetOf(position, ir.Permute(loop.Shape, axes), ir.Permute(a.Strides, axes))
}

// evaluate declares a loop's registers, given the C for where an access is.
func (w *writer) evaluate(loop ir.Loop, index func(ir.Access) string) {
	for r, in := range loop.Body {
		var value string
		switch in.Fn {
		case ir.Load:
			value = w.load(in.Access.Operand, index(in.Access))
		case ir.Index:
			value = "(i64)" + index(in.Access)
		default:
			value = fusion.OpenCLExpression(loop.Body, r, register)
		}
		w.line("const %s r%d = %s;", name(in.DType.Compute()), r, value)
	}
}

func register(r int) string { return fmt.Sprint("r", r) }

func (w *writer) elementwise(loop ir.Loop) {
	index := func(a ir.Access) string { return fmt.Sprint(a.Offset, " + ", offsetOf("i", loop.Shape, a.Strides)) }
	w.each(loop.Shape.Size(), func() {
		w.evaluate(loop, index)
		for _, store := range loop.Stores {
			w.store(store.Access.Operand, index(store.Access), register(store.Register))
		}
	})
}

func (w *writer) startTotals(loop ir.Loop) {
	for n, store := range loop.Stores {
		d := w.stored(store.Access.Operand).Compute()
		w.line("%s total%d = from_bits_%[1]s(%#[3]xul);", name(d), n, store.Reduce.Identity(d).Bits)
	}
}

func (w *writer) fold(n int, store ir.Store, value string) {
	w.line("total%d = %v_%s(total%[1]d, %[4]s);", n, store.Reduce, name(w.stored(store.Access.Operand).Compute()), value)
}

func (w *writer) storeTotals(loop ir.Loop, result string) {
	for n, store := range loop.Stores {
		index := fmt.Sprint(store.Access.Offset, " + ", along(result, loop, w.foldingOf(loop).kept, store.Access))
		w.store(store.Access.Operand, index, fmt.Sprint("total", n))
	}
}

// reduction has each lane fold its share of the terms of a result.
func (w *writer) reduction(stage, l int, loop ir.Loop) {
	f := w.foldingOf(loop)
	w.each(f.results*f.sharers, func() {
		// Neighbouring lanes should read neighbouring elements.
		if loop.Reduced[len(loop.Reduced)-1] {
			w.line("const int result = i / %d, sharer = i %% %[1]d;", f.sharers)
		} else {
			w.line("const int result = i %% %d, sharer = i / %[1]d;", f.results)
		}
		w.startTotals(loop)
		w.block(fmt.Sprintf("STRIDE(term, sharer, %d, %d)", f.sharers, f.terms), func() {
			w.evaluate(loop, func(a ir.Access) string {
				return fmt.Sprint(a.Offset, " + ", along("result", loop, f.kept, a), " + ", along("term", loop, f.folded, a))
			})
			for n, store := range loop.Stores {
				w.fold(n, store, register(store.Register))
			}
		})
		if f.sharers == 1 {
			w.storeTotals(loop, "result")
			return
		}
		for n := range loop.Stores {
			w.line("%s[sharer * %d + result] = total%d;", partials(stage, l, n), f.results, n)
		}
	})
}

func (w *writer) foldPartials(stage, l int, loop ir.Loop) {
	f := w.foldingOf(loop)
	w.each(f.results, func() {
		w.startTotals(loop)
		w.block(fmt.Sprintf("for (int sharer = 0; sharer < %d; sharer++)", f.sharers), func() {
			for n, store := range loop.Stores {
				w.fold(n, store, fmt.Sprintf("%s[sharer * %d + i]", partials(stage, l, n), f.results))
			}
		})
		w.storeTotals(loop, "i")
	})
}
