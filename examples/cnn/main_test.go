package main

import (
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/autotune"
)

// stripes writes a data set whose label is the place of a bright row.
func stripes(t *testing.T) string {
	dir := t.TempDir()
	for part, count := range map[string]int{"train": 10 * batchSize, "t10k": 50} {
		labels := binary.BigEndian.AppendUint32([]byte{0, 0, 8, 1}, uint32(count))
		images := append(binary.BigEndian.AppendUint32([]byte{0, 0, 8, 3}, uint32(count)), 0, 0, 0, side, 0, 0, 0, side)
		for i := range count {
			image := make([]byte, side*side)
			copy(image[i%classes*2*side:], strings.Repeat("\xff", side))
			labels, images = append(labels, byte(i%classes)), append(images, image...)
		}
		require.NoError(t, os.WriteFile(filepath.Join(dir, part+"-labels-idx1-ubyte"), labels, 0o666))
		require.NoError(t, os.WriteFile(filepath.Join(dir, part+"-images.idx3-ubyte"), images, 0o666))
	}
	return dir
}

func TestItLearnsAndResumes(t *testing.T) {
	o := options{data: stripes(t), device: "cpu", out: t.TempDir()}
	o.config.Tuning.Mode = autotune.Off
	var stdout, stderr strings.Builder
	for o.epochs = 1; o.epochs <= 2; o.epochs++ {
		stdout.Reset()
		require.NoError(t, run(t.Context(), o, &stdout, &stderr))
	}
	assert.Equal(t, "test_accuracy=1.0000\n", stdout.String())
	assert.Regexp(t, `resuming from .*step-000000010`, stderr.String())
	assert.FileExists(t, filepath.Join(o.out, "loss.svg"))
}

func TestBadDataIsNamed(t *testing.T) {
	for message, spoil := range map[string]func(labels []byte) []byte{
		"is truncated":                  func(labels []byte) []byte { return labels[:20] },
		"the label 10, which is out of": func(labels []byte) []byte { return append(labels[:57], 10) },
		"has 49 labels":                 func(labels []byte) []byte { labels[7]--; return labels[:57] },
	} {
		o := options{data: stripes(t), device: "cpu", epochs: 1}
		path := filepath.Join(o.data, "t10k-labels-idx1-ubyte")
		labels, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, spoil(labels), 0o666))
		err = run(t.Context(), o, io.Discard, io.Discard)
		require.ErrorContains(t, err, message)
		require.ErrorContains(t, err, path)
	}
	require.ErrorContains(
		t,
		run(t.Context(), options{data: t.TempDir(), device: "cpu", epochs: 1}, io.Discard, io.Discard),
		"has neither train-images",
	)
}

func TestADownloadMustMatchItsChecksum(t *testing.T) {
	t.Setenv("VOLUTE_CACHE", t.TempDir())
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "other images") }))
	defer server.Close()
	err := run(t.Context(), options{mirror: server.URL, device: "cpu", epochs: 1}, io.Discard, io.Discard)
	require.ErrorContains(t, err, server.URL+"/train-images-idx3-ubyte.gz: the checksum is")
}
