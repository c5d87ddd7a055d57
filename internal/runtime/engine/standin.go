package engine

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/volute-ml/volute/internal/compiler/tuner"
	"github.com/volute-ml/volute/internal/ir"
)

// A GPU takes far longer to compile a small model than to run it on much padding, and leaves the
// host's cores idle. So a call whose program is missing runs on one for larger shapes, if there is
// one, while its own is compiled for later calls.

// standInTries bounds the templates that one call is fitted to.
const standInTries = 3

// standIn is how a signature runs on a larger program.
type standIn struct {
	*Form
	template string // the signature of the template whose program is missing
}

// findStandIn fits a padded request, whose own program is missing, to a larger one. It returns
// nil if none can serve.
func (e *Engine) findStandIn(r request, t traced) *standIn {
	if !e.info.Queued || r.mode != Adaptive || e.assigns(t.exact) || e.isCompiled(t.form.Key) || e.isTuningDue(t.template) {
		return nil
	}
	tries := 0
	for _, larger := range e.shapes.covering(r) {
		if !e.runsSoonerThanCompiling(larger.precedent.Load().form.Key) {
			continue
		}
		if form, _ := larger.fit(t); form != nil && e.isCompiled(form.Key) {
			return &standIn{form, t.template.signature}
		}
		if tries++; tries == standInTries {
			break
		}
	}
	return nil
}

// isTuningDue reports whether stand-ins have cost a template as much as the wait for its tuning
// will. For rare shapes they never do.
func (e *Engine) isTuningDue(t *template) bool {
	return t.unmeasured.Load() && time.Duration(t.stoodIn.Load()) >= e.counters.meanCompileTime()
}

// acquireStandIn acquires the program of a form's stand-in, for one run in a template's place.
func (e *Engine) acquireStandIn(form *Form, t *template) (choice, bool) {
	if form.standIn == nil {
		return choice{}, false
	}
	p, found := e.programs.Lookup(form.standIn.Key)
	if found {
		t.stoodIn.Add(p.took.Load())
	}
	return choice{p, form.standIn.Form}, found
}

// lookUpStandIn is [Engine.acquireStandIn] for a signature that has been traced before. It fails
// if there is something to do towards the form's own program, for which it must be traced again.
func (e *Engine) lookUpStandIn(form *Form) (choice, bool) {
	if form.standIn == nil {
		return choice{}, false
	}
	t, found := e.shapes.templates.Get(form.standIn.template)
	if !found || t.Template == nil || e.isTuningDue(t) || e.shapes.canCompileAside(form, t) {
		return choice{}, false
	}
	return e.acquireStandIn(form, t)
}

func (s *shapes) canCompileAside(form *Form, t *template) bool {
	_, begun := s.compiling.Load(form.Key)
	return !begun && !t.unmeasured.Load() && len(s.idleCores) < cap(s.idleCores)
}

// covering returns the templates that have served and have room for a request, the smallest first.
func (s *shapes) covering(r request) []*template {
	model := r.historyKey()
	templates := slices.DeleteFunc(s.templates.Values(), func(t *template) bool {
		return t.model != model || t.precedent.Load() == nil || !slices.EqualFunc(t.types, r.types, hasRoom)
	})
	slices.SortFunc(templates, func(a, b *template) int { return cmp.Compare(a.inputBytes(), b.inputBytes()) })
	return templates
}

func hasRoom(padded, exact ir.Type) bool {
	return slices.EqualFunc(padded.Shape, exact.Shape, func(room, size int) bool { return room >= size })
}

func (t *template) inputBytes() (total int) {
	for _, input := range t.types {
		total += input.Bytes()
	}
	return total
}

// runsSoonerThanCompiling reports whether a program is compiled, and has run in less time than
// the engine takes to compile one.
func (e *Engine) runsSoonerThanCompiling(key string) bool {
	p, found := e.programs.Lookup(key)
	if !found {
		return false
	}
	defer e.programs.Release(key)
	took := time.Duration(p.took.Load())
	return took > 0 && took < e.counters.meanCompileTime()
}

// compileAside compiles a request's program on a core that is idle. If there is none, a later
// call will. The caller has entered the engine.
func (e *Engine) compileAside(r request, t traced) {
	if t.template.unmeasured.Load() {
		return
	}
	if _, begun := e.shapes.compiling.LoadOrStore(t.form.Key, true); begun {
		return
	}
	if !e.shapes.takeIdleCore() {
		e.shapes.compiling.Delete(t.form.Key)
		return
	}
	e.users.Go(func() {
		defer func() { <-e.shapes.idleCores }()
		defer e.shapes.compiling.Delete(t.form.Key)
		t.exact.Haste = tuner.Aside
		err := ir.Try(func() { e.programs.Release(e.compilePadded(r, t).key) })
		if errors.Is(err, tuner.ErrUnmeasured) {
			t.template.unmeasured.Store(true)
		} else if err != nil {
			e.shapes.refuse(t.template)
		}
	})
}
