package train

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/volute-ml/volute/graph"
)

// Config describes how to train. The zero value is Adam in float32.
type Config struct {
	graph.Config
	Optimizer Optimizer
	Schedule  Schedule
	// Groups have an optimizer or a schedule of their own, or start later.
	Groups []Group
	// Average, unless 0, keeps a moving average of the weights and the running statistics,
	// of which this much stays at each update, such as 0.999. Until there have been
	// 1/(1-Average) updates it is their plain mean. See [Trainer.UseAverage].
	Average float64
	// ClipNorm, unless 0, scales the gradients down so that their joint norm is at
	// most this.
	ClipNorm float64
	// Accumulate is how many batches make one update. They are weighed by
	// ops.Terms, so the update is that of one large batch. The loss must be a mean.
	Accumulate int

	// Steps, unless 0, is the step after which Fit stops. A step is one batch.
	Steps int
	// Progress, unless nil, is where Fit shows the loss, the rate and the time
	// left: as a bar on a terminal, and as plain lines anywhere else.
	Progress io.Writer
	// Monitors are given Fit's reports, and whatever [Trainer.Record] is.
	Monitors []Monitor
	// ReportEvery is the number of steps between Fit's reports, for which it waits
	// for the device. By default it reports at each hundredth of Steps, at least ten
	// steps apart and on a GPU 25 ms, and whenever a second has passed.
	ReportEvery int
	// InspectEvery, unless 0, is the number of steps between the times that the monitors
	// are given the gradient norm, the mean and the histograms of each trained parameter
	// and each watched value. See [Trainer.Inspect].
	InspectEvery int
	Checkpoints  Checkpoints
	// State, unless nil, points to the caller's own state, which checkpoints hold as JSON.
	// Resuming sets it.
	State any
}

func (c Config) check() error {
	if err := cmp.Or(checkRate(c.Optimizer), checkState(c.State)); err != nil {
		return err
	}
	if !(c.Average >= 0 && c.Average <= 1) {
		return fmt.Errorf("the Average is %v, want a number from 0 to 1", c.Average)
	}
	for name, x := range map[string]float64{
		"ClipNorm":             c.ClipNorm,
		"Accumulate":           float64(c.Accumulate),
		"Steps":                float64(c.Steps),
		"ReportEvery":          float64(c.ReportEvery),
		"InspectEvery":         float64(c.InspectEvery),
		"Checkpoints.Every":    float64(c.Checkpoints.Every),
		"Checkpoints.Keep":     float64(c.Checkpoints.Keep),
		"Checkpoints.Interval": c.Checkpoints.Interval.Seconds(),
	} {
		if !(x >= 0) {
			return fmt.Errorf("%s is %v, want at least 0", name, x)
		}
	}
	if 0 < c.Steps && c.Steps < c.Accumulate {
		return fmt.Errorf("%d Steps would make no update, since Accumulate is %d", c.Steps, c.Accumulate)
	}
	if c.Checkpoints.Dir == "" && c.Checkpoints != (Checkpoints{}) {
		return errors.New("there are settings for Checkpoints, but no Dir")
	}
	return nil
}
