package conv_test

import (
	"testing"

	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/ops/conv"
)

func TestMistakes(t *testing.T) {
	image, filter := floats(2, 4, 5, 5), floats(6, 4, 3, 3)
	apply := func(c conv.Config) func(x, w node) node {
		return func(x, w node) node { return conv.Apply(x, w, nil, c) }
	}
	transposed := func(c conv.Config) func(x, w node) node {
		return func(x, w node) node { return conv.Transposed(x, w, nil, c) }
	}
	pool := func(c conv.PoolConfig) func(node) node { return func(x node) node { return conv.MaxPool(x, c) } }
	resize := func(c conv.ResizeConfig) func(node) node { return func(x node) node { return conv.Resize(x, c) } }
	modeltest.Refused(
		t,
		testdevice.Open(t, "cpu"),
		modeltest.Wrong("the input has 4 channels, but the filter takes 3", apply(conv.Config{}), image, floats(6, 3, 3, 3)),
		modeltest.Wrong("the input has 5 channels", apply(conv.Config{ChannelsLast: true}), image, filter),
		modeltest.Wrong("the same rank", apply(conv.Config{}), image, floats(6, 4, 3)),
		modeltest.Wrong("must be floats", apply(conv.Config{}), modeltest.Ints(3, 2, 4, 5, 5), filter),
		modeltest.Wrong("4 spatial axes", apply(conv.Config{}), floats(1, 1, 2, 2, 2, 2), floats(1, 1, 1, 1, 1, 1)),
		modeltest.Wrong("the window spans 7, but the padded input only 5", apply(conv.Config{Dilation: []int{3}}), image, filter),
		modeltest.Wrong("stride 0", apply(conv.Config{Stride: []int{0}}), image, filter),
		modeltest.Wrong("3 entries for 2 spatial axes", apply(conv.Config{Stride: []int{1, 1, 1}}), image, filter),
		modeltest.Wrong("the padding is negative", apply(conv.Config{Padding: conv.Pad(-1)}), image, filter),
		modeltest.Wrong("past the limit", apply(conv.Config{Padding: conv.Pad(1 << 30)}), image, filter),
		modeltest.Wrong("do not split into 4 groups", apply(conv.Config{Groups: 4}), image, floats(6, 1, 3, 3)),
		modeltest.Wrong("-1 groups", apply(conv.Config{Groups: -1}), image, filter),
		modeltest.Wrong("only a transposed", apply(conv.Config{OutputPadding: []int{1}}), image, filter),
		modeltest.Wrong(
			"the bias has shape [4], want [6]",
			func(x, w, b node) node { return conv.Apply(x, w, b, conv.Config{}) },
			image,
			filter,
			floats(4),
		),
		modeltest.Wrong("less than the stride", transposed(conv.Config{OutputPadding: []int{1}}), image, floats(4, 6, 3, 3)),
		modeltest.Wrong("leaves no output", transposed(conv.Config{Padding: conv.Pad(4)}), image, floats(4, 6, 3, 3)),
		modeltest.Wrong("3 groups", transposed(conv.Config{Groups: 3}), image, floats(4, 6, 3, 3)),
		modeltest.Wrong("kernel 0", pool(conv.PoolConfig{}), image),
		modeltest.Wrong("the window spans 6", pool(conv.Tiles(6)), image),
		modeltest.Wrong("either Size or Scale", resize(conv.ResizeConfig{}), image),
		modeltest.Wrong("cannot resize an extent of 5 to -5", resize(conv.ResizeConfig{Scale: []int{-1}}), image),
		modeltest.Wrong("more than one value", func(x node) node {
			y, _, _ := conv.BatchNorm(x, nil, nil, conv.NormConfig{})
			return y
		}, floats(1, 4)),
		modeltest.Wrong(
			"4 channels, which [5] does not fit",
			func(x, scale node) node { return conv.GroupNorm(x, scale, nil, 2, conv.NormConfig{}) },
			image,
			floats(5),
		),
		modeltest.Wrong(
			"4 channels do not split into 3 groups",
			func(x node) node { return conv.GroupNorm(x, nil, nil, 3, conv.NormConfig{}) },
			image,
		),
	)
}
