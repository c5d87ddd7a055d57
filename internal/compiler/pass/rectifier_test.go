package pass_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/pass"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

type activation func(x *ir.Value) *ir.Value

var plainReLUOnly = pass.Options{Supports: func(call driver.Call) bool {
	_, rectifier := call.Op.(ir.Product).Ending()
	return rectifier == ir.Rectifier{}
}}

func clip(x *ir.Value, ceiling float64) *ir.Value {
	return ir.Min.Of(ir.Max.Of(x, x.Like(0)), x.Like(ceiling))
}

func gate(x *ir.Value, slope, offset float64) *ir.Value {
	return compose.Clamp(compose.Shift(compose.Scale(x, slope), offset), x.Like(0), x.Like(1))
}

func mapsLeft(t *testing.T, f activation, options pass.Options) int {
	return opsLeft[ir.Map](t, options, func(in []*ir.Value) *ir.Value {
		return f(compose.MatMul(in[0], in[1]).Reshape(2, 14))
	}, ramp(14, 1), ramp(1, 2))
}

func TestRelativesOfReLUFoldIntoAProduct(t *testing.T) {
	for name, f := range map[string]activation{
		"clip":       func(x *ir.Value) *ir.Value { return clip(x, 6) },
		"clamp":      func(x *ir.Value) *ir.Value { return compose.Clamp(x, x.Like(0), x.Like(2)) },
		"leaky":      func(x *ir.Value) *ir.Value { return compose.LeakyReLU(x, x.Like(0.1)) },
		"hard swish": func(x *ir.Value) *ir.Value { return ir.Mul.Of(x, gate(x, 1.0/6, 0.5)) },
		"sixth last": func(x *ir.Value) *ir.Value { return ir.Div.Of(ir.Mul.Of(x, clip(compose.Shift(x, 3), 6)), x.Like(6)) },
		"sixth in the gate": func(x *ir.Value) *ir.Value {
			return ir.Mul.Of(compose.Scale(clip(compose.Shift(x, 3), 6), 1.0/6), x)
		},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Zero(t, mapsLeft(t, f, pass.Options{}))
			assert.NotZero(t, mapsLeft(t, f, plainReLUOnly))
		})
	}
}

func TestWhatOnlyResemblesThemStays(t *testing.T) {
	for name, f := range map[string]activation{
		"no floor":         func(x *ir.Value) *ir.Value { return ir.Min.Of(x, x.Like(6)) },
		"negative ceiling": func(x *ir.Value) *ir.Value { return clip(x, -1) },
		"steep leak":       func(x *ir.Value) *ir.Value { return compose.LeakyReLU(x, x.Like(2)) },
		"another slope":    func(x *ir.Value) *ir.Value { return ir.Mul.Of(x, gate(x, 0.2, 0.5)) },
		"another offset":   func(x *ir.Value) *ir.Value { return ir.Mul.Of(x, gate(x, 1.0/6, 0.4)) },
		"no sixth":         func(x *ir.Value) *ir.Value { return ir.Mul.Of(x, clip(compose.Shift(x, 3), 6)) },
		"used again":       func(x *ir.Value) *ir.Value { return ir.Sub.Of(clip(x, 6), x) },
		"gate used again":  func(x *ir.Value) *ir.Value { return ir.Sub.Of(ir.Mul.Of(x, gate(x, 1.0/6, 0.5)), gate(x, 1.0/6, 0.5)) },
		"leak after ReLU":  func(x *ir.Value) *ir.Value { return compose.LeakyReLU(ir.ReLU.Of(x), x.Like(0.1)) },
		"cap after leak":   func(x *ir.Value) *ir.Value { return ir.Min.Of(compose.LeakyReLU(x, x.Like(0.1)), x.Like(6)) },
	} {
		t.Run(name, func(t *testing.T) { assert.NotZero(t, mapsLeft(t, f, pass.Options{})) })
	}
}
