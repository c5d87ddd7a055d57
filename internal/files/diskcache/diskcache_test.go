package diskcache

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func numbered(i int) string { return fmt.Sprintf("%032x", i) }

func TestPruneKeepsTheNewestAndOtherFiles(t *testing.T) {
	c := Cache{Dir: t.TempDir(), Extension: ".bin", Capacity: 4}
	backdate := func(path string, hours int) {
		require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Duration(hours)*time.Hour)))
	}
	for age := range 4 {
		require.NoError(t, c.Put(numbered(age), []byte{byte(age)}))
		backdate(c.Path(numbered(age)), age)
	}
	c.Prune()
	assert.Len(t, slices.Collect(c.All()), 4)

	draft := filepath.Join(c.Dir, numbered(9)+".123.tmp")
	other := filepath.Join(c.Dir, "notes.bin")
	for _, path := range []string{draft, other} {
		require.NoError(t, os.WriteFile(path, nil, 0o644))
		backdate(path, 100)
	}
	c.Prune()
	assert.Equal(t, [][]byte{{0}, {1}, {2}}, slices.Collect(c.All()))
	assert.NoFileExists(t, draft)
	assert.FileExists(t, other)
}

func TestACacheWithoutAFolderKeepsNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile(numbered(0), []byte("stray"), 0o644))
	assert.Nil(t, Cache{}.Get(numbered(0)))
	assert.ErrorContains(t, Cache{}.Put(numbered(0), nil), "VOLUTE_CACHE")
}
