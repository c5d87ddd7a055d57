package modeltest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/internal/compiler/pass"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/devices"
	"github.com/volute-ml/volute/internal/runtime/engine"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// Run compiles outputs for a device, untuned, and runs them once.
func Run(t testing.TB, d *device.Device, precision device.Precision, outputs []*ir.Value, inputs []ir.Array) ([]ir.Array, error) {
	e, err := engine.New(d, engine.Config{Precision: precision, Tuning: autotune.Config{Mode: autotune.Off}})
	require.NoError(t, err)
	defer func() { assert.NoError(t, e.Close()) }()
	p, err := e.Program(nil, func() ir.Graph { return ir.Graph{Outputs: outputs} })
	if err != nil {
		return nil, err
	}
	defer p.Release()
	return p.Run(t.Context(), inputs)
}

// Suite returns a conformance suite that compiles the cases which a device has no kernel for.
func Suite(t testing.TB, d *device.Device) *conformance.Suite {
	s := conformance.New((*devices.Shared)(d).Driver())
	s.Compiled = func(outputs []*ir.Value, inputs []ir.Array) ([]ir.Array, error) {
		// Composed beforehand, or the engine would refuse the indices that stray on purpose.
		composed := pass.Optimize(outputs, pass.Options{Supports: s.Device.Supports})
		return Run(t, d, device.F32, composed, inputs)
	}
	return s
}
