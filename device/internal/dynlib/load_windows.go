//go:build amd64 || arm64

package dynlib

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/windows"
)

func load(path string) (*Library, error) {
	// These leave out the working folder, where anybody may have put a library.
	handle, err := windows.LoadLibraryEx(path, 0, windows.LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)
	if errors.Is(err, windows.ERROR_MOD_NOT_FOUND) {
		return nil, os.ErrNotExist
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &Library{Path: path, handle: uintptr(handle)}, nil
}

func (l *Library) symbol(name string) (uintptr, error) {
	return windows.GetProcAddress(windows.Handle(l.handle), name)
}

func (l *Library) unload() { _ = windows.FreeLibrary(windows.Handle(l.handle)) }
