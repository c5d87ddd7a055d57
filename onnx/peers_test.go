package onnx_test

import (
	"flag"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	variants = flag.Int("variants", 8, "random cases of each kind to compare with ONNX Runtime")
	seed     = flag.Int("seed", 1, "seed of those cases")
)

// python runs a script in testdata.
func python(t *testing.T, script string, args ...string) {
	t.Helper()
	command := exec.CommandContext(
		t.Context(),
		fromEnv(t, "VOLUTE_PYTHON"),
		append([]string{"-B", filepath.Join("testdata", script)}, args...)...)
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func TestRandomAttributesMatchONNXRuntime(t *testing.T) {
	folder := t.TempDir()
	python(t, "variants.py", folder, strconv.Itoa(*variants), strconv.Itoa(*seed))
	runCases(t, folder, "*")
}

func TestPyTorchExportersMatchONNXRuntime(t *testing.T) {
	if testing.Short() {
		t.Skip("exporting takes half a minute")
	}
	folder := t.TempDir()
	python(t, "exporters.py", folder, "resnet50", "mobilenet_v3", "bilstm")
	runCases(t, folder, "*")
}

func TestDynamicModelsMatchONNXRuntime(t *testing.T) {
	folder := t.TempDir()
	python(t, "dynamic.py", folder)
	runCases(t, folder, "*")
}
