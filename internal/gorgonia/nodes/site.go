package nodes

import (
	"fmt"
	"path"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"

	"gorgonia.org/gorgonia"
)

var module = strings.TrimSuffix(reflect.TypeFor[Op]().PkgPath(), "internal/gorgonia/nodes")

// Site returns the file and line at which the user's code called the library.
func Site() string { return caller().site }

// caller returns the innermost place that is the user's, or else one in the library.
func caller() place {
	var callers [32]uintptr
	var at place
	// The user's code is seldom far, and each frame costs time.
	for _, depth := range []int{len(callers) / 4, len(callers) / 2, len(callers)} {
		for _, pc := range callers[:runtime.Callers(3, callers[:depth])] {
			at = placeOf(pc)
			if !at.inLibrary {
				return at
			}
		}
	}
	return at
}

// AtOneSite gives all the ops that build adds to g the caller's [Site]. That saves the
// library, when it adds thousands of its own, from climbing the stack for each.
func AtOneSite(g *gorgonia.ExprGraph, build func()) {
	scope := ScopeOf(g)
	outer := scope.sharedSite
	defer func() { scope.sharedSite = outer }()
	scope.sharedSite = scope.site()
	build()
}

func (s *Scope) site() string {
	if s.sharedSite != "" {
		return s.sharedSite
	}
	return s.callerSite()
}

func (s *Scope) callerSite() string {
	at := caller()
	if at.inLibrary && s.CompiledAt != "" {
		return s.CompiledAt
	}
	return at.site
}

// place is a call in the program.
type place struct {
	site      string
	inLibrary bool
}

// places holds them by their addresses. Looking one up takes longer than all else
// that adding a node does.
var places sync.Map

func placeOf(pc uintptr) place {
	if known, ok := places.Load(pc); ok {
		return known.(place)
	}
	frame, _ := runtime.CallersFrames([]uintptr{pc}).Next()
	p := place{site: fmt.Sprintf("%s:%d", path.Base(frame.File), frame.Line), inLibrary: inLibrary(frame)}
	places.Store(pc, p)
	return p
}

func inLibrary(frame runtime.Frame) bool {
	name, ours := strings.CutPrefix(frame.Function, module)
	if !ours {
		return strings.HasPrefix(frame.Function, "sync.") || frame.Function == "runtime.goexit"
	}
	top, _, _ := strings.Cut(strings.ReplaceAll(name, ".", "/"), "/")
	return !slices.Contains([]string{"examples", "cmd", "bench"}, top) && !strings.HasSuffix(frame.File, "_test.go")
}
