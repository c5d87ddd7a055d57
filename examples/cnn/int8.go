package main

import (
	"context"
	"fmt"
	"io"

	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/train"
)

// calibrationImages is enough to show the range of each layer's input.
const calibrationImages = 8 * batchSize

// quantize makes the model run in int8, and returns its accuracy then.
func (m *model) quantize(
	ctx context.Context,
	dev *device.Device,
	training, test data.Loader,
	config graph.Config,
	log io.Writer,
) (float64, error) {
	training.Examples = min(training.Examples, calibrationImages)
	layers, err := nn.Quantize(ctx, dev, m.score, training.All(), nn.QuantizeConfig{})
	if err != nil {
		return 0, err
	}
	for _, layer := range layers {
		fmt.Fprintln(log, layer)
	}
	evaluator, err := train.NewEvaluator(dev, m.score, config)
	if err != nil {
		return 0, err
	}
	defer evaluator.Close()
	means, err := evaluator.Run(ctx, test.All())
	if err != nil {
		return 0, err
	}
	return means[1], nil
}
