//go:build (amd64 || arm64) && !android

package dynlib

import (
	"os"
	"runtime"
	"strings"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
)

const supported = true

func load(path string) (*Library, error) {
	// The loader keeps its explanation of a failure for each thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	handle, err := purego.Dlopen(path, purego.RTLD_LAZY|purego.RTLD_LOCAL)
	if err != nil {
		if strings.HasPrefix(err.Error(), path+": cannot open shared object file") {
			return nil, os.ErrNotExist
		}
		return nil, err
	}
	lib := &Library{Path: path, handle: handle}
	const requestLinkMap = 2
	var entry *linkMap
	if info := dlinfo(); info != nil && info(handle, requestLinkMap, unsafe.Pointer(&entry)) == 0 {
		lib.Path = GoString(entry.name)
	}
	return lib, nil
}

// linkMap is the start of the loader's record of a library.
type linkMap struct {
	_    uintptr
	name *byte
}

var dlinfo = sync.OnceValue(func() (fn func(handle uintptr, request int32, result unsafe.Pointer) int32) {
	(&Library{handle: purego.RTLD_DEFAULT}).bind("dlinfo", &fn)
	return fn
})

func (l *Library) unload() { _ = purego.Dlclose(l.handle) }

func (l *Library) bind(name string, fn any) bool {
	address, err := purego.Dlsym(l.handle, name)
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

// arguments recycles argument lists, which purego makes escape to the heap.
var arguments = sync.Pool{New: func() any { return new([4]uintptr) }}

// Call calls the function. No argument may be the address of Go memory.
func (f Quick) Call(args ...uintptr) int32 {
	list := arguments.Get().(*[4]uintptr)
	defer arguments.Put(list)
	result, _, _ := purego.SyscallN(uintptr(f), list[:copy(list[:], args)]...)
	return int32(result)
}
