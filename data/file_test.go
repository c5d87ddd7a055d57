package data_test

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/data"
)

func file(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "the-file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o666))
	return path
}

func gzipped(content string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	fmt.Fprint(w, content)
	w.Close()
	return packed.String()
}

const idx2x3 = "\x00\x00\x08\x02" + "\x00\x00\x00\x02\x00\x00\x00\x03" + "\x01\x02\x03\x04\x05\xff"

func TestIDXOfEachTypeIsReadGzippedOrNot(t *testing.T) {
	const two = "\x01\x00\x00\x00\x02"
	for content, want := range map[string]any{
		idx2x3:                            []uint8{1, 2, 3, 4, 5, 255},
		"\x00\x00\x09" + two + "\x01\xff": []int8{1, -1},
		"\x00\x00\x0b" + two + "\x01\x02\xff\xfe":                                                 []int16{258, -2},
		"\x00\x00\x0c" + two + "\x00\x01\x00\x00\xff\xff\xff\xff":                                 []int32{65536, -1},
		"\x00\x00\x0d" + two + "\x3f\xc0\x00\x00\xc0\x00\x00\x00":                                 []float32{1.5, -2},
		"\x00\x00\x0e" + two + "\x3f\xf8\x00\x00\x00\x00\x00\x00\xc0\x00\x00\x00\x00\x00\x00\x00": []float64{1.5, -2},
	} {
		for _, stored := range []string{content, gzipped(content), gzipped(content[:5]) + gzipped(content[5:])} {
			got, err := data.ReadIDX(file(t, stored))
			require.NoError(t, err)
			assert.Equal(t, want, got.Data())
			assert.Equal(t, content == idx2x3, got.Shape().Eq(tensor.Shape{2, 3}))
		}
	}
}

func TestATruncatedIDXSaysSo(t *testing.T) {
	for _, content := range []string{idx2x3, gzipped(idx2x3)} {
		for length := 3; length < len(content); length++ {
			_, err := data.ReadIDX(file(t, content[:length]))
			require.ErrorContains(t, err, "the-file is truncated", "%q", content[:length])
		}
	}
}

func TestABadIDXNamesItsFault(t *testing.T) {
	damaged := []byte(gzipped(idx2x3))
	damaged[len(damaged)-6] ^= 1
	for content, message := range map[string]string{
		"":                                     "the file is empty",
		"label,pixel1,pixel2":                  "not an IDX file",
		"PK\x03\x04":                           "it is a zip file",
		idx2x3 + "\n":                          "more bytes than",
		string(damaged):                        "invalid checksum",
		"\x00\x00\x08\x01\xff\xff\xff\xff\x01": "truncated",
		"\x00\x00\x08\x03" + strings.Repeat("\xff", 12): "past the limit",
	} {
		_, err := data.ReadIDX(file(t, content))
		require.ErrorContains(t, err, message)
		require.ErrorContains(t, err, "the-file")
	}
	_, err := data.ReadIDX(filepath.Join(t.TempDir(), "missing"))
	require.ErrorIs(t, err, os.ErrNotExist)
	_, err = data.ReadIDX(t.TempDir())
	require.Error(t, err)
}

func TestTextIsTheSameHoweverItWasSaved(t *testing.T) {
	for _, content := range []string{"é\na\n", "é\r\na\r\n", "\ufeffé\na\n", "\xff\xfe\xe9\x00\r\x00\n\x00a\x00\n\x00", "\xfe\xff\x00\xe9\x00\n\x00a\x00\n"} {
		for _, stored := range []string{content, gzipped(content)} {
			text, err := data.ReadText(file(t, stored))
			require.NoError(t, err)
			assert.Equal(t, "é\na\n", string(text))
		}
	}
}

// serve returns a remote file on a server of the test's own, and counts requests.
func serve(t *testing.T, handler http.HandlerFunc) (data.Remote, *atomic.Int32) {
	t.Setenv("VOLUTE_CACHE", t.TempDir())
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		handler(w, r)
	}))
	t.Cleanup(server.Close)
	return data.Remote{URL: server.URL + "/file.gz", Name: "set/file.gz", SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(idx2x3)))}, &requests
}

func sending(content string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, content) }
}

func TestADownloadIsKeptUntilItIsDamaged(t *testing.T) {
	for _, content := range []string{idx2x3, gzipped(idx2x3)} {
		remote, requests := serve(t, sending(content))
		var log strings.Builder
		for _, want := range []int32{1, 1, 2} {
			path, err := remote.Fetch(t.Context(), &log)
			require.NoError(t, err)
			assert.Equal(t, want, requests.Load())
			kept, err := os.ReadFile(path)
			require.NoError(t, err)
			assert.Equal(t, content, string(kept))
			if log.WriteString("."); strings.HasSuffix(log.String(), "..") {
				require.NoError(t, os.Truncate(path, 9))
			}
		}
		assert.Equal(t, 2, strings.Count(log.String(), "downloading "+remote.URL))
	}
}

func TestABadDownloadIsNotKept(t *testing.T) {
	for message, handler := range map[string]http.HandlerFunc{
		"the checksum is": sending(gzipped(idx2x3 + "!")),
		"404 Not Found":   http.NotFound,
		"unexpected EOF": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", strconv.Itoa(len(idx2x3)))
			fmt.Fprint(w, idx2x3[:14])
		},
	} {
		remote, _ := serve(t, handler)
		_, err := remote.Fetch(t.Context(), nil)
		require.ErrorContains(t, err, message)
		require.ErrorContains(t, err, remote.URL)
		left, err := os.ReadDir(filepath.Join(os.Getenv("VOLUTE_CACHE"), "data", "set"))
		require.NoError(t, err)
		assert.Empty(t, left)
	}
}

func TestARemoteIsCheckedBeforeAnyRequest(t *testing.T) {
	remote, requests := serve(t, sending(idx2x3))
	for message, bad := range map[string]data.Remote{
		"not a SHA-256":    {URL: remote.URL, Name: remote.Name},
		"within the cache": {URL: remote.URL, Name: "../file", SHA256: remote.SHA256},
	} {
		_, err := bad.Fetch(t.Context(), nil)
		require.ErrorContains(t, err, message)
	}
	assert.Zero(t, requests.Load())
}
