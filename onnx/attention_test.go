package onnx_test

import (
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/ops"
)

// attentionCalls returns how often a case runs the attention kernel on the CPU.
func attentionCalls(t *testing.T, folder string) int {
	model, err := onnx.Load(filepath.Join(folder, "model.onnx"))
	require.NoError(t, err)
	inputs := readSet(t, filepath.Join(folder, "test_data_set_0"), "input", model.Inputs())
	reports, err := open(t, testdevice.Open(t, "cpu"), model).Reports(t.Context(), inputs)
	require.NoError(t, err)
	calls := 0
	for _, report := range reports {
		for _, choice := range report.Choices {
			if strings.HasPrefix(choice.Op, "Attention") {
				calls++
			}
		}
	}
	return calls
}

func TestPyTorchsAttentionIsRecognized(t *testing.T) {
	folder := t.TempDir()
	python(t, "attention.py", folder)
	runCases(t, folder, "*")
	for _, path := range glob(t, folder, "*") {
		want := path[strings.LastIndex(path, "_")+1:]
		assert.Equal(t, want, strconv.Itoa(attentionCalls(t, path)), filepath.Base(path))
	}
}

func TestAttentionOperatorsAreRecognized(t *testing.T) {
	folder := t.TempDir()
	python(t, "attention_operators.py", folder)
	runCases(t, folder, "*")
	for _, path := range glob(t, folder, "*") {
		assert.Equal(t, 1, attentionCalls(t, path), filepath.Base(path))
	}
}

func attentionCase(m *nn.Module) exportCase {
	layer := m.MultiheadAttention("attention", nn.AttentionConfig{Width: 6, Heads: 2, Dropout: 0.5})
	inputs := []onnx.Value{input("x", tensor.Float32, "time", "batch", 6), input("lengths", tensor.Int64, "batch")}
	return exportCase{inputs, func(in nodes) nodes {
		x := layer.Forward(in[0])
		return nodes{layer.ForwardWith(x, x, x, ops.AttentionOptions{Causal: true, Lengths: in[1]})}
	}}
}
