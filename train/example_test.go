package train_test

import (
	"context"
	"fmt"
	"os"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/train"
)

// fitLine fits y = 2x + 1 until a step, and continues from whatever dir holds.
func fitLine(ctx context.Context, dir string, steps int) error {
	dev, err := device.Open("cpu")
	if err != nil {
		return err
	}
	defer dev.Close()

	m := nn.NewModule(1)
	line := m.Linear("line", 1, 1)
	loss := func(x, y *gorgonia.Node) *gorgonia.Node { return ops.Mean(ops.SquaredError(line.Forward(x), y)) }
	trainer, err := train.New(dev, m.Parameters(), loss, train.Config{
		Optimizer:   train.SGD{Rate: 0.1, Momentum: 0.5},
		Schedule:    train.WarmUp(5, nil),
		Steps:       steps,
		Checkpoints: train.Checkpoints{Dir: dir},
		Monitors:    []train.Monitor{&train.TensorBoard{Dir: dir}},
	})
	if err != nil {
		return err
	}
	defer trainer.Close()
	fmt.Println("starting at step", trainer.Position())

	x := tensor.New(tensor.WithShape(4, 1), tensor.WithBacking([]float32{-1, 0, 1, 2}))
	y := tensor.New(tensor.WithShape(4, 1), tensor.WithBacking([]float32{-1, 1, 3, 5}))
	batches := data.Loader{Examples: 4, BatchSize: 2, Collate: data.Rows(x, y), Epochs: data.Forever, Shuffle: true}
	for step, err := range trainer.FitFrom(ctx, batches.From) {
		if err != nil {
			return err
		}
		if step == 100 {
			weight, err := line.Weight.Value()
			if err != nil {
				return err
			}
			fmt.Printf("slope %.3f\n", weight.GetF32(0))
		}
	}
	return nil
}

// A program that is stopped and started again continues where it was.
func Example() {
	dir, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(dir)
	for _, steps := range []int{10, 100} {
		if err := fitLine(context.Background(), dir, steps); err != nil {
			fmt.Println(err)
		}
	}
	// Output:
	// starting at step 0
	// starting at step 10
	// slope 2.000
}
