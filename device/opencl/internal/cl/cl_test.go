package cl

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/driver"
)

func TestAMissingLoaderIsNamed(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the other systems have theirs at a fixed place")
	}
	_, err := loadFrom([]string{t.TempDir()})
	require.ErrorIs(t, err, ErrNoDevice)
	require.ErrorContains(t, err, "libOpenCL.so.1")
	require.ErrorContains(t, err, "ocl-icd-libopencl1")
	require.ErrorContains(t, err, PathVariable)
}

// The tuner passes over a candidate that is out of memory or declines, and stops at any other error.
func TestAStatusNamesItsCause(t *testing.T) {
	for s, kind := range map[status]error{
		allocationFailure: driver.ErrOutOfMemory,
		outOfHostMemory:   driver.ErrOutOfMemory,
		groupTooLarge:     driver.ErrDeclined,
	} {
		require.ErrorIs(t, s.check("starting"), kind)
	}
	require.EqualError(t, allocationFailure.check("allocating"),
		driver.ErrOutOfMemory.Error()+": allocating: OpenCL error -4: the device's memory is full")
	assert.EqualError(t, status(-9999).check("starting"), "starting: OpenCL error -9999")
}
