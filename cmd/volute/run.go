package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/files/printable"
	"github.com/volute-ml/volute/onnx"
)

type runFlags struct {
	target
	inputFiles
	format, out string
}

func newRun() *cobra.Command {
	var f runFlags
	f.config.Tuning.Mode = autotune.CacheOnly // one run does not repay the tuning
	cmd := &cobra.Command{
		Use:   "run --out DIR [--input NAME=FILE]… MODEL.onnx",
		Short: "Run an ONNX model once",
		Long:  "Run writes the model's outputs to DIR as output_0.npy and so on, in the model's order, and lists them.",
		Args:  cobra.ExactArgs(1),
		RunE:  f.run,
	}
	f.addFlags(cmd)
	f.addInputFlag(cmd)
	cmd.Flags().StringVar(&f.format, "format", "npy", "the outputs' format: npy or pb")
	cmd.Flags().Uint64Var(&f.config.Seed, "seed", 0, "decides the numbers of a model that draws at random")
	cmd.Flags().StringVar(&f.out, "out", "", "the `folder` for the outputs")
	return cmd
}

func (f *runFlags) run(cmd *cobra.Command, args []string) (err error) {
	if f.format != "npy" && f.format != "pb" {
		return fmt.Errorf("unknown format %q: want npy or pb", f.format)
	}
	if f.out == "" {
		return errors.New("--out must name a folder for the outputs")
	}
	model, inputs, err := f.loadModel(args)
	if err != nil {
		return err
	}
	dev, err := device.Open(f.device)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dev.Close()) }()
	return withSession(dev, model, f.config, func(session *onnx.Session) error {
		outputs, err := session.Run(cmd.Context(), inputs)
		if err != nil {
			return err
		}
		cmd.PrintErrln("device:", dev) // only now, so that a failure is one message
		return f.write(cmd.OutOrStdout(), model.Outputs(), outputs)
	})
}

func (f *runFlags) write(list io.Writer, order []onnx.Value, outputs onnx.Tensors) error {
	if err := os.MkdirAll(f.out, 0o777); err != nil {
		return err
	}
	for i, v := range order {
		t, path := outputs[v.Name], filepath.Join(f.out, fmt.Sprintf("output_%d.%s", i, f.format))
		if err := onnx.WriteTensor(path, v.Name, t); err != nil {
			return err
		}
		actual := onnx.Value{Dtype: t.Dtype(), Shape: append([]int{}, t.Shape()...)}
		if _, err := fmt.Fprintf(list, "%s\t%s\t%s\n", path, printable.Text(v.Name), actual.Type()); err != nil {
			return err
		}
	}
	return nil
}

func withSession(dev *device.Device, model *onnx.Model, config graph.Config, use func(*onnx.Session) error) error {
	session, err := model.Open(dev, config)
	if err != nil {
		return err
	}
	return errors.Join(use(session), session.Close())
}

// inputFiles is the flags that cut a model and give it its inputs.
type inputFiles struct {
	cutFlags
	pairs []string
}

func (f *inputFiles) addInputFlag(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.pairs, "input", nil, "an ONNX model's input, as `NAME=FILE` with an .npy or TensorProto .pb file")
	f.addCutFlags(cmd)
}

// namesModel tells a model's path from the names of workloads.
func (f *inputFiles) namesModel(args []string) bool {
	isPath := func(arg string) bool { return strings.ContainsAny(arg, `./\`) }
	return len(f.pairs)+len(f.from)+len(f.until)+len(f.with) > 0 || slices.ContainsFunc(args, isPath)
}

func (f *inputFiles) loadModel(args []string) (*onnx.Model, onnx.Tensors, error) {
	if len(args) != 1 {
		return nil, nil, fmt.Errorf("want one model and no workload, not %q", args)
	}
	cuts, err := f.cuts()
	if err != nil {
		return nil, nil, err
	}
	model, err := onnx.Load(args[0], cuts...)
	if err != nil {
		return nil, nil, err
	}
	inputs := onnx.Tensors{}
	for _, pair := range f.pairs {
		name, path, ok := strings.Cut(pair, "=")
		for _, v := range model.Inputs() { // whose names may hold "=" themselves
			if rest, found := strings.CutPrefix(pair, v.Name+"="); found && len(v.Name) > len(name) {
				name, path = v.Name, rest
			}
		}
		if _, twice := inputs[name]; !ok || twice {
			return nil, nil, fmt.Errorf("--input %q: want NAME=FILE, once for each input", pair)
		}
		if inputs[name], err = onnx.ReadTensor(path); err != nil {
			return nil, nil, fmt.Errorf("input %q: %w", name, err)
		}
	}
	return model, inputs, nil
}
