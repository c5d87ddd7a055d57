package bench_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/bench"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
)

// The larger batches differ in nothing else, and would take minutes.
func TestArchitecturesAreThePeers(t *testing.T) {
	dev, err := device.Open("cpu")
	require.NoError(t, err)
	defer dev.Close()
	for name, elements := range map[string]int{
		"mobilenet-v2-infer":    3_538_984,
		"resnet50-infer":        25_610_152,
		"efficientnet-b0-infer": 5_330_564,
		"convnext-tiny-infer":   28_589_128,
		"unet-infer":            1_951_336,
		"transformer-infer":     3_183_712,
		"conformer-infer":       6_139_232,
		"attention-short":       0,
	} {
		t.Run(name, func(t *testing.T) {
			w, err := bench.Find(name)
			require.NoError(t, err)
			session, err := w.Start(t.Context(), dev, graph.Config{Tuning: autotune.Config{Mode: autotune.Off}})
			require.NoError(t, err)
			assert.Equal(t, elements, session.Elements)
			require.NoError(t, session.Start())
			assert.NoError(t, session.Close())
		})
	}
}
