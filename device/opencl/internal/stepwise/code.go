package stepwise

import (
	"fmt"
	"slices"
	"strings"

	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/device/internal/fusion"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/cell"
)

// Code is a kernel's generated source, which follows stepwise.cl, and its functions. Begin
// runs first, then all of Step for each turn, and last End.
type Code struct {
	Source     string
	Begin, End Function
	Step       []Function
}

// Function takes the buffers of some of the scan's tensors and of the workspace, and then one
// struct of all their offsets and the number of steps, in 64 bits each. A driver spends time on
// each buffer at every launch, so null stands for the workspace's, in which most tensors lie.
type Function struct {
	Entry   string
	Tensors []Tensor
}

// Tensor is one of a scan's operands or results.
type Tensor struct {
	IsResult bool
	Index    int
}

func (t Tensor) String() string {
	if t.IsResult {
		return fmt.Sprint("out", t.Index)
	}
	return fmt.Sprint("in", t.Index)
}

// moment is the step that some code belongs to. Its registers are named by a prefix and
// their numbers.
type moment struct{ prefix, turn string }

var (
	now = moment{"r", "turn"}
	// The last turn has no next, and prepares itself again for nobody.
	next = moment{"n", "min(turn + 1, steps - 1)"}
)

func (m moment) register(r int) string { return fmt.Sprint(m.prefix, r) }

// writer writes the body of a function.
type writer struct {
	*Kernel
	csource.Writer
	tensors []Tensor
}

var spelling = fusion.OpenCLRows

func name(d ir.DType) string { return csource.OpenCLType(d) }

// Code generates the kernel.
func (k *Kernel) Code() Code {
	var source csource.Writer
	source.Line("#line 1 \"generated\"\n#define I %s\n#define THREADS %d", name(k.index), k.Threads)
	source.Line("#define ROWS %d\n#define UNITS %d\n#define OWN %d", k.Tile.Rows, k.Tile.Units, k.Tile.own())
	source.Line("#define ALL_ROWS %d\n#define TILES_DOWN %d\n#define TILES_ACROSS %d", k.rowsOfCopy(), k.down(), k.across())
	function := func(entry string, body func(*writer)) Function {
		w := &writer{Kernel: k}
		w.Depth = 1
		body(w)
		source.Line("%s", w.enclosed(entry))
		return Function{entry, w.tensors}
	}
	code := Code{Begin: function("begin", (*writer).begin), End: function("end", (*writer).end)}
	for round := range k.rounds {
		code.Step = append(code.Step, function(fmt.Sprint("round", round), func(w *writer) { w.round(round) }))
	}
	code.Source = source.Text()
	return code
}

// enclosed returns the function whose body has been written.
func (w *writer) enclosed(entry string) string {
	var parameters strings.Builder
	for _, t := range w.tensors {
		fmt.Fprintf(&parameters, "BUFFER(%v), ", t)
	}
	var f csource.Writer
	f.Line("typedef struct { u64 offsets[%d], steps; } Numbers_%s;", len(w.tensors)+1, entry)
	f.Line("KERNEL %s(%sglobal u8* workspace_buffer, const Numbers_%[1]s numbers) {", entry, &parameters)
	for i, t := range w.tensors {
		f.Line("  FIND_TENSOR(%v, %d);", t, i)
	}
	f.Line("  const u64 workspace_offset = numbers.offsets[%d];", len(w.tensors))
	f.Line("  const int steps = numbers.steps;")
	f.Line("  FIND_SITE;\n%s}", w.Text())
	return f.Text()
}

// tensor returns a pointer to the first element of a buffer's port, for the group's copy.
func (w *writer) tensor(buffer int) string {
	port := w.Ports[buffer]
	t := Tensor{IsResult: buffer >= w.Step.Inputs, Index: port.Tensor}
	if !slices.Contains(w.tensors, t) {
		w.tensors = append(w.tensors, t)
	}
	return fmt.Sprintf("(AT(%s, %v) + (%d + %s))", name(w.stored(buffer)), t, port.Offset, w.along("copy", w.copyAxes, port))
}

func (w *writer) along(position string, axes []int, port ir.Port) string {
	return spelling.Offset(position, ir.Permute(w.Rows, axes), ir.Permute(port.Rows, axes))
}

// element returns the C for a unit's element of a place.
func element(at cell.Place, unit string) string {
	if at.Width == 0 {
		return fmt.Sprint(at.Offset)
	}
	return fmt.Sprint(at.Offset, " + ", unit)
}

// inTensor returns the site's element of an operand or a result.
func (w *writer) inTensor(at cell.Place, m moment) string {
	port := w.Ports[at.Buffer]
	offset := w.along("row", w.rowAxes, port) + " + " + spelling.Offset(element(at, "unit"), port.Part, port.Strides)
	if role := w.Step.Role(at.Buffer); role == ir.StepInput || role == ir.StepOutput {
		step := m.turn
		if w.Scan.Reverse {
			step = "steps - 1 - " + step
		}
		offset += fmt.Sprintf(" + (I)(%s) * %d", step, port.Step)
	}
	return fmt.Sprintf("%s[%s]", w.tensor(at.Buffer), offset)
}

// readers returns how many units read a place. Where all share a number, the first writes it.
func (w *writer) readers(at cell.Place) int {
	if at.Width == 0 {
		return w.units
	}
	return at.Width
}

func writers(at cell.Place) int { return max(at.Width, 1) }

func (w *writer) declare(m moment, r int, value string) {
	w.Line("const %s %s = %s;", name(w.Body[r].DType.Compute()), m.register(r), value)
}

func (w *writer) load(m moment, leaf cell.Leaf) {
	value := fmt.Sprintf("widen_%s(%s)", name(w.stored(leaf.Buffer)), w.inTensor(leaf.Place, m))
	w.declare(m, leaf.Register, fmt.Sprintf("real && unit < %d ? %s : 0", w.readers(leaf.Place), value))
}

func (w *writer) store(at cell.Place, value string) {
	w.Line("if (real && unit < %d) %s = narrow_%s(%s);", writers(at), w.inTensor(at, now), name(w.stored(at.Buffer)), value)
}

func (w *writer) inKeeping(r int) string {
	return fmt.Sprintf("KEPT(%s, %d)", name(w.Body[r].DType), w.kept[r])
}

func (w *writer) keep(m moment, r int) { w.Line("%s = %s;", w.inKeeping(r), m.register(r)) }

func (w *writer) recall(m moment, r int) {
	w.declare(m, r, fmt.Sprintf("is_site ? %s : 0", w.inKeeping(r)))
}

// loadElements declares those of some registers that are elements of sequences.
func (w *writer) loadElements(m moment, wanted []bool) {
	for _, leaf := range w.Leaves {
		if wanted[leaf.Register] && leaf.Role == ir.StepInput {
			w.load(m, leaf)
		}
	}
}

// evaluate declares those of some registers that are no leaves.
func (w *writer) evaluate(m moment, wanted []bool) {
	for r, instr := range w.Body {
		if wanted[r] && instr.Fn != ir.Load {
			w.declare(m, r, spelling.Expression(w.Body, r, m.register))
		}
	}
}

func (w *writer) productsOf(round int) []product { return ir.Permute(w.products, w.rounds[round]) }

// feeding marks the registers that a round's operands are computed from.
func (w *writer) feeding(round int) []bool {
	var registers []int
	for _, p := range w.productsOf(round) {
		registers = append(registers, registersOf(p.Operands)...)
	}
	return w.Cone(registers...)
}

func (p product) weights() string {
	return fmt.Sprintf("WEIGHTS(%s, %d, %d, %d)", name(p.dtype), p.weightsAt, p.depth, p.columns)
}

func (p product) operands(turn string) string {
	return fmt.Sprintf("OPERANDS(%s, %d, %d, %s)", name(p.dtype.Compute()), p.operandsAt, p.depth, turn)
}

// feed writes the operands that a round multiplies in some turn.
func (w *writer) feed(round int, m moment, turn string) {
	for _, p := range w.productsOf(round) {
		for _, operand := range p.Operands {
			w.Line("if (unit < %d) %s[(%d + unit) * ROWS + site_row] = Cast_%s(%s);",
				writers(operand.Place), p.operands(turn), operand.Offset, name(p.dtype), m.register(operand.Register))
		}
	}
}

// begin packs the weights, takes the initial states and the shared values, and feeds the first round.
func (w *writer) begin() {
	for _, p := range w.products {
		w.pack(p)
	}
	w.Line("if (!is_site) return;")
	for _, p := range w.products {
		w.Block(fmt.Sprintf("for (int k = %d + unit; k < %d; k += TILES_ACROSS * UNITS)", inputsOf(p.Phase), p.depth), func() {
			w.Line("%s[k * ROWS + site_row] = 0;", p.operands("0"))
			w.Line("%s[k * ROWS + site_row] = 0;", p.operands("1"))
		})
	}
	for _, leaf := range w.Leaves {
		if isFromStart(leaf) {
			w.load(now, leaf)
			w.keep(now, leaf.Register)
		}
	}
	w.loadElements(now, w.feeding(0))
	w.evaluate(now, w.feeding(0))
	w.feed(0, now, "0")
}

func (w *writer) pack(p product) {
	w.Block(fmt.Sprintf("EACH_WEIGHT(%d)", p.depth), func() {
		w.Line("const int of_unit = across * UNITS + u;")
		for gate, result := range p.Results {
			at := w.Leaves[result].Place
			weight := fmt.Sprintf("%s[%d + (I)k * %d + (I)(%s) * %d]",
				w.tensor(p.Weights), p.Offset, p.InputStride, element(at, "of_unit"), p.OutputStride)
			w.Line("%s[k * %d + %d * UNITS + u] = k < %d && of_unit < %d ? %s : 0;",
				p.weights(), p.columns, gate, inputsOf(p.Phase), w.readers(at), weight)
		}
	})
}

func (w *writer) end() {
	for _, state := range w.States {
		w.store(state.Next.Place, w.inKeeping(w.Leaves[state.Leaf].Register))
	}
}

// round multiplies, and runs the cell as far as the next round. What the cell has computed
// in earlier rounds it computes again, from the states and the products' results.
func (w *writer) round(round int) {
	if round == len(w.rounds)-1 {
		w.lastRound()
		return
	}
	w.runCell(round, w.feeding(round+1))
	for _, p := range w.productsOf(round) {
		for _, result := range p.Results {
			w.keep(now, w.Leaves[result].Register)
		}
	}
	w.feed(round+1, now, "turn")
}

// lastRound ends a step, and feeds the next one's first round.
func (w *writer) lastRound() {
	results := registersOf(w.Stores)
	for _, state := range w.States {
		results = append(results, state.Next.Register)
	}
	feeding := w.feeding(0)
	w.loadElements(next, feeding)
	for _, leaf := range w.Leaves {
		if feeding[leaf.Register] && leaf.Role == ir.SharedInput {
			w.recall(next, leaf.Register)
		}
	}
	w.runCell(len(w.rounds)-1, w.Cone(results...))
	for _, state := range w.States {
		w.declare(next, w.Leaves[state.Leaf].Register, now.register(state.Next.Register))
	}
	w.evaluate(next, feeding)
	w.feed(0, next, "turn + 1")
	for _, state := range w.States {
		w.keep(next, w.Leaves[state.Leaf].Register)
	}
	for _, store := range w.Stores {
		w.store(store.Place, now.register(store.Register))
	}
}

// runCell declares a round's results and some registers, and leaves only the sites running.
// The loads come first, so that the products hide their latency.
func (w *writer) runCell(round int, wanted []bool) {
	w.loadElements(now, wanted)
	for i, leaf := range w.Leaves {
		_, isKept := w.kept[leaf.Register]
		isNew := slices.ContainsFunc(w.productsOf(round), func(p product) bool { return slices.Contains(p.Results, i) })
		if wanted[leaf.Register] && isKept && !isNew {
			w.recall(now, leaf.Register)
		}
	}
	w.multiply(w.productsOf(round))
	w.evaluate(now, wanted)
}

func (w *writer) multiply(products []product) {
	for i, p := range products {
		wide := name(p.dtype.Compute())
		w.Line("local %s4 partials%d[%d];", wide, i, w.partials(p)/quad)
		w.Line("MULTIPLY(%s, %s, partials%d, thread - %d, %s, %s, %d, %d, %d, %d)",
			name(p.dtype), wide, i, p.first, p.weights(), p.operands("turn"), p.depth, p.columns, p.slices, p.ahead)
	}
	w.Line("MEET();")
	for i, p := range products {
		w.Line("FOLD(%s, partials%d, thread - %d, %d, %d, %d, %d)",
			name(p.dtype.Compute()), i, p.first, p.members, p.columns, p.slices, p.leaders)
	}
	w.Line("MEET();")
	w.Line("if (!is_site) return;")
	for i, p := range products {
		for gate, result := range p.Results {
			total := now.register(w.Leaves[result].Register)
			w.Line("TOTAL(%s, %s, partials%d, %d, %d, %d);", name(p.dtype.Compute()), total, i, gate, p.columns, p.leaders)
		}
	}
}
