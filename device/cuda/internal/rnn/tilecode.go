package rnn

import (
	"fmt"
	"slices"
	"strings"

	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/ir"
)

// spot is an element of a buffer for each thread of a row. Along each way it moves by a stride,
// and only so many lanes have one. Both are 0 where all lanes have the same.
type spot struct {
	buffer, offset int
	strides, lanes [ways]int
}

var laneNames = [ways]string{down: "seat.down", across: "seat.across"}

// held is the C for the value at a spot, in the buffer's own type.
type held struct {
	spot
	value string
}

// tileWriter writes the Row of a [Tiles] kernel, as straight code for one thread. A value stays
// in the registers that it was computed in, and goes through shared memory only if a loop
// wants it at another spot.
type tileWriter struct {
	Tiles
	members, begin, step, end csource.Writer

	names     map[string]string // of the expressions that the step has computed
	registers map[spot]string
	written   [][]held // by buffer
	writers   []int    // for each buffer, the stores that are still to come
	published []bool   // whether a buffer is in the Exchange, or will be once the row has met
	// afterMeeting holds what is left to do once the row has met, and unmet the buffers that were
	// published since it last did.
	afterMeeting []func()
	unmet        []int
	carried      []spot   // of the states
	advances     []string // the code that ends a step

	staged    []int // the step's inputs that it reads
	exchanged []sharedArray
}

func newTileWriter(k Tiles) *tileWriter {
	w := &tileWriter{
		Tiles:     k,
		names:     map[string]string{},
		registers: map[spot]string{},
		written:   make([][]held, len(k.buffers)),
		writers:   make([]int, len(k.buffers)),
		published: make([]bool, len(k.buffers)),
	}
	for _, loop := range k.loops {
		for _, store := range loop.Stores {
			w.writers[store.Access.Operand]++
		}
	}
	return w
}

func (w *tileWriter) source() string {
	var all csource.Writer
	function := func(head string, body *csource.Writer) {
		all.Block("INLINE void "+head, func() { all.Line("const Cursor& at = seat.at;\n%s", body.Text()) })
	}
	all.Struct("Row", func() {
		all.Line("%s", w.members.Text())
		function("begin(const Seat& seat)", &w.begin)
		function("step(const Seat& seat, const Inputs& inputs, Exchange& exchange)", &w.step)
		function("end(const Seat& seat) const", &w.end)
	})
	return all.Text()
}

// write does all the loops that it can before each meeting, so that there are few.
func (w *tileWriter) write() {
	waiting := slices.Clone(w.loops)
	for len(waiting) > 0 || len(w.afterMeeting) > 0 {
		waiting = slices.DeleteFunc(waiting, func(loop tiledLoop) bool {
			ready := w.request(w.reads(loop))
			if ready {
				w.loop(loop)
			}
			return ready
		})
		w.meet()
	}
	w.passOnStates()
	for _, line := range w.advances {
		w.step.Line("%s", line)
	}
}

func (w *tileWriter) meet() {
	if len(w.unmet)+len(w.afterMeeting) > 0 {
		w.step.Line("meet();")
	}
	for _, finish := range w.afterMeeting {
		finish()
	}
	w.unmet = nil
	w.afterMeeting = nil
}

// request reports whether some spots can be read now, and publishes what is at other spots.
func (w *tileWriter) request(spots []spot) (ready bool) {
	ready = true
	for _, s := range spots {
		if s.buffer < w.Step.Inputs || w.registers[s] != "" {
			continue
		}
		if w.writers[s.buffer] == 0 && !w.published[s.buffer] {
			w.publish(s.buffer)
		}
		ready = ready && w.published[s.buffer] && !slices.Contains(w.unmet, s.buffer)
	}
	return ready
}

func (w *tileWriter) publish(buffer int) {
	t := w.buffers[buffer]
	array := sharedArray{name: fmt.Sprint("b", buffer), dtype: t.DType, copies: w.RowsInBlock(), size: t.Shape.Size()}
	w.exchanged = append(w.exchanged, array)
	w.store(&w.step, w.inExchange(buffer), w.written[buffer], w.Lanes)
	w.published[buffer] = true
	w.unmet = append(w.unmet, buffer)
}

// passOnStates gives each register of a state its next value, and stores the last.
func (w *tileWriter) passOnStates() {
	for state := range w.Step.States {
		var last []held
		for _, next := range w.written[w.Step.Inputs+state] {
			next.buffer = state
			last = append(last, held{next.spot, w.read(next.spot)})
		}
		w.store(&w.end, w.inGlobal(w.Step.Inputs+state), last, w.Lanes)
	}
	nexts := slices.Clone(w.carried)
	for i := range nexts {
		nexts[i].buffer += w.Step.Inputs
	}
	w.request(nexts)
	w.meet()
	for i, current := range w.carried {
		w.step.Line("%s = %s;", w.read(current), w.read(nexts[i]))
	}
}

// points calls visit with the slots of each of a thread's points in a loop. Neighbours in memory
// come one after another.
func (w *tileWriter) points(loop tiledLoop, visit func(slots []int)) {
	order := ir.Axes(len(loop.Shape))
	if axis := slices.Index(loop.ways, across); axis >= 0 {
		order = append(slices.Delete(order, axis, axis+1), axis)
	}
	slots := make([]int, len(order))
	var walk func(axes []int)
	walk = func(axes []int) {
		if len(axes) == 0 {
			visit(slots)
			return
		}
		for slots[axes[0]] = range w.cutOf(loop, axes[0]).slots() {
			walk(axes[1:])
		}
	}
	walk(order)
}

func (w *tileWriter) spotOf(loop tiledLoop, a ir.Access, slots []int) spot {
	s := spot{buffer: a.Operand, offset: a.Offset}
	for axis, stride := range a.Strides {
		c := w.cutOf(loop, axis)
		element, lanes := c.place(slots[axis])
		s.offset += element * stride
		if stride != 0 && c.lanes > 1 {
			s.strides[loop.ways[axis]] = stride * c.width
			s.lanes[loop.ways[axis]] = lanes
		}
	}
	return s
}

func (w *tileWriter) reads(loop tiledLoop) (spots []spot) {
	w.points(loop, func(slots []int) {
		for _, instr := range loop.Body {
			if instr.Fn == ir.Load {
				spots = append(spots, w.spotOf(loop, instr.Access, slots))
			}
		}
	})
	return spots
}

// element returns the C for a spot. A lane that has no element there gets the last lane's.
func (w *tileWriter) element(s spot) string {
	element := fmt.Sprint(s.offset)
	for way, lane := range laneNames {
		if s.strides[way] == 0 {
			continue
		}
		if s.lanes[way] < w.Lanes[way] {
			lane = fmt.Sprintf("min(%s, %d)", lane, s.lanes[way]-1)
		}
		element += fmt.Sprintf(" + %s * %d", lane, s.strides[way])
	}
	return element
}

// let returns the name of an expression in the step, which is computed only once.
func (w *tileWriter) let(format string, args ...any) string {
	expression := fmt.Sprintf(format, args...)
	if w.names[expression] == "" {
		w.names[expression] = fmt.Sprint("v", len(w.names))
		w.step.Line("const auto %s = %s;", w.names[expression], expression)
	}
	return w.names[expression]
}

// read returns the C for the value at a spot, in the buffer's own type.
func (w *tileWriter) read(s spot) string {
	if w.registers[s] != "" {
		return w.registers[s]
	}
	switch role := w.Step.Role(s.buffer); role {
	case ir.CurrentState, ir.SharedInput:
		member := fmt.Sprint("m", len(w.registers))
		w.members.Line("%s %s;", w.storedType(s.buffer), member)
		w.begin.Line("%s = *%s;", member, w.inGlobal(s.buffer).address(s))
		w.registers[s] = member
		if role == ir.CurrentState {
			w.carried = append(w.carried, s)
		}
	case ir.StepInput:
		if !slices.Contains(w.staged, s.buffer) {
			w.staged = append(w.staged, s.buffer)
		}
		row := "seat.row"
		if w.isCommon(s.buffer) {
			row = "0"
		}
		t := w.buffers[s.buffer]
		w.registers[s] = w.load(w.inShared(fmt.Sprintf("inputs.b%d[%s]", s.buffer, row), t.DType, t.Shape.Size()), s)
	default:
		w.registers[s] = w.load(w.inExchange(s.buffer), s)
	}
	return w.registers[s]
}

// array is a row's part of a buffer in memory.
type array struct {
	address  func(spot) string
	packable int // the most neighbours that can move as one
	// A store calls a function, if a condition holds.
	storeIf, condition string
}

func (w *tileWriter) inShared(name string, d ir.DType, size int) array {
	address := func(s spot) string { return fmt.Sprintf("(%s + %s)", name, w.element(s)) }
	return array{address: address, packable: csource.VectorWidth(d, size), storeIf: "store_shared_if", condition: "true"}
}

// inExchange returns where a buffer is published.
func (w *tileWriter) inExchange(buffer int) array {
	return w.inShared(fmt.Sprintf("exchange.b%d[seat.row]", buffer), w.buffers[buffer].DType, w.buffers[buffer].Shape.Size())
}

// inGlobal returns a part of an operand or a result, at the first turn.
func (w *tileWriter) inGlobal(buffer int) array {
	port := w.ports[buffer]
	address := func(s spot) string {
		return fmt.Sprintf("(%s + %s)", w.part(buffer, "0"), spelling.Offset(w.element(s), port.Part, port.Strides))
	}
	condition := fmt.Sprintf("seat.real && at.leads(%d)", w.repeatsOn(buffer))
	return array{address: address, packable: w.packable(port, buffer), storeIf: "store_global_if", condition: condition}
}

// inSequence returns a part of an output at the present turn, through pointers that move on with it.
func (w *tileWriter) inSequence(buffer int) array {
	a := w.inGlobal(buffer)
	first := a.address
	pointers := map[spot]string{}
	a.address = func(s spot) string {
		offset := 0
		if port := w.ports[buffer]; len(port.Part) == 1 && min(s.strides[down], s.strides[across]) >= 0 {
			offset = port.At(s.offset)
			s.offset = 0
		}
		if pointers[s] == "" {
			pointers[s] = fmt.Sprint("p", len(w.advances))
			w.members.Line("%s* %s;", w.storedType(buffer), pointers[s])
			w.begin.Line("%s = %s;", pointers[s], first(s))
			w.advances = append(w.advances, fmt.Sprintf("%s = after(%[1]s, at.scan.sources[%d]);", pointers[s], w.sourceOf[buffer]))
		}
		return fmt.Sprintf("(%s + %d)", pointers[s], offset)
	}
	return a
}

// widthAt returns how many neighbours a thread moves together with the element at a spot.
func (a array) widthAt(s spot) int {
	multiples := s.strides[down] | s.strides[across] | a.packable
	if s.strides[across] <= 0 {
		return 1
	}
	return min(multiples&-multiples, s.strides[across])
}

func (w *tileWriter) load(from array, s spot) string {
	width := from.widthAt(s)
	at := s.offset % width
	s.offset -= at
	return fmt.Sprintf("%s.at[%d]", w.let("load<%d>%s", width, from.address(s)), at)
}

// store writes values, each from the first of so many lanes each way that have the same.
func (w *tileWriter) store(code *csource.Writer, to array, values []held, lanes [ways]int) {
	for len(values) > 0 {
		first := values[0].spot
		var pack []string
		for next := first; len(pack) < min(to.widthAt(first), len(values)) && values[len(pack)].spot == next; next.offset++ {
			pack = append(pack, values[len(pack)].value)
		}
		if len(pack) < to.widthAt(first) || first.offset%len(pack) != 0 {
			pack = pack[:1]
		}
		values = values[len(pack):]

		conditions := []string{to.condition}
		for way, lane := range laneNames {
			if first.strides[way] == 0 {
				conditions = append(conditions, fmt.Sprintf("%s %% %d == 0", lane, lanes[way]))
			} else if first.lanes[way] < w.Lanes[way] {
				conditions = append(conditions, fmt.Sprint(lane, " < ", first.lanes[way]))
			}
		}
		code.Line("%s<%d>(%s, %s, {%s});", to.storeIf, len(pack), strings.Join(conditions, " && "), to.address(first), strings.Join(pack, ", "))
	}
}

// evaluate returns the names of a loop's registers at a point.
func (w *tileWriter) evaluate(loop tiledLoop, slots []int) []string {
	names := make([]string, len(loop.Body))
	for r, instr := range loop.Body {
		var value string
		switch instr.Fn {
		case ir.Load:
			value = fmt.Sprintf("widen(%s)", w.read(w.spotOf(loop, instr.Access, slots)))
		case ir.Index:
			value = w.element(w.spotOf(loop, instr.Access, slots))
		default:
			value = spelling.Expression(loop.Body, r, func(arg int) string { return names[arg] })
		}
		names[r] = w.let("%s(%s)", registerType(instr), value)
	}
	return names
}

func (w *tileWriter) loop(loop tiledLoop) {
	spots := make([][]spot, len(loop.Stores))
	terms := map[spot][]string{}
	w.points(loop, func(slots []int) {
		names := w.evaluate(loop, slots)
		for n, store := range loop.Stores {
			s := w.spotOf(loop, store.Access, slots)
			if terms[s] == nil {
				spots[n] = append(spots[n], s)
			}
			terms[s] = append(terms[s], w.masked(loop, store, slots, names[store.Register]))
		}
	})
	for n, store := range loop.Stores {
		var results []held
		for _, s := range spots[n] {
			results = append(results, held{s, w.fold(store.Reduce, terms[s])})
		}
		w.foldInWarp(loop, store.Reduce, results)
		if _, parts := w.folds(loop); parts > 1 {
			w.foldWarps(store.Reduce, results)
		} else {
			w.finish(results)
		}
	}
}

// masked returns a term of a reduction, or its identity in the lanes that are past the end.
func (w *tileWriter) masked(loop tiledLoop, store ir.Store, slots []int, term string) string {
	for axis, reduced := range loop.Reduced {
		c := w.cutOf(loop, axis)
		if _, lanes := c.place(slots[axis]); reduced && lanes < c.lanes {
			identity := fmt.Sprintf("Fold%v::identity<%s>()", store.Reduce, registerType(loop.Body[store.Register]))
			term = w.let("%s < %d ? %s : %s", laneNames[loop.ways[axis]], lanes, term, identity)
		}
	}
	return term
}

// fold combines terms in short chains, which can be multiply-adds.
func (w *tileWriter) fold(fn ir.Fn, terms []string) string {
	const longestChain = 4
	if len(terms) == 1 {
		return terms[0]
	}
	first := len(terms) - 1
	if len(terms) > longestChain {
		first = len(terms) / 2
	}
	return w.let("%v(%s, %s)", fn, w.fold(fn, terms[:first]), w.fold(fn, terms[first:]))
}

// foldInWarp folds the parts that a warp's lanes have of some results. The results take turns,
// so that no shuffle waits for the one before.
func (w *tileWriter) foldInWarp(loop tiledLoop, fn ir.Fn, parts []held) {
	for apart := 1; apart < min(w.rowThreads(), warpSize); apart *= 2 {
		along := down
		if apart < w.Lanes[across] {
			along = across
		}
		if !loop.reduces(along) {
			continue
		}
		for i, part := range parts {
			parts[i].value = w.let("%v(%s, of_lane<%d>(%[2]s))", fn, part.value, apart)
		}
	}
}

// foldWarps has each warp publish its parts of some results, to be folded once the row has met.
func (w *tileWriter) foldWarps(fn ir.Fn, parts []held) {
	t := w.buffers[parts[0].buffer]
	all := sharedArray{name: fmt.Sprint("parts", len(w.exchanged)), dtype: t.DType.Compute(), copies: w.rowWarps(), size: t.Shape.Size()}
	w.exchanged = append(w.exchanged, all)
	of := func(warp any) array {
		return w.inShared(fmt.Sprintf("exchange.%s[%v]", all.name, warp), all.dtype, all.size)
	}
	w.store(&w.step, of("threadIdx.x / 32"), parts, [ways]int{down: w.lanesInWarp(down), across: w.Lanes[across]})
	w.afterMeeting = append(w.afterMeeting, func() {
		for i, part := range parts {
			var terms []string
			for warp := range all.copies {
				terms = append(terms, w.load(of(warp), part.spot))
			}
			parts[i].value = w.fold(fn, terms)
		}
		w.finish(parts)
	})
}

// finish rounds and notes all that one store of a loop has computed.
func (w *tileWriter) finish(results []held) {
	buffer := results[0].buffer
	for i, result := range results {
		results[i].value = w.let("narrow<%s>(%s)", w.storedType(buffer), result.value)
		w.registers[result.spot] = results[i].value
	}
	w.written[buffer] = append(w.written[buffer], results...)
	w.writers[buffer]--
	if w.Step.Role(buffer) == ir.StepOutput {
		w.store(&w.step, w.inSequence(buffer), results, w.Lanes)
	}
}
