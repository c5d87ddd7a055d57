package nn_test

import (
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops/rnn"
)

func TestACheckpointKeepsTheCalibration(t *testing.T) {
	dev := testdevice.Open(t, "cpu")
	x := spread(-1, 3, 5, 2, 6)
	model := func(seed uint64) (*nn.Module, *nn.RNN) {
		m := nn.NewModule(seed)
		return m, m.RNN("rnn", rnn.Config{Input: 6, Hidden: 8})
	}
	// Two models in int8, with other weights and ranges, and one in floats.
	var paths []string
	var answers []any
	for seed, sample := range []tensor.Tensor{x, spread(-9, 9, 5, 2, 6), nil} {
		m, stack := model(uint64(seed))
		if sample != nil {
			require.NoError(t, nn.Calibrate(t.Context(), dev, outputOf(stack), samples([]tensor.Tensor{sample}), stack))
		}
		answer, err := callOnce(t, dev, outputOf(stack), x)
		require.NoError(t, err)
		answers = append(answers, answer[0].Data())
		paths = append(paths, filepath.Join(t.TempDir(), "model.safetensors"))
		require.NoError(t, checkpoint.Save(paths[seed], m.Parameters()))
	}

	m, stack := model(9)
	served, err := graph.Compile(dev, outputOf(stack), graph.Config{})
	require.NoError(t, err)
	defer served.Close()
	call := func() any {
		answer, err := served.Call(t.Context(), x)
		require.NoError(t, err)
		return answer[0].Data()
	}
	for i, path := range paths {
		require.NoError(t, checkpoint.Load(path, m.Parameters()))
		assert.Equal(t, answers[i], call(), "checkpoint %d", i)
	}

	var loader sync.WaitGroup
	loader.Go(func() {
		for i := range 60 {
			assert.NoError(t, checkpoint.Load(paths[i%len(paths)], m.Parameters()))
		}
	})
	for range 60 {
		assert.Contains(t, answers, call())
	}
	loader.Wait()

	byHand := &rnn.Int8{Input: rnn.Quantization{Scale: 1}, State: rnn.Quantization{Scale: 1}}
	stack.Int8 = byHand
	require.NoError(t, checkpoint.Load(paths[2], m.Parameters()))
	assert.Same(t, byHand, stack.Int8)

	f, err := checkpoint.Capture(m.Parameters())
	require.NoError(t, err)
	assert.JSONEq(t, `{"Int8": {"Input": {"Scale": 1, "Zero": 0}, "State": {"Scale": 1, "Zero": 0},
		"SharedScales": false, "ByteStates": false, "ByteOutput": false}}`,
		f.Metadata["volute.annex.rnn.weight_hh_l0"], "the names are part of the format")
}
