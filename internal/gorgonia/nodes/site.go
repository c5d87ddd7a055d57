package nodes

import (
	"fmt"
	"path"
	"reflect"
	"runtime"
	"slices"
	"strings"
)

var module = strings.TrimSuffix(reflect.TypeFor[Op]().PkgPath(), "internal/gorgonia/nodes")

// Site returns the file and line at which the user's code called the library.
func Site() string {
	var callers [32]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])])
	for {
		frame, more := frames.Next()
		if !more || !inLibrary(frame) {
			return fmt.Sprintf("%s:%d", path.Base(frame.File), frame.Line)
		}
	}
}

func inLibrary(frame runtime.Frame) bool {
	name, ours := strings.CutPrefix(frame.Function, module)
	if !ours {
		return strings.HasPrefix(frame.Function, "sync.")
	}
	top, _, _ := strings.Cut(strings.ReplaceAll(name, ".", "/"), "/")
	return !slices.Contains([]string{"examples", "cmd", "bench"}, top) && !strings.HasSuffix(frame.File, "_test.go")
}
