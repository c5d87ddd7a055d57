package rnn

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/cell"
)

// stepWriter writes a sweep's formula in the terms of site.cuh. In its code rN is register N,
// and pN a site's place in stream N at time 0; qN is the row's, for a number that its units share.
type stepWriter struct {
	*Sweep
	csource.Writer
}

func (s *Sweep) generate() string {
	w := &stepWriter{Sweep: s}
	w.factors()
	w.Struct("Cursor", w.cursor)
	w.Struct("Constants", w.constants)
	w.Struct("Carry", w.carry)
	w.Line("struct Moment { const Sweep& l; const Site& s; const Cursor& at; const Constants& k; int t; };")
	w.Struct("Live", func() { w.declare(w.stages.isLive) })
	w.Struct("Step", w.step)
	return w.Text()
}

func (w *stepWriter) factors() {
	w.Block("constexpr __device__ Factor factor(int phase)", func() {
		for i, p := range w.Phases {
			at := w.Bindings[p.Weights]
			w.Line("if (phase == %d) return {%d, %d, %d, %d, %d, %d, %t};",
				i, at.Stream, at.Offset+p.Offset, p.InputStride, p.OutputStride, len(p.Operands), len(p.Results), w.IsAligned(p))
		}
		w.Line("return {};")
	})
	w.segments("operand_segment", func(p cell.Phase) (places []cell.Place) {
		for _, operand := range p.Operands {
			places = append(places, operand.Place)
		}
		return places
	})
	w.segments("result_segment", func(p cell.Phase) (places []cell.Place) {
		for _, result := range p.Results {
			places = append(places, w.Leaves[result].Place)
		}
		return places
	})
}

func (w *stepWriter) segments(name string, placesOf func(cell.Phase) []cell.Place) {
	w.Block(fmt.Sprintf("INLINE Segment %s(int phase, int g)", name), func() {
		for i, p := range w.Phases {
			places := placesOf(p)
			if !slices.ContainsFunc(places, func(at cell.Place) bool { return at.Width != places[0].Width }) {
				w.Line("if (phase == %d) return {g * %d, %[2]d};", i, places[0].Width)
				continue
			}
			for g, at := range places {
				w.Line("if (phase == %d && g == %d) return {%d, %d};", i, g, at.Offset, at.Width)
			}
		}
		w.Line("return {};")
	})
}

// numbersAt returns how many numbers a site has at a place.
func numbersAt(at cell.Place) int { return 1 + count(at.Width > 0) }

func (w *stepWriter) typeAt(at cell.Place) string { return csource.Type(w.Bindings[at.Buffer].DType) }

func (w *stepWriter) first(at cell.Place) string {
	b := w.Bindings[at.Buffer]
	return fmt.Sprintf("s.first<%s>(l.streams[%d], %d, %t)", w.typeAt(at), b.Stream, b.Pitch, at.Width > 0)
}

func (w *stepWriter) pointer(at cell.Place) string {
	return fmt.Sprint([]string{"q", "p"}[count(at.Width > 0)], w.Bindings[at.Buffer].Stream)
}

// address returns a place at a Moment m.
func (w *stepWriter) address(at cell.Place) string {
	b := w.Bindings[at.Buffer]
	return fmt.Sprintf("later(m.at.%s, m.l.streams[%d], m.t) + %d", w.pointer(at), b.Stream, b.Offset+at.Offset)
}

func (w *stepWriter) cursor() {
	var places []cell.Place
	note := func(at cell.Place) {
		if !slices.ContainsFunc(places, func(other cell.Place) bool { return w.pointer(other) == w.pointer(at) }) {
			places = append(places, at)
			w.Line("%s* %s;", w.typeAt(at), w.pointer(at))
		}
	}
	for _, leaf := range w.inputs() {
		note(leaf.Place)
	}
	for _, store := range w.Stores {
		note(store.Place)
	}
	w.Line("Cursor() = default;")
	w.Block("INLINE Cursor(const Sweep& l, const Site& s)", func() {
		for _, at := range places {
			w.Line("%s = %s;", w.pointer(at), w.first(at))
		}
	})
}

func (w *stepWriter) declare(wanted func(r int) bool) {
	for r, instr := range w.Body {
		if wanted(r) {
			w.Line("Both<%s> r%d;", registerType(instr), r)
		}
	}
}

// isConstant reports whether a register is the same at every step, but not a literal.
func (w *stepWriter) isConstant(r int) bool {
	return w.stages.first[r] == once && w.Body[r].Fn != ir.Const
}

func (w *stepWriter) constants() {
	w.declare(w.isConstant)
	w.Line("Constants() = default;")
	w.Block("INLINE Constants(const Sweep& l, const Site& s)", func() {
		w.Line("const struct { const Constants& k; } m = {*this};")
		for r, instr := range w.Body {
			if !w.isConstant(r) {
				continue
			}
			if instr.Fn != ir.Load {
				w.evaluate(r)
				continue
			}
			at := w.Leaves[instr.Access.Operand].Place
			if b := w.Bindings[at.Buffer]; b.Stream == secondGroup {
				w.Line("EACH_UNIT r%d.at[j] = s.group == 1;", r)
			} else {
				w.Line("r%d = read<%d>(l.streams[%d].base && s.has(%d), %s + %d);",
					r, numbersAt(at), b.Stream, at.Width, w.first(at), b.Offset+at.Offset)
			}
		}
	})
}

func (w *stepWriter) carry() {
	w.declare(func(r int) bool { return w.stages.isState[r] })
	arguments := func(at cell.Place) string {
		b := w.Bindings[at.Buffer]
		return fmt.Sprintf("<%d, %s>(s, l.streams[%d], %d, %d, %d", numbersAt(at), w.typeAt(at), b.Stream, b.Pitch, b.Offset+at.Offset, at.Width)
	}
	w.Block("INLINE void begin(const Sweep& l, const Site& s)", func() {
		for _, state := range w.States {
			leaf := w.Leaves[state.Leaf]
			w.Line("r%d = read_state%s);", leaf.Register, arguments(leaf.Place))
		}
	})
	w.Block("INLINE void end(const Sweep& l, const Site& s) const", func() {
		for _, state := range w.States {
			w.Line("write_state%s, r%d);", arguments(state.Next.Place), w.Leaves[state.Leaf].Register)
		}
	})
}

// both returns a register for both units.
func (w *stepWriter) both(r int) string {
	switch instr := w.Body[r]; {
	case instr.Fn == ir.Const:
		return fmt.Sprintf("Both<%s>{{%s, %[2]s}}", registerType(instr), spelling.Expression(w.Body, r, nil))
	case w.isConstant(r):
		return fmt.Sprint("m.k.r", r)
	case w.stages.isState[r]:
		return fmt.Sprint("state.r", r)
	default:
		return fmt.Sprint("r", r)
	}
}

func (w *stepWriter) evaluate(r int) {
	w.Line("EACH_UNIT r%d.at[j] = %s;", r, spelling.Expression(w.Body, r, func(arg int) string { return w.both(arg) + ".at[j]" }))
}

// inputs returns the leaves that a step reads from memory.
func (s *Sweep) inputs() []cell.Leaf {
	return slices.DeleteFunc(slices.Clone(s.Leaves), func(leaf cell.Leaf) bool { return leaf.Role != ir.StepInput })
}

// slotOffsets returns where each of a site's inputs lies in a Slot, and then their end.
func (s *Sweep) slotOffsets() []int {
	const word = 4
	offsets := []int{0}
	for i, leaf := range s.inputs() {
		offsets = append(offsets, offsets[i]+max(numbersAt(leaf.Place)*s.Bindings[leaf.Buffer].DType.Size(), word))
	}
	return offsets
}

func (s *Sweep) inputBytes() int { return slices.Max(s.slotOffsets()) }

// values counts the numbers that a site holds or moves at each step.
func (s *Sweep) values() int {
	constants := map[int]bool{}
	for r, instr := range s.Body {
		for _, arg := range argsOf(instr) {
			if s.stages.first[r] != once && s.stages.first[arg] == once && s.Body[arg].Fn != ir.Const {
				constants[arg] = true
			}
		}
	}
	return len(constants) + len(s.States) + len(s.inputs()) + len(s.Stores)
}

// method writes a function of a stage, which the compiler knows wherever it is called.
func (w *stepWriter) method(head string, body func(stage int)) {
	w.Block(head, func() {
		for stage := range afterProduct + len(w.Phases) {
			w.Block(fmt.Sprintf("if (stage == %d)", stage), func() { body(stage) })
		}
	})
}

func (w *stepWriter) step() {
	w.declare(func(r int) bool { return w.stages.first[r] != once })
	eachInput := func(stage int, write func(leaf cell.Leaf, arguments string)) {
		offsets := w.slotOffsets()
		for i, leaf := range w.inputs() {
			if w.stages.first[leaf.Register] == stage {
				wanted := fmt.Sprintf("m.s.runs(m.t) && m.s.fits(%d)", leaf.Width)
				write(leaf, fmt.Sprintf("<%d>(%d, %s, %s)", numbersAt(leaf.Place), offsets[i], wanted, w.address(leaf.Place)))
			}
		}
	}
	w.method("template <class To> static INLINE void fetch(int stage, const Moment& m, To& to)", func(stage int) {
		eachInput(stage, func(_ cell.Leaf, arguments string) { w.Line("to.template fetch%s;", arguments) })
	})
	w.method("template <class From> INLINE void prepare(int stage, const Moment& m, From& from)", func(stage int) {
		eachInput(stage, func(leaf cell.Leaf, arguments string) { w.Line("r%d = from.template get%s;", leaf.Register, arguments) })
		w.evaluateAll(stage, ir.Sequential)
		w.settle(stage)
	})
	w.method("INLINE void compute(int stage, const Moment& m, Carry& state, Two* numbers)", w.compute)
	w.method("INLINE void save(int stage, const Moment& m) const", func(stage int) {
		for _, store := range w.Stores {
			if w.stages.ofStore(store) == stage {
				w.store(store, fmt.Sprintf("if_running(m.s, m.t, %s)", w.kept(store.Register)))
			}
		}
	})
	w.Block("static INLINE void skip(const Moment& m)", func() {
		for _, store := range w.Stores {
			w.store(store, "{}")
		}
	})
	w.method("INLINE void suspend(int stage, Live& live) const", func(stage int) { w.eachCrossing(stage, "live.r%d = r%[1]d;") })
	w.method("INLINE void resume(int stage, const Live& live)", func(stage int) { w.eachCrossing(stage, "r%d = live.r%[1]d;") })
}

// kept is both for after a stage, when a state that is stored has been copied into the step.
func (w *stepWriter) kept(r int) string {
	if w.stages.isState[r] {
		return fmt.Sprint("r", r)
	}
	return w.both(r)
}

func (w *stepWriter) store(s cell.Store, value string) {
	w.Line("write<%d>(m.s.writes(%d), %s, %s);", numbersAt(s.Place), s.Width, w.address(s.Place), value)
}

func (w *stepWriter) eachCrossing(stage int, format string) {
	for r := range w.Body {
		if stage >= afterProduct && w.stages.crosses(r, stage) {
			w.Line(format, r)
		}
	}
}

func (w *stepWriter) evaluateAll(stage int, pace ir.Pace) {
	for r, instr := range w.Body {
		if w.stages.first[r] == stage && w.stages.paces[r] == pace && instr.Fn != ir.Load {
			w.evaluate(r)
		}
	}
}

// settle pins the prepared floats that the recurrence goes on from.
func (w *stepWriter) settle(stage int) {
	awaited := make([]bool, len(w.Body))
	for r, instr := range w.Body {
		for _, arg := range argsOf(instr) {
			awaited[arg] = awaited[arg] || w.stages.paces[r] == ir.Recurrent
		}
	}
	for r, instr := range w.Body {
		if awaited[r] && w.stages.first[r] == stage && w.stages.paces[r] == ir.Sequential && instr.DType.Compute() == ir.Float32 {
			w.Line("settle(r%d);", r)
		}
	}
}

func (w *stepWriter) compute(stage int) {
	if stage == lead {
		for _, store := range w.Stores {
			if w.stages.isState[store.Register] {
				w.Line("r%d = state.r%[1]d;", store.Register)
			}
		}
	}
	if stage >= afterProduct {
		for g, result := range w.Phases[stage-afterProduct].Results {
			w.Line("r%d = from_product(numbers[%d]);", w.Leaves[result].Register, g)
		}
	}
	w.evaluateAll(stage, ir.Recurrent)
	for i, p := range w.Phases {
		for g, operand := range p.Operands {
			if operandStage(i) == stage {
				w.Line("numbers[%d] = as_operand(m.s, m.t, %d, %s);", g, operand.Width, w.both(operand.Register))
			}
		}
	}
	// All next values are read before any state changes.
	var updates []int
	for i, state := range w.States {
		if w.stages.stateUpdates[i] == stage {
			updates = append(updates, i)
			w.Line("const auto next%d = %s;", i, w.both(state.Next.Register))
		}
	}
	for _, i := range updates {
		w.Line("state.r%d = if_running(m.s, m.t, next%d, state.r%[1]d);", w.Leaves[w.States[i].Leaf].Register, i)
	}
}
