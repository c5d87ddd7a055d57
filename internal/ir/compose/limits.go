package compose

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// Limits end the rows of a scan early: at their lengths, or on a condition. A row that has
// ended keeps its states and yields zeros. That is a selection in the body, so that it fuses
// and differentiates like the rest of the step.
type Limits struct {
	// Padded is how many of the first sequences hold padding past a row's length.
	Padded int
	// Stops says that the body's last result is whether to stop: a Bool scalar, or one for
	// each row. In its place the scan yields how many steps ran.
	Stops bool
}

// Scan applies op within the limits. The lengths may be nil.
func (l Limits) Scan(op ir.Scan, in []*ir.Value, lengths *ir.Value) []*ir.Value {
	unlimited := ir.Apply(op, in...) // which checks the step before selections broadcast it
	if lengths != nil {
		lengths = checkedLengths(lengths, op.Steps)
	}
	if l.Stops {
		checkCondition(op.Body.Out[len(op.Body.Out)-1], lengths)
	}
	if lengths != nil {
		op, in = withinLengths(op, in, lengths, l.Padded)
	}
	switch {
	case l.Stops:
		return untilDone(op, in, lengths)
	case lengths != nil:
		return ir.Apply(op, in...)
	default:
		return unlimited
	}
}

func checkedLengths(lengths *ir.Value, steps int) *ir.Value {
	check(lengths.DType.IsInt() && lengths.Rank() == 1, "the lengths are %v, want a vector of integers", lengths.Type)
	return Take(Positions(ir.Int32, ir.Shape{steps + 1}, 0), lengths, 0, "sequence length")
}

func checkCondition(done, lengths *ir.Value) {
	check(done.DType == ir.Bool && done.Rank() <= 1, "the condition is %v, want one boolean, or one for each row", done.Type)
	if lengths != nil {
		check(done.Shape.Equal(lengths.Shape), "the condition is %v, want one for each of the %d lengths", done.Type, lengths.Shape[0])
	}
}

// checkRows requires each of a body's results to begin with the shape rows.
func checkRows(results []*ir.Value, carried int, rows ir.Shape) {
	for i, v := range results {
		if v.Rank() >= len(rows) && v.Shape[:len(rows)].Equal(rows) {
			continue
		}
		check(i >= carried, "state %d is %v, want the %d rows as its first axis", i, v.Type, rows.Size())
		ir.Failf("output %d is %v, want the %d rows as its first axis", i-carried, v.Type, rows.Size())
	}
}

// forRows shapes one value for each row so that it broadcasts to v.
func forRows(values, v *ir.Value) *ir.Value {
	if values.Rank() == 0 {
		return values
	}
	return Along(values, 0, v.Rank())
}

// onlyIn returns a step's results in the active rows. The others keep the states that they
// had, and yield zeros.
func onlyIn(active *ir.Value, states, results []*ir.Value) []*ir.Value {
	checkRows(results, len(states), active.Shape)
	selected := make([]*ir.Value, len(results))
	for i, v := range results {
		idle := v.Like(0)
		if i < len(states) {
			idle = states[i]
		}
		selected[i] = ir.Select.Of(forRows(active, v), v, idle)
	}
	return selected
}

// withinLengths returns a scan with one more sequence, the last, which says what rows are
// that long.
func withinLengths(op ir.Scan, in []*ir.Value, lengths *ir.Value, padded int) (ir.Scan, []*ir.Value) {
	var ragged []int // operands
	var fillers []*ir.Value
	for i, v := range in[op.Carried:][:padded] {
		if v.Rank() == 1 {
			continue
		}
		check(v.Shape[1] == lengths.Shape[0], "sequence %d is %v, want the %d rows as its second axis", i, v.Type, lengths.Shape[0])
		ragged = append(ragged, op.Carried+i)
		fillers = append(fillers, filler(v, lengths))
	}
	mask := ir.Less.Of(Positions(ir.Int32, ir.Shape{op.Steps, 1}, 0), lengths)

	step, shared := op.Body, op.Shared()
	types := slices.Insert(ir.Types(slices.Concat(step.In, fillers)), shared, ir.Type{DType: ir.Bool, Shape: lengths.Shape})
	op.Sliced++
	op.Body = ir.Trace(types, func(given []*ir.Value) []*ir.Value {
		within := given[shared]
		given = slices.Delete(given, shared, shared+1)
		own, fillers := given[:len(step.In)], given[len(step.In):]
		for k, i := range ragged {
			own[i] = ir.Select.Of(forRows(within, own[i]), own[i], fillers[k])
		}
		return onlyIn(within, own[:op.Carried], step.Inline(own...))
	})
	return op, slices.Insert(slices.Concat(in, fillers), shared, mask)
}

// filler returns what the step takes in place of padding: the longest row's first element.
// The step's result is dropped, but its slope still meets a gradient of zero, and would make
// that NaN if it were infinite, as a logarithm's is at 0. So it must be an element that
// the step can take. If all rows are empty it is 1 or, for an index, 0.
func filler(sequence, lengths *ir.Value) *ir.Value {
	shape := sequence.Shape[1:].With(0, 1)
	plain := sequence.Like(0)
	if sequence.DType.IsFloat() {
		plain = sequence.Like(1)
	}
	if sequence.Shape.Size() == 0 {
		return plain.Broadcast(shape...)
	}
	longest := ArgBest(ir.Max, lengths, 0, false)
	element := Take(Detach(sequence).Slice(0, 0, 1), longest, 1, "").Reshape(shape...)
	exists := ir.Less.Of(lengths.Like(0), ir.Max.Over(lengths, 0))
	return ir.Select.Of(exists, element, plain)
}

// The states that untilDone puts before the body's own.
const (
	anyRunning = iota
	running    // for each row
	stepsRun   // for each row
	ownStates
)

// untilDone applies a scan whose body's last result is whether to stop. With lengths, it
// is one from withinLengths.
func untilDone(op ir.Scan, in []*ir.Value, lengths *ir.Value) []*ir.Value {
	step := op.Body
	last := len(step.Out) - 1
	rows := step.Out[last].Shape

	start := ir.Int(ir.Bool, 1).Broadcast(rows...)
	none := ir.Zeros(ir.Type{DType: ir.Int32, Shape: rows})
	if lengths != nil {
		start = ir.Less.Of(none, lengths)
		in = append(slices.Clip(in), lengths)
	}
	types := ir.Types(step.In)
	first := []*ir.Value{anyRunning: anyOf(start), running: start, stepsRun: none}
	types = slices.Concat(ir.Types(first), types, ir.Types(in[len(types):]))

	working := ir.Trace(types, func(given []*ir.Value) []*ir.Value {
		own := given[ownStates:][:len(step.In)]
		results := step.Inline(own...)
		active, done := given[running], results[last]
		results = results[:last]
		if len(rows) > 0 {
			results = onlyIn(active, own[:op.Carried], results)
		}
		if lengths != nil {
			active = ir.And.Of(active, own[op.Shared()-1])
		}
		count := ir.Add.Of(given[stepsRun], active.Cast(ir.Int32))
		goOn := ir.And.Of(given[running], ir.Not.Of(done))
		if lengths != nil {
			goOn = ir.And.Of(goOn, ir.Less.Of(count, given[len(given)-1]))
		}
		return slices.Concat([]*ir.Value{anyRunning: anyOf(goOn), running: goOn, stepsRun: count}, results)
	})
	op.Carried += ownStates
	out := ir.Apply(op.Guard(working), slices.Concat(first, in)...)
	return append(slices.Clone(out[ownStates:]), out[stepsRun])
}

func anyOf(truths *ir.Value) *ir.Value {
	if truths.Rank() == 0 {
		return truths
	}
	return ir.Max.Over(truths, 0).Reshape()
}
