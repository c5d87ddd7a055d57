package variables

import (
	"runtime"
	"sync"
	"weak"

	"github.com/volute-ml/volute/internal/ir"
)

// literals holds a variable for each literal that is alive, so that all programs
// share its copy on a device.
var literals sync.Map // of weak.Pointer[ir.Literal] to *Variable

// For returns the variable that keeps s, which is a [Variable] or an [ir.Literal].
func For(s ir.Storage) *Variable {
	literal, ok := s.(*ir.Literal)
	if !ok {
		return s.(*Variable)
	}
	fresh := New(literal.Array())
	fresh.constant = true
	key := weak.Make(literal)
	v, known := literals.LoadOrStore(key, fresh)
	if !known {
		runtime.AddCleanup(literal, func(key weak.Pointer[ir.Literal]) { literals.Delete(key) }, key)
	}
	return v.(*Variable)
}
