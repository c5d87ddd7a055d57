package sweep

import (
	"fmt"
	"slices"
	"strings"

	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/device/internal/fusion"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// writer writes a kernel. In its code bN is buffer N where the lanes keep it, pN the row's
// part of that buffer's tensor at step 0, wN the row's weights for result N, and rN register
// N of a loop.
type writer struct {
	*Kernel
	csource.Writer
}

// spelling is that of a step's loops.
var spelling = fusion.OpenCLRows

// Source returns the generated code for a scan of so many operands and results. It follows
// sweep.cl.
func (k *Kernel) Source(operands, results int) string {
	w := &writer{Kernel: k}
	w.Line("#line 1 \"generated\"\n#define THREADS %d\n#define LANES %d\n#define I %s", k.Threads, k.Lanes, name(k.index))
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
	w.Block(fmt.Sprintf("KERNEL %s(%s, TENSOR(workspace), Span span)", Entry, strings.Join(tensors, ", ")), func() {
		w.declare()
		for _, p := range w.Step.Products() {
			w.hold(p)
		}
		w.begin()
		// PoCL miscompiles some barriers that might not be reached.
		w.Line("int turn = span.first;")
		w.Block("do", w.step)
		w.Line("while (++turn < span.end);")
		w.end()
	})
	return w.Text()
}

func name(d ir.DType) string { return csource.OpenCLType(d) }

// each shares some points among the lanes, as i.
func (w *writer) each(points int, body func()) { w.Block(fmt.Sprintf("EACH(i, %d)", points), body) }

func (w *writer) meet() {
	if w.Lanes > 1 {
		w.Line("MEET();")
	}
}

func (w *writer) packer(p Weights) {
	port := w.Ports[p.Weights]
	t := name(w.stored(p.Weights))
	element := fmt.Sprintf("(block * %d + input) * %d + output", p.Inputs, p.Outputs)
	if p.Transposed {
		element = fmt.Sprintf("(block * %d + output) * %d + input", p.Outputs, p.Inputs)
	}
	w.Block(fmt.Sprintf("KERNEL %s(TENSOR(weights), TENSOR(workspace))", p.Entry), func() {
		w.Line("const i64 index = get_global_id(0);")
		w.Line("if (index >= %d) return;", p.Elements)
		w.Line("const int copy = index / %d, within = index %% %[1]d;", p.perCopy())
		w.Line("const int output = within %% %d, input = within / %[1]d %% %d, block = within / %[1]d / %[2]d;", p.rowLength(), p.Inputs)
		ofCopy := spelling.Offset("copy", ir.Permute(w.Rows, p.axes), ir.Permute(port.Rows, p.axes))
		weight := fmt.Sprintf("AT(%s, weights)[%d + %s + %s]", t, port.Offset, ofCopy, spelling.Offset(element, port.Part, port.Strides))
		w.Line("((global %s*)(AT(u8, workspace) + %d))[index] = output < %d ? %s : 0;", t, p.offset, p.Outputs, weight)
	})
}

func (w *writer) declare() {
	w.Line("const int lane = get_local_id(0) %% LANES, slot = get_local_id(0) / LANES;")
	w.Line("// Lanes without a row repeat the first, for the barriers' sake.")
	w.Line("const bool real = GROUP * SLOTS + slot < %d;", w.Rows.Size())
	w.Line("const int row = real ? GROUP * SLOTS + slot : 0;")
	for _, v := range w.kept() {
		if w.Lanes == 1 {
			w.Line("%s %s[%d];", name(v.dtype), v.name, v.size)
		} else {
			w.Line("KEEP(%s, %s, %d);", name(v.dtype), v.name, v.size)
		}
	}
	for i, port := range w.Ports {
		tensor := fmt.Sprint("in", port.Tensor)
		if i >= w.Step.Inputs {
			tensor = fmt.Sprint("out", port.Tensor)
		}
		ofRow := spelling.Offset("row", w.Rows, port.Rows)
		w.Line("global %s* const p%d = AT(%[1]s, %[3]s) + (%d + %s);", name(w.stored(i)), i, tensor, port.Offset, ofRow)
	}
	for _, p := range w.Weights() {
		copies := make([]int, len(w.Rows))
		for i, stride := range ir.Permute(w.Rows, p.axes).Strides() {
			copies[p.axes[i]] = stride
		}
		w.Line("const global %s* const w%d = (global %[1]s*)(AT(u8, workspace) + %[3]d) + (i64)%s * %d;",
			name(w.stored(p.Weights)), p.Result, p.offset, spelling.Offset("row", w.Rows, copies), p.perCopy())
	}
}

// inTensor returns an element of the row's part of an operand or a result.
func (w *writer) inTensor(buffer int, index string) string {
	port := w.Ports[buffer]
	at := spelling.Offset(index, port.Part, port.Strides)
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
		w.Line("b%d[%s] = Cast_%s(%s);", buffer, index, t, value)
	}
	if w.Step.Role(buffer) == ir.StepOutput {
		w.Line("if (real) %s = narrow_%s(%s);", w.inTensor(buffer, index), t, value)
	}
}

func (w *writer) begin() {
	for state := range w.Step.States {
		w.each(w.size(state), func() {
			initial := fmt.Sprintf("widen_%s(%s)", name(w.stored(state)), w.inTensor(state, "i"))
			w.Line("b%d[i] = span.first == 0 ? %s : real ? %s : 0;", state, initial, w.carried(state))
		})
	}
	w.meet()
}

func (w *writer) end() {
	for state := range w.Step.States {
		last := w.Step.Inputs + state
		w.each(w.size(state), func() {
			w.Line("if (real && span.end == span.steps) %s = narrow_%s(b%d[i]);", w.inTensor(last, "i"), name(w.stored(last)), state)
			w.Line("if (real && span.end < span.steps) %s = b%d[i];", w.carried(state), state)
		})
	}
}

func (w *writer) step() {
	if w.Scan.Reverse {
		w.Line("const I step = span.steps - 1 - turn;")
	} else {
		w.Line("const I step = turn;")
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
		w.Line("EACH(i, %d) b%d[i] = b%d[i];", w.size(state), state, w.Step.Inputs+state)
	}
	w.meet()
}

// findQuad says which part of a product the lanes' point i is.
func (w *writer) findQuad(p *ir.RowProduct) {
	w.Line("const int slice = i / %d, block = i %% %[1]d / %d, output = i %% %[2]d * 4;", quadsOf(p), intmath.CeilDiv(p.Outputs, quad))
}

// hold loads the weights that a lane keeps for all steps.
func (w *writer) hold(p *ir.RowProduct) {
	held := w.held(p)
	if held == 0 {
		return
	}
	t := name(w.stored(p.Weights))
	w.Line("PACKED(Pack, %s, 4) held%d[%d];", t, p.Result, held)
	w.each(w.slices(p)*quadsOf(p), func() {
		w.findQuad(p)
		w.Line("UNROLLED for (int k = 0; k < %d; k++)", held)
		w.Line("  held%d[k] = PACKED(load, %s, 4)(w%[1]d + (block * %[3]d + slice * %d + k) * %d + output);",
			p.Result, t, p.Inputs, held, intmath.RoundUp(p.Outputs, quad))
	})
}

// weigh adds a slice's terms to the sums. The weights of the first inputs may be held.
func (w *writer) weigh(p *ir.RowProduct) {
	t := w.stored(p.Weights)
	rowLength := intmath.RoundUp(p.Outputs, quad)
	held := w.held(p)
	input := func(first int, k string) string {
		return w.load(p.Vector, fmt.Sprintf("%d + block * %d + %s", p.Offset+first, p.Inputs, k))
	}
	if first := held * w.slices(p); first < p.Inputs {
		weights := fmt.Sprintf("w%d + block * %d + output", p.Result, p.Inputs*rowLength)
		if first > 0 {
			weights += fmt.Sprint(" + ", first*rowLength)
		}
		w.Line("WEIGH(%s, %s, sums, %s, %d, slice, %d, %d, %s)",
			name(t), name(t.Compute()), weights, rowLength, w.slices(p), p.Inputs-first, input(first, "k"))
	}
	if held > 0 {
		w.Block(fmt.Sprintf("UNROLLED for (int k = 0; k < %d; k++)", held), func() {
			w.Line("const %s x = %s;", name(t.Compute()), input(0, fmt.Sprintf("slice * %d + k", held)))
			w.Line("UNROLLED for (int j = 0; j < 4; j++) sums[j] = fma(x, widen_%s(held%d[k].at[j]), sums[j]);", name(t), p.Result)
		})
	}
}

func (w *writer) product(p *ir.RowProduct, partials string) {
	wide := name(w.stored(p.Weights).Compute())
	parts := w.slices(p)
	target := partials
	if parts == 1 {
		target = fmt.Sprint("b", p.Result)
	}
	w.each(parts*quadsOf(p), func() {
		w.findQuad(p)
		w.Line("%s sums[4] = {0};", wide)
		w.weigh(p)
		w.Line("UNROLLED for (int j = 0; j < 4; j++)")
		w.Line("  if (output + j < %d) %s[(slice * %d + block) * %[1]d + output + j] = sums[j];", p.Outputs, target, p.Blocks)
	})
	if parts == 1 {
		return
	}
	w.meet()
	results := p.Blocks * p.Outputs
	w.each(results, func() {
		w.Line("%s total = 0;", wide)
		w.Line("for (int slice = 0; slice < %d; slice++) total += %s[slice * %d + i];", parts, partials, results)
		w.Line("b%d[i] = total;", p.Result)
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

func (w *writer) elementwise(loop ir.Loop) {
	point := fusion.FoldingOf(loop).Result("i")
	w.each(loop.Shape.Size(), func() {
		spelling.Evaluate(&w.Writer, loop, w.load, point)
		for _, store := range loop.Stores {
			w.store(store.Access.Operand, spelling.Element(loop, store.Access, point), fusion.Register(store.Register))
		}
	})
}

func (w *writer) startTotals(loop ir.Loop) {
	for n, store := range loop.Stores {
		d := w.stored(store.Access.Operand).Compute()
		w.Line("%s total%d = from_bits_%[1]s(%#[3]xul);", name(d), n, store.Reduce.Identity(d).Bits)
	}
}

func (w *writer) fold(n int, store ir.Store, value string) {
	w.Line("total%d = %v_%s(total%[1]d, %[4]s);", n, store.Reduce, name(w.stored(store.Access.Operand).Compute()), value)
}

func (w *writer) storeTotals(loop ir.Loop, result string) {
	for n, store := range loop.Stores {
		index := spelling.Element(loop, store.Access, fusion.FoldingOf(loop).Result(result))
		w.store(store.Access.Operand, index, fmt.Sprint("total", n))
	}
}

// reduction has each lane fold its share of the terms of a result.
func (w *writer) reduction(stage, l int, loop ir.Loop) {
	f := w.foldingOf(loop)
	w.each(f.Results*f.sharers, func() {
		// Neighbouring lanes should read neighbouring elements.
		if loop.Reduced[len(loop.Reduced)-1] {
			w.Line("const int result = i / %d, sharer = i %% %[1]d;", f.sharers)
		} else {
			w.Line("const int result = i %% %d, sharer = i / %[1]d;", f.Results)
		}
		w.startTotals(loop)
		w.Block(fmt.Sprintf("STRIDE(term, sharer, %d, %d)", f.sharers, f.Terms), func() {
			spelling.Evaluate(&w.Writer, loop, w.load, f.Result("result"), f.Term("term"))
			for n, store := range loop.Stores {
				w.fold(n, store, fusion.Register(store.Register))
			}
		})
		if f.sharers == 1 {
			w.storeTotals(loop, "result")
			return
		}
		for n := range loop.Stores {
			w.Line("%s[sharer * %d + result] = total%d;", partials(stage, l, n), f.Results, n)
		}
	})
}

func (w *writer) foldPartials(stage, l int, loop ir.Loop) {
	f := w.foldingOf(loop)
	w.each(f.Results, func() {
		w.startTotals(loop)
		w.Block(fmt.Sprintf("for (int sharer = 0; sharer < %d; sharer++)", f.sharers), func() {
			for n, store := range loop.Stores {
				w.fold(n, store, fmt.Sprintf("%s[sharer * %d + i]", partials(stage, l, n), f.Results))
			}
		})
		w.storeTotals(loop, "i")
	})
}
