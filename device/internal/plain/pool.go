package plain

import (
	"fmt"
	"maps"
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// pooler holds what pooling and its gradient share. Each takes a tensor and gives one, and may give or take taps.
type pooler struct {
	ir.Pooling
	out     ir.Type
	ix      csource.Indexer
	vector  int // the channels of a thread
	vectors int // in a pixel
}

func (t Target) pooler(p ir.Pooling, call driver.Call) pooler {
	in, out := call.In[0], call.Out[0]
	channels := in.Shape[in.Rank()-1]
	k := pooler{Pooling: p, out: out, ix: csource.IndexerFor(in, out), vector: 1}
	if out.Shape.Size() >= t.Units*t.Threads { // or there are too few to fill the GPU, as in global pooling
		k.vector = t.vectorWidth(in.DType, channels)
	}
	k.vectors = channels / k.vector
	return k
}

// poolProgram returns one of pool.h, whose threads go through a window.
func (t Target) poolProgram(k pooler, w ir.Window, own map[string]any, launch Launch) Program {
	macros := WindowMacros(w, k.out.DType, k.ix)
	macros["V"] = k.vector
	macros["MAX"] = k.Fn == ir.Max
	macros["TAP"] = k.TapType()
	maps.Copy(macros, own)
	return Program{Source: text("window.h", "pool.h"), Macros: macros, Threads: t.Threads, Launches: []Launch{launch}}
}

func (t Target) pool(op ir.Pool, call driver.Call) Program {
	k := t.pooler(op.Pooling, call)
	count := k.out.Shape.Size() / k.vector
	launch := t.each("pool", count, op.Taps()*k.vector,
		operand(0), result(0), result(1),
		k.ix.Numbers(count), k.ix.Divisors(k.vectors), Images(op.Window, k.ix))
	return t.poolProgram(k, op.Window, map[string]any{"GRADIENT": false, "TAPPED": len(call.Out) > 1}, launch)
}

// poolGrad gives a thread two neighbours along each of the last two axes, where those are
// always in the same windows. It then reads a quarter as often.
func (t Target) poolGrad(op ir.PoolGrad, call driver.Call) Program {
	k := t.pooler(op.Pooling, call)
	pixels := op.In3D()
	outputs := pixels.Output()
	cells := pixels
	macros := map[string]any{"GRADIENT": true}
	places := 1
	for axis := 1; axis < ir.MaxSpatial; axis++ {
		size := 1
		if pixels.Stride[axis]%2 == 0 && pixels.Dilation[axis] == 1 {
			size = 2
		}
		shift := pixels.Before[axis] % size
		cells.Input[axis] = intmath.CeilDiv(pixels.Input[axis]+shift, size)
		cells.Kernel[axis] = intmath.CeilDiv(pixels.Kernel[axis], size)
		cells.Stride[axis] /= size
		cells.Before[axis] /= size
		macros[fmt.Sprint("CELL_", axis)] = size
		macros[fmt.Sprint("SHIFT_", axis)] = shift
		macros[fmt.Sprint("WIDTH_", axis)] = pixels.Kernel[axis]
		places *= size
	}
	count := k.out.Shape[0] * ir.Shape(cells.Input[:]).Size() * k.vectors
	launch := t.each("pool_grad", count, outputsTried(cells)*places*k.vector,
		operand(0), result(0), operand(1),
		k.ix.Numbers(count), k.ix.Divisors(k.vectors), k.ix.Divisors(slices.Concat(cells.Input[:], outputs[:])...),
		k.ix.Numbers(pixels.Input[1]), k.ix.Numbers(pixels.Input[2]))
	return t.poolProgram(k, cells, macros, launch)
}
