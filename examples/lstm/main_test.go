package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/autotune"
)

func textFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "text")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o666))
	return path
}

func TestItLearnsAndResumes(t *testing.T) {
	o := options{data: textFile(t, strings.Repeat("a snail\r\n", 30)), device: "cpu", out: t.TempDir()}
	o.config.Tuning.Mode = autotune.Off
	var stdout, stderr strings.Builder
	for _, o.steps = range []int{10, 40} {
		stdout.Reset()
		require.NoError(t, run(t.Context(), o, &stdout, &stderr))
	}
	sample, result, _ := strings.Cut(stdout.String(), "val_loss=")
	var loss float64
	_, err := fmt.Sscan(result, &loss)
	require.NoError(t, err)
	assert.Less(t, loss, 0.2)
	assert.Contains(t, sample, "a snail\na snail\n")
	assert.Regexp(t, `resuming from .*step-000000010`, stderr.String())
	assert.FileExists(t, filepath.Join(o.out, "best.safetensors"))
	assert.FileExists(t, filepath.Join(o.out, "loss.svg"))
}

func TestTheDefaultTextIsGosSource(t *testing.T) {
	text, err := readCorpus(t.Context(), "")
	require.NoError(t, err)
	assert.Greater(t, len(text.training), 100*batchSize)
	assert.NotEmpty(t, text.heldBack)
}

func TestBadTextIsNamed(t *testing.T) {
	try := func(path string) error {
		return run(t.Context(), options{data: path, device: "cpu", steps: 1}, io.Discard, io.Discard)
	}
	require.ErrorContains(t, try(textFile(t, "short")), "has 5 bytes of text")
	require.ErrorIs(t, try(filepath.Join(t.TempDir(), "missing")), os.ErrNotExist)
}
