package host

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/ir"
)

func TestEmptyTensorRoundTrips(t *testing.T) {
	want := ir.TypeOf(ir.Int64, 0, 3)
	got, err := Array(Tensor(ir.NewArray(want)))
	require.NoError(t, err)
	assert.Equal(t, want, got.Type)
}
