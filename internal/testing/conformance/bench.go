package conformance

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/kernelbench"
	"github.com/volute-ml/volute/internal/ir"
)

// Time returns a candidate's least time under replay, over about 20 ms or four
// runs. The data is that of the tuner, without the case's edits.
func Time(device driver.Device, c Case, name string) (least time.Duration, err error) {
	candidates, err := device.Candidates(c.Task)
	if err != nil {
		return 0, err
	}
	i := slices.IndexFunc(candidates, func(c driver.Candidate) bool { return c.Name == name })
	if i < 0 {
		return 0, fmt.Errorf("%v has no candidate %q", c, name)
	}
	err = link(device, c, candidates[i], func(a attempt) (err error) {
		least, err = a.leastTime(timingData(c))
		return err
	})
	return least, err
}

func timingData(c Case) []ir.Array { return kernelbench.Data(rand.New(rand.NewPCG(1, 1)), c.Task) }

func (a attempt) warmUp(in []ir.Array) error {
	if err := a.rig.Load(in); err != nil {
		return err
	}
	_, err := a.program.Time(1)
	return err
}

func (a attempt) leastTime(in []ir.Array) (time.Duration, error) {
	if err := a.warmUp(in); err != nil {
		return 0, err
	}
	least, err := a.program.Time(1)
	if err != nil {
		return 0, err
	}
	runs, err := a.program.Burst(least, 2*time.Millisecond)
	for start, n := time.Now(), 0; err == nil && (n < 2 || time.Since(start) < 20*time.Millisecond); n++ {
		var each time.Duration
		each, err = a.program.Time(runs)
		least = min(least, each)
	}
	return least, err
}

// Bench runs a benchmark for each candidate of a case.
func Bench(b *testing.B, device driver.Device, c Case) {
	candidates, err := device.Candidates(c.Task)
	if err != nil {
		b.Fatal(err)
	}
	in := sync.OnceValue(func() []ir.Array { return timingData(c) })
	for _, candidate := range candidates {
		b.Run(c.Name+"/"+candidate.Name, func(b *testing.B) {
			err := link(device, c, candidate, func(a attempt) error {
				if err := a.warmUp(in()); err != nil {
					return err
				}
				b.ResetTimer()
				defer b.StopTimer()
				_, err := a.program.Time(b.N)
				return err
			})
			if errors.Is(err, driver.ErrDeclined) {
				b.Skip(err)
			} else if err != nil {
				b.Fatal(err)
			}
		})
	}
}

// Scratch returns the bytes that the first candidate takes for its reserve and its workspaces.
func Scratch(t testing.TB, device driver.Device, c Case) int {
	t.Helper()
	candidates, err := device.Candidates(c.Task)
	require.NoError(t, err)
	plan, err := candidates[0].Build()
	require.NoError(t, err)
	require.Len(t, plan.Kernels, len(c.Task))
	bytes := plan.Reserve
	for _, kernel := range plan.Kernels {
		bytes += kernel.Workspace()
	}
	return bytes
}
