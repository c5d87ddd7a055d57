package cuda

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/ir"
)

func TestEqualSourcesShareAModule(t *testing.T) {
	b := &builder{Device: offline(t)}
	twice := func(d ir.DType) function {
		return b.function(source{
			entry: "twice", defines: map[string]any{"T": d},
			text: "KERNEL twice(T* x) { await_inputs(); *x = narrow<T>(2 * widen(*x)); }",
		})
	}
	first, second := twice(ir.Float16), twice(ir.Float16)
	assert.Same(t, first.module, second.module)
	image, err := twice(ir.BFloat16).module.image()
	require.NoError(t, err)
	assert.Contains(t, string(image), "twice")
	assert.EqualValues(t, 2, b.Stats().Counters["modules built"])
}
