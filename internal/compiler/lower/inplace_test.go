package lower_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/lower"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

func TestOnlyWhatIsReadOnceInPlaceIsOverwritten(t *testing.T) {
	x := ir.Placeholders([]ir.Type{ir.TypeOf(ir.Float32, 128, 128)})[0]
	y := compose.MatMul(x, x)
	exp := ir.Exp.Of(y)
	for name, c := range map[string]struct {
		outputs     []*ir.Value
		overwritten int
	}{
		"a product":        {[]*ir.Value{exp}, 1},
		"an input":         {[]*ir.Value{ir.Exp.Of(x)}, 0},
		"an output":        {[]*ir.Value{exp, y}, 0},
		"read again":       {[]*ir.Value{compose.MatMul(exp, y)}, 0},
		"also transposed":  {[]*ir.Value{ir.Add.Of(y, y.Transpose(1, 0))}, 0},
		"also a row of it": {[]*ir.Value{ir.Add.Of(y, y.Slice(0, 0, 1))}, 0},
	} {
		assert.Len(t, lower.Lower(c.outputs, nil, driver.Info{}).Overwritable(), c.overwritten, name)
	}
}
