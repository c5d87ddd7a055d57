package ops_test

import (
	_ "embed"
	"math"
	"testing"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/ops"
)

//go:embed testdata/pytorch.json
var pytorch modeltest.Record

type (
	node  = *gorgonia.Node
	nodes = []*gorgonia.Node
)

var (
	floats, ints, bools = modeltest.Floats, modeltest.Ints, modeltest.Bools
	vector, lengths     = modeltest.Vector, modeltest.Lengths
	inf, nan            = math.Inf(1), math.NaN()
)

func TestElementwise(t *testing.T) {
	x, row, positive := floats(3, 1, 5).Within(-4, 4), floats(4, 1), floats(3, 5).Within(0.1, 3)
	pytorch.Check(t,
		modeltest.New("Add", ops.Add, "x[0] + x[1]", x, row),
		modeltest.New("Sub", ops.Sub, "x[0] - x[1]", floats(), x),
		modeltest.New("Mul", ops.Mul, "x[0] * x[1]", x, row),
		modeltest.New("Div", ops.Div, "x[0] / x[1]", x, positive),
		modeltest.New("Pow", ops.Pow, "x[0] ** x[1]", positive, floats(5)),
		modeltest.New("Maximum", ops.Maximum, "torch.maximum(*x)", x, row),
		modeltest.New("Minimum", ops.Minimum, "torch.minimum(*x)", x, row),
		modeltest.New("Neg", ops.Neg, "-x[0]", x),
		modeltest.New("Abs", ops.Abs, "x[0].abs()", x),
		modeltest.New("Sign", ops.Sign, "x[0].sign()", x),
		modeltest.New("Floor", ops.Floor, "x[0].floor()", x),
		modeltest.New("Ceil", ops.Ceil, "x[0].ceil()", x),
		modeltest.New("Round", ops.Round, "x[0].round()", vector(-2.5, -1.5, 0.5, 1.5, 2.4, 2.6)).AtCorners(),
		modeltest.New("Sqrt", ops.Sqrt, "x[0].sqrt()", positive),
		modeltest.New("Exp", ops.Exp, "x[0].exp()", x),
		modeltest.New("Expm1", ops.Expm1, "x[0].expm1()", x),
		modeltest.New("Log", ops.Log, "x[0].log()", positive),
		modeltest.New("Log1p", ops.Log1p, "x[0].log1p()", positive),
		modeltest.New("Sin", ops.Sin, "x[0].sin()", x),
		modeltest.New("Cos", ops.Cos, "x[0].cos()", x),
		modeltest.New("Erf", ops.Erf, "x[0].erf()", x),
		modeltest.New("Square", ops.Square, "x[0].square()", x),
		modeltest.New("Scale", func(x node) node { return ops.Scale(x, -0.3) }, "x[0] * -0.3", x),
		modeltest.New("Shift", func(x node) node { return ops.Shift(x, 0.3) }, "x[0] + 0.3", x),
		modeltest.New("Clamp", func(x node) node { return ops.Clamp(x, -1, 2) }, "x[0].clamp(-1, 2)", x),
		modeltest.New("Where", ops.Where, "torch.where(*x)", bools(4, 5), x, row),
		modeltest.New("Detach", func(x node) node { return ops.Mul(x, ops.Detach(x)) }, "x[0] * x[0].detach()", x).AtCorners(),
		modeltest.New("Cast", func(x node) node { return ops.Cast(x, tensor.Int32) }, "x[0].int()", x),
		modeltest.New("IsFinite", ops.IsFinite, "x[0].isfinite()", vector(1, inf, -inf, nan, 3e38)),
		modeltest.New("Comparisons", func(x nodes) nodes {
			return nodes{ops.Equal(x[0], x[1]), ops.Less(x[0], x[1]), ops.LessEqual(x[0], x[1])}
		}, "x[0] == x[1], x[0] < x[1], x[0] <= x[1]", vector(1, 2, 3, nan), vector(2, 2, 2, nan)),
		modeltest.New("Logic", func(x nodes) nodes { return nodes{ops.And(x[0], x[1]), ops.Or(x[0], x[1]), ops.Not(x[0])} },
			"x[0] & x[1], x[0] | x[1], ~x[0]", bools(4, 5), bools(5)),
		modeltest.New("Integers", func(a, b node) node { return ops.Shift(ops.Div(ops.Mul(a, a), ops.Neg(b)), 3) },
			"(x[0] * x[0]).div(-x[1], rounding_mode='trunc') + 3", ints(50, 9), ints(1, 9).Within(1, 7)),
	)
}

func TestActivations(t *testing.T) {
	var cases []modeltest.Case
	for _, a := range []struct {
		name  string
		op    func(node) node
		torch string
	}{
		{"ReLU", ops.ReLU, "F.relu(x[0])"},
		{"Sigmoid", ops.Sigmoid, "x[0].sigmoid()"},
		{"Tanh", ops.Tanh, "x[0].tanh()"},
		{"SiLU", ops.SiLU, "F.silu(x[0])"},
		{"GELU", ops.GELU, "F.gelu(x[0])"},
		{"Softplus", ops.Softplus, "F.softplus(x[0], threshold=500)"},
		{"LeakyReLU", func(x node) node { return ops.LeakyReLU(x, 0.2) }, "F.leaky_relu(x[0], 0.2)"},
		{"ELU", func(x node) node { return ops.ELU(x, 0.7) }, "F.elu(x[0], 0.7)"},
		{"HardSigmoid", ops.HardSigmoid, "(x[0] / 6 + 0.5).clamp(0, 1)"}, // F.hardsigmoid's slope is a float32
		{"HardSwish", ops.HardSwish, "F.hardswish(x[0])"},
		{"Softmax", func(x node) node { return ops.Softmax(x, -1) }, "x[0].softmax(-1)"},
		{"LogSoftmax", func(x node) node { return ops.LogSoftmax(x, 0) }, "x[0].log_softmax(0)"},
	} {
		cases = append(cases,
			modeltest.New(a.name, a.op, a.torch, floats(4, 3, 5).Within(-5, 5)),
			modeltest.New(a.name+"/extremes", a.op, a.torch, vector(0, -200, 200, -30, 30, 1e-8)).AtCorners())
	}
	pytorch.Check(t, cases...)
}

func TestReductions(t *testing.T) {
	x := floats(2, 3, 4, 2).Within(-2, 2)
	pytorch.Check(t,
		modeltest.New("Sum", func(x node) node { return ops.Sum(x, 2) }, "x[0].sum(2)", x),
		modeltest.New("Sum/all", func(x node) node { return ops.Sum(x) }, "x[0].sum()", x),
		modeltest.New("Sum/scalar", func(x node) node { return ops.Sum(x) }, "x[0].sum()", floats()),
		modeltest.New("Sum/empty", func(x node) node { return ops.Sum(x, 0) }, "x[0].sum(0)", floats(0, 3)),
		modeltest.New("Mean", func(x node) node { return ops.Mean(x, -1, 0) }, "x[0].mean((0, 3))", x),
		modeltest.New("Product", func(x node) node { return ops.Product(x, 1) }, "x[0].prod(1)", x),
		modeltest.New("Product/zeros", func(x node) node { return ops.Product(x, 1) }, "x[0].prod(1)", floats(2, 3).Holding(2, 0, 3, 0, 5, 0)),
		modeltest.New("Max", func(x node) node { return ops.Max(x, 1, 3) }, "x[0].amax((1, 3))", x),
		modeltest.New("Max/ties", func(x node) node { return ops.Max(x) }, "x[0].amax()", vector(1, 3, 3, 2)).AtCorners(),
		modeltest.New("Min", func(x node) node { return ops.Min(x, 0) }, "x[0].amin(0)", x),
		modeltest.New("LogSumExp", func(x node) node { return ops.LogSumExp(x, 0, 2) }, "x[0].logsumexp((0, 2))", x),
		modeltest.New("LogSumExp/extremes", func(x node) node { return ops.LogSumExp(x, 1) }, "x[0].logsumexp(1)",
			floats(2, 3).Holding(900, 899, -inf, -900, -901, -2000)).AtCorners(),
		modeltest.New("ArgMax", func(x node) node { return ops.ArgMax(x, 2) }, "x[0].argmax(2)", x),
		modeltest.New("ArgMax/ties", func(x node) node { return ops.ArgMax(x, 1) }, "x[0].argmax(1)", floats(2, 3).Holding(1, 4, 4, 9, nan, nan)),
		modeltest.New("CumSum", func(x node) node { return ops.CumSum(x, -2) }, "x[0].cumsum(-2)", x),
	)
}

func TestShapes(t *testing.T) {
	x := floats(2, 6, 1, 4)
	pytorch.Check(
		t,
		modeltest.New("Reshape", func(x node) node { return ops.Reshape(x, 3, -1, 2) }, "x[0].reshape(3, -1, 2)", x),
		modeltest.New("Flatten", ops.Flatten, "x[0].flatten(1)", x),
		modeltest.New("Transpose", func(x node) node { return ops.Transpose(x, -1, 0, 2, 1) }, "x[0].permute(3, 0, 2, 1)", x),
		modeltest.New("Transpose/all", func(x node) node { return ops.Transpose(x) }, "x[0].permute(3, 2, 1, 0)", x),
		modeltest.New("Squeeze", func(x node) node { return ops.Squeeze(x, -2) }, "x[0].squeeze(2)", x),
		modeltest.New("Unsqueeze", func(x node) node { return ops.Unsqueeze(x, -1, 0) }, "x[0][None, ..., None]", x),
		modeltest.New("Broadcast", func(x node) node { return ops.Broadcast(x, 3, 2, 6, 5, 4) }, "x[0].expand(3, 2, 6, 5, 4)", x),
		modeltest.New("Slice", func(x node) node { return ops.Slice(x, 1, 1, -2) }, "x[0][:, 1:-2]", x),
		modeltest.New("Slice/one", func(x node) node { return ops.Slice(x, 0, 1, 2) }, "x[0][1:2]", x),
		modeltest.New("Slice/none", func(x node) node { return ops.Slice(x, 1, 6, 6) }, "x[0][:, 6:6]", x),
		modeltest.New("Index", func(x node) node { return ops.Index(x, 1, -1) }, "x[0][:, -1]", x),
		modeltest.New("Split", func(x nodes) nodes { return ops.Split(x[0], 1, 3) }, "*x[0].chunk(3, 1)", x),
		modeltest.New("Concat", func(a, b node) node { return ops.Concat(-2, a, b, a) }, "torch.cat([*x, x[0]], -2)", x, floats(2, 6, 3, 4)),
		modeltest.New("Stack", func(a, b node) node { return ops.Stack(-1, a, b) }, "torch.stack(x, -1)", x, x),
		modeltest.New("Pad", func(x node) node { return ops.Pad(x, -1, 2, -1) }, "F.pad(x[0], (2, -1))", x),
		modeltest.New("Flip", func(x node) node { return ops.Flip(x, 1) }, "x[0].flip(1)", x),
		modeltest.New("Take", func(x, i node) node { return ops.Take(x, i, 1) }, "x[0][:, x[1]]", x, ints(6, 3, 4)),
		modeltest.New(
			"TakeAlong",
			func(x, i node) node { return ops.TakeAlong(x, i, 1) },
			"x[0].take_along_dim(x[1], 1)",
			x,
			ints(6, 2, 9, 1, 1).As(ir.Int64),
		),
		modeltest.New(
			"TakeAlong/partly",
			func(x, i node) node { return ops.TakeAlong(x, i, -1) },
			"x[0].take_along_dim(x[1], -1)",
			x,
			ints(4, 1, 6, 1, 3),
		),
		modeltest.New("OneHot", func(i node) node { return ops.OneHot(i, 5) }, "F.one_hot(x[0], 5)", ints(5, 2, 3).As(ir.Uint8)),
		modeltest.New("LengthMask", func(n node) node { return ops.LengthMask(n, 4) }, "torch.arange(4)[:, None] < x[0]", lengths(2, 0, 4)),
		modeltest.New("Sources", func(x node) node {
			ops.Range(x.Graph(), 2) // unused, which gorgonia.Grad must survive
			table := ops.Constant(x.Graph(), tensor.New(tensor.WithBacking([]int32{5, 6, 7, 8})))
			return ops.Mul(ops.Add(x, ops.Full(x, 0.25, 3, 1)), ops.Cast(ops.Add(table, ops.Range(x.Graph(), 4)), x.Dtype()))
		}, "(x[0] + torch.full((3, 1), 0.25)) * torch.tensor([5, 7, 9, 11])", x),
	)
}

func TestLayers(t *testing.T) {
	layerNorm := func(x, scale, bias node) node { return ops.LayerNorm(x, scale, bias, 1e-3) }
	var none modeltest.Input
	pytorch.Check(
		t,
		modeltest.New("MatMul", ops.MatMul, "x[0] @ x[1]", floats(5, 7), floats(7, 3)).AlsoMixed(),
		modeltest.New("MatMul/batches", ops.MatMul, "x[0] @ x[1]", floats(2, 1, 5, 7), floats(3, 7, 4)),
		modeltest.New("MatMul/shared", ops.MatMul, "x[0] @ x[1]", floats(2, 5, 7), floats(1, 1, 7, 4)),
		modeltest.New("MatMul/row", ops.MatMul, "x[0] @ x[1]", floats(7), floats(2, 7, 3)),
		modeltest.New("MatMul/column", ops.MatMul, "x[0] @ x[1]", floats(2, 3, 7), floats(7)),
		modeltest.New("MatMul/dot", ops.MatMul, "x[0] @ x[1]", floats(7), floats(7)),
		modeltest.New("MatMul/empty", ops.MatMul, "x[0] @ x[1]", floats(3, 0), floats(0, 2)),
		modeltest.New("MatMul/integers", ops.MatMul, "x[0] @ x[1]", ints(9, 2, 3, 4), ints(9, 4, 5)),
		modeltest.New("Linear", ops.Linear, "F.linear(*x)", floats(2, 5, 7), floats(3, 7), floats(3)).AlsoMixed(),
		modeltest.New("Linear/vector", ops.Linear, "F.linear(*x)", floats(7), floats(3, 7), none),
		modeltest.New("Embedding", ops.Embedding, "F.embedding(x[1], x[0])", floats(5, 3), ints(5, 4, 6).As(ir.Uint8)).AlsoMixed(),
		modeltest.New("Dropout/evaluation", func(x node) node { return ops.Dropout(x, 0.5) }, "x[0]", floats(9)),
		modeltest.New(
			"LayerNorm",
			layerNorm,
			"F.layer_norm(x[0], (3, 5), x[1], x[2], 1e-3)",
			floats(4, 3, 5),
			floats(3, 5),
			floats(3, 5),
		).AlsoMixed(),
		modeltest.New("LayerNorm/bare", layerNorm, "F.layer_norm(x[0], (5,), eps=1e-3)", floats(4, 5), none, none),
		modeltest.New("LayerNorm/bias", layerNorm, "F.layer_norm(x[0], (5,), None, x[2], 1e-3)", floats(4, 5), none, floats(5)),
		modeltest.New("LayerNorm/offset", layerNorm, "F.layer_norm(x[0], (40,), eps=1e-3)", floats(4, 40).Within(29, 31), none, none),
	)
}

func TestLosses(t *testing.T) {
	logits, x := floats(2, 3, 5).Within(-4, 4), floats(4, 3).Within(-3, 3)
	labels := ints(5, 2, 3).Holding(1, ops.Ignore, 4, 0, ops.Ignore, 2)
	ctc := func(loss func(node, node, node, node, ops.CTCConfig) node, c ops.CTCConfig) func(w, x, y, z node) node {
		return func(logits, targets, inputs, outputs node) node {
			return loss(ops.LogSoftmax(logits, 2), targets, inputs, outputs, c)
		}
	}
	frames, targets := floats(7, 3, 5).Within(-2, 2), ints(5, 3, 3).Holding(1, 1, 2, 3, 2, -1, 99, 99, 99)
	const torchCTC = "F.ctc_loss(x[0].log_softmax(2), x[1].clamp(0, 4), x[2], x[3], "
	pytorch.Check(
		t,
		modeltest.New("CrossEntropy", ops.CrossEntropy, "F.cross_entropy(x[0].movedim(-1, 1), x[1])", logits, labels).AlsoMixed(),
		modeltest.New("CrossEntropy/one-row", ops.CrossEntropy, "F.cross_entropy(*x)", floats(5), ints(5)),
		modeltest.New("CrossEntropy/all-ignored", ops.CrossEntropy, "0 * x[0].sum()", floats(2, 5), lengths(ops.Ignore, ops.Ignore)),
		modeltest.New(
			"CrossEntropy/extremes",
			ops.CrossEntropy,
			"F.cross_entropy(*x)",
			floats(2, 3).Holding(200, 0, -inf, 1, 2, -300),
			lengths(1, 2),
		).AtCorners(),
		modeltest.New(
			"CrossEntropies",
			ops.CrossEntropies,
			"F.cross_entropy(x[0].movedim(-1, 1), x[1], reduction='none')",
			logits,
			labels.As(ir.Int64),
		),
		modeltest.New("MaskedMean", ops.MaskedMean, "x[0][x[1]].mean()", logits, bools(2, 3).Holding(1, 0, 1, 1, 0, 0)),
		modeltest.New("MaskedMean/NaN", ops.MaskedMean, "x[0][x[1]].mean()", vector(1, nan, 2), bools(3).Holding(1, 0, 1)),
		modeltest.New("Terms", func(x, labels node) node {
			return ops.Cast(ops.Terms(ops.Scale(ops.CrossEntropy(x, labels), 2)), tensor.Int32)
		}, "4", logits, labels),
		modeltest.New("SquaredError", ops.SquaredError, "F.mse_loss(*x, reduction='none')", x, x),
		modeltest.New("AbsoluteError", ops.AbsoluteError, "F.l1_loss(*x, reduction='none')", x, x),
		modeltest.New("Huber", func(x, y node) node { return ops.Huber(x, y, 1.5) }, "F.huber_loss(*x, reduction='none', delta=1.5)", x, x),
		modeltest.New("BinaryCrossEntropy", ops.BinaryCrossEntropy, "F.binary_cross_entropy_with_logits(*x, reduction='none')",
			vector(0, -90, 90, 1.5, -0.3), floats(5).Within(0, 1)),
		modeltest.New("CTC", ctc(ops.CTC, ops.CTCConfig{}), torchCTC+")", frames, targets, lengths(7, 5, 3), lengths(3, 2, 0)),
		modeltest.New(
			"CTCLosses",
			ctc(ops.CTCLosses, ops.CTCConfig{Blank: 4}),
			torchCTC+"4, 'none')",
			frames,
			targets,
			lengths(4, 7, 0),
			lengths(3, 1, 0),
		),
		modeltest.New(
			"CTC/too-short",
			ctc(ops.CTC, ops.CTCConfig{ZeroInfinity: true}),
			torchCTC+"zero_infinity=True)",
			frames,
			targets,
			lengths(3, 5, 3),
			lengths(3, 2, 0),
		),
	)
}

func TestControl(t *testing.T) {
	scan := func(in nodes) nodes {
		weight := in[2]
		last, outputs := ops.Scan(func(states, inputs nodes) (next, outputs nodes) {
			h := ops.Tanh(ops.Add(ops.MatMul(states[0], weight), inputs[0]))
			return nodes{h, ops.Add(states[1], ops.Sum(h))}, nodes{ops.Mul(h, states[0]), inputs[0]}
		}, nodes{in[1], ops.Full(in[1], 0)}, in[0])
		return append(last, outputs...)
	}
	const torchScan = `
h, total, ys = x[1], 0 * x[2].sum(), [x[0][:0]]
for step in x[0]:
	old, h = h, (h @ x[2] + step).tanh()
	total = total + h.sum()
	ys.append((h * old)[None])
return [h, total, torch.cat(ys), x[0]]`
	straightThrough := func(x, scale node) node {
		return ops.WithGradient(ops.Round(x), func(_ nodes, _, gradient node) nodes { return nodes{ops.Mul(gradient, scale)} }, x)
	}
	pytorch.Check(t,
		modeltest.New("Scan", scan, torchScan, floats(5, 2, 3), floats(2, 3), floats(3, 3)).AlsoMixed(),
		modeltest.New("Scan/one-step", scan, torchScan, floats(1, 2, 3), floats(2, 3), floats(3, 3)),
		modeltest.New("Scan/no-steps", scan, torchScan, floats(0, 2, 3), floats(2, 3), floats(3, 3)),
		modeltest.New("WithGradient", straightThrough, "x[0].round().detach() + (x[0] - x[0].detach()) * x[1].detach()",
			floats(6).Within(-3, 3), floats(6)).AtCorners(),
	)
}
