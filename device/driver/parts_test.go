package driver_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/device/driver"
)

func TestPartsAreJoinedAndTakenInAnyTwoPieces(t *testing.T) {
	whole := []byte{0, 1, 2, 3, 0, 0, 4, 5, 0}
	for cut := range len(whole) + 1 {
		parts := driver.Parts{
			{Offset: 1, Data: make([]byte, 2)},
			{Offset: 3, Data: make([]byte, 1)},
			{Offset: 5},
			{Offset: 6, Data: make([]byte, 2)},
		}
		parts.Take(whole[:cut], 0)
		parts.Take(whole[cut:], cut)
		assert.Equal(t, []byte{4, 5}, parts[3].Data)

		joined := bytes.Repeat([]byte{9}, len(whole))
		parts.Join(joined[:cut], 0)
		parts.Join(joined[cut:], cut)
		assert.Equal(t, whole, joined, "cut at %d", cut)
	}
}
