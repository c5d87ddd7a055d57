package quantize

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// epilogue describes floats as an [ir.IntConv] that can take on more work. Its methods
// return a longer one, or nil if the work does not fit.
type epilogue struct {
	op ir.IntConv
	// in holds the operands, where one for each channel may still be a scalar. It has no
	// filter if the levels are merely dequantized: that makes a sum of two quantized
	// tensors, or a batch norm of one, a depthwise convolution by 1.
	in    [ir.IntConvOperands]*ir.Value
	sums  ir.Shape // of the kernel's result
	shape ir.Shape // that it has been given since
}

// afterSums returns the epilogue of Int32 sums times a scale, or nil if they come from no
// [ir.IntConv] that is theirs alone.
func afterSums(sums, scale *ir.Value, shared map[*ir.Value]bool) *epilogue {
	v := sums
	for !shared[v] {
		switch op := v.Node.Op.(type) {
		case ir.Reshape:
			v = v.Node.In[0]
			continue
		case ir.IntConv:
			if op.To != ir.Int32 {
				return nil
			}
			op.To = ir.Float32
			e := &epilogue{op: op, in: [ir.IntConvOperands]*ir.Value(v.Node.In), sums: v.Shape, shape: sums.Shape}
			e.in[ir.IntConvScale] = scale
			return e
		}
		break
	}
	return nil
}

// afterLevels returns the epilogue of unsigned levels being dequantized.
func afterLevels(l levels) *epilogue {
	e := &epilogue{op: ir.IntConv{To: ir.Float32}, sums: l.Shape, shape: l.Shape}
	e.in[0] = l.Value
	e.in[ir.IntConvInputZero] = l.zero
	e.in[ir.IntConvScale] = l.scale
	return e
}

func (e epilogue) multiplies() bool { return e.in[1] != nil }

func (e epilogue) isOneRow() bool { return e.sums.Size() == lastExtent(e.sums) }

func lastExtent(s ir.Shape) int { return s[len(s)-1] }

// perChannel returns v as a scalar or as a vector along the channels, if that is how it
// broadcasts, and otherwise nil.
func (e epilogue) perChannel(v *ir.Value) *ir.Value {
	v = unstretched(v)
	size := v.Shape.Size()
	if size > 1 && (size != lastExtent(v.Shape) || size != lastExtent(e.shape) || size != lastExtent(e.sums)) {
		return nil
	}
	return flat(v)
}

func (e epilogue) reshaped(shape ir.Shape) *epilogue {
	e.shape = shape
	return &e
}

func (e epilogue) times(v *ir.Value) *epilogue {
	factor := e.perChannel(v)
	if factor == nil || e.op.ReLU || e.in[ir.ResidualOperand] != nil {
		return nil
	}
	if scale := e.in[ir.IntConvScale]; same(scale, scale.Like(1)) {
		e.in[ir.IntConvScale] = factor
	} else {
		e.in[ir.IntConvScale] = ir.Mul.Of(factor, scale)
	}
	if bias := e.in[ir.BiasOperand]; bias != nil {
		e.in[ir.BiasOperand] = ir.Mul.Of(bias, factor)
	}
	return &e
}

func (e epilogue) plus(v *ir.Value) *epilogue {
	if e.op.ReLU {
		return nil
	}
	if bias := e.perChannel(v); bias != nil {
		if start := e.integerBias(v); start != nil {
			e.in[ir.IntConvStart] = start
		} else {
			e.addBias(bias)
		}
		return &e
	}
	if e.in[ir.ResidualOperand] != nil || !v.Shape.Equal(e.shape) {
		return nil
	}
	if l, ok := activationOf(v); ok {
		v = l.Value
		e.in[ir.IntConvResidualScale] = l.scale
		e.addBias(ir.Neg.Of(ir.Mul.Of(l.zero.Cast(ir.Float32), l.scale)))
	}
	e.in[ir.ResidualOperand] = v
	return &e
}

// integerBias returns the levels of a bias that is in the units of the sums, or nil.
func (e epilogue) integerBias(v *ir.Value) *ir.Value {
	l, ok := levelsOf(v)
	if !ok || l.DType != ir.Int32 || e.in[ir.IntConvStart] != nil {
		return nil
	}
	if !same(l.zero, l.zero.Like(0)) || !same(l.scale, e.in[ir.IntConvScale]) {
		return nil
	}
	return flat(l.Value)
}

func (e *epilogue) addBias(bias *ir.Value) {
	if before := e.in[ir.BiasOperand]; before != nil {
		bias = ir.Add.Of(before, bias)
	}
	e.in[ir.BiasOperand] = bias
}

func (e epilogue) rectified() *epilogue {
	if e.op.ReLU {
		return nil
	}
	e.op.ReLU = true
	return &e
}

func (e epilogue) capped(v *ir.Value) *epilogue {
	ceiling := known(v)
	if !e.op.ReLU || e.op.Rectifier != (ir.Rectifier{}) || len(ceiling) != 1 || !(ceiling[0] > 0) {
		return nil
	}
	e.op.Rectifier.Ceiling = float64(ceiling[0])
	return &e
}

// quantized ends the epilogue with one scale and a Uint8 zero point.
func (e epilogue) quantized(scale, zero *ir.Value) *epilogue {
	if e.op.ReLU {
		step := known(scale)
		if step == nil || !(step[0] > 0) {
			return nil
		}
		e.op.Rectifier.Ceiling /= float64(step[0])
	}
	if e.in[ir.ResidualOperand] != nil && e.in[ir.IntConvResidualScale] == nil {
		e.in[ir.IntConvResidualScale] = scale.Like(1)
	}
	for _, i := range []int{ir.IntConvScale, ir.BiasOperand, ir.IntConvResidualScale} {
		if e.in[i] != nil {
			e.in[i] = ir.Div.Of(e.in[i], scale)
		}
	}
	e.in[ir.IntConvOutputZero] = zero
	e.op.To = ir.Uint8
	return &e
}

// perChannelOperands may be scalars until the op is built.
var perChannelOperands = []int{ir.BiasOperand, ir.IntConvStart, ir.IntConvScale}

func (e epilogue) build() *ir.Value {
	if !e.multiplies() {
		e.multiplyByOne()
	}
	for _, i := range perChannelOperands {
		if e.in[i] != nil {
			e.in[i] = e.in[i].Broadcast(lastExtent(e.sums))
		}
	}
	if residual := e.in[ir.ResidualOperand]; residual != nil {
		e.in[ir.ResidualOperand] = residual.Reshape(e.sums...)
	}
	return ir.Apply(e.op, e.in[:]...)[0].Reshape(e.shape...)
}

func (e *epilogue) multiplyByOne() {
	const wholeVectors = 64 // on any processor
	size, width := e.sums.Size(), lastExtent(e.sums)
	varies := func(operand int) bool { return e.in[operand] != nil && e.in[operand].Rank() > 0 }
	if size%wholeVectors == 0 && !slices.ContainsFunc(perChannelOperands, varies) {
		width = wholeVectors
	}
	e.sums = ir.Shape{1, size / width, width}
	e.op.Convolution = pointwise(size/width, width)
	e.in[0] = e.in[0].Reshape(e.sums...)
	e.in[1] = ir.Int(ir.Int8, 1).Broadcast(width, 1, 1)
}
