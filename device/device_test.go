package device

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/cuda"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/runtime/devices"
	"github.com/volute-ml/volute/internal/testing/fakedevice"
)

// withGPU makes opening a GPU fail with err.
func withGPU(t *testing.T, err error) {
	before := kinds[0]
	kinds[0].open = func(int) (driver.Device, error) { return nil, err }
	t.Cleanup(func() { kinds[0] = before })
}

// withOpenCLGPU makes OpenCL offer a GPU of a model, or none.
func withOpenCLGPU(t *testing.T, model string) {
	before := firstOpenCLGPU
	firstOpenCLGPU = func() (string, bool) { return model, model != "" }
	t.Cleanup(func() { firstOpenCLGPU = before })
}

func TestAutoNamesAnOpenCLGPUWithoutTakingIt(t *testing.T) {
	withGPU(t, cuda.ErrNoGPU)
	withOpenCLGPU(t, "Arc A770")
	dev, err := Open("auto")
	require.NoError(t, err)
	defer dev.Close()
	assert.Equal(t, "cpu", dev.Info().Name)
	assert.Contains(t, dev.String(), `; Arc A770 is there, but runs only as the device "opencl"`)

	chosen, err := Open("cpu")
	require.NoError(t, err)
	defer chosen.Close()
	assert.NoError(t, chosen.Fallback())
}

func TestAutoSaysWhyItPassedOverAGPU(t *testing.T) {
	withGPU(t, errors.New("libcudnn.so.9 was not found"))
	dev, err := Open("auto")
	require.NoError(t, err)
	defer dev.Close()
	assert.Equal(t, "cpu", dev.Info().Name)
	assert.Contains(t, dev.String(), "because the GPU is not usable: cuda: libcudnn.so.9 was not found")

	_, err = Open("cuda:1")
	assert.EqualError(t, err, "opening cuda:1: libcudnn.so.9 was not found")
}

func TestAutoIsQuietWithoutAGPU(t *testing.T) {
	withGPU(t, cuda.ErrNoGPU)
	withOpenCLGPU(t, "")
	dev, err := Open("")
	require.NoError(t, err)
	defer dev.Close()
	assert.NoError(t, dev.Fallback())
}

func TestUnknownNamesAreRefused(t *testing.T) {
	for _, name := range []string{"gpu", "cuda:", "cuda:-1", "cuda:x", "cuda:0:1", "CPU ", "opencl:", "opencl:-1"} {
		_, err := Open(name)
		assert.ErrorContains(t, err, "want auto, cpu, cuda, cuda:N, opencl or opencl:N", name)
	}
}

func TestCloseWaitsForTheLastUser(t *testing.T) {
	dev := devices.Share(fakedevice.New(), nil)
	d, release, err := dev.Use()
	require.NoError(t, err)
	_, err = d.Alloc(8) // which makes the fake's Close fail, and so shows when it is called
	require.NoError(t, err)
	require.NoError(t, dev.Close())
	_, _, err = dev.Use()
	require.ErrorContains(t, err, "closed")
	assert.Error(t, release())
}

func TestPrecisionsReadTheirOwnNames(t *testing.T) {
	for _, want := range []Precision{F32, TF32, F16, BF16} {
		var got Precision
		require.NoError(t, got.UnmarshalText([]byte(want.String())))
		assert.Equal(t, want, got)
	}
	assert.ErrorContains(t, new(Precision).UnmarshalText([]byte("fp16")), "want f32, tf32, f16 or bf16")
}
