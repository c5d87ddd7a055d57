package opencl_test

import (
	"testing"

	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
)

// TestConformance checks every candidate, and the composed form of each op that has none.
func TestConformance(t *testing.T) {
	if testdevice.GPU() != "opencl" {
		t.Skip("VOLUTE_TEST_DEVICE is not opencl")
	}
	modeltest.Suite(t, testdevice.Open(t, "opencl")).Run(t)
}
