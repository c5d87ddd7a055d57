package bench_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/bench"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
)

// The peer's models have this many float32 parameters and statistics.
var peerElements = map[string]int{
	"char-lstm": 958_560, "word-lstm": 19_780_400, "speech-bilstm": 15_065_120, "speech-bilstm-ragged": 15_065_120,
	"gru-infer": 650_272, "gru-infer-int8": 650_272, "fashion-cnn": 421_642, "resnet18-train": 11_699_112, "resnet18-infer": 11_699_112,
	"builtin-lstm": 419_936, "scan-lstm": 418_912, "ln-lstm": 422_496, "min-gru": 287_840, "seq2seq": 2_906_528,
	"gatewise-gru": 184_992, "slstm": 480_864, "lem": 94_816, "sru": 1_627_232, "selective-scan": 64_992, "mlstm": 79_464,
	"tagger-fixed": 396_798, "tagger-varied": 396_798, "gru-batch": 2_463_744, "gru-streams": 2_463_744,
	"conv-lstm": 49_376,

	"peephole-lstm": 212_696, "indrnn": 30_304, "rwkv": 93_056, "rg-lru": 55_824, "highway": 226_432,
	"cfc": 49_760, "delta-rule": 129_892, "on-lstm": 391_416, "fast-weights": 9_396, "conv-gru": 20_616,
}

func TestEveryWorkloadRunsThePeersModel(t *testing.T) {
	dev, err := device.Open("cpu")
	require.NoError(t, err)
	defer dev.Close()
	for _, w := range slices.Concat(bench.Workloads, bench.Literature) {
		t.Run(w.Name, func(t *testing.T) {
			session, err := w.Start(t.Context(), dev, graph.Config{Tuning: autotune.Config{Mode: autotune.Off}})
			require.NoError(t, err)
			assert.Equal(t, peerElements[w.Name], session.Elements)
			require.NoError(t, session.Start())
			assert.NoError(t, session.Close(), "which checks that the step's loss and gradients were finite")
		})
	}
}

type counter struct {
	started, waited int
	err             error
}

func (c *counter) Start() error {
	c.started++
	return c.err
}

func (c *counter) Wait() error {
	c.waited++
	return nil
}

func TestMedianWaitsForEachBurst(t *testing.T) {
	var c counter
	_, err := bench.Median(t.Context(), &c, 10)
	require.NoError(t, err)
	assert.Equal(t, 10*c.waited, c.started)
}

func TestMedianStopsAtAFailureOrACancellation(t *testing.T) {
	failure := errors.New("lost the device")
	_, err := bench.Median(t.Context(), &counter{err: failure}, 1)
	require.ErrorIs(t, err, failure)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = bench.Median(ctx, &counter{}, 1)
	require.ErrorIs(t, err, context.Canceled)
}
