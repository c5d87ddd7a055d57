// Package cudnn binds cuDNN 9. Descriptors can be made without a GPU; calls
// that take a [Handle] need a current context.
package cudnn

import (
	"fmt"
	"sync"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/dynlib"
	"github.com/volute-ml/volute/internal/ir"
)

type status int32

var (
	getVersion         func() int
	getCudartVersion   func() int
	getErrorString     func(status) string
	getLastErrorString func(text *byte, size int)
	create             func(*Handle) status
	destroy            func(Handle) status
	setStream          func(Handle, cu.Stream) status
)

var coreSymbols = map[string]any{
	"cudnnGetVersion": &getVersion, "cudnnGetCudartVersion": &getCudartVersion,
	"cudnnGetErrorString": &getErrorString, "cudnnGetLastErrorString": &getLastErrorString,
	"cudnnCreate": &create, "cudnnDestroy": &destroy, "cudnnSetStream": &setStream,
}

// symbolTables lists what Load binds.
var symbolTables = []map[string]any{coreSymbols, backendSymbols, rnnSymbols}

// Advice says how to install the library for a major version of CUDA.
func Advice(cuda int) string {
	return fmt.Sprintf(`install NVIDIA's package libcudnn9-cuda-%d or run "pip install nvidia-cudnn-cu%[1]d"`, cuda)
}

func specWith(advice string) dynlib.Spec {
	spec := dynlib.Spec{
		Title:  "cuDNN 9",
		Names:  []string{"libcudnn.so.9"},
		Extras: []string{"libcudnn_engines_tensor_ir.so.9", "libcudnn_ext.so.9"},
		Advice: advice,
	}
	for _, part := range []string{"graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled"} {
		spec.Companions = append(spec.Companions, "libcudnn_"+part+".so.9")
	}
	return spec
}

var loaded struct {
	sync.Mutex
	info dynlib.Info
}

// Load loads the library, or fails with the advice on how to install it.
// The first success serves the whole process.
func Load(advice string) (dynlib.Info, error) {
	loaded.Lock()
	defer loaded.Unlock()
	if loaded.info.Path != "" {
		return loaded.info, nil
	}
	lib, err := dynlib.Open(specWith(advice))
	for i := 0; err == nil && i < len(symbolTables); i++ {
		err = lib.Bind(symbolTables[i])
	}
	if err == nil {
		loaded.info = dynlib.Info{Title: "cuDNN", Version: dynlib.Version(getVersion()), Path: lib.Path}
	}
	return loaded.info, err
}

// Version returns that of the loaded library, such as 91400 for 9.14.0.
func Version() int { return getVersion() }

// CUDA returns the major version of CUDA that the loaded library was built for.
func CUDA() int { return getCudartVersion() / 1000 }

// Handle is the library's state on one GPU. One goroutine uses it at a time.
type Handle uintptr

// NewHandle returns a handle that queues its work on s.
func NewHandle(s cu.Stream) (Handle, error) {
	var h Handle
	if err := create(&h).err("cudnnCreate"); err != nil {
		return 0, err
	}
	if err := h.SetStream(s); err != nil {
		destroy(h)
		return 0, err
	}
	return h, nil
}

// SetStream makes the handle queue its work on s.
func (h Handle) SetStream(s cu.Stream) error { return setStream(h, s).err("cudnnSetStream") }

// Destroy frees the handle.
func (h Handle) Destroy() error { return destroy(h).err("cudnnDestroy") }

var dataTypes = map[ir.DType]int32{ir.Float32: 0, ir.Float64: 1, ir.Float16: 2, ir.BFloat16: 9}

// err turns any "not supported" into [driver.ErrDeclined]. The library keeps
// its explanation for each thread, so call it at once.
func (s status) err(call string) error {
	const notSupported, allocationFailed = 3, 4004
	if s == 0 {
		return nil
	}
	text := make([]byte, 512)
	getLastErrorString(&text[0], len(text)-1)
	err := fmt.Errorf("%s: %s", call, getErrorString(s))
	if reason := dynlib.GoString(&text[0]); reason != "" {
		err = fmt.Errorf("%w (%s)", err, reason)
	}
	switch {
	case s/1000 == notSupported:
		return fmt.Errorf("%w: %w", driver.ErrDeclined, err)
	case s == allocationFailed:
		return fmt.Errorf("%w: %w", driver.ErrOutOfMemory, err)
	default:
		return err
	}
}
