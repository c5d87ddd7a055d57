package train_test

import (
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/train"
)

func TestInspectShowsValuesAndGradientsByName(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		for _, stops := range []bool{false, true} {
			m := nn.NewModule(0)
			w := m.Parameter("w", nn.Constant(2))
			loss := func(x node) node {
				var options ops.ScanOptions
				if stops {
					options.Until = func(states []node) node { return ops.Less(ops.Full(x, 100), states[0]) }
				}
				ops.Watch("x", x)
				last := ops.ScanWith(func(states, inputs []node) (next, outputs []node) {
					grown := ops.Mul(states[0], w.Node(x.Graph()))
					ops.Watch("grown", grown)
					ops.Watch("large", ops.Less(ops.Full(x, 5), grown))
					return []node{ops.Add(grown, inputs[0])}, nil
				}, options, []node{ops.Full(x, 1)}, x).Last[0]
				return ops.Scale(ops.Watch("x", last), 3)
			}
			trainer := newTrainer(t, d, m, loss, still())
			got, err := trainer.Inspect(t.Context(), floats(1, 2, 3))
			require.NoError(t, err)
			values := map[string][]float64{"w": {2}, "x": {1, 2, 3}, "x#2": {19}, "grown": {2, 6, 16}, "large": {0, 1, 1}}
			gradients := map[string][]float64{"w": {12*1 + 6*3 + 3*8}, "x": {12, 6, 3}, "x#2": {3}, "grown": {12, 6, 3}}
			require.Len(t, got.Values, len(values))
			require.Len(t, got.Gradients, len(gradients))
			for name, want := range values {
				assert.Equal(t, want, modeltest.Arrays(t, got.Values[name])[0].Floats(), name)
			}
			for name, want := range gradients {
				assert.Equal(t, want, modeltest.Arrays(t, got.Gradients[name])[0].Floats(), name)
			}
		}
	})
}

func TestInspectingShowsTheNextStepAndChangesNothing(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		j := job{Steps: 6, Dropout: 0.3, Norm: true}
		var norms, inspected recorder
		plain, want := j.start(t, d, func(c *train.Config) {
			c.ReportEvery = 1
			c.Monitors = []train.Monitor{&norms}
		})
		watched, got := j.start(t, d, func(c *train.Config) {
			c.InspectEvery = 2
			c.Monitors = []train.Monitor{&inspected}
		})
		require.NoError(t, fit(t.Context(), plain))
		require.NoError(t, fit(t.Context(), watched))
		assert.Equal(t, modeltest.Values(t, want...), modeltest.Values(t, got...))
		for _, step := range []int{0, 2, 4} {
			squares := 0.0
			for _, p := range got {
				squares += math.Pow(inspected[step]["gradient_norm/"+p.Name()], 2)
			}
			assert.InEpsilon(t, norms[step+1]["gradient_norm"], math.Sqrt(squares), 1e-4)
		}
	})
}

// recorder is a monitor that keeps the numbers by step.
type recorder [16]map[string]float64

func (r *recorder) Record(step int, values map[string]float64) error {
	if r[step] == nil {
		r[step] = map[string]float64{}
	}
	for name, x := range values {
		r[step][name] = x
	}
	return nil
}

const readHistograms = `
import json, sys
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray
events = EventAccumulator(sys.argv[1]).Reload()
print(json.dumps(make_ndarray(events.Tensors("gradients/w")[0].tensor_proto).tolist()))`

func TestTensorBoardReadsHistograms(t *testing.T) {
	python := os.Getenv("VOLUTE_PYTHON")
	if python == "" {
		t.Skip("set VOLUTE_PYTHON to a Python with TensorBoard")
	}
	m := nn.NewModule(0)
	w := m.Parameter("w", nn.Constant(1), 4)
	board := &train.TensorBoard{Dir: t.TempDir()}
	loss := func(x node) node { return ops.Sum(ops.Mul(x, w.Node(x.Graph()))) }
	trainer := newTrainer(t, testdevice.Open(t, "cpu"), m, loss, train.Config{InspectEvery: 1, Monitors: []train.Monitor{board}})
	require.NoError(t, trainer.Step(t.Context(), floats(-10, 0.5, 0.25, 20)))

	output, err := exec.CommandContext(t.Context(), python, "-c", readHistograms, board.Dir).Output()
	require.NoError(t, err)
	var bins [][3]float64 // from, to and count
	require.NoError(t, json.Unmarshal(output, &bins))
	require.Len(t, bins, 30)
	assert.Equal(t, [3]float64{-10, -9, 1}, bins[0])
	assert.Equal(t, [3]float64{0, 1, 2}, bins[10])
	assert.Equal(t, [3]float64{19, 20, 1}, bins[29])
}
