package cuda

import (
	"embed"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/ir"
)

//go:embed kernels
var sources embed.FS

// kernelText joins files from the kernels folder.
func kernelText(names ...string) string {
	var text strings.Builder
	for _, name := range names {
		data, err := sources.ReadFile("kernels/" + name)
		if err != nil {
			data = []byte("#error no such file\n")
		}
		fmt.Fprintf(&text, "#line 1 %q\n%s", name, data)
	}
	return text.String()
}

// source is CUDA C that follows kernels/prelude.cuh. Sources that differ only
// in their entry share one compilation.
type source struct {
	entry string // an extern "C" kernel
	text  string
	// defines become macros. An ir.DType stands for its C type.
	defines map[string]any
}

func (s source) String() string { return kernelText("prelude.cuh") + macros(s.defines) + s.text }

func macros(defines map[string]any) string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(defines)) {
		value := defines[name]
		if d, ok := value.(ir.DType); ok {
			value = csource.Type(d)
		}
		fmt.Fprintf(&text, "#define %s %v\n", name, value)
	}
	return text.String()
}

// sourceOf returns files from the kernels folder after the common headers. The
// macros come between, since the headers use their names for other things.
func sourceOf(entry string, defines map[string]any, files ...string) source {
	return source{entry: entry, text: commonHeaders() + macros(defines) + kernelText(files...)}
}

func commonHeaders() string { return kernelText("index.cuh", "scalar.cuh", "fold.cuh") }

// module is a source on its way to the GPU. It compiles in the background, so
// that the plans of a graph compile in parallel, and is loaded on first use.
type module struct {
	image func() ([]byte, error)

	mu        sync.Mutex
	handle    cu.Module
	functions map[string]cu.Function
}

// function is a kernel that may still be compiling.
type function struct {
	module *module
	entry  string
	gpu    *cu.GPU
}

// function starts to compile a source. A failure shows in load or at Link.
func (b *builder) function(s source) function {
	text, compiler := s.String(), b.compiler
	m, _ := borrow(b, b.modules, text, func() (*module, error) {
		image := sync.OnceValues(func() ([]byte, error) { return compiler.Compile(s.entry, text) })
		go image() //nolint:errcheck // load asks again
		return &module{image: image, functions: map[string]cu.Function{}}, nil
	})
	return function{m, s.entry, &b.gpu}
}

// load waits for the compiler. The context must be current.
func (f function) load() (cu.Function, error) {
	m := f.module
	image, err := m.image()
	if err != nil {
		return 0, buildFailed(err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.handle == 0 {
		if m.handle, err = cu.LoadModule(image); err != nil {
			return 0, buildFailed(err)
		}
	}
	handle, ok := m.functions[f.entry]
	if !ok {
		if handle, err = m.handle.Function(f.entry, *f.gpu); err != nil {
			return 0, err
		}
		m.functions[f.entry] = handle
	}
	return handle, nil
}

func (m *module) unload() {
	if m.handle != 0 {
		_ = m.handle.Unload()
	}
}
