package cuda

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheLoopKernelCompiles(t *testing.T) {
	b := &builder{Device: offline(t)}
	_, err := b.function(advanceSource()).module.image()
	require.NoError(t, err)
}
