package shuffle_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/ir/shuffle"
	"github.com/volute-ml/volute/internal/testing/reference"
)

func TestShufflesAreGatheredFromTheirImages(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for _, groups := range []int{2, 3, 4} {
		image := ir.TypeOf(ir.Float32, 2, 3, 3, 6)
		in := ir.Placeholders(slices.Repeat([]ir.Type{image}, 4))
		var data []ir.Array
		for range in {
			a := ir.NewArray(image)
			for i := range image.Shape.Size() {
				a.SetFloat(i, r.Float64())
			}
			data = append(data, a)
		}
		kept := compose.ChannelsFirst(in[0])
		var roots []*ir.Value
		for _, fresh := range in[1:] {
			both := ir.Join(1, kept, compose.ChannelsFirst(fresh))
			both = both.Reshape(2, groups, 12/groups, 3, 3).Transpose(0, 2, 1, 3, 4).Reshape(2, 12, 3, 3)
			kept = both.Slice(1, 0, 6)
			roots = append(roots, both.Slice(1, 6, 6))
		}
		picks := len(roots)
		// This one swaps channels with pixels, which is no shuffle.
		roots = append(roots, compose.ChannelsFirst(in[0]).Reshape(2, 6, 9, 1).Transpose(0, 2, 1, 3).Reshape(2, 6, 3, 3))

		gathered := shuffle.Gather(roots, func(ir.Kernel, []*ir.Value) bool { return true })
		assert.Len(t, ir.Sorted(gathered[:picks]...), len(in)+2*picks, "more is left than a Pick and a transpose for each")
		want, err := reference.Graph(roots, reference.Inputs(data...))
		require.NoError(t, err)
		got, err := reference.Graph(gathered, reference.Inputs(data...))
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}
