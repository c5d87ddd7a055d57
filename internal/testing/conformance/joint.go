package conformance

import "github.com/volute-ml/volute/internal/ir"

// Guest builds a loop of an [ir.Joint], over pixels by channels. Its first operand and its first
// result, if it stores any, have that shape and the type.
type Guest func(d ir.DType, pixels, channels int) *Loop

// Joined returns the case of a kernel with loops before and after it, either of which may be nil.
// Keeps says whether the tensors between them are results.
func Joined(before Guest, core Case, after Guest, keeps bool) Case {
	return jointCase(core.Name, jointOf(before, core, after, keeps))
}

// Twinned is [Joined] for the gradient of a convolution's input, with that of its filter as the twin.
func Twinned(before Guest, c Conv, after Guest, keeps bool) Case {
	op := jointOf(before, c.DataGrad(), after, keeps)
	op.Twin = partOf(c.FilterGrad())
	op.Shared = 1
	return jointCase(c.DataGrad().Name, op)
}

func partOf(c Case) ir.Part { return ir.Part{Op: c.Task[0].Op, In: c.Task[0].In, Out: c.Task[0].Out} }

func jointOf(before Guest, core Case, after Guest, keeps bool) ir.Joint {
	over := func(g Guest, t ir.Type) ir.Part {
		if g == nil {
			return ir.Part{}
		}
		channels := t.Shape[t.Rank()-1]
		return partOf(g(t.DType, t.Shape.Size()/channels, channels).Case())
	}
	op := ir.Joint{Core: partOf(core), KeepsFeed: keeps, KeepsDrain: keeps}
	op.Before = over(before, op.Core.In[op.Fed()])
	op.After = over(after, op.Core.Out[0])
	return op
}

func jointCase(name string, op ir.Joint) Case {
	in, _ := op.Types()
	c := Of(op, in...).Named("%s%s", name, op.Suffix())
	if d := op.Core.Out[0].DType; d.IsHalf() {
		c.Coarsest = d
	}
	return c
}

// channelOperand adds an operand with a float32 for each channel, and reads it.
func (l *Loop) channelOperand() int { return l.Load(l.Operand(ir.Float32, l.current().Shape[1])) }

// normalized applies a batch norm's statistics, scale and bias.
func (l *Loop) normalized(x int) int {
	centred := l.Apply(ir.Sub, x, l.channelOperand())
	variance := l.Apply(ir.Add, l.Apply(ir.Abs, l.channelOperand()), l.Const(ir.Float32, 0.5))
	factor := l.Apply(ir.Div, l.channelOperand(), l.Apply(ir.Sqrt, variance))
	return l.Apply(ir.Add, l.Apply(ir.Mul, centred, factor), l.channelOperand())
}

// SampledMoments is the [Guest] of batch norm's statistics, which it takes about the first pixel.
func SampledMoments(d ir.DType, pixels, channels int) *Loop {
	l := NewLoop(pixels, channels)
	x := l.Input(d)
	apart := l.Apply(ir.Sub, x, l.Load(ir.Access{Strides: []int{0, 1}}))
	for _, term := range []int{x, apart, l.Apply(ir.Mul, apart, apart)} {
		l.Reduce(ir.Add, ir.Float32, term, 0)
	}
	return l
}

// Rectifying is the [Guest] of a batch norm with a residual and a ReLU.
func Rectifying(d ir.DType, pixels, channels int) *Loop {
	l := NewLoop(pixels, channels)
	y := l.normalized(l.Input(d))
	l.StoreAs(d, l.Apply(ir.ReLU, l.Apply(ir.Add, y, l.Input(d))))
	return l
}

// passedGradient returns the gradient that a ReLU after a batch norm lets through, and the norm's centred input.
func (l *Loop) passedGradient(d ir.DType) (gradient, centred int) {
	gradient = l.Input(d)
	centred = l.Apply(ir.Sub, l.Input(d), l.channelOperand())
	zero := l.Const(ir.Float32, 0)
	return l.Apply(ir.Select, l.Apply(ir.Less, zero, centred), gradient, zero), centred
}

// GradientSums is the [Guest] of the sums that batch norm's gradients need.
func GradientSums(d ir.DType, pixels, channels int) *Loop {
	l := NewLoop(pixels, channels)
	gradient, centred := l.passedGradient(d)
	l.StoreAs(d, gradient)
	l.Reduce(ir.Add, ir.Float32, gradient, 0)
	l.Reduce(ir.Add, ir.Float32, l.Apply(ir.Mul, gradient, centred), 0)
	return l
}

// InputGradient is the [Guest] of the gradient of batch norm's input. It has a second result.
func InputGradient(d ir.DType, pixels, channels int) *Loop {
	l := NewLoop(pixels, channels)
	gradient, centred := l.passedGradient(d)
	dx := l.normalized(l.Apply(ir.Sub, gradient, l.Apply(ir.Mul, centred, l.channelOperand())))
	l.StoreAs(d, dx)
	l.StoreAs(d, gradient)
	return l
}

// Gating is the [Guest] of SiLU, whose loop has one axis.
func Gating(d ir.DType, pixels, channels int) *Loop {
	l := NewLoop(pixels * channels)
	x := l.Input(d)
	l.StoreAs(d, l.Apply(ir.Mul, x, l.Apply(ir.Sigmoid, x)))
	return l
}

// Exciting is the [Guest] of a gate for each channel of three images.
func Exciting(d ir.DType, pixels, channels int) *Loop {
	const images = 3
	l := NewLoop(images, pixels/images, channels)
	x := l.Input(d)
	l.StoreAs(d, l.Apply(ir.Mul, x, l.Load(l.Operand(d, images, 1, channels))))
	return l
}

// ScalingToFloat32 is a [Guest] with a scalar operand and with tensors of another type, to follow a kernel.
func ScalingToFloat32(d ir.DType, pixels, channels int) *Loop {
	l := NewLoop(pixels, channels)
	scaled := l.Apply(ir.Mul, l.Input(d), l.Load(l.Operand(ir.Float32)))
	l.Store(l.Apply(ir.Add, scaled, l.Input(ir.Float32)))
	return l
}
