package rnn

import (
	"math"

	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/internal/ir"
)

// activation is a gate function of a clipped argument.
type activation[T gemm.Float] struct {
	kind        ir.ActivationKind
	alpha, beta T
	clip        T       // 0 for none
	kernel      vec.Map // nil for the rare kinds
}

var activationFns = map[ir.ActivationKind]ir.Fn{ir.ActSigmoid: ir.Sigmoid, ir.ActTanh: ir.Tanh, ir.ActReLU: ir.ReLU}

func newActivation[T gemm.Float](k *vec.Kernels, d ir.DType, a ir.Activation, clip float64) activation[T] {
	f := activation[T]{kind: a.Kind, alpha: T(a.Alpha), beta: T(a.Beta), clip: T(clip)}
	if fn, ok := activationFns[a.Kind]; ok {
		f.kernel = k.Map(fn, d)
	}
	return f
}

// apply sets y to the function of x, which may be y.
func (f *activation[T]) apply(y, x []T) {
	if f.clip > 0 {
		for j, v := range x {
			y[j] = clamp(v, f.clip)
		}
		x = y
	}
	if f.kernel != nil {
		f.kernel(vec.At(y), vec.At(x), nil, nil, len(x), 0)
		return
	}
	for j, v := range x {
		y[j] = f.value(v)
	}
}

// differentiate sets y to the function of x, and replaces x by the derivative.
func (f *activation[T]) differentiate(y, x []T) {
	f.apply(y, x)
	for j, v := range x {
		switch {
		case f.clip > 0 && (v > f.clip || v < -f.clip):
			x[j] = 0
		case f.kind == ir.ActSigmoid:
			x[j] = y[j] * (1 - y[j])
		case f.kind == ir.ActTanh:
			x[j] = 1 - y[j]*y[j]
		default:
			x[j] = f.slope(v, y[j])
		}
	}
}

func clamp[T gemm.Float](x, limit T) T { return min(max(x, -limit), limit) }

func either[T any](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}

// value computes the kinds that have no kernel.
func (f *activation[T]) value(x T) T {
	switch f.kind {
	case ir.ActAffine:
		return f.alpha*x + f.beta
	case ir.ActLeakyReLU:
		return either(x >= 0, x, f.alpha*x)
	case ir.ActThresholdedReLU:
		return either(x > f.alpha, x, 0)
	case ir.ActScaledTanh:
		return f.alpha * T(math.Tanh(float64(f.beta*x)))
	case ir.ActHardSigmoid:
		return min(max(f.alpha*x+f.beta, 0), 1)
	case ir.ActELU:
		return either(x >= 0, x, f.alpha*T(math.Expm1(float64(x))))
	case ir.ActSoftsign:
		return x / (1 + max(x, -x))
	default: // softplus
		return max(x, 0) + T(math.Log1p(math.Exp(-math.Abs(float64(x)))))
	}
}

// slope returns the derivative at x, where the value is y.
func (f *activation[T]) slope(x, y T) T {
	switch f.kind {
	case ir.ActReLU:
		return either[T](x <= 0, 0, 1)
	case ir.ActAffine:
		return f.alpha
	case ir.ActLeakyReLU:
		return either(x >= 0, 1, f.alpha)
	case ir.ActThresholdedReLU:
		return either[T](x > f.alpha, 1, 0)
	case ir.ActScaledTanh:
		tanh := T(math.Tanh(float64(f.beta * x)))
		return f.alpha * f.beta * (1 - tanh*tanh)
	case ir.ActHardSigmoid:
		return either(0 < y && y < 1, f.alpha, 0)
	case ir.ActELU:
		return either(x >= 0, 1, f.alpha*T(math.Exp(float64(x))))
	case ir.ActSoftsign:
		d := 1 + max(x, -x)
		return 1 / (d * d)
	default: // softplus
		return T(1 / (1 + math.Exp(-float64(x))))
	}
}
