package nvrtc

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const source = `extern "C" __global__ void one(float* x) { *x = 1; }`

func load(t *testing.T) {
	t.Helper()
	if _, err := Load(13); err != nil {
		if _, older := Load(12); older != nil {
			t.Skip(err)
		}
	}
}

func TestTheDiskCacheSurvivesDamage(t *testing.T) {
	load(t)
	folder := t.TempDir()
	compile := func(wantCompiled int) []byte {
		c := NewCompiler(9, 0, folder)
		image, err := c.Compile("one", source)
		require.NoError(t, err)
		require.EqualValues(t, wantCompiled, c.Compiled())
		return image
	}
	want := compile(1)
	assert.Equal(t, want, compile(0))

	paths, err := filepath.Glob(filepath.Join(folder, "*"))
	require.NoError(t, err)
	require.NoError(t, os.Truncate(paths[0], 500))
	assert.Equal(t, want, compile(1))
	compile(0)

	folder = filepath.Join(paths[0], "below a file")
	assert.Equal(t, want, compile(1))
}

func TestAnErrorHoldsTheCompilersMessage(t *testing.T) {
	load(t)
	_, err := NewCompiler(8, 0, "").Compile("broken", "__global__ void f() { missing(); }")
	require.ErrorContains(t, err, `identifier "missing" is undefined`)
}

func TestAGPUNewerThanTheLibraryGetsPTX(t *testing.T) {
	load(t)
	image, err := NewCompiler(40, 0, "").Compile("one", source)
	require.NoError(t, err)
	assert.Contains(t, string(image), ".visible .entry one")
}
