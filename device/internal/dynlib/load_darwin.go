//go:build !ios

package dynlib

import (
	"os"
	"runtime"
	"strings"

	"github.com/ebitengine/purego"
)

func load(path string) (*Library, error) {
	// The loader keeps its explanation of a failure for each thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	handle, err := purego.Dlopen(path, purego.RTLD_LAZY|purego.RTLD_LOCAL)
	if err == nil {
		return &Library{Path: path, handle: handle}, nil
	}
	if strings.Contains(err.Error(), path+"' (no such file") {
		return nil, os.ErrNotExist
	}
	return nil, err
}
