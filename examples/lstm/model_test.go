package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/train"
)

func TestItTrainsThroughComposedForms(t *testing.T) {
	text := passages{[]byte("a snail on the shell"), []byte("the shell of a snail"), []byte("of spirals and curls")}
	batch, err := text.collate([]int{0, 1, 2})
	require.NoError(t, err)
	config := train.Config{Optimizer: train.SGD{Rate: 1}}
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
