package engine

import (
	"bytes"
	"context"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// Tracing a small model takes as long as a GPU takes to run it. So a call with a new signature
// starts at once, on a guess at its arguments, and is traced while it runs. The trace then
// tells whether that run counts.

// precedent is a signature that has been fitted to a template.
type precedent struct {
	types []ir.Type
	form  *Form
}

// guess is a run that was started before its signature was traced.
type guess struct {
	Call
	template *template
}

// startEarly starts a run on guessed arguments, if that can do no harm and has not gone wrong
// before. The caller has entered the engine.
func (e *Engine) startEarly(ctx context.Context, r request, inputs []ir.Array) (guess, bool) {
	if !e.info.Queued || r.mode != Adaptive {
		return guess{}, false
	}
	t := e.shapes.templateFor(r, e.sizesPerOctave(false))
	if t == nil || t.surprising.Load() || t.precedent.Load() == nil {
		return guess{}, false
	}
	// Tracing may need working memory too, so guesses must not hold all there is.
	if !e.shapes.guessing.CompareAndSwap(false, true) {
		return guess{}, false
	}
	form := t.precedent.Load().guess(r.types)
	if p := e.Lookup([]byte(form.Key)); p != nil {
		if call, started := p.startHarmlessly(ctx, form, inputs); started {
			return guess{call, t}, true
		}
		p.Release()
	}
	e.shapes.guessing.Store(false)
	return guess{}, false
}

func (p *Program) startHarmlessly(ctx context.Context, form *Form, inputs []ir.Array) (Call, bool) {
	if len(p.written) > 0 || p.mayNotEnd {
		return Call{}, false
	}
	call, err := p.bind(ctx, form, inputs)
	if err != nil {
		return Call{}, false
	}
	if call.Start() != nil {
		call.Close()
		return Call{}, false
	}
	call.owner = true
	return call, true
}

// guess takes each argument that was one of the inputs' extents to be that extent still.
func (p *precedent) guess(types []ir.Type) *Form {
	changed := map[float64]float64{}
	for i, t := range types {
		for axis, extent := range t.Shape {
			if earlier := p.types[i].Shape[axis]; earlier != extent {
				changed[float64(earlier)] = float64(extent)
			}
		}
	}
	form := &Form{Key: p.form.Key, Padded: true, Inputs: p.form.Inputs, revisions: p.form.revisions}
	for _, earlier := range p.form.arguments {
		a := ir.Array{Type: earlier.Type, Data: bytes.Clone(earlier.Data)}
		for i := range a.Shape.Size() {
			if extent, found := changed[a.Float(i)]; found {
				a.SetFloat(i, extent)
			}
		}
		form.arguments = append(form.arguments, a)
	}
	return form
}

// settle returns the run as a call that has been started, if the trace has made the same
// choice. It closes it otherwise.
func (g guess) settle(c choice) (Call, bool) {
	g.program.engine.shapes.guessing.Store(false)
	same := func(a, b ir.Array) bool { return bytes.Equal(a.Data, b.Data) }
	if c.program == g.program && slices.EqualFunc(c.form.arguments, g.form.arguments, same) {
		g.form = c.form
		g.started = true
		return g.Call, true
	}
	if c.program == g.program {
		g.template.surprising.Store(true)
	}
	g.program.engine.counters.discarded()
	g.Close()
	return Call{}, false
}

// checked returns a call that was started early, or closes it if its inputs are refused.
func (c Call) checked(inputs []ir.Array) (Call, error) {
	if err := c.form.Check(inputs); err != nil {
		c.Close()
		return Call{}, err
	}
	return c, nil
}
