package conformance

import (
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/fakedevice"
)

func TestEveryCaseIsValid(t *testing.T) {
	device := fakedevice.New()
	s := New(device)
	s.Without = []ir.DType{ir.Float64, ir.BFloat16}
	s.Run(t)
	assert.Greater(t, s.Ran()["reference"], 500)
	assert.NoError(t, device.Close())
}

func verdict(t *testing.T, c Case, spec fakedevice.Spec) error {
	t.Helper()
	s := New(fakedevice.New(spec))
	candidates, err := s.Device.Candidates(c.Task)
	require.NoError(t, err)
	rounds, err := c.rounds(s.Seed)
	require.NoError(t, err)
	return s.checkCandidate(c, candidates[0], rounds)
}

func TestFaultsAreCaught(t *testing.T) {
	var firstResult []byte
	runs := 0
	faults := map[string]struct {
		tamper func(in, out []ir.Array)
		want   string
	}{
		"last element": {func(_, out []ir.Array) { out[0].SetFloat(34, out[0].Float(34)+1e-3) }, "at [4,6]"},
		"NaN":          {func(_, out []ir.Array) { out[0].SetFloat(0, math.NaN()) }, "is NaN"},
		"overrun":      {func(_, out []ir.Array) { out[0].Data[:141][140] = 0 }, "outside its results"},
		"operand":      {func(in, _ []ir.Array) { in[1].SetFloat(2, 7) }, "changed operand 1"},
		"ten bits": {func(_, out []ir.Array) {
			for i := range ir.As[uint32](out[0].Data) {
				ir.As[uint32](out[0].Data)[i] &^= 1<<13 - 1
			}
		}, "off by more than"},
		"stale": {func(_, out []ir.Array) {
			if firstResult == nil {
				firstResult = append(firstResult, out[0].Data...)
			}
			copy(out[0].Data, firstResult)
		}, "with new data"},
		"unrepeatable": {func(_, out []ir.Array) {
			runs++
			out[0].Data[0] ^= byte(runs % 2)
		}, "differs between two runs"},
	}
	c := MatMul{DType: ir.Float32, M: 5, N: 7, K: 9}.Case()
	for name, f := range faults {
		t.Run(name, func(t *testing.T) {
			assert.ErrorContains(t, verdict(t, c, fakedevice.Spec{Tamper: f.tamper}), f.want)
		})
	}
	require.NoError(t, verdict(t, c, fakedevice.Spec{Notes: driver.TF32, Tamper: faults["ten bits"].tamper}))
	require.NoError(t, verdict(t, c, fakedevice.Spec{Notes: driver.Nondeterministic, Tamper: faults["unrepeatable"].tamper}))
}

func TestTimeRunsTheNamedCandidate(t *testing.T) {
	device := fakedevice.New(fakedevice.Spec{Name: "a"}, fakedevice.Spec{Name: "b", Fail: fakedevice.FailAt(fakedevice.Run, errors.New("no"))})
	c := MatMul{DType: ir.Float32, M: 2, N: 2, K: 2}.Case()
	least, err := Time(device, c, "a")
	require.NoError(t, err)
	assert.Positive(t, least)
	_, err = Time(device, c, "b")
	require.EqualError(t, err, "no")
	_, err = Time(device, c, "c")
	require.ErrorContains(t, err, `no candidate "c"`)
	assert.NoError(t, device.Close())
}
