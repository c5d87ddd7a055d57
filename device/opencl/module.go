package opencl

import (
	"embed"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/device/internal/plain"
	"github.com/volute-ml/volute/device/opencl/internal/cl"
	"github.com/volute-ml/volute/internal/ir"
)

//go:embed kernels
var sources embed.FS

// kernelText returns a file from the kernels folder.
func kernelText(name string) string {
	data, err := sources.ReadFile("kernels/" + name)
	if err != nil {
		data = []byte("#error no such file\n")
	}
	return fmt.Sprintf("#line 1 %q\n%s", name, data)
}

func allKernelText() string {
	var text strings.Builder
	files, _ := fs.ReadDir(sources, "kernels")
	for _, f := range files {
		text.WriteString(kernelText(f.Name()))
	}
	return text.String() + plain.AllText()
}

// macros are definitions for the preprocessor. An ir.DType stands for its C type.
type macros map[string]any

func (m macros) String() string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(m)) {
		value := m[name]
		switch v := value.(type) {
		case ir.DType:
			value = csource.OpenCLType(v)
		case bool:
			value = count(v)
		}
		fmt.Fprintf(&text, "#undef %s\n#define %[1]s %v\n", name, value)
	}
	return text.String()
}

func count(b bool) int {
	if b {
		return 1
	}
	return 0
}

// elementTypes has each type after the one that it computes in.
var elementTypes = []ir.DType{
	ir.Bool, ir.Int8, ir.Int16, ir.Int32, ir.Int64, ir.Uint8, ir.Uint16, ir.Uint32, ir.Uint64,
	ir.Float32, ir.Float64, ir.Float16, ir.BFloat16,
}

// withHeaders puts the prelude before some code, and scalar.cl for each type that it names.
func withHeaders(code string) string {
	var text strings.Builder
	text.WriteString(kernelText("prelude.cl"))
	for _, d := range elementTypes {
		if d != ir.Float32 && !strings.Contains(code, csource.OpenCLType(d)) {
			continue
		}
		text.WriteString(macros{
			"T":         d,
			"BYTES":     d.Size(),
			"IS_FLAG":   d == ir.Bool,
			"IS_HALF":   d.IsHalf(),
			"IS_FLOAT":  d.IsFloat(),
			"IS_SIGNED": d.IsInt() && !d.IsUnsigned(),
		}.String())
		text.WriteString(kernelText("scalar.cl"))
	}
	text.WriteString("#undef T\n#line 1 \"generated\"\n" + code)
	return text.String()
}

// module is a source that compiles in the background, so that the plans of a graph compile
// in parallel.
type module struct {
	program func() (cl.Program, error)
}

func (m *module) release() {
	if p, err := m.program(); err == nil {
		p.Release()
	}
}

// module starts to compile some code. A failure shows at Link.
func (b *builder) module(code string) *module {
	d := b.Device
	m, _ := d.modules.Acquire(code, func() (*module, error) {
		m := &module{program: sync.OnceValues(func() (cl.Program, error) {
			p, err := d.compile(withHeaders(code))
			if err != nil {
				return 0, fmt.Errorf("%w: %w", driver.ErrBuildFailed, err)
			}
			return p, nil
		})}
		d.compiling.Go(func() { _, _ = m.program() }) // Link asks again
		return m, nil
	})
	b.borrowed = append(b.borrowed, code)
	return m
}

// file is [builder.module] for a file from the kernels folder.
func (b *builder) file(name string, defines macros) *module {
	return b.module(macros{"THREADS": b.threads}.String() + defines.String() + kernelText(name))
}

// compilerOf names all that a binary depends on, besides its source.
func compilerOf(chip cl.Device) string {
	return strings.Join([]string{chip.Name, chip.Platform, chip.Driver}, "; ")
}

func (d *Device) compile(source string) (cl.Program, error) {
	options := "-cl-std=CL1.2 -w"
	if d.chip.DividesExactly {
		options += " -cl-fp32-correctly-rounded-divide-sqrt"
	}
	var fresh cl.Program
	binary, err := d.binaries.Image(compilerOf(d.chip)+options, source, func() (_ []byte, err error) {
		if fresh, err = d.queue.Compile(source, options); err != nil {
			return nil, err
		}
		return fresh.Binary()
	})
	if fresh != 0 { // a driver that gives no binary only costs time
		return fresh, nil
	}
	if err != nil {
		return 0, err
	}
	if p, err := d.queue.Load(binary, options); err == nil {
		return p, nil
	}
	return d.queue.Compile(source, options) // a driver may change without saying so
}
