package main

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// volute runs a command and returns its standard output.
func volute(t *testing.T, args ...string) (string, error) {
	var out strings.Builder
	root := newRoot()
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(io.Discard)
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

func TestBenchPrintsAnObjectForEachWorkload(t *testing.T) {
	trace := filepath.Join(t.TempDir(), "trace.json")
	names := []string{"gru-infer", "gru-infer-int8"}
	out, err := volute(t, append([]string{"bench", "--json", "--device=cpu", "--tuning=off", "--trace", trace}, names...)...)
	require.NoError(t, err)
	lines := strings.Split(strings.TrimSpace(out), "\n")
	require.Len(t, lines, len(names))
	for i, line := range lines {
		var row map[string]any
		require.NoError(t, json.Unmarshal([]byte(line), &row))
		assert.Equal(t, names[i], row["name"])
		assert.Positive(t, row["median_ms"])
	}

	written, err := os.ReadFile(trace)
	require.NoError(t, err)
	assert.True(t, json.Valid(written))
	assert.Contains(t, string(written), "GRU")
}

func TestTunedChoicesMoveToAnotherCache(t *testing.T) {
	file := filepath.Join(t.TempDir(), "choices")
	t.Setenv("VOLUTE_CACHE", t.TempDir())
	out, err := volute(t, "tune", "--device=cpu", "--export", file, "fashion-cnn")
	require.NoError(t, err)
	assert.Contains(t, out, "Conv")
	exported, err := os.ReadFile(file)
	require.NoError(t, err)
	require.Contains(t, string(exported), "Conv")

	t.Setenv("VOLUTE_CACHE", t.TempDir())
	_, err = volute(t, "tune", "--device=cpu", "--import", file, "--export", file)
	require.NoError(t, err)
	again, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Equal(t, string(exported), string(again))
}

func TestDoctorTriesTheCPU(t *testing.T) {
	out, err := volute(t, "doctor")
	require.NoError(t, err)
	assert.Regexp(t, `(?s)cpu: .*self-test passed.*auto chooses`, out)
}

func TestMistakesAreNamed(t *testing.T) {
	for message, args := range map[string][]string{
		"char-lstm":         {"bench", "char-gru"},
		"auto, cpu, cuda":   {"bench", "--device=tpu", "gru-infer"},
		"f32, tf32, f16":    {"bench", "--precision=f8"},
		"no-such-file":      {"tune", "--device=cpu", "--import=no-such-file"},
		"unknown command":   {"train"},
		"opening cuda:4096": {"bench", "--device=cuda:4096", "gru-infer"},
	} {
		out, err := volute(t, args...)
		require.ErrorContains(t, err, message)
		assert.Empty(t, out)
	}
}
