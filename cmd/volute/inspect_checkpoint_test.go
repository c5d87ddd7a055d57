package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestInspectShowsACheckpoint(t *testing.T) {
	const path = "../../train/testdata/version1-step7.safetensors"
	out, err := volute(t, "inspect", path)
	require.NoError(t, err)
	assert.Regexp(t, `metadata +volute.format +1\n`, out)
	assert.Regexp(t, `weight +lstm.weight_ih_l0 +float32\[16,8\]\n`, out)
	assert.Regexp(t, `trainer +volute.step +int64\S* = 7\n`, out)
	_, err = volute(t, "inspect", "--dot", path)
	require.ErrorContains(t, err, "no graph")
}
