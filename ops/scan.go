package ops

import (
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/attention"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// Step computes one time step of a [Scan]: from the states and one slice of each
// sequence, the next states and the step's outputs. It may use parameters, and
// nodes from outside.
type Step func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node)

// Scan runs a recurrent cell of the caller's own along the first axis of
// sequences, from the given states. It returns the last states, and each output
// with time as its first axis.
//
// The step is built once, whatever the length. Write all of the cell in it: the compiler
// moves out of the loop what need not wait for the step before, and makes one kernel
// of the rest where it can. A function's report says why, where it cannot.
//
// The step may assign parameters, as batch norm does, with the effect that it would
// have in a Go loop. Its random ops draw anew at each step.
//
// If there is a mistake in the states or the sequences, there is one output, which
// carries it.
func Scan(step Step, states []*gorgonia.Node, sequences ...*gorgonia.Node) (last, outputs []*gorgonia.Node) {
	result := ScanWith(step, ScanOptions{}, states, sequences...)
	return result.Last, result.Outputs
}

// ScanOptions say which steps a scan takes. The zero value takes all, from the first.
//
// With Lengths, or an Until for each row, the rows of a batch go their own ways. States and
// outputs then have the batch as their first axis, and the step must keep the rows apart.
type ScanOptions struct {
	// Lengths, integers [batch], gives each row's own number of steps: in any order, and
	// 0 too. Past its length a row's inputs are not read, its states stay as they are,
	// and its outputs and gradients are zero. Each sequence is [steps, batch, …], or
	// a vector that all rows share.
	Lengths *gorgonia.Node
	// Reverse goes from each row's last step to its first. An output stays at the
	// time of its input.
	Reverse bool
	// Steps is the number of steps of a scan that has no sequence.
	Steps int
	// Until is given the states after each step, and returns whether that was the last:
	// one boolean, or [batch] for rows that stop by themselves. Once all have stopped
	// the step runs no more, and the remaining outputs are zero.
	Until func(states []*gorgonia.Node) *gorgonia.Node
}

// ScanResult is what [ScanWith] gives.
type ScanResult struct {
	Last    []*gorgonia.Node // the states after each row's last step
	Outputs []*gorgonia.Node // each with time as its first axis
	// Steps counts the steps that ran, as int32 in the shape of what Until returns. It
	// is nil without Until.
	Steps *gorgonia.Node
}

// ScanWith is [Scan] over rows of different lengths, in reverse, for a number of steps
// or until a condition holds. A bidirectional layer is two scans, of which one is
// in reverse, with their outputs joined by [Concat].
func ScanWith(step Step, options ScanOptions, states []*gorgonia.Node, sequences ...*gorgonia.Node) ScanResult {
	s := scan{ScanOptions: options, states: states, sequences: sequences, outputs: 1}
	operands := slices.Concat(states, sequences, []*gorgonia.Node{options.Lengths})
	s.graph = nodes.GraphOf(operands...)
	failed := nodes.Compose("Scan", 1, operands, func() []*gorgonia.Node {
		s.trace(step)
		return nil
	})
	if failed != nil {
		return s.result(slices.Repeat(failed, s.results()))
	}
	return s.result(s.apply())
}

// scan is a call of [ScanWith].
type scan struct {
	ScanOptions
	graph             *gorgonia.ExprGraph
	states, sequences []*gorgonia.Node
	outputs           int // how many the step has
	// step yields the states, the outputs, what Until returns, and what it assigns.
	step nodes.Closure
}

// trace runs the step, and settles the number of steps.
func (s *scan) trace(step Step) {
	switch {
	case step == nil:
		ir.Failf("the step is nil")
	case s.graph == nil:
		ir.Failf("there is no state or sequence that belongs to a graph")
	}
	s.Steps = s.countSteps()
	var types []ir.Type
	for _, n := range s.states {
		types = append(types, nodes.TypeOf(n))
	}
	for _, n := range s.sequences {
		t := nodes.TypeOf(n)
		types = append(types, ir.Type{DType: t.DType, Shape: t.Shape[1:]})
	}
	carried := len(s.states)
	s.step = nodes.Close(s.graph, types, func(in []*gorgonia.Node) []*gorgonia.Node {
		next, outputs := step(slices.Clip(in[:carried]), in[carried:])
		s.outputs = len(outputs)
		results := slices.Concat(next, outputs)
		if len(next) != carried || slices.Contains(results, nil) {
			ir.Failf("the step must return %d states, and no nil", carried)
		}
		if s.Until == nil {
			return results
		}
		done := s.Until(slices.Clone(next))
		if done == nil {
			ir.Failf("Until returns nil")
		}
		return append(results, done)
	})
	s.step.Body = attention.ForCell(s.step.Body)
	if len(s.step.Assigned) > 0 && s.rowsPart() {
		ir.Failf("the step assigns the parameter %q, so that rows which have ended would count towards it", s.step.Assigned[0].Name())
	}
}

// rowsPart reports whether some rows may end before others.
func (s *scan) rowsPart() bool {
	return s.Lengths != nil || s.Until != nil && s.step.Body.Out[s.results()-1].Rank() > 0
}

func (s *scan) countSteps() int {
	if len(s.sequences) == 0 {
		if s.Steps < 1 {
			ir.Failf("there is no sequence to give the number of steps, and Steps is %d", s.Steps)
		}
		return s.Steps
	}
	steps := 0
	for i, n := range s.sequences {
		t := nodes.TypeOf(n)
		if t.Rank() == 0 || i > 0 && t.Shape[0] != steps {
			ir.Failf("sequence %d is %v; all need time, of one length, as their first axis", i, t)
		}
		steps = t.Shape[0]
	}
	if s.Steps != 0 && s.Steps != steps {
		ir.Failf("Steps is %d, but the sequences have %d", s.Steps, steps)
	}
	return steps
}

// results returns how many nodes the caller gets.
func (s *scan) results() int {
	if s.Until != nil {
		return len(s.states) + s.outputs + 1
	}
	return len(s.states) + s.outputs
}

func (s *scan) result(all []*gorgonia.Node) ScanResult {
	carried := len(s.states)
	result := ScanResult{
		Last:    slices.Clip(all[:carried]),
		Outputs: slices.Clip(all[carried:][:s.outputs]),
	}
	if s.Until != nil {
		result.Steps = all[len(all)-1]
	}
	return result
}

// apply adds the scan to the graph. The parameters that it assigns are further states.
func (s *scan) apply() []*gorgonia.Node {
	carried := len(s.states)
	assigned := len(s.step.Assigned)
	op := ir.Scan{Carried: carried + assigned, Steps: s.Steps, Reverse: s.Reverse, Body: &ir.Body{
		In:  moved(s.step.Body.In, carried+len(s.sequences), assigned, carried),
		Out: moved(s.step.Body.Out, s.results(), assigned, carried),
	}}
	operands := slices.Concat(s.states, s.step.Initial, s.sequences)
	// Random numbers are drawn for all steps beforehand, or the gradient would
	// draw others.
	for _, shape := range op.TakeRandom(len(s.sequences)) {
		operands = append(operands, Uniform(s.graph, shape...))
	}
	operands = slices.Concat(operands, s.step.Free, []*gorgonia.Node{s.Lengths})
	limits := compose.Limits{Padded: len(s.sequences), Stops: s.Until != nil}
	build := func(in []*ir.Value) []*ir.Value {
		last := len(in) - 1
		return limits.Scan(op, in[:last], in[last])
	}
	all := nodes.Op{Name: "Scan", Results: s.results() + assigned, Optional: 1, Build: build}.On(operands...)
	for i, p := range s.step.Assigned {
		nodes.Assign(p, all[carried+i])
	}
	return slices.Delete(all, carried, op.Carried)
}

// moved returns values with count of them moved from one place to an earlier one.
func moved(values []*ir.Value, from, count, to int) []*ir.Value {
	return slices.Concat(values[:to], values[from:from+count], values[to:from], values[from+count:])
}
