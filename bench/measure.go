package bench

import (
	"context"
	"slices"
	"time"
)

// Runner is something to time, such as a [Session].
type Runner interface {
	// Start begins one step, and Wait waits for all that have begun.
	Start() error
	Wait() error
}

// Sampling goes on for at least this many bursts and this long, after a shorter
// spell to warm up.
const (
	minSamples  = 7
	minDuration = 300 * time.Millisecond
	warmSamples = 2
)

// Median returns the median wall-clock time of a step. Steps run in bursts, with
// a wait around each burst. A device with a queue needs bursts of several.
func Median(ctx context.Context, r Runner, burst int) (time.Duration, error) {
	if _, err := sample(ctx, r, burst, warmSamples, minDuration/3); err != nil {
		return 0, err
	}
	samples, err := sample(ctx, r, burst, minSamples, minDuration)
	if err != nil {
		return 0, err
	}
	slices.Sort(samples)
	return samples[len(samples)/2], nil
}

func sample(ctx context.Context, r Runner, burst, count int, duration time.Duration) (samples []time.Duration, err error) {
	steps := burst
	if session, ok := r.(*Session); ok && session.repeats > 0 { // its runs are bursts already
		burst = 1
		steps = session.repeats
	}
	for began := time.Now(); len(samples) < count || time.Since(began) < duration; {
		if err := context.Cause(ctx); err != nil {
			return nil, err
		}
		start := time.Now()
		for range burst {
			if err := r.Start(); err != nil {
				return nil, err
			}
		}
		if err := r.Wait(); err != nil {
			return nil, err
		}
		samples = append(samples, time.Since(start)/time.Duration(steps))
	}
	return samples, nil
}
