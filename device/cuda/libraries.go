package cuda

import (
	"crypto/sha256"
	"fmt"
	"io/fs"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cublas"
	"github.com/volute-ml/volute/device/cuda/internal/cudnn"
	"github.com/volute-ml/volute/device/cuda/internal/nvrtc"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/dynlib"
)

// newestCUDA is the last major version whose libraries we know.
const newestCUDA = 13

// revision goes up when a change to Go code alters what a candidate's name
// means. Changes to the CUDA sources are noticed without it.
const revision = 2

// libraries records what was loaded.
type libraries struct {
	driver int // the newest CUDA that it runs: 12080 is 12.8
	loaded []dynlib.Info
}

// loadLibraries loads cuDNN, and then the rest for the CUDA that it was built
// for: it uses them too.
func loadLibraries(driverVersion int) (libraries, error) {
	libs := libraries{driver: driverVersion}
	cuda := min(driverVersion/1000, newestCUDA)
	dnn, err := cudnn.Load(cuda)
	if err != nil {
		return libs, err
	}
	if cudnn.CUDA() > cuda {
		return libs, fmt.Errorf("%v needs CUDA %d and the driver runs CUDA %d; update the driver, or %s",
			dnn, cudnn.CUDA(), cuda, cudnn.Spec(cuda).Advice)
	}
	blas, err := cublas.Load(cudnn.CUDA())
	if err != nil {
		return libs, err
	}
	compiler, err := nvrtc.Load(cudnn.CUDA())
	libs.loaded = []dynlib.Info{dnn, blas, compiler}
	return libs, err
}

func (l libraries) describe(ordinal int, gpu cu.GPU) driver.Info {
	info := driver.Info{
		Name: fmt.Sprintf("cuda:%d", ordinal), Model: gpu.Name, Queued: true,
		Fingerprint: fmt.Sprintf("%s, %d SMs, kernels %d-%s, driver %d", gpu.Name, gpu.SMs, revision, sourceDigest(), l.driver),
		Details: []string{
			fmt.Sprintf("compute capability %d.%d, %d multiprocessors, %d MiB", gpu.Major, gpu.Minor, gpu.SMs, gpu.Memory>>20),
			fmt.Sprintf("driver for CUDA %d.%d", l.driver/1000, l.driver%1000/10),
		},
	}
	for _, lib := range l.loaded {
		info.Fingerprint += ", " + lib.Title + " " + lib.Version
		info.Details = append(info.Details, lib.String())
	}
	return info
}

func sourceDigest() string {
	digest := sha256.New()
	names, _ := fs.Glob(sources, "kernels/*")
	nested, _ := fs.Glob(sources, "kernels/*/*")
	for _, name := range append(names, nested...) {
		text, _ := sources.ReadFile(name)
		digest.Write(text)
	}
	return fmt.Sprintf("%.6x", digest.Sum(nil))
}
