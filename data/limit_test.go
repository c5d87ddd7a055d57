package data

import (
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestATextPastTheLimitIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "text")
	require.NoError(t, os.WriteFile(path, []byte("twelve bytes"), 0o600))
	text, err := readText(path, 12)
	require.NoError(t, err)
	assert.Equal(t, "twelve bytes", string(text))

	_, err = readText(path, 11)
	require.ErrorContains(t, err, path+": the text is past the limit of 11 bytes")

	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err = w.Write(make([]byte, 1000))
	require.NoError(t, errors.Join(err, w.Close(), os.WriteFile(path, packed.Bytes(), 0o600)))
	_, err = readText(path, 999)
	require.ErrorContains(t, err, "past the limit", "what counts is the size when unpacked")
}
