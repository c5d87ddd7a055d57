package stockops

import (
	"encoding/binary"
	"fmt"
	"strings"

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
	layers   []gorgonia.Op // those with a mode
	slices   gorgonia.Nodes
	starts   map[*gorgonia.Node]int // where each slice began, or moving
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
			if s.layers = append(s.layers, op); !evaluate {
				if err := op.(gorgonia.TrainModeOp).SetTraining(true); err != nil {
					panic(err)
				}
			}
		}
	}
	return s
}

// Once returns the session of a graph that is lifted and thrown away. It has no
// running statistics, so evaluating only switches dropout off.
func Once(evaluate bool) *Session { return &Session{evaluate: evaluate} }

// Key returns what tells the present settings from any that need another program.
func (s *Session) Key() (key []byte) {
	for _, op := range s.layers {
		key = fmt.Append(key, s.trains(op))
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

func (s *Session) trains(op gorgonia.Op) bool {
	if kind(op) == "dropoutOp" {
		return !s.evaluate && private[bool](op, "isTraining")
	}
	return (!s.evaluate || s.Ports == nil) && private[bool](op, "training")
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
	// gorgonia.Log turns a softmax itself into a log-softmax. A Read's name still
	// says what it was given.
	if isLogSoftmax(target) && strings.Contains(n.Name(), ", false}()") {
		v = ir.Exp.Of(v)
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
