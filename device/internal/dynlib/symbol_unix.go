//go:build (linux || darwin) && !android && !ios && (amd64 || arm64)

package dynlib

import "github.com/ebitengine/purego"

func (l *Library) symbol(name string) (uintptr, error) { return purego.Dlsym(l.handle, name) }

func (l *Library) unload() { _ = purego.Dlclose(l.handle) }
