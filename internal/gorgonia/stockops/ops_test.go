package stockops_test

import (
	"fmt"
	"testing"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
)

func ints(values ...float64) modeltest.Input { return modeltest.Vector(values...).As(ir.Int64) }

func one(f func(*G.Node) (*G.Node, error)) func(G.Nodes) (*G.Node, error) {
	return func(x G.Nodes) (*G.Node, error) { return f(x[0]) }
}

func two(f func(a, b *G.Node) (*G.Node, error)) func(G.Nodes) (*G.Node, error) {
	return func(x G.Nodes) (*G.Node, error) { return f(x[0], x[1]) }
}

func along(f func(*G.Node, ...int) (*G.Node, error), axes ...int) func(G.Nodes) (*G.Node, error) {
	return func(x G.Nodes) (*G.Node, error) { return f(x[0], axes...) }
}

func TestElementwise(t *testing.T) {
	x, positive := floats(3, 4).Within(-3, 3), floats(3, 4).Within(0.3, 2)
	// A step has no gradient, so it scales its operand.
	step := func(f func(*G.Node) (*G.Node, error)) func(G.Nodes) (*G.Node, error) {
		return func(x G.Nodes) (*G.Node, error) { return G.HadamardProd(must(f(x[0])), x[0]) }
	}
	cases := []opCase{
		op("Abs", one(G.Abs), "x[0].abs()", x),
		op("Sign", step(G.Sign), "x[0].sign() * x[0]", x),
		op("Ceil", step(G.Ceil), "x[0].ceil() * x[0]", x),
		op("Floor", step(G.Floor), "x[0].floor() * x[0]", x),
		op("Sin", one(G.Sin), "x[0].sin()", x),
		op("Cos", one(G.Cos), "x[0].cos()", x),
		op("Exp", one(G.Exp), "x[0].exp()", x),
		op("Expm1", one(G.Expm1), "x[0].expm1()", x),
		op("Log", one(G.Log), "x[0].log()", positive),
		op("Log2", one(G.Log2), "x[0].log2()", positive),
		op("Log1p", one(G.Log1p), "x[0].log1p()", positive),
		op("Neg", one(G.Neg), "-x[0]", x),
		op("Square", one(G.Square), "x[0] ** 2", x),
		op("Cube", one(G.Cube), "x[0] ** 3", x),
		op("Sqrt", one(G.Sqrt), "x[0].sqrt()", positive),
		op("Inverse", one(G.Inverse), "1 / x[0]", positive),
		op("InverseSqrt", one(G.InverseSqrt), "x[0].rsqrt()", positive),
		op("Tanh", one(G.Tanh), "x[0].tanh()", x),
		op("Sigmoid", one(G.Sigmoid), "x[0].sigmoid()", floats()),
		op("Softplus", one(G.Softplus), "F.softplus(x[0])", x),
		op("Mish", one(G.Mish), "F.mish(x[0])", x),
		op("Rectify", one(G.Rectify), "x[0].relu()", x),
		op("LeakyRelu", func(x G.Nodes) (*G.Node, error) { return G.LeakyRelu(x[0], 0.1) }, "F.leaky_relu(x[0], 0.1)", x),
		op("Iop", func(x G.Nodes) (*G.Node, error) { return G.ApplyOp(G.Iop{}, x[0]) }, "x[0]", x).withoutStockGrad(),
		op("Add", two(G.Add), "x[0] + x[1]", x, x),
		op("Add a column to a vector", two(G.Add), "x[0] + x[1][:, 0]", floats(4), floats(4, 1)),
		op("Sub from a scalar", two(G.Sub), "x[0] - x[1]", floats(), x),
		op("Mul by a scalar", two(G.Mul), "x[0] * x[1]", x, floats()),
		op("Div", two(G.Div), "x[0] / x[1]", x, positive),
		op("Pow", two(G.Pow), "x[0] ** x[1]", positive, x),
		op("MaxBetween", two(G.MaxBetween), "torch.maximum(x[0], x[1])", x, x),
		op("MinBetween", two(G.MinBetween), "torch.minimum(x[0], x[1])", x, x),
		op(
			"BinaryXent",
			two(G.BinaryXent),
			"-(x[1] * x[0].log() + (1 - x[1]) * (1 + 1e-16 - x[0]).log())",
			floats(5).Within(0.1, 0.9),
			floats(5).Within(0, 1),
		),
		op("ConvType", func(x G.Nodes) (*G.Node, error) {
			return G.HadamardProd(must(G.ConvType(x[0], tensor.Int, x[1].Dtype())), x[1])
		}, "x[0] * x[1]", ints(3, -1, 4), floats(3)),
		op("BroadcastAdd", func(x G.Nodes) (*G.Node, error) { return G.BroadcastAdd(x[0], x[1], nil, []byte{0, 2, 3}) },
			"x[0] + x[1]", floats(2, 3, 4, 2), floats(1, 3, 1, 1)),
		op("Broadcast both", func(x G.Nodes) (*G.Node, error) { return G.BroadcastHadamardProd(x[0], x[1], []byte{1}, []byte{0}) },
			"x[0] * x[1]", floats(3, 1), floats(1, 4)),
		op("Broadcast a vector", func(x G.Nodes) (*G.Node, error) { return G.BroadcastSub(x[0], x[1], nil, []byte{1}) },
			"x[0] - x[1][:, None]", x, floats(3)),
	}
	comparisons := map[string]func(a, b *G.Node, same bool) (*G.Node, error){
		"<":  G.Lt,
		"<=": G.Lte,
		">":  G.Gt,
		">=": G.Gte,
		"==": G.Eq,
		"!=": G.Ne,
	}
	for sign, compare := range comparisons {
		cases = append(cases, op("compare "+sign, func(x G.Nodes) (*G.Node, error) {
			return G.HadamardProd(must(compare(x[0], x[1], true)), must(G.Add(x[0], x[1])))
		}, fmt.Sprintf("(x[0] %s x[1]) * (x[0] + x[1])", sign), modeltest.Vector(1, 2, 3), modeltest.Vector(2, 2, 2)))
	}
	check(t, cases...)
}

func TestProductsAndReductions(t *testing.T) {
	batched := func(transposed ...bool) func(G.Nodes) (*G.Node, error) {
		return func(x G.Nodes) (*G.Node, error) { return G.BatchedMatMul(x[0], x[1], transposed...) }
	}
	check(t,
		op("matrices", two(G.Mul), "x[0] @ x[1]", floats(3, 4), floats(4, 5)),
		op("matrix by vector", two(G.Mul), "x[0] @ x[1]", floats(3, 4), floats(4)),
		op("vector by matrix", two(G.Mul), "x[0] @ x[1]", floats(3), floats(3, 3)),
		op("vectors", two(G.Mul), "x[0] @ x[1]", floats(4), floats(4)),
		op("OuterProd", two(G.OuterProd), "torch.outer(x[0], x[1])", floats(3), floats(3)),
		op("batched", batched(), "x[0] @ x[1]", floats(2, 2, 3, 4), floats(2, 2, 4, 5)),
		op("batched and transposed", batched(true, true), "x[0].mT @ x[1].mT", floats(2, 4, 3), floats(2, 5, 4)),
		op("Tensordot", func(x G.Nodes) (*G.Node, error) { return G.Tensordot([]int{2, 0}, []int{0, 1}, x[0], x[1]) },
			"torch.tensordot(x[0], x[1], ([2, 0], [0, 1]))", floats(2, 3, 4), floats(4, 2, 5)),
		op("Sum", along(G.Sum), "x[0].sum()", floats(3, 4)),
		op("Sum within", along(G.Sum, 2), "x[0].sum(2)", floats(1, 2, 3, 2)),
		op("Mean", along(G.Mean, 0, 2), "x[0].mean((0, 2))", floats(2, 3, 4, 2)),
		op("Max", along(G.Max, 2), "x[0].amax(2)", floats(2, 2, 3, 2)),
		op("Norm", func(x G.Nodes) (*G.Node, error) { return G.Norm(x[0], 1, 3) }, "x[0].norm(3, 1)", floats(3, 4).Within(0.2, 1)),
	)
}

func TestShapes(t *testing.T) {
	x := floats(4, 3, 6)
	slice := func(slices ...tensor.Slice) func(G.Nodes) (*G.Node, error) {
		return func(x G.Nodes) (*G.Node, error) { return G.Slice(x[0], slices...) }
	}
	check(
		t,
		op("Transpose", along(G.Transpose, 2, 0, 1), "x[0].permute(2, 0, 1)", x),
		op("Ravel", one(G.Ravel), "x[0].flatten()", x),
		op("Reshape of a shared value", func(x G.Nodes) (*G.Node, error) {
			e := must(G.Exp(x[0]))
			return G.Add(must(G.Reshape(must(G.Tanh(must(G.Reshape(e, tensor.Shape{2, 1})))), tensor.Shape{2})), e)
		}, "x[0].exp().tanh() + x[0].exp()", modeltest.Vector(0, 1)),
		op("Slice", slice(G.S(1, 3), nil, G.S(0, 6, 2)), "x[0][1:3, :, ::2]", x),
		op("Slice by indices", slice(G.S(2), G.S(1), G.S(3, 9)), "x[0][2, 1, 3:]", x),
		op("Slice to a scalar", slice(G.S(2)), "x[0][2]", floats(5)),
		op(
			"Concat",
			func(x G.Nodes) (*G.Node, error) { return G.Concat(1, x[0], x[1], x[0]) },
			"torch.cat([x[0], x[1], x[0]], 1)",
			floats(2, 3),
			floats(2, 1),
		),
		op("At", along(G.At, 1, 2, 3), "x[0][1, 2, 3]", x).withoutStockGrad(),
		op("DiagFlat", one(G.DiagFlat), "torch.diagflat(x[0])", floats(2, 2)).withoutStockGrad(),
		op("ByIndices", func(x G.Nodes) (*G.Node, error) { return G.ByIndices(x[0], x[1], 1) }, "x[0][:, x[1]]", x, ints(2, 0, 2, 2)),
	)
}

func TestImages(t *testing.T) {
	image := floats(2, 3, 7, 6)
	pool := func(f func(*G.Node, tensor.Shape, []int, []int) (*G.Node, error), padding ...int) func(G.Nodes) (*G.Node, error) {
		return func(x G.Nodes) (*G.Node, error) { return f(x[0], tensor.Shape{3, 2}, padding, []int{2, 1}) }
	}
	check(
		t,
		op("Conv2d", func(x G.Nodes) (*G.Node, error) {
			return G.Conv2d(x[0], x[1], tensor.Shape{3, 2}, []int{1, 2}, []int{2, 1}, []int{1, 2})
		}, "F.conv2d(x[0], x[1], None, (2, 1), (1, 2), (1, 2))", image, floats(4, 3, 3, 2)),
		op("Conv1d", func(x G.Nodes) (*G.Node, error) { return G.Conv1d(x[0], x[1], 3, 1, 2, 1) },
			"F.conv2d(x[0], x[1], None, (1, 2), (0, 1))", floats(1, 2, 1, 9), floats(1, 2, 1, 3)),
		op("Im2Col", func(x G.Nodes) (*G.Node, error) {
			return G.Im2Col(x[0], tensor.Shape{3, 2}, tensor.Shape{1, 2}, tensor.Shape{2, 1}, tensor.Shape{1, 2})
		}, "F.unfold(x[0], (3, 2), (1, 2), (1, 2), (2, 1)).mT", image),
		op("MaxPool2D", pool(G.MaxPool2D, 1, 0), "F.max_pool2d(x[0], (3, 2), (2, 1), (1, 0))", image),
		op(
			"MaxPool2D with uneven padding",
			pool(G.MaxPool2D, 2, 0, 0, 1),
			"F.max_pool2d(F.pad(x[0], (0, 1, 2, 0), value=-9), (3, 2), (2, 1))",
			image,
		),
		op("AveragePool2D", pool(G.AveragePool2D, 1, 1), "F.avg_pool2d(x[0], (3, 2), (2, 1), 1)", image),
		op("GlobalAveragePool2D", one(G.GlobalAveragePool2D), "x[0].mean((2, 3))", image).withoutStockGrad(),
		op("Upsample2D", func(x G.Nodes) (*G.Node, error) { return G.Upsample2D(x[0], 3) }, "F.interpolate(x[0], scale_factor=3)", image),
		op("YOLOv3", func(x G.Nodes) (*G.Node, error) {
			return G.YOLOv3(x[0], []float32{1, 2, 3, 4, 5, 6}, []int{2, 1}, 24, 2, 0.5)
		}, `v = x[0].reshape(2, 2, 7, 3, 3).permute(0, 3, 4, 1, 2)
rows, columns = torch.meshgrid(torch.arange(3), torch.arange(3), indexing="ij")
cells = torch.stack([columns, rows], -1)[:, :, None]
torch.cat([(v[..., :2].sigmoid() + cells) * 8, v[..., 2:4].exp() * torch.tensor([[5, 6], [3, 4]]), v[..., 4:].sigmoid()], -1)`,
			floats(2, 14, 3, 3)).withoutStockGrad(),
	)
}

func TestLayers(t *testing.T) {
	image, channels := floats(3, 4, 2, 5), floats(1, 4, 1, 1)
	batchNorm := func(x G.Nodes) (*G.Node, error) {
		y, _, _, _, err := G.BatchNorm(x[0], x[1], x[2], 0.1, 1e-3)
		return y, err
	}
	ctc := func(reduction G.Reduction) func(G.Nodes) (*G.Node, error) {
		return func(x G.Nodes) (*G.Node, error) {
			return G.CTCLoss(must(G.LogSoftMax(x[0])), x[1], x[2], x[3], reduction)
		}
	}
	check(
		t,
		op("SoftMax", along(G.SoftMax), "x[0].softmax(-1)", floats(2, 2).Holding(200, 0, 1, 2)),
		op("SoftMax within", along(G.SoftMax, 1), "x[0].softmax(1)", image),
		op("LogSoftMax", along(G.LogSoftMax, 0), "x[0].log_softmax(0)", floats(3, 4)),
		op("Log of SoftMax", func(x G.Nodes) (*G.Node, error) { return G.Log(must(G.SoftMax(x[0]))) }, "x[0].log_softmax(-1)", floats(3, 4)),
		op("Sparsemax", along(G.Sparsemax, 0), `low, high = x[0].amin(0).detach() - 1, x[0].amax(0).detach()
for _ in range(60):
 level = (low + high) / 2
 over = (x[0].detach() - level).relu().sum(0) > 1
 low, high = level.where(over, low), high.where(over, level)
kept = x[0] > level
(x[0] - ((x[0] * kept).sum(0) - 1) / kept.sum(0)) * kept`, floats(6, 3)),
		op("BatchNorm", batchNorm, "F.batch_norm(x[0], None, None, training=True, eps=1e-3) * x[1] + x[2]", image, channels, channels),
		op(
			"BatchNorm of rows",
			batchNorm,
			"F.batch_norm(x[0], None, None, training=True, eps=1e-3) * x[1] + x[2]",
			floats(5, 3),
			floats(1, 3),
			floats(1, 3),
		),
		op("GroupNorm", func(x G.Nodes) (*G.Node, error) { return G.GroupNorm(x[0], x[1], x[2], 2, 4, 1e-3) },
			"F.group_norm(x[0], 2, eps=1e-3) * x[1] + x[2]", image, channels, channels),
		op("CTCLoss", ctc(G.ReductionMean), "F.ctc_loss(x[0].log_softmax(-1), x[1], x[2], x[3])",
			floats(6, 2, 4), floats(2, 3).Holding(1, 1, 3, 2, 3, 0).As(ir.Int64), ints(6, 4), ints(3, 2)),
		op("CTCLoss of joined targets", ctc(G.ReductionSum), "F.ctc_loss(x[0].log_softmax(-1), x[1], x[2], x[3], reduction='sum')",
			floats(6, 3, 4), ints(1, 1, 3, 2, 3, 2, 1), ints(6, 4, 5), ints(3, 1, 3)),
	)
}
