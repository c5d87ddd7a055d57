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
	"github.com/volute-ml/volute/device/internal/plain"
)

// The major versions of CUDA whose libraries we know.
const (
	oldestCUDA = 12
	newestCUDA = 13
)

// oldestCapability is Pascal's, which brought atomic sums of float64.
const oldestCapability = 60

// CUDA 13 and cuDNN 9.11 dropped the cards before Turing.
const (
	turing       = 75
	cudnnDropped = 91100
	beforeTuring = `run "pip install 'nvidia-cudnn-cu12<9.11' nvidia-cublas-cu12 nvidia-cuda-nvrtc-cu12"` +
		" in an environment without newer ones"
)

// revision goes up when a change to Go code alters what a candidate's name
// means. Changes to the CUDA sources are noticed without it.
const revision = 2

// libraries records what was loaded.
type libraries struct {
	driver int // the newest CUDA that it runs: 12080 is 12.8
	target nvrtc.Target
	loaded []dynlib.Info
}

// cudaName spells out a version such as 12080 as "12.8".
func cudaName(version int) string { return fmt.Sprintf("%d.%d", version/1000, version%1000/10) }

// needs is what a card and its driver ask of the libraries.
type needs struct {
	gpu    cu.GPU
	cuda   int    // the newest major version that both take
	advice string // how to install a cuDNN that suits them
}

// needsOf fails if no libraries would do.
func needsOf(gpu cu.GPU, driverVersion int) (needs, error) {
	cuda := min(driverVersion/1000, newestCUDA)
	switch {
	case gpu.Capability() < oldestCapability:
		return needs{}, fmt.Errorf("its compute capability is %d.%d, and Volute needs 6.0 or later", gpu.Major, gpu.Minor)
	case cuda < oldestCUDA:
		return needs{}, fmt.Errorf("its driver runs CUDA %s; install a driver for CUDA %d or later", cudaName(driverVersion), oldestCUDA)
	case gpu.Capability() < turing:
		return needs{gpu, oldestCUDA, beforeTuring}, nil
	default:
		return needs{gpu, cuda, cudnn.Advice(cuda)}, nil
	}
}

// check says what is wrong with a version of cuDNN that was built for a major version of CUDA.
func (n needs) check(dnn dynlib.Info, version, cuda int) error {
	switch {
	case n.gpu.Capability() < turing && (version >= cudnnDropped || cuda > n.cuda):
		return fmt.Errorf("compute capability %d.%d needs CUDA 12 and a cuDNN before 9.11, not %v for CUDA %d; %s",
			n.gpu.Major, n.gpu.Minor, dnn, cuda, n.advice)
	case cuda > n.cuda:
		return fmt.Errorf("%v needs CUDA %d and the driver runs CUDA %d; update the driver, or %s", dnn, cuda, n.cuda, n.advice)
	default:
		return nil
	}
}

// loadLibraries loads cuDNN, and then the rest for the CUDA that it was built
// for: it uses them too.
func loadLibraries(gpu cu.GPU, driverVersion int) (libraries, error) {
	needs, err := needsOf(gpu, driverVersion)
	if err != nil {
		return libraries{}, err
	}
	dnn, err := cudnn.Load(needs.advice)
	if err != nil {
		return libraries{}, err
	}
	if err := needs.check(dnn, cudnn.Version(), cudnn.CUDA()); err != nil {
		return libraries{}, err
	}
	blas, err := cublas.Load(cudnn.CUDA())
	if err != nil {
		return libraries{}, err
	}
	compiler, err := nvrtc.Load(cudnn.CUDA())
	if err != nil {
		return libraries{}, err
	}
	target, err := nvrtc.TargetFor(gpu.Capability())
	if err != nil {
		return libraries{}, fmt.Errorf("%w; %s", err, dynlib.Advice("nvidia-cuda-nvrtc", oldestCUDA))
	}
	return libraries{driver: driverVersion, target: target, loaded: []dynlib.Info{dnn, blas, compiler}}, nil
}

func (l libraries) describe(ordinal int, gpu cu.GPU) driver.Info {
	chip := fmt.Sprintf("compute capability %d.%d, %d multiprocessors, %d MiB", gpu.Major, gpu.Minor, gpu.SMs, gpu.Memory>>20)
	limits := fmt.Sprintf("%d KiB of shared memory for a block", gpu.MaxShared>>10)
	if gpu.MaxCluster > 0 {
		limits += fmt.Sprintf(", clusters of up to %d blocks", gpu.MaxCluster)
	}
	info := driver.Info{
		Name:        fmt.Sprintf("cuda:%d", ordinal),
		Model:       gpu.Name,
		Queued:      true,
		RichLoops:   true,
		Cluster:     rowCluster(gpu),
		Fingerprint: fmt.Sprintf("%s, %d SMs, kernels %d-%s, driver %d", gpu.Name, gpu.SMs, revision, sourceDigest(), l.driver),
		Details:     []string{chip, limits, "driver for CUDA " + cudaName(l.driver)},

		StridedProducts: true,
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
	digest.Write([]byte(plain.AllText()))
	return fmt.Sprintf("%.6x", digest.Sum(nil))
}
