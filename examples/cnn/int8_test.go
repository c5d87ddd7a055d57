package main

import (
	"io"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/onnx"
)

func TestItIsQuantizedAndExported(t *testing.T) {
	o := options{data: stripes(t), device: "cpu", epochs: 2, int8: true, export: filepath.Join(t.TempDir(), "cnn.onnx")}
	o.config.Tuning.Mode = autotune.Off
	var stdout strings.Builder
	require.NoError(t, run(t.Context(), o, &stdout, io.Discard))
	assert.Equal(t, "test_accuracy=1.0000\n", stdout.String())
	summary, err := onnx.Inspect(o.export)
	require.NoError(t, err)
	assert.Equal(t, 4, summary.Operators["QuantizeLinear"])
}

func BenchmarkInference(b *testing.B) {
	dev, m := testdevice.Open(b, "cpu"), newModel(1)
	pixels := make([]uint8, batchSize*side*side)
	_, _ = rand.NewChaCha8([32]byte{}).Read(pixels)
	batch := tensor.New(tensor.WithShape(batchSize, side, side), tensor.WithBacking(pixels))
	single := tensor.New(tensor.WithShape(1, side, side), tensor.WithBacking(pixels[:side*side]))
	f, err := graph.Compile(dev, m.logits, graph.Config{})
	require.NoError(b, err)
	defer f.Close()
	measure := func(name string, images tensor.Tensor) {
		b.Run(name, func(b *testing.B) {
			_, err := f.Call(b.Context(), images)
			for err == nil && b.Loop() {
				_, err = f.Call(b.Context(), images)
			}
			require.NoError(b, err)
		})
	}
	measure("float32/batch", batch)
	measure("float32/single", single)
	sample := func(yield func([]tensor.Tensor, error) bool) { yield([]tensor.Tensor{batch}, nil) }
	_, err = nn.Quantize(b.Context(), dev, m.logits, sample, nn.QuantizeConfig{})
	require.NoError(b, err)
	measure("int8/batch", batch)
	measure("int8/single", single)
}
