// Package onnxtest lets tests hold an exported file to ONNX's checker and to ONNX
// Runtime. It uses the Python that VOLUTE_PYTHON names, and skips a test if that
// is unset.
package onnxtest

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/internal/testing/torchtest"
)

const script = `import onnx, onnxruntime
onnxruntime.set_default_logger_severity(3)
path = bytes.fromhex("%x").decode()
onnx.checker.check_model(path, full_check=True)
options = onnxruntime.SessionOptions()
options.add_session_config_entry("session.x64quantprecision", "1")  # or its products of bytes saturate on AVX2
specs, session = onnx.load(path).graph.input, onnxruntime.InferenceSession(path, options)
outputs = []
for first in range(0, len(x), len(specs)):
    feed = {spec.name: value.detach().numpy().astype(onnx.helper.tensor_dtype_to_np_dtype(spec.type.tensor_type.elem_type))
            for spec, value in zip(specs, x[first:first + len(specs)], strict=True)}
    outputs += [torch.from_numpy(y) for y in session.run(None, feed)]
return outputs`

// Run is a model's inputs with the outputs that it must give.
type Run struct{ Inputs, Want []tensor.Tensor }

// Check requires that the file at path is valid, and that ONNX Runtime makes
// want of the inputs.
func Check(t testing.TB, path string, inputs, want []tensor.Tensor) {
	t.Helper()
	CheckRuns(t, path, Run{inputs, want})
}

// CheckRuns is [Check] for several runs of one session.
func CheckRuns(t testing.TB, path string, runs ...Run) {
	t.Helper()
	var inputs, want []tensor.Tensor
	for _, run := range runs {
		inputs = append(inputs, run.Inputs...)
		want = append(want, run.Want...)
	}
	in, err := tensors.Arrays(nil, inputs)
	require.NoError(t, err)
	expected, err := tensors.Arrays(nil, want)
	require.NoError(t, err)
	got := torchtest.Eval(t, fmt.Sprintf(script, path), in...)
	require.Len(t, got, len(expected))
	for i, e := range expected {
		require.True(t, e.Shape.Equal(got[i].Shape), "output %d has shape %v, want %v", i, got[i].Shape, e.Shape)
		for j, v := range e.Floats() {
			if tolerance := 1e-4 + 1e-3*math.Abs(v); !(math.Abs(v-got[i].Float(j)) <= tolerance) {
				require.InDelta(t, v, got[i].Float(j), tolerance, "output %d, element %d", i, j)
			}
		}
	}
}

// CheckModel is [Check] for what a model makes of the inputs on the CPU.
func CheckModel[M graph.Model](t testing.TB, path string, model M, inputs ...tensor.Tensor) {
	t.Helper()
	function, err := graph.Compile(testdevice.Open(t, "cpu"), model, graph.Config{Tuning: autotune.Config{Mode: autotune.Off}})
	require.NoError(t, err)
	defer function.Close()
	want, err := function.Call(t.Context(), inputs...)
	require.NoError(t, err)
	Check(t, path, inputs, want)
}
