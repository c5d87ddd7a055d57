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
