// Command lstm trains a two-layer LSTM to predict the next byte of a text, writes
// a sample in the text's manner, and prints its loss on text that was held back.
//
// Without -data it learns Go, from the Go installation's own source files. Under
// mpirun its processes train one model together.
package main

import (
	"context"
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

const validateEvery = 100 // steps

type options struct {
	data, device string
	steps        int
	int8         bool
	out, export  string
	config       graph.Config
}

func main() {
	var o options
	flag.StringVar(&o.data, "data", "", "a text `file`, gzipped or not (default: Go's own source)")
	flag.IntVar(&o.steps, "steps", 200, "how many batches to train on")
	flag.StringVar(&o.device, "device", "auto", "auto, cpu, cuda[:N] or opencl[:N]")
	flag.TextVar(&o.config.Precision, "precision", device.F32, "f32, tf32, f16 or bf16")
	flag.Uint64Var(&o.config.Seed, "seed", 1, "decides the first weights, the order of the data and the sample")
	flag.BoolVar(&o.int8, "int8", false, "also print the loss with the LSTM quantized to int8, on the CPU")
	flag.StringVar(&o.out, "out", "", "a `folder` for checkpoints, TensorBoard's events and loss.svg; a run resumes from it")
	flag.StringVar(&o.export, "export", "", "write the trained model to this ONNX `file`")
	flag.Parse()

	var stdout, stderr io.Writer = os.Stdout, os.Stderr
	if distributed.Rank() != 0 { // under mpirun, one process speaks for all
		stdout, stderr, o.export = io.Discard, io.Discard, ""
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends the program at once
	if err := run(ctx, o, stdout, stderr); err != nil {
		fmt.Fprintln(os.Stderr, "lstm:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options, stdout, stderr io.Writer) error {
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q; name the text with -data", flag.Arg(0))
	}
	if _, err := os.Stat(filepath.Dir(o.export) + "/."); err != nil { // before the training is spent
		return fmt.Errorf("-export: %w", err)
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
	loss, err := fit(ctx, dev, m, text, o, stderr)
	if err != nil {
		return err
	}
	if err := m.export(o.export); err != nil {
		return err
	}
	sample, err := m.sample(ctx, dev, o.config.Seed, 400)
	if err != nil {
		return err
	}
	result := fmt.Sprintf("val_loss=%.4f", loss)
	if o.int8 {
		quantized, err := validateInt8(ctx, m, text.training, text.heldBack)
		if err != nil {
			return err
		}
		result += fmt.Sprintf(" int8_loss=%.4f", quantized)
	}
	if distributed.Launched() {
		result += fmt.Sprintf(" ranks=%d", distributed.Size())
	}
	_, err = fmt.Fprintf(stdout, "%s\n\n%s\n", printable(sample), result)
	return err
}

// fit trains the model, and returns its loss on the held-back text in nats per byte.
func fit(ctx context.Context, dev *device.Device, m *model, text corpus, o options, progress io.Writer) (float64, error) {
	config := train.Config{
		Config:    o.config,
		Optimizer: train.Adam{Rate: 8e-3},
		Schedule:  train.WarmUp(10, train.Cosine(o.steps, 0.1)),
		ClipNorm:  1,
		Steps:     o.steps,
		Progress:  progress,
	}
	board := &train.TensorBoard{Dir: o.out}
	if o.out != "" {
		config.Checkpoints = train.Checkpoints{Dir: o.out, Every: validateEvery}
		config.Monitors = []train.Monitor{board}
	}
	trainer, err := train.New(dev, m.Parameters(), m.loss, config)
	if err != nil {
		return 0, err
	}
	defer trainer.Close()

	batches := text.training.loader()
	batches.Epochs = data.Forever
	batches.Shuffle = true
	batches.Seed = o.config.Seed
	last, err := trainer.FitEpochs(ctx, batches, train.Validation{Batches: text.heldBack.loader().All(), Every: validateEvery})
	if err == nil && o.out != "" {
		err = board.Draw(filepath.Join(o.out, "loss.svg"))
	}
	return last.Scores["loss"], err
}
