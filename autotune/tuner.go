// Package autotune chooses among a device's kernels by measuring them.
package autotune

import (
	"errors"
	"fmt"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// Config steers the choice of kernels. The zero value tunes.
type Config struct {
	// Deterministic rules out kernels that round differently from run to run.
	Deterministic bool
}

// Tuner picks kernels on one device. It is safe for concurrent use.
type Tuner struct {
	device driver.Device
	config Config
}

// New returns a tuner for a device.
func New(device driver.Device, config Config) *Tuner { return &Tuner{device, config} }

// Request is a task to pick a kernel for.
type Request struct {
	Task driver.Task
	Site string // where the user's code asked for it
	TF32 bool   // whether float32 products may use TF32
}

// Choice is the outcome of a request.
type Choice struct {
	Op, Site string
	Winner   string
}

// Pick returns a plan for each of a graph's requests, and how it was chosen.
// The caller closes the plans.
func (t *Tuner) Pick(requests []Request) ([]driver.Plan, []Choice, error) {
	plans, choices := make([]driver.Plan, len(requests)), make([]Choice, len(requests))
	for i, r := range requests {
		choices[i] = Choice{Op: ir.Describe(r.Task[0].Op, r.Task[0].In), Site: r.Site}
		var err error
		if plans[i], choices[i].Winner, err = t.first(r); err != nil {
			for _, p := range plans[:i] {
				p.Close()
			}
			return nil, nil, fmt.Errorf("%s: %s: %w", r.Site, choices[i].Op, err)
		}
	}
	return plans, choices, nil
}

func (t *Tuner) first(r Request) (driver.Plan, string, error) {
	candidates, err := t.device.Candidates(r.Task)
	if err != nil {
		return driver.Plan{}, "", err
	}
	forbidden := driver.DownConverts
	if !r.TF32 {
		forbidden |= driver.TF32
	}
	if t.config.Deterministic {
		forbidden |= driver.Nondeterministic
	}
	for _, c := range candidates {
		if c.Notes&forbidden != 0 {
			continue
		}
		if plan, err := c.Build(); !errors.Is(err, driver.ErrDeclined) {
			return plan, c.Name, err
		}
	}
	return driver.Plan{}, "", fmt.Errorf("%s has no kernel for it", t.device.Info().Name)
}
