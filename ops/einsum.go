package ops

import (
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// Einsum returns a sum of products in Einstein's notation, as NumPy's does:
// "bqd,bkd->bqk" multiplies each query by each key. Operands are multiplied from left
// to right, so put first those whose product is small.
func Einsum(equation string, operands ...*gorgonia.Node) *gorgonia.Node {
	return nodes.One("Einsum", func(in []*ir.Value) *ir.Value {
		e, err := compose.ParseEquation(equation, len(in))
		if err != nil {
			panic(err)
		}
		return e.Of(in...)
	}, operands...)
}
