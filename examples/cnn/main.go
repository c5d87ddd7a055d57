// Command cnn trains a small convolutional network to tell ten kinds of clothing
// apart, and prints its accuracy on images that it has not seen.
//
// Without -data it downloads Fashion-MNIST to the user's cache.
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

const batchSize = 128

type options struct {
	data, mirror, device string
	epochs               int
	export               string
	config               graph.Config
}

func main() {
	var o options
	flag.StringVar(&o.data, "data", "", "a `folder` with MNIST's four IDX files, gzipped or not (default: download Fashion-MNIST)")
	flag.StringVar(&o.mirror, "mirror", fashionURL, "the `URL` to download from")
	flag.IntVar(&o.epochs, "epochs", 2, "how many times to train on each image")
	flag.StringVar(&o.device, "device", "auto", "auto, cpu, cuda or cuda:N")
	flag.TextVar(&o.config.Precision, "precision", device.F32, "f32, tf32, f16 or bf16")
	flag.Uint64Var(&o.config.Seed, "seed", 1, "decides the first weights and the order of the data")
	flag.StringVar(&o.export, "export", "", "write the trained model to this ONNX `file`")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends the program at once
	if err := run(ctx, o, os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "cnn:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options, stdout, stderr io.Writer) error {
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q; name the folder with -data", flag.Arg(0))
	}
	if o.epochs < 1 {
		return fmt.Errorf("-epochs is %d, want at least 1", o.epochs)
	}
	dev, err := device.Open(o.device)
	if err != nil {
		return err
	}
	defer dev.Close()
	training, test, err := readImages(ctx, o, stderr)
	if err != nil {
		return err
	}
	fmt.Fprintln(stderr, "device:", dev)

	m := newModel(o.config.Seed)
	if err := fit(ctx, dev, m, training, o, stderr); err != nil {
		return err
	}
	if err := m.export(o.export); err != nil {
		return err
	}
	accuracy, err := measure(ctx, dev, m, test, o.config)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(stdout, "test_accuracy=%.4f\n", accuracy)
	return err
}

func fit(ctx context.Context, dev *device.Device, m *model, batches data.Loader, o options, progress io.Writer) error {
	batches.Epochs, batches.Shuffle, batches.Seed = o.epochs, true, o.config.Seed
	steps := o.epochs * batches.PerEpoch()
	trainer, err := train.New(dev, m.Parameters(), m.loss, train.Config{
		Config:    o.config,
		Optimizer: train.Adam{Rate: 3e-3},
		Schedule:  train.WarmUp(20, train.Cosine(steps, 0)),
		Steps:     steps,
		Progress:  progress,
	})
	if err != nil {
		return err
	}
	defer trainer.Close()
	for _, err := range trainer.FitFrom(ctx, batches.From) {
		if err != nil {
			return err
		}
	}
	return nil
}

// measure returns the share of the images that the model gets right.
func measure(ctx context.Context, dev *device.Device, m *model, batches data.Loader, config graph.Config) (float64, error) {
	evaluator, err := train.NewEvaluator(dev, m.correct, config)
	if err != nil {
		return 0, err
	}
	defer evaluator.Close()
	means, err := evaluator.Run(ctx, batches.All())
	if err != nil {
		return 0, err
	}
	return means[0], nil
}
