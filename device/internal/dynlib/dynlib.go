// Package dynlib finds a GPU's shared libraries and binds their functions
// without cgo.
package dynlib

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"unsafe"
)

// ErrUnsupported is wrapped by the error of a platform that cannot load a library.
var ErrUnsupported = errors.New("not supported here")

// Spec says what to load.
type Spec struct {
	Title string   // for people: "cuDNN 9"
	Names []string // acceptable file names, best first
	// Companions are patterns for the files that the library loads by itself.
	// They must lie beside it, and are loaded at once and in order, so that
	// two installations never mix.
	Companions []string
	// Extras are the names of companions that only some releases have.
	Extras   []string
	Advice   string // how to install it
	Variable string // that lists folders to search, if not [PathVariable]
}

// Library is a loaded shared library. It is never unloaded.
type Library struct {
	Path   string
	handle uintptr
}

// Open loads one of NVIDIA's libraries: the first complete installation that [Folders] holds.
func Open(spec Spec) (*Library, error) {
	if !supported || runtime.GOOS != "linux" {
		return nil, fmt.Errorf("CUDA is %w: it needs Linux on amd64 or arm64", ErrUnsupported)
	}
	return OpenIn(Folders(), spec)
}

// OpenIn is [Open] over the given folders.
func OpenIn(folders []string, spec Spec) (*Library, error) {
	if !supported {
		return nil, fmt.Errorf("%s is %w: it needs Linux, Windows or macOS on amd64 or arm64", spec.Title, ErrUnsupported)
	}
	var faults []string
	for _, folder := range folders {
		for _, name := range spec.Names {
			lib, err := openAt(folder, name, spec.Companions)
			if err == nil {
				lib.loadExtras(spec.Extras)
				return lib, nil
			}
			if !errors.Is(err, os.ErrNotExist) {
				faults = append(faults, err.Error())
			}
		}
	}
	if len(faults) > 0 {
		return nil, fmt.Errorf("%s cannot be loaded: %s; %s", spec.Title, strings.Join(faults, "; "), spec.Advice)
	}
	return nil, fmt.Errorf("%s (%s) was not found; %s, or name its folder in %s",
		spec.Title, strings.Join(spec.Names, " or "), spec.Advice, cmp.Or(spec.Variable, PathVariable))
}

func openAt(folder, name string, companions []string) (*Library, error) {
	path := name
	if folder != LoaderPath {
		path = filepath.Join(folder, name)
		if _, err := os.Stat(path); err != nil {
			return nil, os.ErrNotExist
		}
	}
	lib, err := load(path)
	if err != nil {
		return nil, err
	}
	if err := lib.loadCompanions(companions); err != nil {
		lib.unload()
		return nil, err
	}
	return lib, nil
}

func (l *Library) loadCompanions(patterns []string) error {
	var paths []string
	for _, pattern := range patterns {
		found, _ := filepath.Glob(filepath.Join(filepath.Dir(l.Path), pattern))
		if len(found) == 0 {
			return fmt.Errorf("%s is missing beside %s", pattern, l.Path)
		}
		paths = append(paths, found[0])
	}
	for _, path := range paths {
		if _, err := load(path); err != nil {
			return err
		}
	}
	return nil
}

func (l *Library) loadExtras(names []string) {
	for _, name := range names {
		_, _ = load(filepath.Join(filepath.Dir(l.Path), name)) // the library works without it
	}
}

// Quick is a C function that takes up to nine integers and returns one. Calling
// it allocates nothing, whereas a bound Go function goes through reflection.
type Quick uintptr

// Bind points each variable in symbols, a function or a [Quick], at the C
// function that its key names.
func (l *Library) Bind(symbols map[string]any) error {
	for name, fn := range symbols {
		if !l.bind(name, fn) {
			return fmt.Errorf("%s is too old: it lacks %s", l.Path, name)
		}
	}
	return nil
}

// GoString copies a C string.
func GoString(p *byte) string {
	n := 0
	for p != nil && *(*byte)(unsafe.Add(unsafe.Pointer(p), n)) != 0 {
		n++
	}
	return string(unsafe.Slice(p, n))
}

// Info describes a loaded library.
type Info struct{ Title, Version, Path string }

func (i Info) String() string { return fmt.Sprintf("%s %s (%s)", i.Title, i.Version, i.Path) }

// Advice says how to install a part of the toolkit, given its wheel's name
// without a suffix and CUDA's major version.
func Advice(wheel string, cuda int) string {
	if cuda == 12 {
		wheel += "-cu12"
	}
	return fmt.Sprintf(`install the CUDA %d toolkit or run "pip install %s==%[1]d.*"`, cuda, wheel)
}

// Version spells out a number such as 91400 as "9.14.0".
func Version(n int) string { return fmt.Sprintf("%d.%d.%d", n/10000, n/100%100, n%100) }
