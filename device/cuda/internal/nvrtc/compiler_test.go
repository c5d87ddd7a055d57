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
		c := NewCompiler(Target{arch: "sm_90"}, folder)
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
	_, err := NewCompiler(Target{arch: "sm_80"}, "").Compile("broken", "__global__ void f() { missing(); }")
	require.ErrorContains(t, err, `identifier "missing" is undefined`)
}

func TestAGPUNewerThanTheLibraryGetsPTX(t *testing.T) {
	load(t)
	target, err := TargetFor(400)
	require.NoError(t, err)
	image, err := NewCompiler(target, "").Compile("one", source)
	require.NoError(t, err)
	assert.Contains(t, string(image), ".visible .entry one")
}

func TestATargetIsOneThatTheLibraryLists(t *testing.T) {
	cuda120 := []int32{50, 60, 61, 70, 75, 80, 86, 89, 90}
	cuda128 := []int32{50, 60, 61, 70, 75, 80, 86, 89, 90, 100, 101, 120}
	for _, c := range []struct {
		archs      []int32
		capability int
		want       string
	}{
		{cuda120, 70, "sm_70"},
		{cuda120, 90, "sm_90a"},
		{cuda120, 120, "compute_90"},
		{cuda128, 103, "sm_100"},
		{cuda128, 110, "compute_101"},
		{cuda128, 121, "sm_120"},
	} {
		target, err := targetAmong(c.archs, c.capability)
		require.NoError(t, err)
		assert.Equal(t, c.want, target.String())
	}
	_, err := targetAmong([]int32{75, 80, 90}, 70)
	require.ErrorContains(t, err, "no longer compiles for it")
}

func TestAnImitationHasOlderInstructionsInNewerCode(t *testing.T) {
	load(t)
	compile := func(target Target, body string) ([]byte, error) {
		return NewCompiler(target, "").Compile("f", `extern "C" __global__ void f() {`+body+"}")
	}
	imitation, err := compile(Imitation(75, 90), `static_assert(__CUDA_ARCH__ == 750, "");`)
	require.NoError(t, err)
	older, err := compile(Target{arch: "sm_75"}, "")
	require.NoError(t, err)
	assert.NotEqual(t, older, imitation)
	_, err = compile(Imitation(75, 90), `asm volatile("cp.async.commit_group;");`)
	require.ErrorContains(t, err, "sm_80")
}
