package variables_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/variables"
	"github.com/volute-ml/volute/internal/testing/fakedevice"
)

func pair(a, b float64) ir.Array { return ir.ArrayOf(ir.TypeOf(ir.Float32, 2), a, b) }

func mirror(t *testing.T, v *variables.Variable, device driver.Device) *variables.Mirror {
	t.Helper()
	m, err := v.Mirror(device)
	require.NoError(t, err)
	return m
}

// read and write do what a program does to a mirror.
func read(t *testing.T, m *variables.Mirror) []float64 {
	claim := variables.NewClaim([]*variables.Variable{m.Variable}, nil)
	defer claim.Drop(claim.Hold())
	a := pair(0, 0)
	if err := errors.Join(m.Refresh(), m.Buffer.Read(0, a.Data)); err != nil {
		t.Error(err) // not Fatal: other goroutines call this too
	}
	return a.Floats()
}

func write(t *testing.T, m *variables.Mirror, a ir.Array) {
	claim := variables.NewClaim(nil, []*variables.Variable{m.Variable})
	defer claim.Drop(claim.Hold())
	assert.NoError(t, errors.Join(m.Buffer.Write(0, a.Data), m.Wrote()))
}

func loaded(t *testing.T, v *variables.Variable) []float64 {
	t.Helper()
	a, err := v.Load()
	require.NoError(t, err)
	return a.Floats()
}

func TestTheLastWriteIsSeenEverywhere(t *testing.T) {
	first, second := fakedevice.New(), fakedevice.New()
	v := variables.New(pair(1, 2))
	here, there := mirror(t, v, first), mirror(t, v, second)
	before, err := v.Load()
	require.NoError(t, err)
	assert.Equal(t, []float64{1, 2}, read(t, there))

	write(t, here, pair(3, 4))
	assert.Equal(t, []float64{3, 4}, read(t, there))
	assert.Equal(t, []float64{1, 2}, before.Floats(), "an earlier load must not change")

	require.NoError(t, v.Store(pair(5, 6)))
	assert.Equal(t, []float64{5, 6}, read(t, here))

	write(t, there, pair(7, 8))
	require.NoError(t, errors.Join(here.Release(), there.Release(), first.Close(), second.Close()))
	assert.Equal(t, []float64{7, 8}, loaded(t, v), "the value outlives its device")
}

func TestLentMemoryIsCopiedBothWays(t *testing.T) {
	v := variables.Zeros(pair(0, 0).Type)
	m := mirror(t, v, fakedevice.New())
	assert.Equal(t, []float64{0, 0}, read(t, m))
	lent, err := v.Lend()
	require.NoError(t, err)
	lent.SetFloat(1, 9)
	assert.Equal(t, []float64{0, 9}, read(t, m))
	write(t, m, pair(1, 2))
	assert.Equal(t, []float64{1, 2}, lent.Floats())
}

func TestStoreRefusesAnotherType(t *testing.T) {
	v := variables.New(pair(1, 2))
	require.ErrorContains(t, v.Store(ir.NewArray(ir.TypeOf(ir.Float32, 3))), "have float32[3], want float32[2]")
	assert.Equal(t, []float64{1, 2}, loaded(t, v))
}

func TestCrossedClaimsTakeTurns(t *testing.T) {
	a, b := []*variables.Variable{variables.New(pair(0, 0))}, []*variables.Variable{variables.New(pair(0, 0))}
	turns := 0
	var running sync.WaitGroup
	for _, claim := range []variables.Claim{variables.NewClaim(a, b), variables.NewClaim(b, a)} {
		running.Go(func() {
			for range 5000 {
				exclusive := claim.Hold()
				turns++
				claim.Drop(exclusive)
			}
		})
	}
	running.Wait()
	assert.Equal(t, 10000, turns)
}
