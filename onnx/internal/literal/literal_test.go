//go:build amd64 || arm64

package literal_test

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/onnx/internal/literal"
)

//go:noinline
func special(n int) bool { return n == 12_345_678 || n == 6144 }

func choose(n int) int {
	switch {
	case n == 77777:
		return 1
	case 90_001 <= n && n < 90_010:
		return 2
	case n == 3001, n%44_100 == 0:
		return 3
	case special(n):
		return 4
	}
	return 0
}

func TestTheNumbersOfAFunctionAndItsCalleesAreFound(t *testing.T) {
	addresses := []uintptr{reflect.ValueOf(choose).Pointer(), 1}
	assert.Subset(t, literal.In(addresses), []int{77777, 90_001, 3001, 44_100})
	assert.NotContains(t, literal.In(addresses), 12_345_678)
	assert.Subset(t, literal.From(addresses), []int{77777, 12_345_678, 6144})
}
