package main

import (
	"io"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/testing/onnxtest"
)

func TestExportRunsInONNXRuntime(t *testing.T) {
	m, path := newModel(1), filepath.Join(t.TempDir(), "cnn.onnx")
	require.NoError(t, m.export(path))
	for _, shape := range [][]int{{1, side, side}, {3, side, side}} {
		pixels := make([]uint8, shape[0]*side*side)
		for i := range pixels {
			pixels[i] = uint8(i * i % 251)
		}
		onnxtest.CheckModel(t, path, m.logits, tensor.New(tensor.WithShape(shape...), tensor.WithBacking(pixels)))
	}
}

func TestAMissingExportFolderIsNamedBeforeTraining(t *testing.T) {
	o := options{data: t.TempDir(), epochs: 1, export: filepath.Join(t.TempDir(), "missing", "model.onnx")}
	require.ErrorContains(t, run(t.Context(), o, io.Discard, io.Discard), "-export")
}
