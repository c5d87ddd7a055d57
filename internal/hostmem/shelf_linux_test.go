package hostmem

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const shelvedBytes = 32 << 20

var shelvedPattern = []byte("sixteen letters.")

// patterned returns memory that neither begins nor ends on a page.
func patterned(t *testing.T) []byte {
	pages, err := Map(shelvedBytes + Slack)
	require.NoError(t, err)
	t.Cleanup(func() { Unmap(pages) })
	data := pages[8:][:shelvedBytes]
	for rest := data; len(rest) > 0; {
		rest = rest[copy(rest, shelvedPattern):]
	}
	return data
}

func isPatterned(data []byte) bool {
	return bytes.HasPrefix(data, shelvedPattern) && bytes.Equal(data[len(shelvedPattern):], data[:len(data)-len(shelvedPattern)])
}

func resident(t *testing.T) int {
	pages, err := strconv.Atoi(fieldsOfLines(system, "proc/self/statm", " ")[0][1])
	require.NoError(t, err)
	return pages * os.Getpagesize()
}

func TestShelvedDataLeavesMemoryAndStaysReadable(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("TMPDIR", folder)
	f, err := os.Open(folder)
	require.NoError(t, err)
	defer f.Close()
	if !isRoomyDisk(f, shelvedBytes) {
		t.Skip("temporary files are in memory, or their disk is full")
	}
	data := patterned(t)
	var shelf Shelf
	for range 2 {
		before := resident(t)
		shelf.Put(data)
		assert.Less(t, resident(t), before-shelvedBytes/2)
		assert.True(t, isPatterned(data))
	}
	files, err := os.ReadDir(folder)
	require.NoError(t, err)
	assert.Empty(t, files)
}

func TestDataCanBeReadWhileItIsShelved(t *testing.T) {
	data := patterned(t)
	var all sync.WaitGroup
	for range 2 {
		all.Go(func() { new(Shelf).Put(data) })
		all.Go(func() {
			for range 8 {
				assert.True(t, isPatterned(data))
			}
		})
	}
	all.Wait()
}

func TestDataStaysInMemoryWithoutATemporaryFolder(t *testing.T) {
	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	data := patterned(t)
	new(Shelf).Put(data)
	assert.True(t, isPatterned(data))
}
