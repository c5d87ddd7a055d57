package cpu

import (
	"github.com/volute-ml/volute/device/cpu/internal/conv"
	"github.com/volute-ml/volute/device/cpu/internal/isa"
	"github.com/volute-ml/volute/device/cpu/internal/micro"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// worksOnBytes reports whether the kernels on bytes beat their composed forms, which
// have the vectors of floats.
func (d *device) worksOnBytes() bool {
	return d.isa == isa.Generic || d.isa.Or(isa.Level.MultipliesBytes) != isa.Generic
}

func (d *device) intConv(op ir.IntConv, call driver.Call) *kernel {
	x, y := call.In[0], call.Out[0]
	shape := conv.Shape{Convolution: op.Convolution, Batch: x.Shape[0], In: lastExtent(x), Out: lastExtent(y)}
	plan := conv.NewBytes(micro.NewBytes(d.isa), d.pool, shape)
	// A packed copy follows one operand alone.
	withZeros := plan.PreparesZeros() && call.In[ir.IntConvFilterZero].Present()
	stable := call.IsStable(filterOperand) && !withZeros
	workspace := plan.ScratchLen()
	if !stable {
		workspace += plan.FilterLen()
	}
	return &kernel{workspace: workspace, bind: func(m *memory) (func(), error) {
		o := conv.ByteOperands{
			Dst:           m.out[0],
			Src:           m.in[0],
			Scratch:       m.work,
			Prepared:      m.work[plan.ScratchLen():],
			InputZero:     m.in[ir.IntConvInputZero],
			OutputZero:    m.in[ir.IntConvOutputZero],
			FilterZero:    elements[int8](m.in, ir.IntConvFilterZero),
			Start:         elements[int32](m.in, ir.IntConvStart),
			Scale:         elements[float32](m.in, ir.IntConvScale),
			Bias:          elements[float32](m.in, ir.BiasOperand),
			Residual:      m.in[ir.ResidualOperand],
			ResidualScale: elements[float32](m.in, ir.IntConvResidualScale),
			Rectifier:     rectifierOf[float32](op.ReLU, op.Rectifier),
		}
		filter := elements[int8](m.in, filterOperand)
		preparePart := func(_, part int) { plan.Prepare(o.Prepared, part, filter, o.FilterZero) }
		prepare := func() { d.pool.For(plan.Panels(), d.pool.Workers(len(filter)), preparePart) }
		refresh := prepare
		if stable {
			var err error
			o.Prepared, refresh, err = m.packed(filterOperand, plan.Layout(), plan.FilterLen(), func([]byte) { prepare() })
			if err != nil {
				return nil, err
			}
		}
		run := plan.Bind(o)
		return func() {
			refresh()
			run()
		}, nil
	}}
}

func (d *device) maxLevels(op ir.MaxLevels, x ir.Type) *kernel {
	plan := conv.NewMaxima(micro.NewBytes(d.isa), d.pool, op.Window, x.Shape[0], lastExtent(x))
	return &kernel{workspace: plan.ScratchLen(), bind: func(m *memory) (func(), error) {
		return plan.Bind(conv.ByteOperands{Dst: m.out[0], Src: m.in[0], Scratch: m.work}), nil
	}}
}

func (d *device) lookup(call driver.Call) *kernel {
	const bytesPerNanosecond = 24
	k := micro.NewBytes(d.isa)
	size, width := call.Out[0].Bytes(), lastExtent(call.Out[0])
	loop := rangeLoop{n: size / width, nanoseconds: size / bytesPerNanosecond}
	loop.bind = func(m *memory) func([]byte, int, int) {
		return func(_ []byte, lo, hi int) {
			dst := m.out[0][lo*width:]
			for part := 0; part < len(m.in); part += 2 {
				columns := lastExtent(call.In[part])
				l := micro.ByteLookup{
					Rows: hi - lo, Cols: columns, Dst: dst, DstStride: width,
					Src: m.in[part][lo*columns:], Table: (*[ir.TableSize]byte)(m.in[part+1]),
				}
				if columns == width {
					l.Rows, l.Cols = 1, (hi-lo)*width
				}
				k.LookUp(&l)
				dst = dst[columns:]
			}
		}
	}
	return d.ranged(loop)
}
