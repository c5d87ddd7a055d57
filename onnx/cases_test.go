package onnx_test

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/onnx"
)

// fromEnv returns an environment variable, or skips the test.
func fromEnv(t testing.TB, variable string) string {
	t.Helper()
	value := os.Getenv(variable)
	if value == "" {
		t.Skipf("%s is not set", variable)
	}
	return value
}

var untuned = graph.Config{Tuning: autotune.Config{Mode: autotune.Off}}

func open(t testing.TB, dev *device.Device, model *onnx.Model) *onnx.Session {
	t.Helper()
	session, err := model.Open(dev, untuned)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, session.Close()) })
	return session
}

func array(t testing.TB, x tensor.Tensor) ir.Array {
	t.Helper()
	a, err := tensors.Array(x)
	require.NoError(t, err)
	return a
}

// mismatch describes the first difference past the tolerance of want's type.
func mismatch(want, got ir.Array) error {
	if !got.Equal(want.Type) {
		return fmt.Errorf("have %v, want %v", got.Type, want.Type)
	}
	relative, absolute := 1e-3, 1e-4
	if want.DType.IsHalf() {
		relative, absolute = 2e-2, 2e-3
	}
	for i := range want.Shape.Size() {
		w, g := want.Float(i), got.Float(i)
		near := w == g || math.IsNaN(w) && math.IsNaN(g) || !math.IsInf(w, 0) && math.Abs(w-g) <= absolute+relative*math.Abs(w)
		if !near || !want.DType.IsFloat() && want.Int(i) != got.Int(i) {
			return fmt.Errorf("element %d of %v is %v, want %v", i, want.Type, g, w)
		}
	}
	return nil
}

// readSet reads input_0.pb and on, or output_0.pb and on.
func readSet(t testing.TB, set, kind string, values []onnx.Value) onnx.Tensors {
	t.Helper()
	tensors := onnx.Tensors{}
	for i, v := range values {
		var err error
		tensors[v.Name], err = onnx.ReadTensor(filepath.Join(set, fmt.Sprintf("%s_%d.pb", kind, i)))
		require.NoError(t, err)
	}
	return tensors
}

func glob(t testing.TB, pattern ...string) []string {
	t.Helper()
	matches, err := filepath.Glob(filepath.Join(pattern...))
	require.NoError(t, err)
	require.NotEmpty(t, matches, "nothing matches %s", filepath.Join(pattern...))
	return matches
}

// runCase checks a folder in ONNX's backend-test layout. A wrong answer fails
// the test; a refusal is returned.
func runCase(t *testing.T, dev *device.Device, folder string) error {
	if strings.HasPrefix(filepath.Base(folder), "test_bernoulli") {
		return compareCase(t, dev, folder, mismatchOfDraws)
	}
	return compareCase(t, dev, folder, mismatch)
}

// mismatchOfDraws checks what holds of zeros and ones whichever generator drew them.
func mismatchOfDraws(want, got ir.Array) error {
	if !got.Equal(want.Type) || slices.ContainsFunc(got.Floats(), func(x float64) bool { return x != 0 && x != 1 }) {
		return fmt.Errorf("have %v %v, want zeros and ones of %v", got.Type, got.Floats(), want.Type)
	}
	return nil
}

func compareCase(t *testing.T, dev *device.Device, folder string, mismatch func(want, got ir.Array) error) error {
	model, err := onnx.Load(filepath.Join(folder, "model.onnx"))
	if err != nil {
		return err
	}
	session := open(t, dev, model)
	for _, set := range glob(t, folder, "test_data_set_*") {
		got, err := session.Run(t.Context(), readSet(t, set, "input", model.Inputs()))
		if err != nil {
			return err
		}
		for name, want := range readSet(t, set, "output", model.Outputs()) {
			assert.NoError(t, mismatch(corrected(folder, array(t, want)), array(t, got[name])), "%s, output %q", filepath.Base(set), name)
		}
	}
	return nil
}

// corrected mends the expected outputs of the suite's int8 QLinearMatMul cases.
// The specification says that results saturate, ONNX Runtime saturates, and
// quantized models rely on it, but the script that made these let them wrap.
func corrected(folder string, want ir.Array) ir.Array {
	for prefix, places := range map[string][]int{"test_qlinearmatmul_2D_int8": {5}, "test_qlinearmatmul_3D_int8": {1, 2, 7, 8}} {
		if strings.HasPrefix(filepath.Base(folder), prefix) {
			for _, at := range places {
				want.SetInt(at, math.MinInt8)
			}
		}
	}
	return want
}

func runCases(t *testing.T, pattern ...string) {
	testdevice.Each(t, func(t *testing.T, dev *device.Device) {
		for _, model := range glob(t, append(pattern, "model.onnx")...) {
			folder := filepath.Dir(model)
			t.Run(filepath.Base(folder), func(t *testing.T) { require.NoError(t, runCase(t, dev, folder)) })
		}
	})
}

func TestPublishedModels(t *testing.T) {
	runCases(t, fromEnv(t, "VOLUTE_SHARED"), "onnx", "models", "*")
}

func TestReportedFaults(t *testing.T) {
	runCases(t, fromEnv(t, "VOLUTE_SHARED"), "onnx", "faults", "*")
}

func TestQuantizedAndOptimizedModels(t *testing.T) {
	runCases(t, fromEnv(t, "VOLUTE_SHARED"), "onnx", "wanted", "*")
}

// refusedCases is how many cases of ONNX 1.21's suite need something that Volute
// lacks. It catches a new refusal where there is no list of required cases.
const refusedCases = 317

// TestSuite runs every case of ONNX's own suite. Each must give the right
// answer, unless it is refused for something that Volute does not support.
func TestSuite(t *testing.T) {
	suite, required := fromEnv(t, "VOLUTE_ONNX_SUITE"), []string(nil)
	if shared := os.Getenv("VOLUTE_SHARED"); shared != "" {
		list, err := os.ReadFile(filepath.Join(shared, "onnx", "required-node-cases.txt"))
		require.NoError(t, err)
		required = strings.Fields(string(list))
	}
	for _, name := range required {
		require.DirExists(t, filepath.Join(suite, "node", name))
	}
	testdevice.Each(t, func(t *testing.T, dev *device.Device) {
		refused := 0
		for _, model := range glob(t, suite, "*", "*", "model.onnx") {
			folder := filepath.Dir(model)
			t.Run(filepath.Base(folder), func(t *testing.T) {
				if err := runCase(t, dev, folder); err != nil {
					refused++
					assert.False(t, slices.Contains(required, filepath.Base(folder)), "required, but: %v", err)
					assert.ErrorContains(t, err, "supported")
				}
			})
		}
		assert.LessOrEqual(t, refused, refusedCases)
	})
}

func BenchmarkPublishedModels(b *testing.B) {
	for _, path := range glob(b, fromEnv(b, "VOLUTE_SHARED"), "onnx", "models", "*", "model.onnx") {
		model, err := onnx.Load(path)
		require.NoError(b, err)
		inputs := readSet(b, filepath.Join(filepath.Dir(path), "test_data_set_0"), "input", model.Inputs())
		dev := testdevice.Open(b, "cpu")
		b.Run(filepath.Base(filepath.Dir(path))+"/steady", func(b *testing.B) {
			session, err := model.Open(dev, graph.Config{})
			require.NoError(b, err)
			defer session.Close()
			_, err = session.Run(b.Context(), inputs)
			b.ReportAllocs()
			for err == nil && b.Loop() {
				_, err = session.Run(b.Context(), inputs)
			}
			require.NoError(b, err)
		})
		b.Run(filepath.Base(filepath.Dir(path))+"/first", func(b *testing.B) {
			for b.Loop() {
				session, err := model.Open(dev, untuned)
				require.NoError(b, err)
				_, err = session.Run(b.Context(), inputs)
				require.NoError(b, errors.Join(err, session.Close()))
			}
		})
	}
}
