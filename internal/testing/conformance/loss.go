package conformance

import "github.com/volute-ml/volute/internal/ir"

func crossEntropyCase(d, labels ir.DType, rows, classes int) Case {
	return Of(ir.CrossEntropy{}, ir.TypeOf(d, rows, classes), ir.TypeOf(labels, rows)).drawing(0, -6, 6).straying(1, classes)
}

func fixedCrossEntropies(d ir.DType) []Case {
	of := func(rows, classes int) Case { return crossEntropyCase(d, ir.Int32, rows, classes) }
	return []Case{
		of(3, 1).Named("one-class"),
		of(130, 10).Named("few-classes"),
		of(9, 10007).Named("many-classes"),
		of(17, 256).Named("large-logits").drawing(0, -3000, 3000),
		of(17, 67).Named("small-logits").drawing(0, -510, -500),
		of(17, 300).Named("masked-classes").sprinkling(0, 2, -inf),
	}
}

func randomCrossEntropy(r random, d ir.DType) Case {
	return crossEntropyCase(d, pick(r, ir.Int32, ir.Int64), r.extent(70), r.extent(1100))
}

func ctcCase(op ir.CTC, d ir.DType, steps, batch, classes, longest int) Case {
	lengths := ir.TypeOf(ir.Int32, batch)
	c := Of(op, ir.TypeOf(d, steps, batch, classes), ir.TypeOf(ir.Int32, batch, longest), lengths, lengths)
	// The gradient is the exponential of a sum that grows with the steps.
	if op.Gradient {
		c.Slack = 1 + float64(steps*steps)/400
	}
	return c
}

func fixedCTCs(d ir.DType) []Case {
	op := ir.CTC{Gradient: true}
	stray := ctcCase(op, d, 9, 16, 5, 4).straying(ir.CTCTargets, 5).straying(ir.CTCInputLengths, 10).straying(ir.CTCTargetLengths, 5)
	return []Case{
		ctcCase(op, d, 50, 4, 29, 12).Named("speech"),
		ctcCase(op, d, 12, 9, 2, 5).Named("repeats"),
		ctcCase(op, d, 4, 24, 4, 5).Named("short-inputs").drawing(ir.CTCInputLengths, 0, 4),
		ctcCase(op, d, 5, 3, 4, 0).Named("no-targets"),
		ctcCase(op, d, 8, 12, 6, 3).Named("impossible-classes").sprinkling(ir.CTCLogProbs, 8, -inf),
		ctcCase(ir.CTC{}, d, 700, 2, 5, 560).Named("long-targets").drawing(ir.CTCTargetLengths, 515, 520).drawing(ir.CTCInputLengths, 699, 700),
		stray.Named("out-of-range").within(Unspecified),
	}
}

func randomCTC(r random, d ir.DType) Case {
	classes := 1 + r.extent(40)
	op := ir.CTC{Blank: pick(r, 0, classes-1, r.IntN(classes)), Gradient: !r.oneIn(4)}
	return ctcCase(op, d, r.extent(40), r.extent(9), classes, r.extent(18))
}
