package onnx

import (
	"os"
	"path/filepath"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/files/npy"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/onnx/internal/format"
)

// ReadTensor reads a NumPy .npy file or an ONNX TensorProto, whichever the
// file's content is.
func ReadTensor(path string) (tensor.Tensor, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := format.ReadFile(f)
	if err != nil {
		return nil, inFile(path, err)
	}
	decode := format.DecodeTensor
	if npy.Is(data) || filepath.Ext(path) == ".npy" && format.Impostor(data) == nil {
		decode = npy.Decode
	}
	a, err := decode(data)
	if err != nil {
		return nil, inFile(path, err)
	}
	return tensors.Tensor(a), nil
}

// WriteTensor writes t as an .npy file or, if path ends in ".pb", as a
// TensorProto with the given name. NumPy has no bfloat16, so there it becomes
// float32.
func WriteTensor(path, name string, t tensor.Tensor) error {
	a, err := tensors.Array(t)
	if err != nil {
		return err
	}
	if filepath.Ext(path) != ".pb" {
		return os.WriteFile(path, npy.Encode(a), 0o666)
	}
	data, err := format.EncodeTensor(name, a)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o666)
}
