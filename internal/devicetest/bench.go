package devicetest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/trial"
)

// Timing is a candidate's least time for a task, or why it has none.
type Timing struct {
	Candidate string
	Notes     driver.Notes
	Time      time.Duration
	Err       error
}

func (t Timing) String() string {
	if t.Err != nil {
		return fmt.Sprintf("%s: %v", t.Candidate, t.Err)
	}
	return fmt.Sprintf("%s: %v", t.Candidate, t.Time)
}

// Time measures every candidate of a case under replay, each for about 20 ms or
// four runs. The data is that of the tuner, without the case's edits.
func Time(device driver.Device, c Case) []Timing {
	candidates, err := device.Candidates(c.Task)
	if err != nil {
		return []Timing{{Err: err}}
	}
	in := timingData(c)
	timings := make([]Timing, len(candidates))
	for i, candidate := range candidates {
		t := &timings[i]
		t.Candidate, t.Notes = candidate.Name, candidate.Notes
		t.Err = link(device, c, candidate, func(a attempt) (err error) {
			t.Time, err = a.leastTime(in)
			return err
		})
	}
	return timings
}

func timingData(c Case) []ir.Array { return trial.Data(rand.New(rand.NewPCG(1, 1)), c.Task) }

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
