package modeltest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/compiler/kernelbench"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/testdevice"
)

// TrainsWithoutKernels requires training to change each parameter as it does on the
// CPU when every heavy op runs in its composed form. Start makes the same model each
// time, and returns its parameters and a function that trains it on a device.
func TrainsWithoutKernels(t *testing.T, start func() ([]*graph.Parameter, func(*device.Device))) {
	changes := func(t *testing.T, d *device.Device) []ir.Array {
		parameters, train := start()
		var before [][]float64
		for _, a := range Values(t, parameters...) {
			before = append(before, a.Floats())
		}
		train(d)
		var changes []ir.Array
		for k, after := range Values(t, parameters...) {
			change := ir.NewArray(after.Type)
			for i, old := range before[k] {
				change.SetFloat(i, after.Float(i)-old)
			}
			changes = append(changes, change)
		}
		return changes
	}
	want := changes(t, testdevice.Open(t, "cpu"))
	// With no floor, the errors are measured against the changes alone.
	tolerance := kernelbench.Tolerance{Relative: 1e-3, Summed: true, Overall: true}
	for _, name := range []string{"cpu", "cuda"} {
		t.Run(name, func(t *testing.T) {
			for i, got := range changes(t, testdevice.Plain(t, name)) {
				require.NotEqual(t, ir.NewArray(got.Type), got, "parameter %d has not changed", i)
				require.NoError(t, tolerance.Compare(got, want[i]), "parameter %d", i)
			}
		})
	}
}
