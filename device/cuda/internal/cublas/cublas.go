// Package cublas binds cuBLASLt's matrix product, in row-major terms. Except
// for [Load], its calls need a current context.
package cublas

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/dynlib"
)

type (
	status int32
	// object is a descriptor of any kind.
	object uintptr
	setter func(o object, attribute int32, value unsafe.Pointer, size uintptr) status
)

var (
	getVersion      func() int
	getStatusString func(status) string
	create          func(*Handle) status
	destroy         func(Handle) status

	descCreate        func(o *object, compute, scale int32) status
	layoutCreate      func(o *object, dataType int32, rows, columns, leading int) status
	preferenceCreate  func(*object) status
	descSet           setter
	layoutSet         setter
	preferenceSet     setter
	descDestroy       func(object) status
	layoutDestroy     func(object) status
	preferenceDestroy func(object) status

	getHeuristic func(h Handle, desc, a, b, c, d, preference object, want int32, results *heuristic, got *int32) status
	matmul       func(h Handle, desc object, alpha unsafe.Pointer, a cu.Ptr, aLayout object, b cu.Ptr, bLayout object,
		beta unsafe.Pointer, c cu.Ptr, cLayout object, d cu.Ptr, dLayout object,
		algorithm *[8]uint64, workspace cu.Ptr, size int, s cu.Stream) status
)

var symbols = map[string]any{
	"cublasLtGetVersion": &getVersion, "cublasLtGetStatusString": &getStatusString,
	"cublasLtCreate": &create, "cublasLtDestroy": &destroy,
	"cublasLtMatmulDescCreate": &descCreate, "cublasLtMatmulDescDestroy": &descDestroy,
	"cublasLtMatrixLayoutCreate": &layoutCreate, "cublasLtMatrixLayoutDestroy": &layoutDestroy,
	"cublasLtMatmulPreferenceCreate": &preferenceCreate, "cublasLtMatmulPreferenceDestroy": &preferenceDestroy,
	"cublasLtMatmulDescSetAttribute": &descSet, "cublasLtMatrixLayoutSetAttribute": &layoutSet,
	"cublasLtMatmulPreferenceSetAttribute": &preferenceSet,
	"cublasLtMatmulAlgoGetHeuristic":       &getHeuristic, "cublasLtMatmul": &matmul,
}

var loaded struct {
	sync.Mutex
	info dynlib.Info
}

// Load loads the library for a major version of CUDA. The first success serves
// the whole process.
func Load(cuda int) (dynlib.Info, error) {
	loaded.Lock()
	defer loaded.Unlock()
	if loaded.info.Path != "" {
		return loaded.info, nil
	}
	lib, err := dynlib.Open(dynlib.Spec{
		Title: "cuBLASLt", Names: []string{fmt.Sprintf("libcublasLt.so.%d", cuda)}, Advice: dynlib.Advice("nvidia-cublas", cuda),
	})
	if err == nil {
		err = lib.Bind(symbols)
	}
	if err == nil {
		loaded.info = dynlib.Info{Title: "cuBLASLt", Version: dynlib.Version(getVersion()), Path: lib.Path}
	}
	return loaded.info, err
}

// Handle is the library's state on one GPU. It is safe for concurrent use.
type Handle uintptr

// NewHandle returns a handle for the current context.
func NewHandle() (Handle, error) {
	var h Handle
	err := create(&h).err("cublasLtCreate")
	return h, err
}

// Destroy frees the handle.
func (h Handle) Destroy() error { return destroy(h).err("cublasLtDestroy") }

func (s status) err(call string) error {
	const allocFailed, notSupported = 3, 15
	if s == 0 {
		return nil
	}
	err := fmt.Errorf("%s: %s", call, getStatusString(s))
	switch s {
	case allocFailed:
		return fmt.Errorf("%w: %w", driver.ErrOutOfMemory, err)
	case notSupported:
		return fmt.Errorf("%w: %w", driver.ErrDeclined, err)
	default:
		return err
	}
}
