package main

import (
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/onnx"
)

// export writes the model as ONNX, for texts of any length in batches of any size. It does
// nothing without a path.
func (m *model) export(path string) error {
	if path == "" {
		return nil
	}
	return onnx.Save(path, m.logits, onnx.ExportConfig{
		Inputs:  []onnx.Value{{Name: "text", Dtype: tensor.Int32, Shape: []int{onnx.Dynamic, onnx.Dynamic}, Axes: []string{"time", "batch"}}},
		Outputs: []string{"logits"},
	})
}
