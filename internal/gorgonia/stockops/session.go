package stockops

import (
	"encoding/binary"
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
)

// Ports lists what a program takes from a graph at each run, and gives back.
type Ports struct {
	Sources []func() (ir.Array, error)
	Outputs []*ir.Value
	Sinks   []func(ir.Array) error // one for each output
}

// Input returns a value of type t that source yields at each run.
func (p *Ports) Input(t ir.Type, source func() (ir.Array, error)) *ir.Value {
	p.Sources = append(p.Sources, source)
	return ir.Apply(ir.Input{Index: len(p.Sources) - 1, Type: t})[0]
}

// Output has v given to sink after each run.
func (p *Ports) Output(v *ir.Value, sink func(ir.Array) error) {
	p.Outputs, p.Sinks = append(p.Outputs, v), append(p.Sinks, sink)
}

// Session follows what Gorgonia's ops let a script change between runs: modes,
// running statistics and the bounds of slices.
type Session struct {
	// Ports belongs to the program that is being lifted. It is nil for a graph that
	// is thrown away after that.
	*Ports
	evaluate bool
	layers   gorgonia.Nodes // those with a mode
	slices   gorgonia.Nodes
	starts   map[*gorgonia.Node]int // where each slice began, or moving

	// Those of [Once]
	builtInTraining func(*gorgonia.Node) bool
	separator       *Separator
}

// moving marks a slice whose start has changed, and is now an input.
const moving = -1

// NewSession returns a session over nodes. As a tape machine does, it puts them
// in training mode. To evaluate, it leaves them alone and overrules their modes,
// so that another machine can go on training.
func NewSession(nodes gorgonia.Nodes, evaluate bool) *Session {
	s := &Session{evaluate: evaluate, starts: map[*gorgonia.Node]int{}}
	for _, n := range nodes {
		switch op := n.Op(); kind(op) {
		case "sliceOp":
			s.slices = append(s.slices, n)
		case "dropoutOp", "BatchNormOp":
			s.layers = append(s.layers, n)
			if !evaluate {
				if err := op.(gorgonia.TrainModeOp).SetTraining(true); err != nil {
					panic(err)
				}
			}
		}
	}
	return s
}

// Once returns the session of nodes that are lifted once, so that their settings
// cannot change. BuiltInTraining gives a node's mode, and is nil if that is up to
// a machine. The separator may be nil.
func Once(builtInTraining func(*gorgonia.Node) bool, separator *Separator) *Session {
	return &Session{builtInTraining: builtInTraining, separator: separator}
}

// Key returns what tells the present settings from any that need another program.
func (s *Session) Key() (key []byte) {
	for _, n := range s.layers {
		key = fmt.Append(key, s.trains(n))
	}
	for _, n := range s.slices {
		now := sliceOf(n)
		if start, known := s.starts[n]; known && start != now.Start {
			now.Start = moving
		}
		s.starts[n] = now.Start
		for _, setting := range []int{now.Start, now.Count, now.Step} {
			key = binary.AppendVarint(key, int64(setting))
		}
	}
	return key
}

func (s *Session) trains(n *gorgonia.Node) bool {
	setting := "training"
	if kind(n.Op()) == "dropoutOp" {
		setting = "isTraining"
	}
	evaluate := s.evaluate
	if s.builtInTraining != nil {
		evaluate = !s.builtInTraining(n)
	}
	return !evaluate && private[bool](n.Op(), setting)
}

// checkModeIsKnown refuses a layer that could not follow its machine's mode.
func (s *Session) checkModeIsKnown(layer, remedy string) {
	if s.Ports == nil && s.builtInTraining == nil {
		ir.Failf("gorgonia.%s cannot follow a machine's mode within a scan's step or a custom gradient; use %s", layer, remedy)
	}
}

// checkStatistics refuses a batch norm that is to use running statistics, if it is
// made anew with its model and has been given none.
func (s *Session) checkStatistics(n *gorgonia.Node, variances *tensor.Dense) {
	if s.Ports != nil || s.trains(n) {
		return
	}
	if !slices.ContainsFunc(must(tensors.Array(variances)).Floats(), func(v float64) bool { return v != 0 }) {
		ir.Failf("gorgonia.BatchNorm keeps no running statistics within a model, so it cannot evaluate; " +
			"use nn.BatchNorm, or conv.BatchNorm for the batch's own")
	}
}

// movingStart returns the start of a slice, or nil if that has never changed.
func (s *Session) movingStart(n *gorgonia.Node) *ir.Value {
	if s.starts[n] != moving {
		return nil
	}
	t := ir.TypeOf(ir.Int64)
	return s.Input(t, func() (ir.Array, error) { return ir.ArrayOf(t, float64(sliceOf(n).Start)), nil })
}

// read returns a tensor that an op holds.
func (s *Session) read(t *tensor.Dense) *ir.Value {
	now := must(tensors.Array(t))
	if s.Ports == nil {
		return ir.Constant(tensors.Clone(now))
	}
	return s.Input(now.Type, func() (ir.Array, error) { return tensors.Array(t) })
}

// write makes v the value of a tensor that an op holds, after each run.
func (s *Session) write(t *tensor.Dense, v *ir.Value) {
	if s.Ports != nil {
		s.Output(v, func(a ir.Array) error {
			copy(t.Raw, a.Data)
			return nil
		})
	}
}

// IsStatement reports whether n is a gorgonia.Read or gorgonia.Set.
func IsStatement(n *gorgonia.Node) bool { return kind(n.Op()) == "readOp" || kind(n.Op()) == "letOp" }

// Perform has a statement carried out after each run.
func (p *Ports) Perform(n *gorgonia.Node, lift func(*gorgonia.Node) *ir.Value) {
	children := Children(n)
	target, v := children[0], lift(children[len(children)-1])
	if kind(n.Op()) == "letOp" {
		if !target.IsVar() {
			ir.Failf("gorgonia.Set is given %s, which is no input", target.Name())
		}
		p.Output(conform(v, must(TypeOf(target))), func(a ir.Array) error {
			return gorgonia.Let(target, overwrite(target.Value(), ValueOf(target, a)))
		})
		return
	}
	into := private[*gorgonia.Value](n.Op(), "into")
	if into == nil {
		ir.Failf("gorgonia.Read is given nowhere to put %s", target.Name())
	}
	p.Output(v, func(a ir.Array) error {
		*into = overwrite(*into, ValueOf(target, a))
		return nil
	})
}

// overwrite returns old with v's elements if it can take them, and otherwise v.
func overwrite(old, v gorgonia.Value) gorgonia.Value {
	if old == nil || old.Dtype() != v.Dtype() || !ir.Shape(old.Shape()).Equal(ir.Shape(v.Shape())) {
		return v
	}
	if _, err := gorgonia.Copy(old, v); err != nil {
		return v
	}
	return old
}
