package dynlib

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOpenSaysWhatIsWrong(t *testing.T) {
	spec := Spec{Title: "Thing", Names: []string{"libthing.so.7"}, Advice: Advice("nvidia-thing", 12)}
	folder := t.TempDir()
	_, err := OpenIn([]string{folder, LoaderPath}, spec)
	if !supported {
		require.ErrorIs(t, err, ErrUnsupported)
		return
	}
	require.EqualError(t, err, `Thing (libthing.so.7) was not found; install the CUDA 12 toolkit or run `+
		`"pip install nvidia-thing-cu12==12.*", or name its folder in VOLUTE_CUDA_PATH`)

	require.NoError(t, os.WriteFile(filepath.Join(folder, "libthing.so.7"), []byte("not a library"), 0o600))
	_, err = OpenIn([]string{folder, LoaderPath}, spec)
	require.ErrorContains(t, err, "Thing cannot be loaded: "+folder)
}

func TestBindCallsIntoALibrary(t *testing.T) {
	lib, err := OpenIn([]string{LoaderPath}, Spec{Title: "the maths library", Names: []string{"libm.so.6"}})
	if err != nil {
		t.Skip(err)
	}
	assert.True(t, filepath.IsAbs(lib.Path), lib.Path)
	var cubeRoot func(float64) float64
	require.NoError(t, lib.Bind(map[string]any{"cbrt": &cubeRoot}))
	assert.InDelta(t, 3, cubeRoot(27), 1e-12)
	require.ErrorContains(t, lib.Bind(map[string]any{"quintic": &cubeRoot}), "lacks quintic")
}

// Later releases of cuDNN add libraries, which must not come from another installation.
func TestExtrasAreLoadedFromBesideALibraryIfTheyAreThere(t *testing.T) {
	model, err := OpenIn([]string{LoaderPath}, Spec{Title: "the maths library", Names: []string{"libm.so.6"}})
	if err != nil {
		t.Skip(err)
	}
	data, err := os.ReadFile(model.Path)
	require.NoError(t, err)
	folder := t.TempDir()
	for _, name := range []string{"libmain.so", "libextra.so"} {
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), data, 0o600))
	}
	_, err = OpenIn([]string{folder}, Spec{Names: []string{"libmain.so"}, Extras: []string{"libabsent.so", "libextra.so"}})
	require.NoError(t, err)
	mapped, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	assert.Contains(t, string(mapped), filepath.Join(folder, "libextra.so"))
}

func TestAQuickCallAllocatesNothing(t *testing.T) {
	lib, err := OpenIn([]string{LoaderPath}, Spec{Title: "the C library", Names: []string{"libc.so.6"}})
	if err != nil {
		t.Skip(err)
	}
	var upper Quick
	require.NoError(t, lib.Bind(map[string]any{"toupper": &upper}))
	var got int32
	assert.Zero(t, testing.AllocsPerRun(100, func() { got = upper.Call('q') }))
	assert.Equal(t, 'Q', got)
}

func TestFoldersPutTheVariableFirstAndFindWheels(t *testing.T) {
	environment := t.TempDir()
	wheel := filepath.Join(environment, "lib", "python3.12", "site-packages", "nvidia", "cudnn", "lib")
	require.NoError(t, os.MkdirAll(wheel, 0o700))
	t.Setenv("VIRTUAL_ENV", environment)
	t.Setenv(PathVariable, "first"+string(filepath.ListSeparator)+"second")
	folders := Folders()
	assert.Equal(t, []string{"first", "second", LoaderPath}, folders[:3])
	assert.Greater(t, slices.Index(folders, wheel), 2)
}
