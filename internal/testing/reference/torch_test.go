package reference_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/compiler/kernelbench"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
	"github.com/volute-ml/volute/internal/testing/torchtest"
)

func agree(t *testing.T, got, want []ir.Array, what any) {
	t.Helper()
	require.Len(t, got, len(want))
	for i := range want {
		if want[i].Present() || got[i].Present() {
			require.NoError(t, kernelbench.ToleranceOf(ir.Float64, 0).Compare(got[i], want[i]), "result %d of %+v", i, what)
		}
	}
}

const torchRNN = `
	kind, hidden, layers, both, options = %s
	*forward, _, _, dy, dh, dc = x
	inputs, lengths, h, c = forward[:4]
	weights = [w for w in forward[7:] if w is not None]
	net = kind(inputs.shape[2], hidden, layers, bidirectional=both, **options)
	state = (h, c) if c is not None else h
	packed = torch.nn.utils.rnn.pack_padded_sequence(inputs, lengths, enforce_sorted=False)
	y, last = torch.func.functional_call(net, dict(zip(dict(net.named_parameters()), weights)), (packed, state))
	y = torch.nn.utils.rnn.pad_packed_sequence(y, total_length=len(inputs))[0]
	return with_grads([y, *last] if c is not None else [y, last], [dy, dh, dc], forward)`

func TestRNNAgreesWithPyTorch(t *testing.T) {
	rng := rand.New(rand.NewPCG(9, 10))
	relu := [3]ir.Activation{{Kind: ir.ActReLU}}
	for _, v := range []struct {
		ir.Recurrence
		biases        int
		kind, options string
	}{
		{ir.Recurrence{Cell: ir.LSTM}, 2, "LSTM", ""},
		{ir.Recurrence{Cell: ir.LSTM, Projection: 3}, 0, "LSTM", "proj_size=3, bias=False"},
		{ir.Recurrence{Cell: ir.GRU}, 2, "GRU", ""},
		{ir.Recurrence{Cell: ir.Elman}, 2, "RNN", ""},
		{ir.Recurrence{Cell: ir.Elman, Activations: [2][3]ir.Activation{relu, relu}}, 2, "RNN", "nonlinearity='relu'"},
	} {
		for direction, both := range map[ir.Direction]string{ir.Forward: "False", ir.Bidirectional: "True"} {
			v.Direction, v.Layers, v.Hidden = direction, 2, 5
			c := conformance.RNN{
				Recurrence: v.Recurrence, DType: ir.Float64, Steps: 6, Batch: 4, Input: 7,
				Lengths: true, State: true, Biases: v.biases, Train: true,
			}.Case()
			in := kernelbench.Data(rng, c.Task)
			want := torchtest.Eval(t, fmt.Sprintf(torchRNN, fmt.Sprintf("torch.nn.%s, 5, 2, %s, dict(%s)", v.kind, both, v.options)), in...)
			for i := range in {
				in[i].Type = c.Task[1].In[i]
			}
			forward := eval(t, c.Task[0].Op, in[:v.Operands()]...)
			agree(t, slices.Concat(forward[:len(forward)-1], eval(t, c.Task[1].Op, in...)), want, v)
		}
	}
}

const torchConv = `
	rank, stride, dilation, before, after, groups = %d, %s, %s, %s, %s, %d
	padded = F.pad(x[0].movedim(-1, 1), [p for axis in reversed(range(rank)) for p in (before[axis], after[axis])])
	y = getattr(F, f"conv{rank}d")(padded, x[1].movedim(-1, 1), x[2], stride, 0, dilation, groups)
	return with_grads([y.movedim(1, -1)], [x[4]], x[:2])`

func TestConvAgreesWithPyTorch(t *testing.T) {
	rng := rand.New(rand.NewPCG(11, 12))
	for range 30 {
		c := conformance.RandomConv(rng, ir.Float64)
		c.ReLU, c.Residual = false, false
		task := c.Forward().Task
		in, dy := kernelbench.Data(rng, task), noise(rng, task[0].Out[0])
		list := func(a [ir.MaxSpatial]int) ir.Shape { return a[:c.Rank] }
		want := torchtest.Eval(
			t,
			fmt.Sprintf(torchConv, c.Rank, list(c.Stride), list(c.Dilation), list(c.Before), list(c.After), c.Groups),
			append(in, dy)...)
		agree(t, slices.Concat(
			eval(t, task[0].Op, in...),
			eval(t, ir.ConvDataGrad{Convolution: c.Convolution}, dy, in[1]),
			eval(t, ir.ConvFilterGrad{Convolution: c.Convolution}, in[0], dy)), want, c)
	}
}

func TestOtherOpsAgreeWithPyTorch(t *testing.T) {
	rng := rand.New(rand.NewPCG(13, 14))
	floats := func(shape ...int) ir.Array { return noise(rng, ir.TypeOf(ir.Float64, shape...)) }
	indices := func(n int, shape ...int) ir.Array {
		a := ir.NewArray(ir.TypeOf(ir.Int64, shape...))
		kernelbench.Span{High: float64(n - 1)}.Fill(rng, a)
		return a
	}
	w := conformance.Window([]int{7, 6}, []int{3, 2}, 2, 1)
	for _, c := range []struct {
		op   ir.Op
		in   []ir.Array
		want string
	}{
		{ir.MatMul{TransA: true, ReLU: true}, []ir.Array{floats(2, 5, 3), floats(2, 5, 4), floats(4), floats(2, 3, 4)}, "(x[0].mT @ x[1] + x[2] + x[3]).relu()"},
		{ir.MatMul{TransB: true}, []ir.Array{indices(9, 3, 5), indices(9, 4, 5), {}, {}}, "x[0] @ x[1].T"},
		{ir.Pool{Pooling: ir.Pooling{Window: w, Fn: ir.Max}}, []ir.Array{floats(2, 7, 6, 3)}, "F.max_pool2d(x[0].movedim(-1, 1), (3, 2), 2, 1).movedim(1, -1)"},
		{ir.Pool{Pooling: ir.Pooling{Window: w, Fn: ir.Add}}, []ir.Array{floats(2, 7, 6, 3)}, "6 * F.avg_pool2d(x[0].movedim(-1, 1), (3, 2), 2, 1).movedim(1, -1)"},
		{ir.Gather{}, []ir.Array{floats(2, 5, 3), indices(5, 1, 4, 3)}, "x[0].gather(1, x[1].expand(2, 4, 3))"},
		{ir.Scatter{N: 3, Combine: ir.Mul}, []ir.Array{floats(2, 5, 3), indices(3, 2, 5, 1), floats(2, 3, 3)}, "x[2].scatter_reduce(1, x[1].expand(2, 5, 3), x[0], 'prod')"},
		{ir.Cumulate{Fn: ir.Mul}, []ir.Array{floats(2, 5, 3)}, "x[0].cumprod(1)"},
		{ir.ArgSort{Keep: 4}, []ir.Array{indices(3, 2, 9, 3)}, "x[0].argsort(dim=1, stable=True)[:, :4]"},
		{ir.ArgSort{Descending: true}, []ir.Array{indices(3, 2, 9, 3)}, "x[0].argsort(dim=1, descending=True, stable=True)"},
		{ir.CrossEntropy{}, []ir.Array{floats(6, 5), indices(5, 6)}, "F.cross_entropy(*x, reduction='none'), x[0].logsumexp(1)"},
		{ir.CTC{Blank: 2}, ctcOperands(rng), "F.ctc_loss(*x, blank=2, reduction='none')"},
		{ir.Transpose{Perm: []int{2, 0, 1}}, []ir.Array{floats(2, 3, 4)}, "x[0].permute(2, 0, 1)"},
		{ir.Slice{Axis: 1, Start: 4, Count: 2, Step: -3}, []ir.Array{floats(2, 5, 3)}, "x[0][:, [4, 1]]"},
		{ir.Concat{Axis: 1}, []ir.Array{floats(2, 1, 3), floats(2, 0, 3), floats(2, 4, 3)}, "torch.cat(x, 1)"},
		{ir.Map{Fn: ir.Rem}, []ir.Array{floats(4, 1, 3), floats(2, 1)}, "torch.fmod(*x)"},
		{ir.Reduce{Fn: ir.Min, Axes: []int{0, 2}}, []ir.Array{floats(4, 2, 3)}, "x[0].amin((0, 2), True)"},
		{
			ir.Normalize{Axes: []int{1}, Epsilon: 0.01}, []ir.Array{floats(4, 5), floats(5), floats(5)},
			"F.layer_norm(x[0], [5], x[1], x[2], 0.01), x[0].mean(1, True), x[0].var(1, False, True)",
		},
	} {
		agree(t, eval(t, c.op, c.in...), torchtest.Eval(t, "return ["+c.want+"]", c.in...), c.op)
	}
}
