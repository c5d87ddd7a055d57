package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"

	"github.com/spf13/cobra"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/device/cuda"
	"github.com/volute-ml/volute/device/opencl"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
)

func newDoctor() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Say which devices and libraries are found, and try each device",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return doctor(cmd.Context(), cmd.OutOrStdout()) },
	}
}

func doctor(ctx context.Context, w io.Writer) error {
	fmt.Fprintf(w, "%s on %s/%s\n", runtime.Version(), runtime.GOOS, runtime.GOARCH)
	failed := examine(ctx, w, "cpu")
	failed = errors.Join(failed, examineAll(ctx, w, "cuda", cuda.Count))
	failed = errors.Join(failed, examineAll(ctx, w, "opencl", opencl.Count))
	dev, err := device.Open("auto")
	if err != nil {
		return err
	}
	fmt.Fprintf(w, "\nauto chooses %v\n", dev)
	return errors.Join(failed, dev.Close())
}

// examineAll examines each device of a kind.
func examineAll(ctx context.Context, w io.Writer, kind string, count func() (int, error)) (failed error) {
	devices, err := count()
	if err != nil {
		fmt.Fprintf(w, "\n%s: not usable\n  %v\n", kind, err)
	}
	for i := range devices {
		failed = errors.Join(failed, examine(ctx, w, fmt.Sprint(kind, ":", i)))
	}
	return failed
}

// examine describes a device. One that cannot be opened is a finding; one that
// opens and then fails is an error.
func examine(ctx context.Context, w io.Writer, name string) error {
	dev, err := device.Open(name)
	if err != nil {
		fmt.Fprintf(w, "\n%s: not usable\n  %v\n", name, err)
		return nil
	}
	defer dev.Close()
	fmt.Fprintf(w, "\n%s: %s\n", name, dev.Info().Model)
	for _, detail := range dev.Info().Details {
		fmt.Fprintln(w, " ", detail)
	}
	if err := selfTest(ctx, dev); err != nil {
		return fmt.Errorf("%s fails its self-test: %w", name, err)
	}
	fmt.Fprintln(w, "  self-test passed")
	return nil
}

// selfTest runs a convolution, a product and a generated loop, which between them
// need each of a GPU's libraries.
func selfTest(ctx context.Context, dev *device.Device) error {
	f, err := graph.Compile(dev, func(x *gorgonia.Node) *gorgonia.Node {
		sums := ops.Reshape(conv.Apply(ops.Reshape(x, 1, 1, 5), ops.Full(x, 1, 1, 1, 2), nil, conv.Config{}), 2, 2)
		return ops.Square(ops.MatMul(sums, sums))
	}, graph.Config{})
	if err != nil {
		return err
	}
	defer f.Close()
	out, err := f.Call(ctx, tensor.New(tensor.WithBacking([]float32{0, 1, 1, 2, 2})))
	if err != nil {
		return err
	}
	got, err := graph.Values[float32](out[0])
	if err != nil {
		return err
	}
	if want := []float32{7 * 7, 10 * 10, 15 * 15, 22 * 22}; !slices.Equal(got, want) {
		return fmt.Errorf("computed %v, want %v", got, want)
	}
	return nil
}
