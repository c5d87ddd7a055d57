package main

import (
	"bytes"
	"fmt"
	"image"
	"image/jpeg"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/ops"
)

// saveBackbone writes a network with the outputs "mean", which tells little, and "features".
func saveBackbone(t *testing.T) string {
	filters := nn.NewModule(1).Conv("filters", nn.ConvConfig{In: 3, Out: 32, Kernel: []int{3, 3}})
	path := filepath.Join(t.TempDir(), "backbone.onnx")
	require.NoError(t, onnx.Save(path, func(in []*gorgonia.Node) []*gorgonia.Node {
		features := ops.ReLU(filters.Forward(in[0]))
		return []*gorgonia.Node{ops.Mean(features, 1), features}
	}, onnx.ExportConfig{
		Inputs:  []onnx.Value{{Name: "image", Dtype: tensor.Float32, Shape: []int{onnx.Dynamic, 3, 16, 16}}},
		Outputs: []string{"mean", "features"},
	}))
	return path
}

// paint writes noisy images of many sizes, whose class is their strongest colour.
func paint(t *testing.T) string {
	dir := t.TempDir()
	random := rand.New(rand.NewPCG(1, 2))
	for channel, class := range []string{"red", "green", "blue"} {
		require.NoError(t, os.Mkdir(filepath.Join(dir, class), 0o777))
		for i := range 30 {
			m := image.NewRGBA(image.Rect(0, 0, 10+random.IntN(30), 10+random.IntN(30)))
			for at := range m.Pix {
				m.Pix[at] = uint8(random.IntN(128))
				if at%4 == channel {
					m.Pix[at] += 128
				}
			}
			var file bytes.Buffer
			require.NoError(t, jpeg.Encode(&file, m, nil))
			require.NoError(t, os.WriteFile(filepath.Join(dir, class, fmt.Sprint(i, ".jpg")), file.Bytes(), 0o666))
		}
	}
	return dir
}

func TestItLearnsTheClasses(t *testing.T) {
	t.Setenv("VOLUTE_CACHE", t.TempDir())
	o := options{model: saveBackbone(t), features: "features", data: paint(t), device: "cpu", size: 16, epochs: 6}
	accuracy, err := run(t.Context(), o)
	require.NoError(t, err)
	assert.Greater(t, accuracy, 0.95)

	require.NoError(t, os.WriteFile(filepath.Join(o.data, "red", "broken.jpg"), []byte("<html>"), 0o666))
	_, err = run(t.Context(), o)
	require.ErrorContains(t, err, "broken.jpg: not a JPEG")

	o.size = 20
	_, err = run(t.Context(), o)
	require.ErrorContains(t, err, "16")
}
