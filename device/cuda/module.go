package cuda

import (
	"embed"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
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

var cTypes = map[ir.DType]string{
	ir.Bool: "bool", ir.Int8: "i8", ir.Int16: "i16", ir.Int32: "i32", ir.Int64: "i64",
	ir.Uint8: "u8", ir.Uint16: "u16", ir.Uint32: "u32", ir.Uint64: "u64",
	ir.Float16: "f16", ir.BFloat16: "bf16", ir.Float32: "float", ir.Float64: "double",
}

func (s source) String() string {
	var text strings.Builder
	text.WriteString(kernelText("prelude.cuh"))
	for _, name := range slices.Sorted(maps.Keys(s.defines)) {
		value := s.defines[name]
		if d, ok := value.(ir.DType); ok {
			value = cTypes[d]
		}
		fmt.Fprintf(&text, "#define %s %v\n", name, value)
	}
	text.WriteString(s.text)
	return text.String()
}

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
		return 0, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.handle == 0 {
		if m.handle, err = cu.LoadModule(image); err != nil {
			return 0, err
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
