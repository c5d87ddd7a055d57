package opencl

import (
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/opencl/internal/cl"
)

func TestMain(m *testing.M) {
	if os.Getenv("VOLUTE_CACHE") == "" {
		folder, err := os.MkdirTemp("", "volute-opencl")
		if err != nil {
			panic(err)
		}
		defer os.RemoveAll(folder)
		os.Setenv("VOLUTE_CACHE", folder)
	}
	m.Run()
}

// openAs opens the first device as if it had other limits. Without one the test is skipped,
// or under VOLUTE_REQUIRE_OPENCL=1 it fails.
func openAs(t testing.TB, change func(*cl.Device)) *Device {
	t.Helper()
	chips, err := cl.Devices()
	if errors.Is(err, ErrNoDevice) && os.Getenv("VOLUTE_REQUIRE_OPENCL") != "1" {
		t.Skip(err)
	}
	require.NoError(t, err)
	chip := chips[0]
	change(&chip)
	d, err := open(0, chip)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, d.Close()) })
	return d
}

func openFirst(t testing.TB) *Device {
	t.Helper()
	return openAs(t, func(*cl.Device) {})
}
