//go:build (linux || darwin || windows) && !android && !ios && (amd64 || arm64)

package dynlib

import (
	"sync"

	"github.com/ebitengine/purego"
)

const supported = true

func (l *Library) bind(name string, fn any) bool {
	address, err := l.symbol(name)
	if err != nil {
		return false
	}
	if quick, ok := fn.(*Quick); ok {
		*quick = Quick(address)
	} else {
		purego.RegisterFunc(fn, address)
	}
	return true
}

const maxQuickArguments = 9

// arguments recycles argument lists, which purego makes escape to the heap.
var arguments = sync.Pool{New: func() any { return new([maxQuickArguments]uintptr) }}

// Call calls the function. No argument may be the address of Go memory that is not pinned.
func (f Quick) Call(args ...uintptr) int32 {
	list := arguments.Get().(*[maxQuickArguments]uintptr)
	defer arguments.Put(list)
	result, _, _ := purego.SyscallN(uintptr(f), list[:copy(list[:], args)]...)
	return int32(result)
}
