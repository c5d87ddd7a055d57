package padding

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/volute-ml/volute/internal/ir"
)

// hash returns the [Fit.Digest].
func (f *Fit) hash() [sha256.Size]byte {
	text := make([]byte, 0, 4096)
	for _, a := range f.arguments {
		text = appendType(text, a.placeholder.Type)
	}
	return sha256.Sum256(appendGraph(text, f.graph.Roots()))
}

func appendGraph(text []byte, roots []*ir.Value) []byte {
	nodes := ir.Sorted(roots...)
	var numbers ir.Table[int] // by a node's first result
	appendValues := func(values []*ir.Value) {
		text = appendNumbers(text, len(values))
		for _, v := range values {
			if v == nil {
				text = append(text, 0)
			} else {
				text = appendNumbers(text, numbers.Get(v.Node.Out[0]), v.Index)
			}
		}
	}
	for i, n := range nodes {
		numbers.Set(n.Out[0], i+1)
		text = appendOp(text, n.Op)
		text = appendType(text, n.Out[0].Type)
		appendValues(n.In)
	}
	appendValues(roots)
	return text
}

// appendOp spells out the ops that a fit may add or change. All others are the template's
// own, which their place in the graph identifies.
func appendOp(text []byte, op ir.Op) []byte {
	text = append(append(text, op.Name()...), 0)
	switch op := op.(type) {
	case ir.Input:
		return appendNumbers(text, op.Index)
	case ir.Variable:
		return binary.AppendUvarint(text, op.Storage.ID())
	case ir.Scalar:
		return binary.AppendUvarint(text, op.Bits)
	case ir.Slice:
		return appendNumbers(text, op.Axis, op.Start, op.Step)
	case ir.Reduce:
		return appendNumbers(text, op.Axes...)
	case ir.Nested:
		text = appendNumbers(text, op.States(), op.Shared())
		for _, body := range op.Bodies() {
			text = appendGraph(text, body.Out)
		}
	}
	return text
}

func appendType(text []byte, t ir.Type) []byte {
	return appendNumbers(append(text, byte(t.DType)), t.Shape...)
}

func appendNumbers(text []byte, numbers ...int) []byte {
	text = binary.AppendUvarint(text, uint64(len(numbers)+1))
	for _, n := range numbers {
		text = binary.AppendVarint(text, int64(n))
	}
	return text
}
