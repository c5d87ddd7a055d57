package ir

// Flops returns the multiplications and additions in a kernel's products, as their definitions
// read. It leaves out all other arithmetic, and counts padding and what is masked.
func Flops(op Op, in, out []Type) float64 { return 2 * multiplications(op, in, out) }

func multiplications(op Op, in, out []Type) float64 {
	size := func(t Type) float64 { return float64(t.Shape.Size()) }
	convolved := func(y, filter Type) float64 { return size(y) * float64(filter.Shape[1:].Size()) }
	switch op := op.(type) {
	case MatMul:
		depth := in[0].Shape[in[0].Rank()-1]
		if op.TransA {
			depth = in[0].Shape[in[0].Rank()-2]
		}
		return size(out[0]) * float64(depth)
	case StridedMatMul:
		return multiplications(op.Product, op.Dense(in), out)
	case Conv:
		return convolved(out[0], in[1])
	case ConvDataGrad:
		return convolved(in[0], in[1])
	case ConvFilterGrad:
		return convolved(in[1], out[0])
	case Joint:
		return multiplications(op.Core.Op, op.Core.In, op.Core.Out) + multiplications(op.Twin.Op, op.Twin.In, op.Twin.Out)
	case Attention:
		return op.multiplications(in)
	case AttentionGrad:
		return 2 * op.multiplications(in)
	case RNN:
		return op.multiplications(in, op.Passes(), InputWeights, RecurrentWeights, ProjectionWeights)
	case RNNGrad:
		all := 2 * op.multiplications(in, op.Passes(), InputWeights, RecurrentWeights, ProjectionWeights)
		if op.SkipInput {
			return all - op.multiplications(in, op.Direction.Count(), InputWeights)
		}
		return all
	case FusedScan:
		return op.multiplications()
	case ImageScan:
		return op.multiplications()
	default:
		return 0
	}
}

func (a Attending) multiplications(in []Type) float64 {
	d := a.Dims(in)
	return float64(d.Scores().Size()) * float64(d.Width+d.ValueWidth)
}

// multiplications counts those with some weights of the first passes.
func (Recurrence) multiplications(in []Type, passes int, weights ...Weight) float64 {
	elements := 0
	for pass := range passes {
		for _, w := range weights {
			if t := in[w.Operand(pass)]; t.Present() {
				elements += t.Shape.Size()
			}
		}
	}
	return float64(in[RNNInput].Shape[:2].Size()) * float64(elements)
}

func (op FusedScan) multiplications() float64 {
	inRow := 0
	for _, p := range op.Step.Products() {
		inRow += p.Blocks * p.Inputs * p.Outputs * p.Window.Taps()
	}
	return float64(op.Scan.Steps) * float64(op.Rows.Size()) * float64(inRow)
}
