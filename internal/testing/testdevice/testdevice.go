// Package testdevice opens real devices for tests.
package testdevice

import (
	"cmp"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/runtime/devices"
	"github.com/volute-ml/volute/internal/testing/fakedevice"
)

// firstGPU stays open, which spares each test the making of a context.
var firstGPU = sync.OnceValues(func() (*device.Device, error) { return device.Open("cuda") })

// Open opens a device until the test ends, with a temporary cache unless
// VOLUTE_CACHE is set. Without a GPU the test is skipped, or under
// VOLUTE_REQUIRE_GPU=1 it fails.
func Open(t testing.TB, name string) *device.Device {
	t.Helper()
	if os.Getenv("VOLUTE_CACHE") == "" {
		t.Setenv("VOLUTE_CACHE", t.TempDir())
	}
	if name == "cuda" {
		if _, err := firstGPU(); err != nil && os.Getenv("VOLUTE_REQUIRE_GPU") != "1" {
			t.Skip(err)
		}
	}
	d, err := device.Open(name)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, d.Close()) })
	return d
}

// GPU returns the name of the device that tests take beside the CPU: "cuda", unless
// VOLUTE_TEST_DEVICE names another.
func GPU() string { return cmp.Or(os.Getenv("VOLUTE_TEST_DEVICE"), "cuda") }

// Each runs f in a subtest for the CPU and one for the [GPU].
func Each(t *testing.T, f func(t *testing.T, d *device.Device)) {
	for _, name := range []string{"cpu", GPU()} {
		t.Run(name, func(t *testing.T) { f(t, Open(t, name)) })
	}
}

// IsCPU reports whether d is the CPU.
func IsCPU(d *device.Device) bool { return d.Info().Name == "cpu" }

// IsOpenCL reports whether d is one of OpenCL's devices.
func IsOpenCL(d *device.Device) bool { return strings.HasPrefix(d.Info().Name, "opencl") }

// IsBeforeAmpere reports whether d is an NVIDIA card of a compute capability under 8.0. It runs
// attention, and a scan's step that has products, in their composed forms.
func IsBeforeAmpere(d *device.Device) bool {
	return slices.ContainsFunc(d.Info().Details, regexp.MustCompile(`^compute capability [67]\.`).MatchString)
}

// HasClusters reports whether d is a GPU whose blocks can share work in clusters.
func HasClusters(d *device.Device) bool { return (*devices.Shared)(d).Driver().Info().Cluster > 0 }

// Plain opens a device as [Open] does, but with only the kernels that every device
// must have. All other ops run on it in their composed forms.
func Plain(t testing.TB, name string) *device.Device {
	t.Helper()
	whole := (*devices.Shared)(Open(t, name)).Driver()
	return Of(t, borrowed{fakedevice.Plain{Device: whole}})
}

// Of returns a driver as a device, until the test ends.
func Of(t testing.TB, opened driver.Device) *device.Device {
	d := (*device.Device)(devices.Share(opened, nil))
	t.Cleanup(func() { assert.NoError(t, d.Close()) })
	return d
}

// CountingLinks returns a device that adds one to links for each program that it links on d.
func CountingLinks(t testing.TB, d *device.Device, links *atomic.Int64) *device.Device {
	return Of(t, linkCounter{borrowed{(*devices.Shared)(d).Driver()}, links})
}

type linkCounter struct {
	driver.Device
	links *atomic.Int64
}

func (c linkCounter) Link(steps []driver.Step) (driver.Program, error) {
	c.links.Add(1)
	return c.Device.Link(steps)
}

// Hollow opens a device that counts as a GPU and runs no kernel, to time the host's work alone.
func Hollow(t testing.TB) *device.Device {
	t.Setenv("VOLUTE_CACHE", t.TempDir())
	fake := fakedevice.New()
	fake.Queued = true
	fake.Hollow = true
	return Of(t, fake)
}

// borrowed is a device that its owner closes.
type borrowed struct{ driver.Device }

func (borrowed) Close() error { return nil }
