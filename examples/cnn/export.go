package main

import (
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/onnx"
)

// export writes the model as ONNX, for batches of any size. It does
// nothing without a path.
func (m *model) export(path string) error {
	if path == "" {
		return nil
	}
	return onnx.Save(path, m.logits, onnx.ExportConfig{
		Inputs:  []onnx.Value{{Name: "images", Dtype: tensor.Uint8, Shape: []int{onnx.Dynamic, side, side}, Axes: []string{"batch"}}},
		Outputs: []string{"logits"},
	})
}
