package rnn

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/device/internal/fusion"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/cell"
)

// Threads is a kernel that gives each row of a scan a thread; see threads.cu.
type Threads struct {
	*Rows
	// Chunks is how many warps share their rows, each with other steps.
	Chunks int

	formula *cell.Formula
	slopes  []cell.Slope
	isSum   []bool
}

const (
	// Past these a thread spills its registers, and compiling takes many seconds.
	maxThreadWork   = 6000 // instructions in a step
	maxThreadLeaves = 400  // states, inputs and constants
	maxThreadStates = 144

	maxLinearStates = 4
	// A GPU hides the wait for memory with about this many threads on each multiprocessor.
	busyThreads = 512
)

// ThreadKernels returns those for a scan, the likeliest first, or why there is none.
func ThreadKernels(r *Rows, chip Chip) ([]Threads, error) {
	formula, err := cell.Unrolled(r.Step, maxThreadWork)
	if err != nil {
		return nil, err
	}
	if len(formula.States) > maxThreadStates || len(formula.Leaves) > maxThreadLeaves {
		return nil, fmt.Errorf("a row's %d values are too many for one thread", len(formula.Leaves))
	}
	plain := Threads{Rows: r, Chunks: 1, formula: formula}
	chunked := plain
	var affine bool
	chunked.formula, chunked.slopes, chunked.isSum, affine = formula.Linearized()
	if !affine || !chunked.suitsChunks() {
		return []Threads{plain}, nil
	}
	choices := []int{16, 4}
	if len(chunked.states(false)) > 2 {
		choices = []int{4} // the maps of more would not fit
	}
	var kernels []Threads
	for _, chunked.Chunks = range choices {
		if r.Batch*chunked.Chunks <= 2*busyThreads*chip.SMs && r.Scan.Steps >= chunked.Chunks*chunked.run() {
			kernels = append(kernels, chunked)
		}
	}
	return append(kernels, plain), nil
}

func (k Threads) suitsChunks() bool {
	linear := len(k.states(false))
	isWide := func(s cell.State) bool { return k.formula.Body[s.Next.Register].DType != ir.Float32 }
	return linear > 0 && linear <= maxLinearStates && !slices.ContainsFunc(k.formula.States, isWide)
}

// states lists those that only add something up, or the others.
func (k Threads) states(sums bool) []int {
	return slices.DeleteFunc(ir.Axes(len(k.isSum)), func(i int) bool { return k.isSum[i] != sums })
}

func (k Threads) String() string {
	if k.Chunks == 1 {
		return "threads"
	}
	return fmt.Sprintf("threads/chunks-%d", k.Chunks)
}

// RowsInBlock returns the extent of a block's x; its y is the chunk.
func (k Threads) RowsInBlock() int {
	if k.Chunks == 1 && k.Batch >= 1<<14 {
		return 4 * warpSize
	}
	return warpSize
}

func (k Threads) inputs() []cell.Leaf {
	return slices.DeleteFunc(slices.Clone(k.formula.Leaves), func(leaf cell.Leaf) bool { return leaf.Role != ir.StepInput })
}

// run returns the steps that a thread takes at a time, as registers and the code's size allow.
func (k Threads) run() int {
	const most, work = 8, 2000
	registers := 64
	if k.Chunks > 4 {
		registers = 32
	}
	return max(min(most, registers/max(len(k.inputs()), 1), work/len(k.formula.Body)), 1)
}

// Defines returns the kernel's macros.
func (k Threads) Defines() map[string]any {
	defines := k.defines()
	defines["CHUNKS"] = k.Chunks
	defines["RUN"] = k.run()
	defines["THREADS"] = k.RowsInBlock() * k.Chunks
	defines["LINEAR"] = len(k.states(false))
	defines["SUMS"] = len(k.states(true))
	return defines
}

// Source returns the generated code, which goes between rows.cuh and threads.cu. In it rN is register N.
func (k Threads) Source() string {
	w := &threadWriter{Threads: k, paces: k.formula.Paces()}
	w.Struct("Constants", w.constants)
	w.Struct("Inputs", w.inputStruct)
	w.Struct("State", w.state)
	w.Struct("Step", w.step)
	return w.Text()
}

type threadWriter struct {
	Threads
	csource.Writer
	paces []ir.Pace
}

// reaching writes a function in which pN points to the row's part of source N at a turn.
// Working that out anew for each element would take the compiler seconds.
func (w *threadWriter) reaching(head, turn string, body func()) {
	w.Block(head, func() {
		for i, source := range w.Sources {
			w.Line("auto* const p%d = at.of<%s, %d>(%[1]d, %[4]s);", i, csource.Type(source.DType), source.alignment(), turn)
		}
		body()
	})
}

func (w *threadWriter) element(at cell.Place) string {
	port := w.Ports[at.Buffer]
	return fmt.Sprintf("p%d[%d]", w.sourceOf[at.Buffer], port.Offset+port.At(at.Offset))
}

func (w *threadWriter) register(r int) string {
	if w.paces[r] == ir.Invariant {
		return fmt.Sprint("k.r", r)
	}
	return fmt.Sprint("r", r)
}

func (w *threadWriter) declare(wanted func(ir.Pace) bool) {
	for r, instr := range w.formula.Body {
		if wanted(w.paces[r]) {
			w.Line("%s r%d;", registerType(instr), r)
		}
	}
}

// storeOnce writes a value to a place, from one of the rows that share it.
func (w *threadWriter) storeOnce(at cell.Place, value string) {
	w.Line("if (at.leads(%d)) %s = narrow<%s>(%s);", w.repeatsOn(at.Buffer), w.element(at), w.storedType(at.Buffer), value)
}

// evaluate computes the registers of a pace, given the C for a leaf.
func (w *threadWriter) evaluate(pace ir.Pace, leaf func(cell.Leaf) string) {
	for r, instr := range w.formula.Body {
		switch {
		case w.paces[r] != pace:
		case instr.Fn == ir.Load:
			w.Line("r%d = widen(%s);", r, leaf(w.formula.Leaves[instr.Access.Operand]))
		default:
			w.Line("r%d = %s;", r, spelling.Expression(w.formula.Body, r, w.register))
		}
	}
}

func (w *threadWriter) constants() {
	w.declare(func(p ir.Pace) bool { return p == ir.Invariant })
	w.reaching("INLINE explicit Constants(const Cursor& at)", "0", func() {
		w.Line("const Constants& k = *this;")
		w.evaluate(ir.Invariant, func(leaf cell.Leaf) string { return w.element(leaf.Place) })
	})
}

func (w *threadWriter) inputStruct() {
	for _, leaf := range w.inputs() {
		w.Line("%s r%d;", w.storedType(leaf.Buffer), leaf.Register)
	}
	w.reaching("INLINE void load(const Cursor& at, int turn)", "turn", func() {
		for _, leaf := range w.inputs() {
			w.Line("r%d = %s;", leaf.Register, w.element(leaf.Place))
		}
	})
}

func (w *threadWriter) state() {
	f := w.formula
	for _, s := range f.States {
		w.Line("%s r%d;", registerType(f.Body[s.Next.Register]), f.Leaves[s.Leaf].Register)
	}
	w.reaching("INLINE void begin(const Cursor& at)", "0", func() {
		for _, s := range f.States {
			w.Line("r%d = widen(%s);", f.Leaves[s.Leaf].Register, w.element(f.Leaves[s.Leaf].Place))
		}
	})
	w.reaching("INLINE void end(const Cursor& at) const", "0", func() {
		for _, s := range f.States {
			w.storeOnce(s.Next.Place, fusion.Register(f.Leaves[s.Leaf].Register))
		}
	})
	if w.Chunks == 1 {
		return
	}
	for i, name := range []string{"linear", "sum"} {
		w.Block(fmt.Sprintf("INLINE float& %s(int i)", name), func() {
			for place, state := range w.states(i == 1) {
				w.Line("if (i == %d) return r%d;", place, f.Leaves[f.States[state].Leaf].Register)
			}
			w.Line("__builtin_unreachable();")
		})
	}
}

func (w *threadWriter) step() {
	f := w.formula
	w.declare(func(p ir.Pace) bool { return p != ir.Invariant })
	w.Block("INLINE void prepare(const Constants& k, const Inputs& in)", func() {
		w.evaluate(ir.Sequential, func(leaf cell.Leaf) string { return fmt.Sprint("in.r", leaf.Register) })
	})
	w.Block("INLINE void advance(const Constants& k, State& state)", func() {
		w.evaluate(ir.Recurrent, func(leaf cell.Leaf) string { return fmt.Sprint("state.r", leaf.Register) })
		for _, s := range f.States {
			w.Line("state.r%d = %s;", f.Leaves[s.Leaf].Register, w.register(s.Next.Register))
		}
	})
	w.reaching("INLINE void save(const Constants& k, const Cursor& at, int turn) const", "turn", func() {
		for _, s := range f.Stores {
			w.storeOnce(s.Place, w.register(s.Register))
		}
	})
	if w.Chunks == 1 {
		return
	}
	w.Block("INLINE void slopes(const Constants& k, float (&to)[LINEAR][LINEAR]) const", func() {
		linear := w.states(false)
		for _, s := range w.slopes {
			w.Line("to[%d][%d] = %s;", slices.Index(linear, s.Of), slices.Index(linear, s.By), w.register(s.Register))
		}
	})
}
