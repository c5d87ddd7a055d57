package cudnn

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/internal/dynlib"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// The library checks extents and strides against one another without a GPU.
func TestConvDescriptorsAreValid(t *testing.T) {
	if _, err := Load(Advice(13)); err != nil {
		t.Skip(err)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for rank := 1; rank <= ir.MaxSpatial; rank++ {
		window := conformance.Window([]int{9, 12, 7}[:rank], []int{3, 2, 1}[:rank], 2, 1)
		window.After[0], window.Dilation[0] = 3, 2
		for _, d := range []ir.DType{ir.Float16, ir.BFloat16, ir.Float32, ir.Float64} {
			for direction := range directions {
				c := Conv{Convolution: ir.Convolution{Window: window, Groups: 2}, Direction: Direction(direction), DType: d, Batch: 3, In: 4, Out: 6}
				want := 1
				if c.Direction == Forward {
					c.Bias, c.Residual, c.ReLU, want = true, true, true, 4
				}
				s := &scope{}
				assert.Len(t, c.operations(s), want)
				require.NoError(t, s.err, "%+v", c)
				s.destroy()
			}
		}
	}
}

// Left to itself, cuDNN would fail or abort at its first convolution.
func TestAMissingSubLibraryIsNamed(t *testing.T) {
	info, err := Load(Advice(13))
	if err != nil {
		t.Skip(err)
	}
	folder := t.TempDir()
	data, err := os.ReadFile(info.Path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(folder, "libcudnn.so.9"), data, 0o600))

	_, err = dynlib.OpenIn([]string{folder}, specWith(Advice(13)))
	require.ErrorContains(t, err, "libcudnn_graph.so.9 is missing beside "+folder)
	require.ErrorContains(t, err, "pip install nvidia-cudnn-cu13")

	lib, err := dynlib.OpenIn([]string{folder, filepath.Dir(info.Path)}, specWith(Advice(13)))
	require.NoError(t, err)
	assert.Equal(t, info.Path, lib.Path, "a complete installation further on serves")
}
