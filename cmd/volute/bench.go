package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/volute-ml/volute/bench"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
)

type benchFlags struct {
	target
	inputFiles
	json, profile bool
	trace         string
}

func newBench() *cobra.Command {
	var f benchFlags
	cmd := &cobra.Command{
		Use:   "bench [WORKLOAD]… | MODEL.onnx",
		Short: "Time the built-in workloads, or an ONNX model",
		RunE:  f.run,
	}
	f.addFlags(cmd)
	f.addInputFlag(cmd)
	cmd.Flags().BoolVar(&f.json, "json", false, "print one JSON object a line instead of a table")
	cmd.Flags().BoolVar(&f.profile, "profile", false, "also print each kernel's time, on standard error")
	cmd.Flags().StringVar(&f.trace, "trace", "", "write the last profile to this `file`, as a Chrome trace")
	return cmd
}

// workloads returns those named, or all.
func workloads(names []string) (found []bench.Workload, err error) {
	if len(names) == 0 {
		return bench.Workloads, nil
	}
	for _, name := range names {
		w, err := bench.Find(name)
		if err != nil {
			return nil, err
		}
		found = append(found, w)
	}
	return found, nil
}

func (f *benchFlags) run(cmd *cobra.Command, names []string) error {
	if f.namesModel(names) {
		return f.model(cmd, names)
	}
	chosen, err := workloads(names)
	if err != nil {
		return err
	}
	for i, w := range chosen {
		// Each gets the device afresh, so that the peak memory is its own.
		dev, err := f.open(cmd)
		if err != nil {
			return err
		}
		if len(names) == 0 && w.CPUOnly() && dev.Info().Name != "cpu" {
			if err := dev.Close(); err != nil {
				return err
			}
			continue
		}
		r, err := f.workload(cmd, dev, w)
		if err = errors.Join(err, dev.Close()); err != nil {
			return fmt.Errorf("%s: %w", w.Name, err)
		}
		if err := f.print(cmd.OutOrStdout(), r, i == 0); err != nil {
			return err
		}
	}
	return nil
}

func (f *benchFlags) workload(cmd *cobra.Command, dev *device.Device, w bench.Workload) (r result, err error) {
	began := time.Now()
	session, err := w.Start(cmd.Context(), dev, f.config)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, session.Close()) }()
	if r, err = f.measure(cmd.Context(), dev, w.Name, session, began); err != nil {
		return r, err
	}
	err = f.showProfile(cmd, session.Profile, &r)
	return r, err
}

// result is one row of the output.
type result struct {
	Name      string           `json:"name"`
	Device    string           `json:"device"`
	Precision device.Precision `json:"precision"`
	MedianMS  float64          `json:"median_ms"`
	// FirstMS is the time to the end of the first step: building, tuning and compiling.
	FirstMS float64 `json:"first_ms"`
	// PeakMiB is the most memory that the device has held, tuning included, and
	// SteadyMiB what it holds while the steps run.
	PeakMiB   float64 `json:"peak_mib"`
	SteadyMiB float64 `json:"steady_mib"`
	// GFLOP and GB total the arithmetic and the tensors of a step's kernels, if a profile was taken.
	GFLOP float64 `json:"gflop,omitempty"`
	GB    float64 `json:"gb,omitempty"`
}

// gpuBurst is how many steps are queued between two waits.
const gpuBurst = 10

func (f *benchFlags) measure(ctx context.Context, dev *device.Device, name string, runner bench.Runner, began time.Time) (result, error) {
	if err := errors.Join(runner.Start(), runner.Wait()); err != nil {
		return result{}, err
	}
	first, burst := time.Since(began), 1
	if dev.Info().Name != "cpu" {
		burst = gpuBurst
	}
	median, err := bench.Median(ctx, runner, burst)
	ms := func(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
	stats := dev.Stats()
	const mebibyte = 1 << 20
	return result{
		Name:      name,
		Device:    dev.Info().Name,
		Precision: f.config.Precision,
		MedianMS:  ms(median),
		FirstMS:   ms(first),
		PeakMiB:   float64(stats.PeakBytes) / mebibyte,
		SteadyMiB: float64(stats.LiveBytes) / mebibyte,
	}, err
}

func (f *benchFlags) print(w io.Writer, r result, first bool) error {
	if f.json {
		return json.NewEncoder(w).Encode(r)
	}
	if first {
		fmt.Fprintf(w, "%-22s %-7s %-9s %11s %10s %11s\n", "name", "device", "precision", "median ms", "first ms", "memory MiB")
	}
	_, err := fmt.Fprintf(w, "%-22s %-7s %-9v %11.3f %10.0f %11.1f\n", r.Name, r.Device, r.Precision, r.MedianMS, r.FirstMS, r.SteadyMiB)
	return err
}

// showProfile takes one if it is asked for, and adds its totals to a result.
func (f *benchFlags) showProfile(cmd *cobra.Command, take func(context.Context) (graph.Profile, error), r *result) error {
	if !f.profile && f.trace == "" {
		return nil
	}
	profile, err := take(cmd.Context())
	if err != nil {
		return err
	}
	for _, t := range profile {
		r.GFLOP += t.Flops / 1e9
		r.GB += t.Bytes / 1e9
	}
	if f.profile {
		cmd.PrintErr(profile)
	}
	if f.trace == "" {
		return nil
	}
	var trace bytes.Buffer
	if err := profile.WriteTrace(&trace); err != nil {
		return err
	}
	return os.WriteFile(f.trace, trace.Bytes(), 0o666)
}
