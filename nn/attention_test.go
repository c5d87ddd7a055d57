package nn_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
)

// The inputs are a query, a key, a value, the keys' lengths, the output's gradient and the parameters.
const torchAttention = `
net, names = torch.nn.MultiheadAttention(%s), "%s".split()
net.load_state_dict(dict(zip(names, x[5:])))
y = net(*x[:3], key_padding_mask=torch.arange(5) >= x[3][:, None], need_weights=False)[0]
return [y, *torch.autograd.grad((y * x[4]).sum(), [*x[:3], *map(net.get_parameter, names)])]`

func TestMultiheadAttentionIsPyTorchs(t *testing.T) {
	floats := modeltest.Floats
	for torch, c := range map[string]struct {
		config            nn.AttentionConfig
		query, key, value modeltest.Input
	}{
		"6,2":                  {nn.AttentionConfig{Width: 6, Heads: 2}, floats(4, 2, 6), floats(5, 2, 6), floats(5, 2, 6)},
		"6,3,batch_first=True": {nn.AttentionConfig{Width: 6, Heads: 3, BatchMajor: true}, floats(2, 4, 6), floats(2, 5, 6), floats(2, 5, 6)},
		"6,2,bias=False,kdim=3,vdim=7": {
			nn.AttentionConfig{Width: 6, Heads: 2, NoBias: true, KeyWidth: 3, ValueWidth: 7}, floats(4, 2, 6), floats(5, 2, 3), floats(5, 2, 7),
		},
	} {
		t.Run(torch, func(t *testing.T) {
			testdevice.Each(t, func(t *testing.T, d *device.Device) {
				m := nn.NewModule(1)
				layer := m.MultiheadAttention("", c.config)
				var names []string
				for _, p := range m.Parameters() {
					names = append(names, p.Name())
					require.NoError(t, p.Set(modeltest.Tensors(modeltest.Draw(p.Name(), floats(p.Shape()...))...)[0]))
				}
				in := modeltest.Draw("x", c.query, c.key, c.value, modeltest.Lengths(5, 2), c.query)
				f := modeltest.Compile(t, d, func(x []*gorgonia.Node) []*gorgonia.Node {
					y := layer.ForwardWith(x[0], x[1], x[2], ops.AttentionOptions{Lengths: x[3]})
					wrt := slices.Clone(x[:3])
					for _, p := range m.Parameters() {
						wrt = append(wrt, p.Node(y.Graph()))
					}
					return append([]*gorgonia.Node{y}, graph.Grad(ops.Sum(ops.Mul(y, x[4])), wrt...)...)
				}, graph.Config{})
				body := fmt.Sprintf(torchAttention, torch, strings.Join(names, " "))
				pytorch.Match(t, modeltest.Call(t, f, in...), 1e-5, body, slices.Concat(in, modeltest.Values(t, m.Parameters()...))...)
			})
		})
	}
}

func TestMistakesInMultiheadAttention(t *testing.T) {
	m := nn.NewModule(1)
	layer := m.MultiheadAttention("good", nn.AttentionConfig{Width: 4, Heads: 2})
	require.NoError(t, m.Err())
	modeltest.Refused(t, testdevice.Open(t, "cpu"),
		modeltest.Wrong("want steps, a batch and a width", layer.Forward, modeltest.Floats(3, 4)),
		modeltest.Wrong("the input has 5 features", layer.Forward, modeltest.Floats(3, 2, 5)),
		modeltest.Wrong("0 heads do not divide", m.MultiheadAttention("bad", nn.AttentionConfig{Width: 4}).Forward, modeltest.Floats(3, 2, 4)),
	)
	assert.ErrorContains(t, m.Err(), "made at attention_test.go:")
}
