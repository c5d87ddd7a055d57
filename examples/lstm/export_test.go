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
	m, path := newModel(1), filepath.Join(t.TempDir(), "lstm.onnx")
	require.NoError(t, m.export(path))
	for _, shape := range [][]int{{5, 1}, {12, 3}} {
		text := make([]int32, shape[0]*shape[1])
		for i := range text {
			text[i] = int32(i * 37 % byteValues)
		}
		onnxtest.CheckModel(t, path, m.logits, tensor.New(tensor.WithShape(shape...), tensor.WithBacking(text)))
	}
}

func TestAMissingExportFolderIsNamedBeforeTraining(t *testing.T) {
	o := options{data: t.TempDir(), steps: 1, export: filepath.Join(t.TempDir(), "missing", "model.onnx")}
	require.ErrorContains(t, run(t.Context(), o, io.Discard, io.Discard), "-export")
}
