package nodes

import (
	"encoding/binary"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/ir"
)

// Sequel is the last part of a model, such as a trainer's optimizer, which only assigns to
// parameters and is the same whatever the shapes of the model's inputs. It is traced once for
// all of them. The zero value is ready to use, by one trace at a time.
type Sequel struct{ traced map[string]*ending }

// maxEndings bounds the variants of a sequel that are kept. Nearly all have one.
const maxEndings = 16

// ending is a variant of a [Sequel], in IR.
type ending struct {
	body      *ir.Body
	places    []int        // of the body's inputs, among the operands
	variables []ir.Storage // that the body's results are assigned to
}

// ended is the ending of a graph, with its operands.
type ended struct {
	*ending
	operands []*gorgonia.Node
}

// Add ends g's model with what build assigns. Build may be given another graph, which has the
// same parameters and assignments, and stand-ins for the operands, of which any may be nil.
// All else that it depends on must be in variant.
func (s *Sequel) Add(g *gorgonia.ExprGraph, variant string, operands []*gorgonia.Node, build func(*gorgonia.ExprGraph, []*gorgonia.Node)) {
	scope := ScopeOf(g)
	all := slices.Clone(operands)
	key := binary.AppendUvarint([]byte(variant), uint64(len(scope.parameters)))
	for _, u := range scope.parameters {
		key = binary.AppendUvarint(key, u.parameter.Storage().ID())
		all = append(all, u.assigned.Value())
	}
	types := make([]ir.Type, len(all))
	for i, n := range all {
		if n != nil {
			types[i] = TypeOf(n)
		}
		key = types[i].AppendKey(key)
	}

	e := s.traced[string(key)]
	if e == nil {
		earlier := scope.err
		if ir.Try(func() { e = traceEnding(scope, types, build) }) != nil {
			// It may need nodes of g's own, and have failed g by mixing them with the other
			// graph's. Any other mistake it meets again.
			scope.err = earlier
			build(g, operands)
			return
		}
		if s.traced == nil || len(s.traced) == maxEndings {
			s.traced = map[string]*ending{}
		}
		s.traced[string(key)] = e
	}
	scope.ended = &ended{e, ir.Permute(all, e.places)}
}

// traceEnding takes the types of the operands, and then of what each parameter has been assigned.
func traceEnding(outer *Scope, types []ir.Type, build func(*gorgonia.ExprGraph, []*gorgonia.Node)) *ending {
	operands := len(types) - len(outer.parameters)
	traced, _ := trace(func(g *gorgonia.ExprGraph, in []*gorgonia.Node) []*gorgonia.Node {
		ScopeOf(g).CompiledAt = outer.CompiledAt
		SetTraining(g, outer.training())
		for i, u := range outer.parameters {
			Use(g, u.parameter)
			if assigned := in[operands+i]; assigned != nil {
				Assign(u.parameter, assigned)
			}
		}
		build(g, in[:operands])
		return nil
	}, types)

	e := &ending{body: &ir.Body{Out: traced.Roots()}}
	for _, u := range traced.Updates {
		e.variables = append(e.variables, u.Variable)
	}
	// Random ops are numbered as they are met, so the operands come in the order of their use.
	for _, n := range ir.Sorted(e.body.Out...) {
		if input, ok := n.Op.(ir.Input); ok {
			e.body.In = append(e.body.In, n.Out[0])
			e.places = append(e.places, input.Index)
		}
	}
	return e
}

func (e *ended) updates(l *Lifter) []ir.Update {
	updates := make([]ir.Update, len(e.variables))
	for i, value := range e.body.Call(l.Values(e.operands)...) {
		updates[i] = ir.Update{Variable: e.variables[i], Value: value}
	}
	return updates
}
