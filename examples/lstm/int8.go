package main

import (
	"context"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/train"
)

// validateInt8 calibrates the LSTM on some of the training text, and returns its
// loss on the held-back text when it runs on bytes. The CPU has kernels for that.
func validateInt8(ctx context.Context, m *model, training, heldBack passages) (float64, error) {
	cpu, err := device.Open("cpu")
	if err != nil {
		return 0, err
	}
	defer cpu.Close()
	samples := training[:min(len(training), 4*batchSize)].loader()
	if err := nn.Calibrate(ctx, cpu, m.loss, samples.All(), m.lstm); err != nil {
		return 0, err
	}
	defer func() { m.lstm.Int8 = nil }()
	evaluator, err := train.NewEvaluator(cpu, m.loss, graph.Config{})
	if err != nil {
		return 0, err
	}
	defer evaluator.Close()
	means, err := evaluator.Run(ctx, heldBack.loader().All())
	if err != nil {
		return 0, err
	}
	return means[0], nil
}
