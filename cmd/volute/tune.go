package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/bench"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
)

type tuneFlags struct {
	target
	inputFiles
	exportTo, importFrom string
}

func newTune() *cobra.Command {
	var f tuneFlags
	cmd := &cobra.Command{
		Use:   "tune [WORKLOAD]… | MODEL.onnx",
		Short: "Fill the tuning cache and show each kernel's candidates",
		Long: "Tune compiles the workloads, all by default, and shows each kernel's candidates, times, refusals and\n" +
			"winner, and the memory plan. With --export or --import it tunes only the workloads named.",
		RunE: f.run,
	}
	f.addFlags(cmd)
	f.addInputFlag(cmd)
	cmd.Flags().StringVar(&f.exportTo, "export", "", "write the whole cache to this `file`, to ship with a program")
	cmd.Flags().StringVar(&f.importFrom, "import", "", "first add the choices in this `file` to the cache")
	return cmd
}

func (f *tuneFlags) run(cmd *cobra.Command, names []string) (err error) {
	var chosen []bench.Workload
	if !f.namesModel(names) && (len(names) > 0 || f.exportTo+f.importFrom == "") {
		if chosen, err = workloads(names); err != nil {
			return err
		}
	}
	dev, err := f.open(cmd)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dev.Close()) }()

	tuner := graph.Tuner(dev, f.config.Tuning)
	if err := f.load(cmd, tuner); err != nil {
		return err
	}
	if f.namesModel(names) {
		if err := f.model(cmd, dev, names); err != nil {
			return err
		}
	}
	for _, w := range chosen {
		if err := f.workload(cmd, dev, w); err != nil {
			return fmt.Errorf("%s: %w", w.Name, err)
		}
	}
	return f.save(tuner)
}

func (f *tuneFlags) workload(cmd *cobra.Command, dev *device.Device, w bench.Workload) error {
	session, err := w.Start(cmd.Context(), dev, f.config)
	if err != nil {
		return err
	}
	report, err := session.Report()
	if err == nil {
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "== %s\n%v\n", w.Name, report)
	}
	return errors.Join(err, session.Close())
}

func (f *tuneFlags) load(cmd *cobra.Command, tuner autotune.Tuner) error {
	if f.importFrom == "" {
		return nil
	}
	exported, err := os.ReadFile(f.importFrom)
	if err != nil {
		return err
	}
	count, err := tuner.Import(exported)
	if err != nil {
		return fmt.Errorf("%s: %w", f.importFrom, err)
	}
	cmd.PrintErrf("imported %d choices\n", count)
	return nil
}

func (f *tuneFlags) save(tuner autotune.Tuner) error {
	if f.exportTo == "" {
		return nil
	}
	var exported bytes.Buffer
	if err := tuner.Export(&exported); err != nil {
		return err
	}
	return os.WriteFile(f.exportTo, exported.Bytes(), 0o666)
}
