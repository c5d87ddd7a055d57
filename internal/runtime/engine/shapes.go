package engine

import (
	"slices"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/padding"
	"github.com/volute-ml/volute/internal/runtime/refcache"
)

// This file decides when a model's inputs are padded, and to what.

const (
	// exactShapes is how many signatures a model meets before it counts as meeting many.
	exactShapes = 4
	// On a CPU a graph whose values hold more elements than this, on average, takes
	// longer to run on its padding than to compile.
	cheapElements = 1 << 18
)

// shapes is what an engine remembers of its models' inputs.
type shapes struct {
	forms     Forms[*Form]                  // by signature, if padded
	templates *lru.Cache[string, *template] // by padded signature
	turns     *refcache.Cache[string, *sync.Mutex]
	guessing  atomic.Bool   // whether a run on guessed arguments is under way
	ahead     chan struct{} // holds a token for each goroutine that traces ahead; nil if none may

	mu        sync.Mutex
	histories *lru.Cache[string, *history] // by model, element types and ranks
}

func (s *shapes) init(programs int) {
	const histories = 4096
	programs = max(programs, defaultMaxSignatures)
	s.forms = NewForms[*Form]()
	s.templates = must(lru.New[string, *template](programs))
	s.histories = must(lru.New[string, *history](histories))
	s.turns = refcache.New[string](0, func(*sync.Mutex) {})
}

// template is a model's trace at padded shapes.
type template struct {
	*padding.Template // nil if the model does not take them
	precedent         atomic.Pointer[precedent]
	surprising        atomic.Bool // whether a guess from its precedent has been wrong
	foreseen          atomic.Bool // whether its signatures have been traced ahead
}

// templateFor returns the template that a request is likely to be fitted to, or nil.
func (s *shapes) templateFor(r request, perOctave int) *template {
	t, _ := s.templates.Get(r.padded(s.varying(r), perOctave).signature)
	return t
}

// varying marks the axes of each input that have varied so far, or is nil for a new model.
func (s *shapes) varying(r request) [][]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h, known := s.histories.Get(r.historyKey()); known {
		return h.varies
	}
	return nil
}

// padded returns the request with the axes that vary rounded up.
func (r request) padded(varies [][]bool, perOctave int) request {
	return r.with(varies, func(extent int) int { return padding.RoundUp(extent, perOctave) })
}

// with returns the request with other extents on the axes that vary.
func (r request) with(varies [][]bool, change func(extent int) int) request {
	arrays := make([]ir.Array, len(r.types))
	for i, t := range r.types {
		arrays[i].Type = ir.TypeOf(t.DType, slices.Clone(t.Shape)...)
		for axis, extent := range t.Shape {
			if varies != nil && varies[i][axis] {
				arrays[i].Shape[axis] = change(extent)
			}
		}
	}
	r.types = TypesOf(arrays)
	r.signature = string(Signature([]byte(r.name), arrays))
	return r
}

func (r request) historyKey() string {
	key := []byte(r.name)
	for _, t := range r.types {
		key = append(key, byte(t.DType), byte(t.Rank()))
	}
	return string(key)
}

// history is the shapes that a model has met.
type history struct {
	first  []ir.Type
	varies [][]bool // for each axis of each input
	others int      // how often it was traced at other shapes than the first
}

// note records a request, and returns the axes that have varied if the model meets many shapes.
func (s *shapes) note(r request) (varies [][]bool) {
	key := r.historyKey()
	s.mu.Lock()
	defer s.mu.Unlock()
	h, known := s.histories.Get(key)
	if !known {
		h = &history{first: r.types}
		s.histories.Add(key, h)
	}
	if !slices.EqualFunc(h.first, r.types, ir.Type.Equal) {
		h.others++
	}
	varies = make([][]bool, len(r.types))
	for i, t := range r.types {
		for axis, extent := range t.Shape {
			varies[i] = append(varies[i], extent != h.first[i].Shape[axis] || known && h.varies[i][axis])
		}
	}
	h.varies = varies
	if r.mode == Warming && h.others > 0 {
		h.others = max(h.others, exactShapes)
	}
	if h.others < exactShapes {
		return nil
	}
	return varies
}

// shape traces a request. It returns its form and a function that makes the graph for that.
// It fails through [ir.Failf].
func (e *Engine) shape(r request) (*Form, func() Source) {
	exact := e.source(func() ir.Graph { return r.trace(r.types) })
	form := &Form{
		Key:       r.signature,
		Inputs:    r.types,
		Outputs:   ir.Types(exact.Outputs),
		checks:    exact.checks,
		revisions: exact.revisions,
	}
	var varies [][]bool
	if r.mode != Exact && len(r.types) > 0 {
		varies = e.shapes.note(r)
	}
	if e.mustRepeat(exact) {
		varies = nil
	}
	exact.Passing = varies != nil && r.mode == Adaptive
	var fit *padding.Fit
	if varies != nil {
		fit = e.fit(r, exact, varies, form)
	}
	return form, func() Source {
		source := exact
		if fit != nil {
			source.Graph = fit.Graph()
		}
		if fit != nil || r.batched { // the form makes the checks
			source.checks = nil
		}
		return source
	}
}

// mustRepeat reports whether a graph's results must not depend, even in their rounding, on the
// shapes that came before: under Deterministic and, on a CPU, in training, which resumes as if
// it had never stopped.
func (e *Engine) mustRepeat(s Source) bool {
	return e.config.Tuning.Deterministic || !e.info.Queued && e.assigns(s)
}

// gainsByPadding reports whether a graph had better share a padded program than be compiled.
func (e *Engine) gainsByPadding(s Source) bool {
	if e.info.Queued {
		return true
	}
	nodes := ir.Sorted(s.Outputs...)
	elements := 0
	for _, n := range nodes {
		if len(n.In) > 0 {
			elements += n.Out[0].Shape.Size()
		}
	}
	return elements <= cheapElements*len(nodes)
}

// assigns reports whether a graph changes more than the counter of random numbers.
func (e *Engine) assigns(s Source) bool {
	return slices.ContainsFunc(s.Updates, func(u ir.Update) bool { return u.Variable != ir.Storage(e.random) })
}

// sizesPerOctave is how finely extents are rounded. A GPU takes long to compile, and unless it
// trains it is seldom kept busy by one call.
func (e *Engine) sizesPerOctave(trains bool) int {
	if e.info.Queued && !trains {
		return 2
	}
	return 4
}

// fit makes the form a padded one, and returns its graph. It returns nil if the model
// cannot be padded.
func (e *Engine) fit(r request, exact Source, varies [][]bool, form *Form) *padding.Fit {
	padded := r.padded(varies, e.sizesPerOctave(e.assigns(exact)))
	signature, types := padded.signature, padded.types
	t, known := e.shapes.templates.Get(signature)
	if !known && !e.gainsByPadding(exact) {
		return nil
	}
	if !known {
		t = new(template)
		// A model need not take the padded shapes.
		_ = ir.Try(func() {
			t.Template = padding.NewTemplate(e.source(func() ir.Graph { return r.trace(types) }).Graph, len(types))
		})
		e.shapes.templates.Add(signature, t)
	}
	if t.Template == nil {
		return nil
	}
	fit, arguments, err := t.Fit(exact.Graph, varies)
	if err != nil {
		return nil
	}
	digest := fit.Digest()
	form.Key = signature + string(digest[:])
	form.Padded = true
	form.template = signature
	form.arguments = arguments
	form.Inputs = slices.Concat(types, TypesOf(form.arguments))
	t.precedent.Store(&precedent{types: r.types, form: form})
	return fit
}
