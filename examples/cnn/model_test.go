package main

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/train"
)

func TestItTrainsThroughComposedForms(t *testing.T) {
	const images = 8
	random := rand.New(rand.NewPCG(1, 1))
	pixels := make([]byte, images*side*side)
	for i := range pixels {
		pixels[i] = byte(random.Uint32())
	}
	batch := []tensor.Tensor{
		tensor.New(tensor.WithShape(images, side, side), tensor.WithBacking(pixels)),
		tensor.New(tensor.WithBacking([]int32{3, 1, 4, 1, 5, 9, 2, 6})),
	}
	config := train.Config{Optimizer: train.SGD{Rate: 0.05}}
	config.Tuning.Mode = autotune.Off
	modeltest.TrainsWithoutKernels(t, func() ([]*graph.Parameter, func(*device.Device)) {
		m := newModel(1)
		return m.Parameters(), func(dev *device.Device) {
			trainer, err := train.New(dev, m.Parameters(), m.loss, config)
			require.NoError(t, err)
			for range 4 {
				require.NoError(t, trainer.Step(t.Context(), batch...))
			}
			require.NoError(t, trainer.Close())
		}
	})
}
