// Command cnn trains a small convolutional network to tell ten kinds of clothing
// apart, and prints its accuracy on images that it has not seen.
//
// Without -data it downloads Fashion-MNIST to the user's cache. Under mpirun its
// processes train one model together.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/distributed"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/train"
)

const batchSize = 128

type options struct {
	data, mirror, device string
	epochs               int
	out, export          string
	int8                 bool
	config               graph.Config
}

func main() {
	var o options
	flag.StringVar(&o.data, "data", "", "a `folder` with MNIST's four IDX files, gzipped or not (default: download Fashion-MNIST)")
	flag.StringVar(&o.mirror, "mirror", fashionURL, "the `URL` to download from")
	flag.IntVar(&o.epochs, "epochs", 2, "how many times to train on each image")
	flag.StringVar(&o.device, "device", "auto", "auto, cpu, cuda[:N] or opencl[:N]")
	flag.TextVar(&o.config.Precision, "precision", device.F32, "f32, tf32, f16 or bf16")
	flag.Uint64Var(&o.config.Seed, "seed", 1, "decides the first weights and the order of the data")
	flag.StringVar(&o.out, "out", "", "a `folder` for checkpoints, TensorBoard's events and loss.svg; a run resumes from it")
	flag.StringVar(&o.export, "export", "", "write the trained model to this ONNX `file`")
	flag.BoolVar(&o.int8, "int8", false, "quantize the trained model, and test and export that")
	flag.Parse()

	var stdout, stderr io.Writer = os.Stdout, os.Stderr
	if distributed.Rank() != 0 { // under mpirun, one process speaks for all
		stdout, stderr, o.export = io.Discard, io.Discard, ""
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends the program at once
	if err := run(ctx, o, stdout, stderr); err != nil {
		fmt.Fprintln(os.Stderr, "cnn:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options, stdout, stderr io.Writer) error {
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q; name the folder with -data", flag.Arg(0))
	}
	if _, err := os.Stat(filepath.Dir(o.export) + "/."); err != nil { // before the training is spent
		return fmt.Errorf("-export: %w", err)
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
	accuracy, err := fit(ctx, dev, m, training, test, o, stderr)
	if err != nil {
		return err
	}
	if o.int8 {
		fmt.Fprintf(stderr, "accuracy before quantizing: %.4f\n", accuracy)
		if accuracy, err = m.quantize(ctx, dev, training, test, o.config, stderr); err != nil {
			return err
		}
	}
	if err := m.export(o.export); err != nil {
		return err
	}
	result := fmt.Sprintf("test_accuracy=%.4f", accuracy)
	if distributed.Launched() {
		result += fmt.Sprintf(" ranks=%d", distributed.Size())
	}
	_, err = fmt.Fprintln(stdout, result)
	return err
}

// fit trains the model, and returns the share of the test images that it gets right.
func fit(ctx context.Context, dev *device.Device, m *model, training, test data.Loader, o options, progress io.Writer) (float64, error) {
	training.Epochs, training.Shuffle, training.Seed = o.epochs, true, o.config.Seed
	steps := o.epochs * training.PerEpoch()
	config := train.Config{
		Config:    o.config,
		Optimizer: train.Adam{Rate: 3e-3},
		Schedule:  train.WarmUp(20, train.Cosine(steps, 0)),
		Steps:     steps,
		Progress:  progress,
	}
	board := &train.TensorBoard{Dir: o.out}
	if o.out != "" {
		config.Checkpoints = train.Checkpoints{Dir: o.out, Every: training.PerEpoch()}
		config.Monitors = []train.Monitor{board}
	}
	trainer, err := train.New(dev, m.Parameters(), m.loss, config)
	if err != nil {
		return 0, err
	}
	defer trainer.Close()
	evaluator, err := train.NewEvaluator(dev, m.score, o.config)
	if err != nil {
		return 0, err
	}
	defer evaluator.Close()

	measure := func() (accuracy float64, err error) {
		means, err := evaluator.Run(ctx, test.All())
		if err != nil {
			return 0, err
		}
		return means[1], errors.Join(trainer.Record("test_loss", means[0]), trainer.Record("test_accuracy", means[1]))
	}
	for step, err := range trainer.FitFrom(ctx, training.From) {
		if err == nil && step%training.PerEpoch() == 0 && step < steps {
			_, err = measure()
		}
		if err != nil {
			return 0, err
		}
	}
	accuracy, err := measure()
	if err == nil && o.out != "" {
		err = board.Draw(filepath.Join(o.out, "loss.svg"))
	}
	return accuracy, err
}
