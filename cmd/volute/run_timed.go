package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/onnx"
)

// This file holds what bench and tune do with an ONNX model.

// loadWithZeros is loadModel, making up the inputs that are not given.
func (f *inputFiles) loadWithZeros(cmd *cobra.Command, args []string) (*onnx.Model, onnx.Tensors, error) {
	model, inputs, err := f.loadModel(args)
	if err != nil {
		return nil, nil, err
	}
	for _, v := range model.Inputs() {
		if inputs[v.Name] != nil {
			continue
		}
		if inputs[v.Name], err = v.Zeros(); err != nil {
			return nil, nil, fmt.Errorf("%w; give it with --input", err)
		}
		cmd.PrintErrf("no --input for %q: using zeros of shape %d\n", v.Name, []int(inputs[v.Name].Shape()))
	}
	return model, inputs, nil
}

// wholeCall is a [bench.Runner] whose step is done when it returns, with its
// outputs on the host.
type wholeCall func() error

func (call wholeCall) Start() error { return call() }
func (wholeCall) Wait() error       { return nil }

func (f *benchFlags) model(cmd *cobra.Command, args []string) (err error) {
	began := time.Now()
	model, inputs, err := f.loadWithZeros(cmd, args)
	if err != nil {
		return err
	}
	dev, err := f.open(cmd)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dev.Close()) }()
	return withSession(dev, model, f.config, func(session *onnx.Session) error {
		r, err := f.measure(cmd.Context(), dev, args[0], wholeCall(func() error {
			_, err := session.Run(cmd.Context(), inputs)
			return err
		}), began)
		if err != nil {
			return err
		}
		profile := func(ctx context.Context) (graph.Profile, error) { return session.Profile(ctx, inputs) }
		err = f.showProfile(cmd, profile, &r)
		return errors.Join(err, f.print(cmd.OutOrStdout(), r, true))
	})
}

func (f *tuneFlags) model(cmd *cobra.Command, dev *device.Device, args []string) error {
	model, inputs, err := f.loadWithZeros(cmd, args)
	if err != nil {
		return err
	}
	return withSession(dev, model, f.config, func(session *onnx.Session) error {
		reports, err := session.Reports(cmd.Context(), inputs)
		for _, report := range reports {
			fmt.Fprintf(cmd.OutOrStdout(), "== %s\n%v\n", args[0], report)
		}
		return err
	})
}
