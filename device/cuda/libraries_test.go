package cuda

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/internal/dynlib"
)

func TestACardThatCannotWorkIsToldWhatToInstall(t *testing.T) {
	const pinned = `pip install 'nvidia-cudnn-cu12<9.11' nvidia-cublas-cu12 nvidia-cuda-nvrtc-cu12`
	for name, c := range map[string]struct {
		gpu                 cu.GPU
		driver, cudnn, cuda int
		want                string
	}{
		"Maxwell":              {cu.GPU{Major: 5, Minor: 2}, 12080, 91002, 12, "needs 6.0 or later"},
		"an old driver":        {h100, 11080, 91002, 12, "runs CUDA 11.8; install a driver for CUDA 12"},
		"libraries too new":    {h100, 12080, 91400, 13, "update the driver, or install NVIDIA's package libcudnn9-cuda-12"},
		"Volta with CUDA 13":   {v100, 13000, 91400, 13, pinned},
		"Volta with 9.11":      {v100, 12080, 91100, 12, pinned},
		"Volta with 9.10":      {v100, 13000, 91002, 12, ""},
		"Turing with CUDA 13":  {t4, 13000, 92000, 13, ""},
		"a driver for CUDA 14": {h100, 14000, 92000, 13, ""},
	} {
		needs, err := needsOf(c.gpu, c.driver)
		if err == nil {
			err = needs.check(dynlib.Info{Title: "cuDNN"}, c.cudnn, c.cuda)
		}
		if c.want == "" {
			require.NoError(t, err, name)
		} else {
			require.ErrorContains(t, err, c.want, name)
		}
	}
	needs, err := needsOf(v100, 13000)
	require.NoError(t, err)
	assert.Contains(t, needs.advice, pinned, "for when cuDNN is missing")
}
