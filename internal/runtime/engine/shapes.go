package engine

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/volute-ml/volute/internal/compiler/tuner"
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
	ahead     bool          // whether signatures are traced before they are met
	idleCores chan struct{} // holds a token for each goroutine that works for later calls
	compiling sync.Map      // the keys of the programs that those compile

	mu        sync.Mutex
	histories *lru.Cache[string, *history] // by model, element types and ranks
}

func (s *shapes) init(programs int) {
	const histories = 4096
	programs = max(programs, defaultMaxSignatures)
	s.forms = NewForms[*Form]()
	s.templates = must(lru.New[string, *template](programs))
	s.histories = must(lru.New[string, *history](histories))
	s.idleCores = make(chan struct{}, max(runtime.GOMAXPROCS(0)/2, 1))
	s.turns = refcache.New[string](0, func(*sync.Mutex) {})
}

// template is a model's trace at padded shapes.
type template struct {
	*padding.Template        // nil if the model does not take them
	model, signature  string // as in a request's history key, and its signature
	types             []ir.Type

	precedent  atomic.Pointer[precedent]
	surprising atomic.Bool  // whether a guess from its precedent has been wrong
	unmeasured atomic.Bool  // whether compiling it needs tuning, for which a caller must wait
	stoodIn    atomic.Int64 // about how long its calls have run on larger programs
	foreseen   atomic.Bool  // whether its signatures have been traced ahead
}

// refuse has the signatures that are padded to a template compiled for themselves from now on.
func (s *shapes) refuse(t *template) { s.templates.Add(t.signature, new(template)) }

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

// traced is a request's trace, and how it is to run.
type traced struct {
	exact  Source
	varies [][]bool // nil unless the model meets many shapes
	form   *Form
	// These are nil unless the form is padded.
	template *template
	fit      *padding.Fit
	// batched says that the form makes the checks of indices, as a padded one does.
	batched bool
}

// shape traces a request. It fails through [ir.Failf].
func (e *Engine) shape(r request) traced {
	t := traced{exact: e.source(func() ir.Graph { return r.trace(r.types) }), batched: r.batched}
	t.form = t.newForm(r.signature, r.types)
	if r.mode != Exact && len(r.types) > 0 {
		t.varies = e.shapes.note(r)
	}
	// Deterministic results must not depend, even in their rounding, on the shapes that came before.
	if t.varies == nil || e.config.Tuning.Deterministic {
		return t
	}
	if r.mode == Adaptive {
		t.exact.Haste = tuner.Passing
	}
	template := e.template(r, t)
	if template == nil || template.Template == nil {
		return t
	}
	if form, fit := template.fit(t); form != nil {
		t.form = form
		t.template = template
		t.fit = fit
		template.precedent.Store(&precedent{types: r.types, form: form})
	}
	return t
}

func (t traced) newForm(key string, inputs []ir.Type) *Form {
	return &Form{Key: key, Inputs: inputs, Outputs: ir.Types(t.exact.Outputs), checks: t.exact.checks, revisions: t.exact.revisions}
}

// source returns the graph to compile for the form.
func (t traced) source() Source {
	source := t.exact
	if t.fit != nil {
		source.Graph = t.fit.Graph()
	}
	if t.fit != nil || t.batched {
		source.checks = nil
	}
	return source
}

// gainsByPadding reports whether a graph had better share a padded program than be compiled.
func (e *Engine) gainsByPadding(s Source) bool {
	if e.info.Queued {
		return true
	}
	nodes := ir.Sorted(s.Roots()...)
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

// template returns the model's trace at a request's padded shapes, or nil if that gains nothing.
func (e *Engine) template(r request, t traced) *template {
	padded := r.padded(t.varies, e.sizesPerOctave(e.assigns(t.exact)))
	if known, found := e.shapes.templates.Get(padded.signature); found {
		return known
	}
	if !e.gainsByPadding(t.exact) {
		return nil
	}
	made := &template{model: r.historyKey(), signature: padded.signature, types: padded.types}
	// A model need not take the padded shapes.
	_ = ir.Try(func() {
		source := e.source(func() ir.Graph { return r.trace(padded.types) })
		made.Template = padding.NewTemplate(source.Graph, len(padded.types))
	})
	e.shapes.templates.Add(padded.signature, made)
	return made
}

// fit returns the form in which a trace runs at the template's shapes, or nil if it cannot.
func (t *template) fit(trace traced) (*Form, *padding.Fit) {
	fit, arguments, err := t.Fit(trace.exact.Graph, trace.varies)
	if err != nil {
		return nil, nil
	}
	digest := fit.Digest()
	form := trace.newForm(t.signature+string(digest[:]), slices.Concat(t.types, TypesOf(arguments)))
	form.Padded = true
	form.arguments = arguments
	return form, fit
}
