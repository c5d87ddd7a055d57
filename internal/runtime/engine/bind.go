package engine

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/volute-ml/volute/internal/compiler/tuner"
	"github.com/volute-ml/volute/internal/ir"
)

// Tracer returns a model's graph for inputs of some types. It may fail through [ir.Failf].
// It may be called from any goroutine, even after the call that it was given to has returned.
type Tracer func(types []ir.Type) ir.Graph

// Mode says which programs may serve a call.
type Mode uint8

// The modes.
const (
	// Adaptive pads the inputs of a model that meets many shapes, unless theirs is frequent.
	Adaptive Mode = iota
	// Exact takes the program for the inputs' very shapes.
	Exact
	// Warming pads from the start, and tunes for every range of shapes.
	Warming
)

// choice is a program that has been acquired for a call, and the form if it is padded.
type choice struct {
	program *Program
	form    *Form
}

// Bind finds or compiles a program for the inputs, and puts them on the device. Name tells
// the model from the engine's others. For a known signature it allocates nothing. An
// [Adaptive] call is for one run.
func (e *Engine) Bind(ctx context.Context, name []byte, trace Tracer, mode Mode, inputs []ir.Array) (Call, error) {
	if err := e.enter(); err != nil { // until the program is released
		return Call{}, err
	}
	var buffer [128]byte
	signature := Signature(append(buffer[:0], name...), inputs)
	c, found := e.lookUp(borrowed(signature), mode)
	if found && (c.form == nil || !c.form.isFrequent(c.program)) {
		return c.bind(ctx, inputs)
	}
	if found {
		e.programs.Release(c.program.key)
		mode = Exact
	}

	r := request{name: string(name), signature: string(signature), types: TypesOf(inputs), trace: trace, mode: mode}
	early, guessed := e.startEarly(ctx, r, inputs)
	c, err := e.chooseSlowly(ctx, r)
	if guessed {
		if call, right := early.settle(c); right {
			c.program.Release()
			return call.checked(inputs)
		}
	}
	if err != nil {
		e.users.Done()
		return Call{}, err
	}
	return c.bind(ctx, inputs)
}

// bind hands the program over to a call, or releases it.
func (c choice) bind(ctx context.Context, inputs []ir.Array) (call Call, err error) {
	if c.form != nil {
		err = c.form.Check(inputs)
	} else {
		err = c.program.check(inputs)
	}
	if err == nil {
		call, err = c.program.bind(ctx, c.form, inputs)
	}
	if err != nil {
		c.program.Release()
		return Call{}, err
	}
	call.owner = true
	return call, nil
}

// TypesOf returns the types of arrays, in memory of their own.
func TypesOf(arrays []ir.Array) []ir.Type {
	types := make([]ir.Type, len(arrays))
	for i, a := range arrays {
		types[i] = ir.TypeOf(a.DType, slices.Clone(a.Shape)...)
	}
	return types
}

func (e *Engine) lookUp(signature string, mode Mode) (choice, bool) {
	if mode == Warming { // which must see every shape
		return choice{}, false
	}
	if p, found := e.programs.Lookup(signature); found || mode == Exact {
		return choice{program: p}, found
	}
	form, found := e.shapes.forms.Get(signature)
	if !found {
		return choice{}, false
	}
	if p, found := e.programs.Lookup(form.Key); found {
		return choice{p, form}, true
	}
	return e.lookUpStandIn(form)
}

// request is a call that has to trace its model.
type request struct {
	name, signature string
	types           []ir.Type
	trace           Tracer
	mode            Mode
	batched         bool // whether it is to run along with others
}

func (e *Engine) chooseSlowly(ctx context.Context, r request) (choice, error) {
	work := func() choice {
		// Callers with one signature trace it once.
		turn := must(e.shapes.turns.Acquire(r.signature, func() (*sync.Mutex, error) { return new(sync.Mutex), nil }))
		defer e.shapes.turns.Release(r.signature)
		turn.Lock()
		defer turn.Unlock()
		if c, found := e.lookUp(r.signature, r.mode); found {
			return c
		}
		return e.choose(r)
	}
	return detach(ctx, e, work, func(c choice) { e.programs.Release(c.program.key) })
}

// choose traces a request and acquires a program for it. It fails through [ir.Failf].
func (e *Engine) choose(r request) choice {
	t := e.shape(r)
	if t.form.Padded {
		if c, found := e.choosePadded(r, t); found {
			return c
		}
		// The padded graph may lack memory, or a forced kernel may take no lengths.
		e.shapes.refuse(t.template)
		r.mode = Exact
		t = e.shape(r)
	}
	p := must(e.acquire(t.form.Key, t.source))
	p.prime()
	return choice{program: p}
}

// choosePadded acquires a program for a padded form, unless none compiles.
func (e *Engine) choosePadded(r request, t traced) (choice, bool) {
	t.form.standIn = e.findStandIn(r, t)
	c, found := e.acquireStandIn(t.form, t.template)
	if found {
		e.shapes.forms.Add(r.signature, t.form, t.form)
		e.compileAside(r, t)
	}
	e.traceAhead(r, t)
	if found {
		return c, true
	}
	err := ir.Try(func() { c = choice{e.compileAndTrace(r, t), t.form} })
	return c, err == nil
}

func (e *Engine) isCompiled(key string) bool {
	_, found := e.programs.Lookup(key)
	if found {
		e.programs.Release(key)
	}
	return found
}

// compilePadded acquires the program of a padded form, and remembers that. It fails through [ir.Failf].
func (e *Engine) compilePadded(r request, t traced) *Program {
	p, err := e.acquire(t.form.Key, t.source)
	for errors.Is(err, tuner.ErrUnmeasured) && t.exact.Haste != tuner.Aside { // another's attempt
		p, err = e.acquire(t.form.Key, t.source)
	}
	must(p, err).prime()
	e.shapes.forms.Add(r.signature, t.form, t.form)
	return p
}

// prime computes what the program derives from its weights, which may compile and tune too.
// A failure shows again when the program is started.
func (p *Program) prime() {
	if !slices.ContainsFunc(p.prologue.values, (*derived).stale) {
		return
	}
	defer p.claim.Drop(p.claim.Hold())
	_ = p.ready()
}

// Shape returns how inputs of some types run along with others, and the graph for one of
// them. Mode is [Adaptive] or [Warming].
func (e *Engine) Shape(ctx context.Context, name string, trace Tracer, mode Mode, inputs []ir.Array) (*Form, func() Source, error) {
	if err := e.enter(); err != nil {
		return nil, nil, err
	}
	defer e.users.Done()
	r := request{
		name:      name,
		signature: string(Signature([]byte(name), inputs)),
		types:     TypesOf(inputs),
		trace:     trace,
		mode:      mode,
		batched:   true,
	}
	t, err := detach(ctx, e, func() traced { return e.shape(r) }, func(traced) {})
	return t.form, t.source, err
}

// Compile is [Engine.Program] for a graph that was made from a [Source].
func (e *Engine) Compile(key string, source func() Source) (*Program, error) {
	if err := e.enter(); err != nil {
		return nil, err
	}
	p, err := e.acquire(key, source)
	if err != nil {
		e.users.Done()
		return nil, err
	}
	p.prime()
	return p, nil
}

// Lookup returns a program if it is compiled. The caller must release it.
func (e *Engine) Lookup(key []byte) *Program {
	if e.enter() != nil {
		return nil
	}
	p, found := e.programs.Lookup(borrowed(key))
	if !found {
		e.users.Done()
	}
	return p
}
