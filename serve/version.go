package serve

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/engine"
)

// version is a model with the shapes that it has met.
type version struct {
	server *Server
	name   string
	model  engine.Tracer

	forms  engine.Forms[*engine.Form]
	groups *lru.Cache[groupKey, *group]
	recent atomic.Pointer[[]ir.Type] // the inputs that it was traced for last
	// tracing is held by the one caller that traces. A crowd with one new shape thus waits
	// for a single trace.
	tracing chan struct{}
}

// groupKey is equal for requests that can share a batch.
type groupKey struct {
	graph string
	table *table
}

const defaultMaxGroups = 256

func (s *Server) newVersion(model engine.Tracer) *version {
	groups, _ := lru.New[groupKey, *group](cmp.Or(max(s.config.MaxSignatures, 0), defaultMaxGroups)) // fails only for a size below 1
	return &version{
		server:  s,
		name:    string(binary.AppendUvarint([]byte{'m'}, s.versions.Add(1))),
		model:   model,
		forms:   engine.NewForms[*engine.Form](),
		groups:  groups,
		tracing: make(chan struct{}, 1),
	}
}

func tracerOf[M graph.Model](model M) engine.Tracer {
	var mu sync.Mutex // models, and parts of Gorgonia, expect one goroutine
	apply := func(g *gorgonia.ExprGraph, in []*gorgonia.Node) []*gorgonia.Node { return graph.Apply(model, g, in...) }
	return func(types []ir.Type) ir.Graph {
		mu.Lock()
		defer mu.Unlock()
		g, _ := nodes.Trace(apply, types)
		if len(g.Updates) > 0 {
			panic(errors.New("the model assigns to a parameter, which all requests would share; make that one of Config.States"))
		}
		return g
	}
}

// find returns the form of a request's inputs, and the group that it joins.
func (v *version) find(ctx context.Context, signature []byte, inputs []ir.Array, t *table) (*engine.Form, *group, error) {
	if form, g := v.known(string(signature), t); g != nil {
		return form, g, nil
	}
	select {
	case v.tracing <- struct{}{}:
		defer func() { <-v.tracing }()
	case <-ctx.Done():
		return nil, nil, context.Cause(ctx)
	}
	if form, g := v.known(string(signature), t); g != nil {
		return form, g, nil
	}
	return v.trace(ctx, engine.Adaptive, inputs, t)
}

func (v *version) known(signature string, t *table) (*engine.Form, *group) {
	form, found := v.forms.Get(signature)
	if !found {
		return nil, nil
	}
	g, _ := v.groups.Get(groupKey{form.Key, t})
	return form, g
}

// trace is find for inputs that are taken to be new. It reads only their types.
func (v *version) trace(ctx context.Context, mode engine.Mode, inputs []ir.Array, t *table) (*engine.Form, *group, error) {
	form, source, err := v.server.engine.Shape(ctx, v.name, v.model, mode, inputs)
	if err != nil {
		return nil, nil, err
	}
	key := groupKey{form.Key, t}
	g, found := v.groups.Get(key)
	if !found {
		if err := ir.Try(func() { g = newGroup(v.server, key, form, source()) }); err != nil {
			return nil, nil, err
		}
	}
	if err := v.checkStates(form.Outputs[:g.single.Results]); err != nil {
		return nil, nil, err
	}
	if earlier, found, _ := v.groups.PeekOrAdd(key, g); found {
		g = earlier
	}
	types := engine.TypesOf(inputs)
	v.recent.Store(&types)
	v.forms.Add(string(engine.Signature(nil, inputs)), form, form)
	return form, g, nil
}

func (v *version) checkStates(outputs []ir.Type) error {
	for i, state := range v.server.config.States {
		if state.Output >= len(outputs) {
			return fmt.Errorf("state %d is output %d, but the model has %d outputs", i, state.Output, len(outputs))
		}
		if have, want := outputs[state.Output], v.server.initial[i].Type; !have.Equal(want) {
			return fmt.Errorf("state %d starts as %v, but the model yields %v for it", i, want, have)
		}
	}
	return nil
}

// retire has the model traced anew, since settings that were traced into it have changed.
func (v *version) retire() {
	s := v.server
	if s.current.CompareAndSwap(v, s.newVersion(v.model)) {
		s.engine.Retire(s.engine.Generation())
	}
}
