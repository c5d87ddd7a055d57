package cuda

import (
	"errors"
	"flag"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/nvrtc"
)

// NVIDIA's synccheck loses track of mbarriers, even in a kernel of ten lines, when
// the clusters under way have more blocks than the GPU has multiprocessors.
var uncrowded = flag.Bool("uncrowded", false, "run one kernel at a time, on few rows, for compute-sanitizer's synccheck")

func TestMain(m *testing.M) {
	if os.Getenv("VOLUTE_CACHE") == "" {
		folder, err := os.MkdirTemp("", "volute-cuda")
		if err != nil {
			panic(err)
		}
		defer os.RemoveAll(folder)
		os.Setenv("VOLUTE_CACHE", folder)
	}
	m.Run()
}

// firstGPU stays open, which spares each test the making of a context.
var firstGPU = sync.OnceValues(func() (*Device, error) { return Open(0) })

// openGPU opens a device of the test's own, or skips the test.
func openGPU(t testing.TB) *Device {
	t.Helper()
	if _, err := firstGPU(); err != nil && os.Getenv("VOLUTE_REQUIRE_GPU") != "1" {
		t.Skip(err)
	}
	d, err := Open(0)
	require.NoError(t, err)
	d.serial = *uncrowded
	t.Cleanup(func() { assert.NoError(t, d.Close()) })
	return d
}

var h100 = cu.GPU{Name: "H100", Major: 9, SMs: 132, MaxShared: 227 << 10, MaxCluster: 16, L2: 50 << 20, Memory: 80 << 30}

// offline returns an H100 that is not there, or skips the test if NVRTC is
// missing and VOLUTE_CUDA_PATH does not promise it. Candidates that need no library can be built on it, and the test
// fails if a source that they asked for does not compile.
func offline(t testing.TB) *Device { return offlineAs(t, h100) }

var nvrtcMajor = flag.Int("nvrtc", 0, "compile with the NVRTC of this major version of CUDA, and not the newest that is found")

func loadNVRTC(t testing.TB) {
	t.Helper()
	if *nvrtcMajor != 0 {
		_, err := nvrtc.Load(*nvrtcMajor)
		require.NoError(t, err)
		require.Equal(t, *nvrtcMajor, nvrtc.Version()/1000)
	}
	if _, err := nvrtc.Load(newestCUDA); err != nil {
		if _, older := nvrtc.Load(oldestCUDA); older != nil {
			require.Empty(t, os.Getenv("VOLUTE_CUDA_PATH"), "it has no NVRTC: %v", errors.Join(err, older))
			t.Skip(errors.Join(err, older))
		}
	}
}

// planner returns a device that can list candidates, but not build them.
func planner(gpu cu.GPU) *Device { return &Device{gpu: gpu, cuda: 1000 * newestCUDA} }

// skipIfSmaller skips a test that has found no kernel on a card with less room than an H100.
func skipIfSmaller(t testing.TB, d *Device, what string) {
	t.Helper()
	if chip := d.chip(); chip.MaxCluster < h100.MaxCluster || chip.MaxShared < h100.MaxShared || chip.SMs < h100.SMs {
		t.Skipf("this GPU has no %s for the case", what)
	}
}

func offlineAs(t testing.TB, gpu cu.GPU) *Device {
	t.Helper()
	loadNVRTC(t)
	target, err := nvrtc.TargetFor(gpu.Capability())
	require.NoError(t, err)
	d := newDevice(gpu, target, cu.Context{})
	d.cuda = nvrtc.Version()
	d.modules.SetMaxIdle(1 << 30)
	t.Cleanup(func() { awaitCompiler(t, d) })
	return d
}

// awaitCompiler waits for the sources that an idle device has asked for, and
// returns their modules.
func awaitCompiler(t testing.TB, d *Device) (images [][]byte) {
	for _, m := range d.modules.Values() {
		image, err := m.image()
		require.NoError(t, err)
		images = append(images, image)
	}
	return images
}
