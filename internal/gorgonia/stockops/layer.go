package stockops

import (
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

func isSoftmax(n *gorgonia.Node) bool { return kind(n.Op()) == "softmaxOp" && !isLogSoftmax(n) }

func isLogSoftmax(n *gorgonia.Node) bool {
	return kind(n.Op()) == "softmaxOp" && private[bool](n.Op(), "isLog")
}

func softmax(c call) *ir.Value {
	if isLogSoftmax(c.node) {
		return compose.LogSoftmax(c.in(0), c.int("axis"))
	}
	return compose.Softmax(c.in(0), c.int("axis"))
}

// sparsemax cuts x off at the level above which it sums to one. That is the
// highest of the levels at which its k largest elements would.
func sparsemax(c call) *ir.Value {
	x, axis := c.in(0), c.int("axis")
	x = ir.Sub.Of(x, compose.Reduce(ir.Max, compose.Detach(x), axis))
	sorted := compose.TakeAlong(x, compose.ArgSort(x, axis, x.Shape[compose.Axis(axis, x.Rank())], true), axis, "")
	k := compose.Shift(compose.Positions(ir.Int32, x.Shape, axis).Cast(x.DType), 1)
	levels := ir.Div.Of(compose.Shift(compose.Cumulate(ir.Add, sorted, axis), -1), k)
	return ir.ReLU.Of(ir.Sub.Of(x, compose.TakeAlong(levels, compose.ArgBest(ir.Max, levels, axis, false), axis, "")))
}

// sparsemaxGradient is given the result and its gradient, but not the operand.
func sparsemaxGradient(c call) *ir.Value {
	return pullBack(c.lift(Children(c.children[0])[0]), c.in(0), c.in(1))
}

func dropout(c call) *ir.Value {
	x := c.in(0)
	c.session.checkModeIsKnown("Dropout", "ops.Dropout")
	if !c.session.trains(c.node) {
		return x
	}
	return compose.Dropout(x, compose.Random(ir.TypeOf(ir.Float32, x.Shape...)), c.float("probability"))
}

func batchNorm(c call, x *ir.Value) *ir.Value {
	means, variances := private[*tensor.Dense](c.op, "runningMean"), private[*tensor.Dense](c.op, "runningVariance")
	c.session.checkModeIsKnown("BatchNorm", "nn.BatchNorm")
	c.session.checkStatistics(c.node, variances)
	mean, variance := compose.Along(c.session.read(means), 1, x.Rank()), compose.Along(c.session.read(variances), 1, x.Rank())
	if !c.session.trains(c.node) {
		return compose.NormalizeWith(x, nil, nil, mean, variance, c.float("epsilon"))
	}
	others := slices.Delete(ir.Axes(x.Rank()), 1, 2)
	samples, momentum := float64(ir.Permute(x.Shape, others).Size()), c.float("momentum")
	if samples < 2 {
		ir.Failf("a batch needs more than one value for each channel")
	}
	y, batchMean, batchVariance := compose.Normalize(x, nil, nil, c.float("epsilon"), others...)
	c.session.write(means, ir.Add.Of(compose.Scale(mean, 1-momentum), compose.Scale(batchMean, momentum)))
	c.session.write(variances, ir.Add.Of(compose.Scale(variance, 1-momentum), compose.Scale(batchVariance, momentum*samples/(samples-1))))
	return y
}

func groupNorm(c call, x *ir.Value) *ir.Value {
	return compose.GroupNorm(x, nil, nil, 1, c.int("numGroups"), c.float("epsilon"))
}

func ctc(c call, logProbs *ir.Value) *ir.Value {
	targets := compose.Narrow(c.in(1))
	inputLengths, targetLengths := compose.Reshape(compose.Narrow(c.in(2)), -1), compose.Reshape(compose.Narrow(c.in(3)), -1)
	lengths := compose.Unsqueeze(targetLengths, 1)
	if targets.Rank() == 1 { // end to end; no row has more labels than steps
		starts := ir.Sub.Of(compose.Cumulate(ir.Add, lengths, 0), lengths)
		offsets := compose.Positions(ir.Int32, ir.Shape{1, min(targets.Shape[0], logProbs.Shape[0])}, 1)
		targets = compose.Take(targets, compose.Masked(ir.Add.Of(starts, offsets), ir.Less.Of(offsets, lengths)), 0, "position in the targets")
	}
	targets = compose.Masked(targets, ir.Less.Of(compose.Positions(ir.Int32, targets.Shape, 1), lengths))
	losses := ir.Apply(ir.CTC{}, logProbs, targets, inputLengths, targetLengths)[0]
	if private[gorgonia.Reduction](c.op, "reduction") == gorgonia.ReductionSum {
		return compose.Total(losses)
	}
	return compose.Mean(ir.Div.Of(losses, ir.Max.Of(targetLengths.Cast(losses.DType), losses.Like(1))), 0)
}
