package rnn

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// Source is an operand or result of a scan, with strides that some of its ports share. A
// kernel keeps one pointer for it.
type Source struct {
	IsResult bool
	Tensor   int
	DType    ir.DType
	Step     int
	Rows     []int
}

// sourcesOf returns a scan's sources, and each port's.
func sourcesOf(op ir.FusedScan) (sources []Source, ofPort []int) {
	for i, port := range op.Ports {
		s := Source{IsResult: i >= op.Step.Inputs, Tensor: port.Tensor, DType: op.Step.Buffers[i].DType, Step: port.Step, Rows: port.Rows}
		at := slices.IndexFunc(sources, func(other Source) bool {
			return other.IsResult == s.IsResult && other.Tensor == s.Tensor && slices.Equal(other.Rows, s.Rows)
		})
		if at < 0 {
			at = len(sources)
			sources = append(sources, s)
		}
		ofPort = append(ofPort, at)
	}
	return sources, ofPort
}

// splitRows returns the row axes along which the weights differ, and the others.
func splitRows(op ir.FusedScan) (groupAxes, batchAxes []int) {
	for axis := range op.Rows {
		differs := func(p *ir.RowProduct) bool { return op.Ports[p.Weights].Rows[axis] != 0 }
		if slices.ContainsFunc(op.Step.Products(), differs) {
			groupAxes = append(groupAxes, axis)
		} else {
			batchAxes = append(batchAxes, axis)
		}
	}
	return groupAxes, batchAxes
}
