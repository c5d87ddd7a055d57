// Command lstm trains a two-layer LSTM to predict the next byte of a text, writes
// a sample in the text's manner, and prints its loss on text that was held back.
//
// Without -data it learns Go, from the Go installation's own source files.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/train"
)

type options struct {
	data, device string
	steps        int
	int8         bool
	export       string
	config       graph.Config
}

func main() {
	var o options
	flag.StringVar(&o.data, "data", "", "a text `file`, gzipped or not (default: Go's own source)")
	flag.IntVar(&o.steps, "steps", 200, "how many batches to train on")
	flag.StringVar(&o.device, "device", "auto", "auto, cpu, cuda or cuda:N")
	flag.TextVar(&o.config.Precision, "precision", device.F32, "f32, tf32, f16 or bf16")
	flag.Uint64Var(&o.config.Seed, "seed", 1, "decides the first weights, the order of the data and the sample")
	flag.BoolVar(&o.int8, "int8", false, "also print the loss with the LSTM quantized to int8, on the CPU")
	flag.StringVar(&o.export, "export", "", "write the trained model to this ONNX `file`")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends the program at once
	if err := run(ctx, o, os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "lstm:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options, stdout, stderr io.Writer) error {
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q; name the text with -data", flag.Arg(0))
	}
	if o.steps < 1 {
		return fmt.Errorf("-steps is %d, want at least 1", o.steps)
	}
	text, err := readCorpus(ctx, o.data)
	if err != nil {
		return err
	}
	dev, err := device.Open(o.device)
	if err != nil {
		return err
	}
	defer dev.Close()
	fmt.Fprintln(stderr, "device:", dev)

	m := newModel(o.config.Seed)
	if err := m.expect(text.training); err != nil {
		return err
	}
	if err := fit(ctx, dev, m, text.training, o, stderr); err != nil {
		return err
	}
	if err := m.export(o.export); err != nil {
		return err
	}
	loss, err := validate(ctx, dev, m, text.heldBack, o.config)
	if err != nil {
		return err
	}
	sample, err := m.sample(ctx, dev, o.config.Seed, 400)
	if err != nil {
		return err
	}
	losses := fmt.Sprintf("val_loss=%.4f", loss)
	if o.int8 {
		quantized, err := validateInt8(ctx, m, text.training, text.heldBack)
		if err != nil {
			return err
		}
		losses += fmt.Sprintf(" int8_loss=%.4f", quantized)
	}
	_, err = fmt.Fprintf(stdout, "%s\n\n%s\n", printable(sample), losses)
	return err
}

func fit(ctx context.Context, dev *device.Device, m *model, text passages, o options, progress io.Writer) error {
	trainer, err := train.New(dev, m.Parameters(), m.loss, train.Config{
		Config:    o.config,
		Optimizer: train.Adam{Rate: 8e-3},
		Schedule:  train.WarmUp(10, train.Cosine(o.steps, 0.1)),
		ClipNorm:  1,
		Steps:     o.steps,
		Progress:  progress,
	})
	if err != nil {
		return err
	}
	defer trainer.Close()

	batches := data.Loader{
		Examples: len(text), BatchSize: batchSize, Collate: text.collate,
		Epochs: data.Forever, Shuffle: true, Seed: o.config.Seed, Prefetch: 2,
	}
	for _, err := range trainer.FitFrom(ctx, batches.From) {
		if err != nil {
			return err
		}
	}
	return nil
}

// validate returns the loss in nats per byte.
func validate(ctx context.Context, dev *device.Device, m *model, text passages, config graph.Config) (float64, error) {
	evaluator, err := train.NewEvaluator(dev, m.loss, config)
	if err != nil {
		return 0, err
	}
	defer evaluator.Close()
	means, err := evaluator.Run(ctx, data.Loader{Examples: len(text), BatchSize: batchSize, Collate: text.collate}.All())
	if err != nil {
		return 0, err
	}
	return means[0], nil
}
