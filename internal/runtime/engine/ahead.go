package engine

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/volute-ml/volute/internal/compiler/tuner"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/padding"
)

// A small model takes about as long to trace as to run, and half as long if many traces follow
// each other. So the lengths that share a padded program are traced before calls come with them.

// maxAhead bounds the signatures that are traced ahead for one program.
const maxAhead = 512

// TraceAhead says that the engine's tracers run none of the user's code, so that they may be
// called at any time. Where a device does the work, the host's idle cores then trace all the
// signatures of a padded program as soon as one of them is met. Call it before any other use.
func (e *Engine) TraceAhead() { e.shapes.ahead = e.info.Queued }

// traceAhead starts on the other signatures of a request's template, if that may go on after
// the call and has not been done. The caller has entered the engine.
func (e *Engine) traceAhead(r request, t traced) {
	if !e.shapes.ahead || r.mode != Adaptive || t.template.foreseen.Swap(true) {
		return
	}
	e.users.Go(func() {
		e.shapes.idleCores <- struct{}{}
		defer func() { <-e.shapes.idleCores }()
		e.traceAll(e.alike(r, t), e.isClosed)
	})
}

// compileAndTrace is [Engine.compilePadded] while an idle core traces the other signatures of the
// request's template. The caller then helps with those, for no longer than it has compiled. No
// tracer is left running.
func (e *Engine) compileAndTrace(r request, t traced) *Program {
	if e.shapes.ahead || r.mode != Adaptive || runtime.GOMAXPROCS(0) == 1 || e.isCompiled(t.form.Key) || !e.shapes.takeIdleCore() {
		return e.compilePadded(r, t)
	}
	defer func() { <-e.shapes.idleCores }()
	requests := e.alike(r, t)
	var deadline atomic.Pointer[time.Time]
	stop := func() bool {
		end := deadline.Load()
		return end != nil && !time.Now().Before(*end) || !e.info.Queued && tuner.Measuring() // which needs all cores
	}
	var idleCore sync.WaitGroup
	idleCore.Go(func() { e.traceAll(requests, stop) })
	defer idleCore.Wait()
	defer deadline.Store(new(time.Time))

	start := time.Now()
	p := e.compilePadded(r, t)
	deadline.Store(new(time.Now().Add(time.Since(start))))
	e.traceAll(requests, stop)
	return p
}

// takeIdleCore reports whether it has put a token in idleCores, without waiting for room.
func (s *shapes) takeIdleCore() bool {
	select {
	case s.idleCores <- struct{}{}:
		return true
	default:
		return false
	}
}

// alike returns a closed queue of the other requests that are padded as one is.
func (e *Engine) alike(r request, t traced) <-chan request {
	var sizes []int
	// Only a length is followed, even if it stands on several axes.
	if extents := r.extentsOn(t.varies); len(extents) == 1 {
		sizes = roundedAlike(extents[0], e.sizesPerOctave(e.assigns(t.exact)))
	}
	requests := make(chan request, len(sizes))
	for _, size := range sizes {
		requests <- r.with(t.varies, func(int) int { return size })
	}
	close(requests)
	return requests
}

// traceAll remembers requests until it is told to stop.
func (e *Engine) traceAll(requests <-chan request, stop func() bool) {
	for !stop() {
		r, more := <-requests
		if !more {
			return
		}
		e.remember(r)
	}
}

// remember traces a request that nobody has made yet. A failure is for that caller to meet.
func (e *Engine) remember(r request) {
	if _, known := e.shapes.forms.Get(r.signature); known {
		return
	}
	_ = ir.Try(func() {
		if t := e.shape(r); t.form.Padded {
			t.form.standIn = e.findStandIn(r, t)
			e.shapes.forms.Add(r.signature, t.form, t.form)
		}
	})
}

func (e *Engine) isClosed() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.closed
}

// roundedAlike returns the other extents that are padded as n is, the nearest first, or none if
// they are too many.
func roundedAlike(n, perOctave int) []int {
	room := padding.RoundUp(n, perOctave)
	var sizes []int
	for size := room; padding.RoundUp(size, perOctave) == room; size-- {
		if len(sizes) == maxAhead {
			return nil
		}
		if size != n {
			sizes = append(sizes, size)
		}
	}
	distance := func(size int) int { return max(size-n, n-size) }
	slices.SortStableFunc(sizes, func(a, b int) int { return distance(a) - distance(b) })
	return sizes
}

// extentsOn returns the different extents that a request has on the axes that vary.
func (r request) extentsOn(varies [][]bool) []int {
	var extents []int
	for i, axes := range varies {
		for axis, marked := range axes {
			if extent := r.types[i].Shape[axis]; marked && !slices.Contains(extents, extent) {
				extents = append(extents, extent)
			}
		}
	}
	return extents
}
