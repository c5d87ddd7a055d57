package engine

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/padding"
)

// maxAhead bounds the signatures that are traced ahead for one program.
const maxAhead = 512

// TraceAhead says that the engine's tracers run none of the user's code, so that they may be
// called at any time. Where a device does the work, the host's idle cores then trace all the
// signatures of a padded program as soon as one of them is met. Call it before any other use.
func (e *Engine) TraceAhead() { e.shapes.ahead = e.info.Queued }

// traceAhead starts on the other signatures of a request's template, unless that has been done.
// The caller has entered the engine.
func (e *Engine) traceAhead(r request) {
	if !e.shapes.ahead || r.mode != Adaptive {
		return
	}
	perOctave := e.sizesPerOctave(false)
	t := e.shapes.templateFor(r, perOctave)
	if t == nil || t.foreseen.Swap(true) {
		return
	}
	// Only a length is followed, even if it stands on several axes.
	extents := e.shapes.varyingExtents(r)
	if len(extents) != 1 {
		return
	}
	sizes := roundedAlike(extents[0], perOctave)
	if len(sizes) > maxAhead {
		return
	}
	e.users.Go(func() {
		e.shapes.idleCores <- struct{}{}
		defer func() { <-e.shapes.idleCores }()
		for _, size := range sizes {
			if e.isClosed() {
				return
			}
			e.remember(e.shapes.resized(r, size))
		}
	})
}

// remember traces a request that nobody has made yet. A failure is for that caller to meet.
func (e *Engine) remember(r request) {
	if _, known := e.shapes.forms.Get(r.signature); known {
		return
	}
	_ = ir.Try(func() {
		if form := e.shape(r).form; form.Padded {
			e.shapes.forms.Add(r.signature, form, form)
		}
	})
}

func (e *Engine) isClosed() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.closed
}

// roundedAlike returns the extents that are padded as n is, or more than maxAhead of them.
func roundedAlike(n, perOctave int) []int {
	room := padding.RoundUp(n, perOctave)
	var sizes []int
	for size := room; padding.RoundUp(size, perOctave) == room && len(sizes) <= maxAhead; size-- {
		sizes = append(sizes, size)
	}
	return sizes
}

// varyingExtents returns the different extents that a request has on the axes that vary.
func (s *shapes) varyingExtents(r request) []int {
	var extents []int
	for i, axes := range s.varying(r) {
		for axis, varies := range axes {
			if extent := r.types[i].Shape[axis]; varies && !slices.Contains(extents, extent) {
				extents = append(extents, extent)
			}
		}
	}
	return extents
}

// resized returns the request with one extent on all axes that vary.
func (s *shapes) resized(r request, extent int) request {
	return r.with(s.varying(r), func(int) int { return extent })
}
