package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestItLearnsToRewriteDates(t *testing.T) {
	t.Setenv("VOLUTE_CACHE", t.TempDir())
	errorRate, err := run(t.Context(), 400, "cpu")
	require.NoError(t, err)
	assert.Less(t, errorRate, 0.02)

	_, err = run(t.Context(), 0, "cpu")
	require.ErrorContains(t, err, "steps")
}
