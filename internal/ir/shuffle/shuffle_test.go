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
	for _, groups := range []int{2, 3, 4} {
		image := ir.TypeOf(ir.Float32, 2, 3, 3, 6)
		in := ir.Placeholders(slices.Repeat([]ir.Type{image}, 4))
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

		gathered := gather(t, roots, in)
		assert.Len(t, ir.Sorted(gathered[:picks]...), len(in)+2*picks, "more is left than a Pick and a transpose for each")
	}
}

// gather checks that the rewritten graph computes the same. Inputs of rank 4 are data.
func gather(t *testing.T, roots, in []*ir.Value) []*ir.Value {
	r := rand.New(rand.NewPCG(1, 2))
	var data []ir.Array
	for _, v := range in {
		a := ir.NewArray(v.Type)
		for i := range v.Shape.Size() {
			a.SetFloat(i, float64(r.IntN(2000)-1000)/8)
		}
		data = append(data, a)
	}
	gathered := shuffle.Gather(roots, shuffle.Target{
		Fixed:    func(v *ir.Value) bool { return v.Rank() < 4 },
		Supports: func(ir.Kernel, []*ir.Value) bool { return true },
	})
	want, err := reference.Graph(roots, reference.Inputs(data...))
	require.NoError(t, err)
	got, err := reference.Graph(gathered, reference.Inputs(data...))
	require.NoError(t, err)
	assert.Equal(t, want, got)
	return gathered
}

func TestBatchNormReadsTheJoinedImagesThemselves(t *testing.T) {
	floats := func(shape ...int) ir.Type { return ir.TypeOf(ir.Float32, shape...) }
	in := ir.Placeholders(
		[]ir.Type{floats(2, 5, 5, 3), floats(2, 5, 5, 2), floats(5, 1, 1), floats(5, 1, 1), floats(5, 1), floats(1, 5, 1, 1)},
	)
	joined := ir.Join(1, compose.ChannelsFirst(in[0]), compose.ChannelsFirst(in[1]))
	factors, offsets, byRow, data := in[2], in[3], in[4], in[5]
	mul, add, relu := ir.Mul.Of, ir.Add.Of, ir.ReLU.Of
	for name, c := range map[string]struct {
		y        *ir.Value
		mapsLeft int
	}{
		"batch norm":          {relu(add(mul(joined, factors), offsets)), 0},
		"the other way round": {add(offsets, mul(factors, joined)), 0},
		"no offsets":          {relu(mul(joined, factors)), 0},
		"offsets after ReLU":  {add(relu(mul(joined, factors)), offsets), 1},
		"factors twice":       {mul(add(mul(joined, factors), offsets), factors), 1},
		"offsets twice":       {add(add(mul(joined, factors), offsets), offsets), 1},
		"offsets by row":      {add(mul(joined, factors), byRow), 1},
		"factors by row":      {add(mul(joined, byRow), offsets), 2},
		"factors from data":   {add(mul(joined, data), offsets), 2},
		"a square":            {mul(joined, joined), 1},
	} {
		maps := 0
		for _, n := range ir.Sorted(gather(t, []*ir.Value{c.y}, in)...) {
			if _, ok := n.Op.(ir.Map); ok {
				maps++
			}
		}
		assert.Equal(t, c.mapsLeft, maps, name)
	}
}
