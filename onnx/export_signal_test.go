package onnx_test

import (
	"testing"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
	"github.com/volute-ml/volute/ops/signal"
)

func TestSpectrogramsExport(t *testing.T) {
	models := map[string]oneInput{}
	for name, c := range map[string]signal.STFTConfig{
		"reflected": {Size: 400, Hop: 160},
		"silent":    {Size: 63, Hop: 20, Ends: signal.Silent},
		"long":      {Size: 2048},
	} {
		models[name] = func(x *gorgonia.Node, _ []int) *gorgonia.Node {
			mel := signal.Mel(x, signal.MelConfig{STFT: c, Rate: 16000, Bands: 8})
			return signal.SpecAugment(mel, nil, signal.AugmentConfig{Time: signal.Masks{Count: 1, Widest: 3}})
		}
	}
	exportAndAgree(t, models, input("x", tensor.Float32, "batch", "samples"),
		[]int{1, 1}, []int{2, 150}, []int{1, 1600}, []int{3, 4001})
}

func TestOrderingAndIndexingExport(t *testing.T) {
	models := map[string]oneInput{
		"top k": func(x *gorgonia.Node, s []int) *gorgonia.Node {
			values, _ := ops.TopK(x, 1, min(s[1], 3))
			return values
		},
		"sort and scatter": func(x *gorgonia.Node, _ []int) *gorgonia.Node {
			values, positions := ops.Sort(x, 1)
			return ops.ScatterAdd(ops.Scatter(x, positions, ops.CumSum(values, 1), 1), positions, x, 1)
		},
		"einsum": func(x *gorgonia.Node, _ []int) *gorgonia.Node { return ops.Einsum("bi,bj,ci->cbj", x, x, x) },
		"grid": func(x *gorgonia.Node, s []int) *gorgonia.Node {
			image := ops.Reshape(x, 1, 1, s[0], s[1])
			matrix := ops.Reshape(ops.Sin(ops.Cast(ops.Range(x.Graph(), 6), tensor.Float32)), 1, 2, 3)
			c := conv.SampleConfig{Border: ops.Reflect}
			return conv.GridSample(image, conv.AffineGrid(matrix, s, c), c)
		},
	}
	for name, border := range map[string]ops.Border{"edge": ops.Edge, "reflect": ops.Reflect, "wrap": ops.Wrap} {
		models[name] = func(x *gorgonia.Node, _ []int) *gorgonia.Node { return ops.PadWith(x, 1, 2, 70, border) }
	}
	exportAndAgree(t, models, input("x", tensor.Float32, "batch", "length"), []int{1, 1}, []int{2, 2}, []int{3, 7}, []int{1, 90})
}
