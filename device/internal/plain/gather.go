package plain

import (
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/ir"
)

// words has an unsigned integer of each size.
var words = map[int]ir.DType{1: ir.Uint8, 2: ir.Uint16, 4: ir.Uint32, 8: ir.Uint64}

func (t Target) gather(call driver.Call) Program {
	const accesses = 3
	data, indices, out := call.In[0], call.In[1], call.Out[0]
	ix := csource.IndexerFor(data, out)
	vector := 1
	if indices.Shape[2] == 1 {
		vector = t.vectorWidth(data.DType, data.Shape[2])
	}
	count := out.Shape.Size() / vector
	strides := indices.Shape.BroadcastStrides()
	launch := t.each("gather", count, accesses*vector,
		operand(0), operand(1), result(0),
		ix.Numbers(count), ix.Numbers(data.Shape[1]),
		ix.Divisors(out.Shape[1]), ix.Divisors(out.Shape[2]/vector),
		ix.Numbers(strides[0]), ix.Numbers(strides[1]), ix.Numbers(strides[2]))
	return Program{
		Source:   text("gather.h"),
		Macros:   map[string]any{"T": words[data.DType.Size()], "INDEX": indices.DType, "I": ix.I, "V": vector},
		Threads:  t.Threads,
		Launches: []Launch{launch},
	}
}
